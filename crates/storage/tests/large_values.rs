//! Values that are kept in files of their own.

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
    for content in [large(2), large(1)[1..].into(), Vec::new()] {
        fs::write(&file, content).unwrap();
        assert!(is_refused());
    }
    fs::remove_file(&file).unwrap();
    assert!(is_refused());

    fs::write(&file, large(1)).unwrap();
    assert!(Disk::open(folder.path()).unwrap().get(b"a").unwrap() == Some(large(1)));
}
