//! Links between processes, over TCP with or without mutual TLS.
//!
//! A process starts one [`TcpNode`], and takes from it a [`TcpEndpoint`] for each of its parts. The node keeps tokio on
//! threads of its own, so any executor can poll the endpoints, and heartbeats go on while their callers compute.
//!
//! ```
//! use oarlock_core::ports::{Event, Service, Transport};
//! use oarlock_core::protocol::Envelope;
//! use oarlock_tcp::TcpNode;
//!
//! # futures_lite::future::block_on(async {
//! let server = TcpNode::builder().listen("127.0.0.1:0").start()?.endpoint(Some(Service::Server));
//! let client = TcpNode::builder().start()?.endpoint(None);
//! let link = client.connect(server.address(), Service::Server).await?;
//! client.send(link, Envelope::peer(7, vec![1, 2, 3])).await?;
//! assert!(matches!(server.receive().await, Event::Message(..)));
//! # Ok::<(), oarlock_core::Error>(()) }).unwrap();
//! ```

mod address;
mod endpoint;
mod frame;
mod handshake;
mod inbox;
mod incoming;
mod listener;
mod node;
mod outgoing;
mod parcel;
mod security;
mod spin;
mod traffic;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use address::local_ip_toward;
pub use endpoint::TcpEndpoint;
pub use node::{TcpNode, TcpNodeBuilder};
pub use security::{Identity, Security};
pub use traffic::Traffic;

type Waiters = embassy_sync::waitqueue::MultiWakerRegistration<4>;

/// A member that panics still has to close its links as it unwinds.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
