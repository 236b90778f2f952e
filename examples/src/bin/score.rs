//! Scores raw rows from many threads, which share one model: `score MODEL USER...`.

use oarlock_runtime::{Model, Result};

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let model = &Model::open(&arguments.next().expect("usage: score MODEL USER..."))?;
    std::thread::scope(|scope| {
        let threads: Vec<_> = arguments.map(|user| scope.spawn(move || best_ad(model, &user))).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a thread panicked"))
    })
}

/// Prints the ad, of ten, that `user` is the most likely to click.
fn best_ad(model: &Model, user: &str) -> Result<()> {
    let mut best = (String::new(), 0.0);
    for ad in (0..10).map(|number| format!("a{number}")) {
        let score = model.score_row(&[("user", user), ("ad", &ad)])?[0];
        if score > best.1 {
            best = (ad, score);
        }
    }
    println!("{user} {} {}", best.0, best.1);
    Ok(())
}
