//! The transport suite, on loopback.

use oarlock_conformance::transport::{self, Endpoint};
use oarlock_tcp::{Identity, Security, TcpNode};

fn check(security: Security) {
    transport::check_network(|services| {
        let node = TcpNode::builder().listen("127.0.0.1:0").security(security.clone()).start().unwrap();
        services.iter().map(|&service| Box::new(node.endpoint(service)) as Endpoint).collect()
    });
}

#[test]
fn plain_tcp_passes_the_transport_suite() {
    check(Security::Loopback);
}

#[test]
fn tls_passes_the_transport_suite() {
    check(Security::Tls(Identity::generate().unwrap()));
}
