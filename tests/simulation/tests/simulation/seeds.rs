//! Random jobs through random faults.

use oarlock_simulation::{run, run_all};

#[test]
fn no_fault_changes_a_model() {
    let (tally, failed) = run_all(0..600);
    assert!(failed.is_empty(), "these seeds failed: {failed:?}");
    assert_eq!(tally.keys().filter(|name| name.starts_with("fault")).count(), 12);
    assert!(tally.values().all(|&count| count > 0), "something never happened: {tally:?}");
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..20 {
        assert_eq!(run(seed, false), run(seed, false));
    }
}
