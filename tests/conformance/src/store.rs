//! What [`Store`] promises.

use std::sync::Barrier;
use std::thread;

use oarlock_core::ErrorKind;
use oarlock_core::hash::mix;
use oarlock_core::ports::Store;

use crate::wait::wait;

/// Checks a store. Each call of `open` gives another handle to one directory, which does not exist at the start.
/// The largest file has `file_bytes_max` bytes, which should be more than the store sends at once.
pub fn check(file_bytes_max: usize, open: impl Fn() -> Box<dyn Store> + Sync) {
    let store = open();
    wait(what_is_absent_is_no_error(&*store));
    wait(bad_names_are_refused(&*store));
    wait(a_file_reads_back_at_any_offset(&*store, &*open(), file_bytes_max));
    wait(names_are_kept_and_listed_in_byte_order(&*store));
    one_racing_commit_wins(&open);
}

async fn read(store: &dyn Store, name: &str) -> Vec<u8> {
    let mut file = store.open(name).await.unwrap().unwrap_or_else(|| panic!("{name} is missing"));
    let mut content = vec![0; file.size() as usize];
    file.read_at(0, &mut content).await.unwrap();
    content
}

async fn what_is_absent_is_no_error(store: &dyn Store) {
    assert!(store.list("").await.unwrap().is_empty());
    assert!(store.list("no/folder").await.unwrap().is_empty());
    assert!(store.open("no/file").await.unwrap().is_none());
    store.remove("no/file").await.unwrap();
}

async fn bad_names_are_refused(store: &dyn Store) {
    for name in ["", "/a", "a/", "a//b", ".", "./a", "..", "a/../b"] {
        let mut errors = vec![
            store.open(name).await.err(),
            store.create(name).await.err(),
            store.commit(name, b"x").await.err(),
            store.remove(name).await.err(),
        ];
        if !name.is_empty() {
            errors.push(store.list(name).await.err());
        }
        for error in errors {
            assert_eq!(error.map(|error| error.kind()), Some(ErrorKind::Storage), "the name {name:?}");
        }
    }
}

async fn a_file_reads_back_at_any_offset(writer: &dyn Store, reader: &dyn Store, size: usize) {
    let content: Vec<u8> = (0..size as u64).map(|place| mix(place) as u8).collect();
    let mut file = writer.create("data/deep/large").await.unwrap();
    for piece in [&content[..3], &[], &content[3..size - 100], &content[size - 100..]] {
        file.write(piece).await.unwrap();
    }
    file.finish().await.unwrap();

    let mut file = reader.open("data/deep/large").await.unwrap().unwrap();
    assert_eq!(file.size(), size as u64);
    for range in [0..5, 5..size / 2, size - 9..size, 1..size, size..size] {
        let mut bytes = vec![0; range.len()];
        file.read_at(range.start as u64, &mut bytes).await.unwrap();
        assert!(bytes == content[range.clone()], "bytes {range:?} differ");
    }
    for offset in [size as u64 - 1, u64::MAX] {
        let error = file.read_at(offset, &mut [0; 2]).await.unwrap_err();
        assert!(error.kind() == ErrorKind::Storage && error.message().contains("large"), "{error}");
    }

    writer.create("data/empty").await.unwrap().finish().await.unwrap();
    assert!(read(reader, "data/empty").await.is_empty());
    assert_eq!(reader.list("data").await.unwrap(), ["deep", "empty"]);
    assert_eq!(reader.list("").await.unwrap(), ["data"]);
}

async fn names_are_kept_and_listed_in_byte_order(store: &dyn Store) {
    // No wildcard: Hadoop's shell cannot create such a name.
    const ODD: &str = "a b=%41+é#'; $(x)";
    for name in ["a1", ODD, "B"] {
        assert!(store.commit(&format!("names/{name}"), name.as_bytes()).await.unwrap());
    }
    assert_eq!(store.list("names").await.unwrap(), ["B", ODD, "a1"]);
    assert_eq!(read(store, &format!("names/{ODD}")).await, ODD.as_bytes());
    store.remove(&format!("names/{ODD}")).await.unwrap();
    assert_eq!(store.list("names").await.unwrap(), ["B", "a1"]);
}

fn one_racing_commit_wins(open: &(impl Fn() -> Box<dyn Store> + Sync)) {
    const RACERS: u8 = 4;
    let start = Barrier::new(RACERS.into());
    let race = |racer| {
        let store = open();
        start.wait();
        wait(store.commit("commits/1", &[racer; 5000])).unwrap().then_some(racer)
    };
    let winners: Vec<u8> = thread::scope(|scope| {
        let racers: Vec<_> = (0..RACERS).map(|racer| scope.spawn(move || race(racer))).collect();
        racers.into_iter().filter_map(|racer| racer.join().unwrap()).collect()
    });
    assert_eq!(winners.len(), 1, "the winners of one commit");
    let store = open();
    assert!(!wait(store.commit("commits/1", b"late")).unwrap());
    assert_eq!(wait(read(&*store, "commits/1")), [winners[0]; 5000]);
    assert_eq!(wait(store.list("commits")).unwrap(), ["1"]);
}
