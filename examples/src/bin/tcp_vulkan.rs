//! One member of a cluster whose two workers compute on GPUs: `tcp_vulkan HOST:PORT server|worker RANK DATA`.

use oarlock_runtime::{BackendKind, Job, Result, Trainer};

fn main() -> Result<()> {
    let mut job = Job::new().backend(BackendKind::Vulkan).servers(1).workers(2).out("model");
    for (key, value) in ["coordinator", "role", "rank", "data"].into_iter().zip(std::env::args().skip(1)) {
        job.set(key, value)?;
    }
    if let Some(report) = Trainer::new(job).take_part()? {
        println!("{}", report.digest);
    }
    Ok(())
}
