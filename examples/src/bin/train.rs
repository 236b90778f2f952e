//! Trains one model on several click logs, one after another: `train monday.csv tuesday.csv`.

use oarlock_runtime::{Job, Preset, Result, Trainer};

fn main() -> Result<()> {
    let mut trainer = Trainer::new(Job::new().model(Preset::DeepFm).label("click").threads(4).out("model"));
    for files in std::env::args().skip(1) {
        println!("trained on {} rows", trainer.run_on(files)?.examples);
    }
    println!("score {}", trainer.model()?.score_row(&[("user", "u1"), ("ad", "a2")])?[0]);
    Ok(())
}
