//! `oarlock-simulation SEED` replays one seed and prints its events. `oarlock-simulation FIRST..END` runs many.

use std::process::ExitCode;

use oarlock_simulation::{run, run_all};

fn main() -> ExitCode {
    let argument = std::env::args().nth(1).unwrap_or_default();
    let numbers: Result<Vec<u64>, _> = argument.split("..").map(str::parse).collect();
    let (tally, failed) = match numbers.as_deref() {
        Ok(&[seed]) => (run(seed, true).0, Vec::new()),
        Ok(&[first, end]) => run_all(first..end),
        _ => {
            eprintln!("give one seed to replay, or a range such as 0..10000");
            return ExitCode::from(2);
        }
    };
    tally.iter().for_each(|(name, count)| println!("{count:8} {name}"));
    println!("{:8} seeds failed {failed:?}", failed.len());
    ExitCode::from(u8::from(!failed.is_empty()))
}
