//! One member of a cluster of two servers and two workers: `tcp_cpu HOST:PORT server|worker RANK DATA`.

use oarlock_runtime::{Job, Result, Trainer};

fn main() -> Result<()> {
    let mut job = Job::new().servers(2).workers(2).out("model");
    for (key, value) in ["coordinator", "role", "rank", "data"].into_iter().zip(std::env::args().skip(1)) {
        job.set(key, value)?;
    }
    if let Some(report) = Trainer::new(job).take_part()? {
        println!("{}", report.digest);
    }
    Ok(())
}
