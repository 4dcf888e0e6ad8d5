//! Values that are kept in files of their own, and the tail.

use std::fs;
use std::path::{Path, PathBuf};

use storage::{Disk, DiskError};

fn large(byte: u8) -> Vec<u8> {
    vec![byte; 100_000]
}

fn put(disk: &Disk, entries: &[(&[u8], &[u8])]) {
    let mut batch = disk.begin().unwrap();
    entries.iter().for_each(|(key, value)| disk.insert_large(&mut batch, key, value).unwrap());
    disk.commit(batch).unwrap();
}

fn contents(disk: &Disk) -> Vec<(Vec<u8>, Vec<u8>)> {
    disk.range("a".."z").map(Result::unwrap).collect()
}

fn files(store: &Path) -> Vec<PathBuf> {
    store.join("values").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn a_file_lasts_exactly_as_long_as_its_key() {
    let folder = tempfile::tempdir().unwrap();
    let (store, disk) = (folder.path(), Disk::open(folder.path()).unwrap());
    put(&disk, &[(b"a", &large(1)), (b"b", &[2; 5000]), (b"c", &large(1)), (b"d", &large(4))]);
    // As when a commit that seemed to fail is made again.
    put(&disk, &[(b"d", &large(4))]);
    assert_eq!(files(store).len(), 3);

    let (mut scan, mut batch) = (disk.range("b".."z"), disk.begin().unwrap());
    assert_eq!(scan.next().unwrap().unwrap().0, b"b");
    disk.insert_large(&mut batch, b"e", &large(5)).unwrap();
    disk.delete(&mut batch, &b"c"[..]..b"d").unwrap();
    disk.delete(&mut batch, &b"e"[..]..b"f").unwrap();
    disk.commit(batch).unwrap();
    assert_eq!(Vec::from_iter(scan.map(|entry| entry.unwrap().0)), [b"d"]);
    assert_eq!(files(store).len(), 2);

    // As when the process ends before the commit.
    disk.insert_large(&mut disk.begin().unwrap(), b"f", &large(6)).unwrap();
    drop(disk);
    let expected = [("a", large(1)), ("b", vec![2; 5000]), ("d", large(4))];
    assert!(contents(&Disk::open(store).unwrap()) == expected.map(|(key, it)| (key.into(), it)));
    assert_eq!(files(store).len(), 2);
}

#[test]
fn a_file_that_is_changed_or_missing_is_damage() {
    let folder = tempfile::tempdir().unwrap();
    put(&Disk::open(folder.path()).unwrap(), &[(b"a", &large(1))]);
    let file = files(folder.path()).remove(0);
    let is_refused = || matches!(Disk::open(folder.path()), Err(DiskError::Damaged { .. }));
    let sound = fs::read(&file).unwrap();
    let (_, cut) = sound.split_last().unwrap();
    for content in [[cut, &[2]].concat(), cut.into(), Vec::new()] {
        fs::write(&file, content).unwrap();
        assert!(is_refused());
    }
    fs::remove_file(&file).unwrap();
    assert!(is_refused());

    fs::write(&file, sound).unwrap();
    assert!(Disk::open(folder.path()).unwrap().get(b"a").unwrap() == Some(large(1)));
}

#[test]
fn the_closed_tails_and_the_open_one_are_all_that_was_committed() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(1));
    let mut disk = Disk::open(folder.path()).unwrap();
    let (mut expected, mut closed) = (Vec::new(), 0);
    for step in 0..80 {
        let bytes = vec![step; [0, 1, 300, 300, 300, 300, 20_000, 20_000, 3 << 20][rng.usize(..9)]];
        let is_keyed = rng.u8(..5) == 0;
        let commit = || {
            let mut batch = disk.begin().unwrap();
            is_keyed.then(|| batch.insert(b"K", &[step]));
            disk.commit_with_tail(batch, &[b'l', closed], &bytes).unwrap()
        };
        let is_closed = commit();
        assert!(is_closed || !is_keyed);
        if is_closed && rng.bool() {
            assert!(commit(), "the retry of a commit that held changes nothing");
        }
        closed += u8::from(is_closed);
        expected.extend(bytes);
        if rng.u8(..4) == 0 {
            drop(disk);
            disk = Disk::open(folder.path()).unwrap();
            let values = contents(&disk).into_iter().map(|(_, value)| value);
            assert!(Vec::from_iter(values.chain([disk.tail().unwrap()])).concat() == expected);
        }
    }
}

#[test]
fn a_torn_commit_is_written_over_and_one_that_was_synced_is_missed() {
    let folder = tempfile::tempdir().unwrap();
    let (store, witness) = (folder.path(), folder.path().join("witness"));
    let add = |bytes: &[u8]| {
        let disk = Disk::open(store).unwrap();
        disk.commit_with_tail(disk.begin().unwrap(), &[b'l', bytes.len() as u8], bytes).unwrap();
        disk.tail().unwrap()
    };
    assert_eq!([add(b""), add(b"kept")], [&b""[..], b"kept"]);
    let before = fs::read(&witness).unwrap();
    add(b" and torn");
    let tail = files(store).remove(0);
    fs::write(&tail, fs::read(&tail).unwrap().split_last().unwrap().1).unwrap();
    assert!(matches!(Disk::open(store), Err(DiskError::Damaged { .. })));

    assert_eq!(fs::read(&witness).unwrap()[..16], before[..16], "older versions read only this");
    fs::write(&witness, before).unwrap();
    assert_eq!(add(b" too"), b"kept too");
}

#[test]
fn only_files_that_a_whole_store_has_no_use_for_are_deleted() {
    let folder = tempfile::tempdir().unwrap();
    let store = folder.path();
    put(&Disk::open(store).unwrap(), &[(b"a", &large(1))]);
    fs::write(store.join("values/notes.txt"), "").unwrap();
    drop(Disk::open(store).unwrap());

    let others = store.read_dir().unwrap().map(|entry| entry.unwrap().path());
    others.filter(|path| path.is_file()).for_each(|path| fs::remove_file(path).unwrap());
    assert!(matches!(Disk::open(store), Err(DiskError::Damaged { .. })));
    assert_eq!(files(store).len(), 2);
}
