//! A disk that fills up, fails or hangs in its syncs and loses power, by way of `disk.c`.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::Command;

use fastrand::Rng;

use crate::harness::Setup;

const SECTOR: u64 = 512;

#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub(crate) enum Condition {
    Sound = b' ',
    Full = b'F',
    FailingSyncs = b'S',
    HangingSyncs = b'H',
}

/// What a write destroyed.
struct Overwrite<'a> {
    /// Of its record in the log.
    position: u64,
    offset: u64,
    bytes: &'a [u8],
    file_size: u64,
}

impl Setup {
    pub(crate) fn on_faulty_disk(self) -> Self {
        let (source, library) =
            (self.write("disk.c", include_str!("disk.c")), self.path("disk.so"));
        let mut compiler = Command::new("cc");
        compiler.args(["-shared", "-fPIC", "-O1", "-Wall", "-Wextra", "-Werror", &source, "-o"]);
        assert!(compiler.arg(&library).status().unwrap().success());
        let folder = self.path("").canonicalize().unwrap();
        self.variable("LD_PRELOAD", library.to_str().unwrap())
            .variable("FAULTY_FOLDER", folder.to_str().unwrap())
    }

    pub(crate) fn set_disk(&self, condition: Condition) {
        let switch = File::options().write(true).open(self.path("switch")).unwrap();
        switch.write_all_at(&[condition as u8], 0).unwrap();
    }

    /// After a kill that spared the machine, what no sync has covered is still at stake in the next run.
    pub(crate) fn keep_power(&self) {
        let (_, whole_records) = unsynced(&fs::read(self.path("undo")).unwrap());
        File::options()
            .write(true)
            .open(self.path("undo"))
            .unwrap()
            .set_len(whole_records)
            .unwrap();
    }

    /// Takes back what no sync has covered: all of it, or of each sector some of the last writes.
    pub(crate) fn cut_power(&self, rng: &mut Rng) {
        let log = fs::read(self.path("undo")).unwrap();
        let (mut unsynced, is_torn) = (unsynced(&log).0, rng.bool());
        for path in files_in(&self.datadir()) {
            let file = File::options().write(true).open(path).unwrap();
            let Some(writes) = unsynced.remove(&file.metadata().unwrap().ino()) else { continue };
            let mut survivors = HashMap::new();
            for (index, write) in writes.iter().enumerate().rev() {
                let (mut offset, mut rest) = (write.offset, write.bytes);
                while !rest.is_empty() {
                    let part = rest
                        .split_off(..rest.len().min((SECTOR - offset % SECTOR) as usize))
                        .unwrap();
                    let some = || if is_torn { rng.usize(..=writes.len()) } else { 0 };
                    if index >= *survivors.entry(offset / SECTOR).or_insert_with(some) {
                        file.write_all_at(part, offset).unwrap();
                    }
                    offset += part.len() as u64;
                }
            }
            if let Some(first) = writes.first().filter(|_| !is_torn) {
                file.set_len(first.file_size).unwrap();
            }
        }
        fs::remove_file(self.path("undo")).unwrap();
    }
}

/// By inode, oldest first; and the length of the log's whole records.
fn unsynced(log: &[u8]) -> (HashMap<u64, Vec<Overwrite<'_>>>, u64) {
    let mut position = 0;
    let (mut writes, mut rest) = (HashMap::<_, Vec<Overwrite>>::new(), log);
    // A kill may have cut the last record short, and then its write never began.
    while let Some(header) = rest.split_off(..40) {
        let word = |index: usize| u64::from_ne_bytes(header.as_chunks().0[index]);
        let [kind, inode, offset, length, file_size] = std::array::from_fn(word);
        let Some(bytes) = rest.split_off(..length as usize) else { break };
        let own = writes.entry(inode).or_default();
        match kind {
            0 => own.push(Overwrite { position, offset, bytes, file_size }),
            _ => own.retain(|write| write.position >= offset),
        }
        position = (log.len() - rest.len()) as u64;
    }
    (writes, position)
}

pub(crate) fn files_in(folder: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let mut files: Vec<_> =
        paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect();
    files.sort();
    files
}
