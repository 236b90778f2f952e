//! What the tests of S3 and HDFS share.

use std::io::{self, Read};

use oarlock_conformance::wait::wait;
use oarlock_core::ErrorKind;
use oarlock_core::hash::mix;
use oarlock_storage::{DataFile, Settings, Storage};

/// Settings that see nothing of the process's environment.
pub(crate) fn settings(variables: &[(&str, &str)]) -> Settings {
    let mut settings = Settings::default();
    settings.variables = Some(variables.iter().map(|&(name, value)| (name.into(), value.into())).collect());
    settings
}

pub(crate) fn noise(bytes: usize) -> Vec<u8> {
    (0..bytes as u64).map(|place| mix(place) as u8).collect()
}

pub(crate) fn read(file: &DataFile, offset: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    file.open(offset)?.read_to_end(&mut bytes).map(|_| bytes)
}

/// Checks that folders and globs at `url` mean what they do on a disk. `put` writes a file below it.
pub(crate) fn check_input(storage: &Storage, url: &str, put: impl Fn(&str, &[u8])) {
    let parts = ["day=1/part 0; $(x)é%41", "day=1/part-1", "day=2/part-0", "x[1].csv"];
    for name in [parts, ["_SUCCESS", "day=1/.hidden", "_temporary/0/part-9", "day=2/part-1._COPYING_"]].concat() {
        put(&format!("rows/{name}"), name.as_bytes());
    }
    let large = noise(3 << 20);
    put("rows.bin", &large);
    put("empty", b"");

    let expand = |pattern: &str| storage.expand(&format!("{url}/{pattern}"));
    let found = |pattern| Vec::from_iter(expand(pattern).unwrap().iter().map(|file| file.name().to_owned()));
    let names = parts.map(|name| format!("{url}/rows/{name}"));
    assert_eq!(found("rows/"), names);
    assert_eq!(found("rows/day={1,3}"), names[..2]);
    assert_eq!(found("rows/*/part-?"), names[1..3]);
    assert_eq!(found("rows/x[1].csv"), names[3..]);
    for (file, name) in expand("rows").unwrap().iter().zip(parts) {
        assert_eq!(read(file, 0).unwrap(), name.as_bytes());
    }
    for pattern in ["row", "rows/*.gz"] {
        let error = expand(pattern).unwrap_err();
        assert!(error.kind() == ErrorKind::Input && error.message().contains(pattern), "{error}");
    }
    assert!(read(&expand("empty").unwrap()[0], 0).unwrap().is_empty());

    let file = expand("rows.bin").unwrap().remove(0);
    for offset in [2 << 20, 0, 7, 1 << 20, large.len()] {
        assert!(read(&file, offset as u64).unwrap() == large[offset..], "from {offset}");
    }
    let fingerprint = file.fingerprint().unwrap();
    wait(storage.store(url).unwrap().remove("rows.bin")).unwrap();
    assert!(read(&file, 0).is_err() && file.fingerprint().is_err());
    put("rows.bin", &[&[!large[0]], &large[1..]].concat());
    assert_ne!(expand("rows.bin").unwrap()[0].fingerprint().unwrap(), fingerprint);
}
