//! The examples on TCP.

use std::net::TcpListener;

use oarlock_runtime::{Job, Trainer};
use tempfile::tempdir;

use crate::{Example, write_log};

#[test]
fn controller_halves_the_distance_to_the_optimum_at_each_step() {
    // Each of four weights has the gradient (w - 1) + (w - 3), and goes 0, 1, 1.5, 1.75, 1.875.
    let lines = Example::start(env!("CARGO_BIN_EXE_controller"), ".".as_ref(), &[]).lines();
    assert_eq!(lines, ["|g| 8 |w| 2", "|g| 4 |w| 3", "|g| 2 |w| 3.5", "|g| 1 |w| 3.75"]);
}

#[test]
fn tcp_cpu_gives_the_model_of_one_process() {
    check_cluster(env!("CARGO_BIN_EXE_tcp_cpu"), &["0", "1"], Job::new());
}

#[test]
#[cfg(feature = "vulkan")]
#[ignore = "needs a Vulkan driver; .ci/vulkan runs it"]
fn tcp_vulkan_gives_the_model_of_one_process() {
    check_cluster(env!("CARGO_BIN_EXE_tcp_vulkan"), &["0"], Job::new().backend(oarlock_runtime::BackendKind::Vulkan));
}

fn check_cluster(program: &str, servers: &[&str], alone: Job) {
    let folder = tempdir().unwrap();
    let log = write_log(&folder.path().join("log.csv"), 10_000, false);
    let digest = Trainer::new(alone).run_on(&*log).unwrap().digest;

    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let members = servers.iter().map(|&rank| ("server", rank)).chain([("worker", "0"), ("worker", "1")]);
    let members: Vec<_> =
        members.map(|(role, rank)| Example::start(program, folder.path(), &[&address, role, rank, &log])).collect();
    assert_eq!(members.into_iter().flat_map(Example::lines).collect::<Vec<_>>(), [digest]);
}
