//! The transport suite, on links within one process.

use oarlock_conformance::transport;
use oarlock_core::ports::Transport;
use oarlock_local::LocalNetwork;

#[test]
fn passes_the_transport_suite() {
    let network = LocalNetwork::new();
    let mut processes = 0;
    transport::check_network(|services| {
        processes += 1;
        let address = format!("process {processes}");
        services
            .iter()
            .map(|&service| Box::new(network.endpoint(&address, service)) as Box<dyn Transport + Send>)
            .collect()
    });
}
