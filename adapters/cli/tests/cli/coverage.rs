//! No flag comes without a test.

use oarlock_runtime::Job;

const TESTS: [&str; 5] = [
    include_str!("clusters.rs"),
    include_str!("input.rs"),
    include_str!("saving.rs"),
    include_str!("scoring.rs"),
    include_str!("training.rs"),
];

#[test]
fn every_flag_is_used_by_a_test() {
    let is_word = |character: char| character.is_ascii_alphanumeric() || character == '-';
    let words: Vec<&str> = TESTS.iter().flat_map(|text| text.split(|character| !is_word(character))).collect();
    let flags = Job::KEYS.iter().filter(|key| !["data", "graph"].contains(&key.name));
    let unused: Vec<_> =
        flags.map(|key| format!("--{}", key.name.replace('_', "-"))).filter(|flag| !words.contains(&&**flag)).collect();
    assert_eq!(unused, [""; 0]);
}
