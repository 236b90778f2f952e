//! Addresses as users write them: `host:port`, `10.0.0.1:port` or `[::1]:port`.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};

use oarlock_core::{Result, error};

/// The address of this machine that a connection to `peer` would come from. It sends nothing to the peer.
///
/// An error of kind [`Network`](oarlock_core::ErrorKind::Network) is worth another attempt.
pub fn local_ip_toward(peer: &str) -> Result<IpAddr> {
    let route = |target: SocketAddr| {
        let any: IpAddr = if target.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        let socket = UdpSocket::bind((any, 0)).ok()?;
        socket.connect(target).and_then(|()| socket.local_addr()).ok()
    };
    let local = Address::of_peer(peer)?.resolve()?.into_iter().find_map(route);
    local.map(|local| local.ip()).ok_or_else(|| error!(Network, "this machine has no route to {peer}"))
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Address {
    host: String,
    /// 0 if none was given.
    port: u16,
}

impl Address {
    pub(crate) fn parse(text: &str) -> Result<Self> {
        let (host, port) = match text.rsplit_once(':') {
            Some((host, port)) if !text.ends_with(']') && text.parse::<Ipv6Addr>().is_err() => (host, port),
            _ => (text, "0"),
        };
        let host = host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host);
        let is_name = !host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || "-._".contains(c));
        let is_ipv6 = host.split('%').next().is_some_and(|ip| ip.parse::<Ipv6Addr>().is_ok());
        match port.parse() {
            Ok(port) if is_name || is_ipv6 => Ok(Self { host: host.to_owned(), port }),
            _ => Err(error!(Usage, "{text:?} is not an address; write HOST:PORT, or [IPV6]:PORT")),
        }
    }

    pub(crate) fn of_peer(text: &str) -> Result<Self> {
        match Self::parse(text)? {
            Self { port: 0, .. } => Err(error!(Usage, "{text:?} has no port; write HOST:PORT, or [IPV6]:PORT")),
            address => Ok(address),
        }
    }

    pub(crate) fn or_port(self, port: u16) -> Self {
        if self.port == 0 { Self { port, ..self } } else { self }
    }

    pub(crate) fn is_name(&self) -> bool {
        self.host.parse::<IpAddr>().is_err()
    }

    /// Blocks while a name is looked up. IPv4 comes first, so that all members choose alike.
    pub(crate) fn resolve(&self) -> Result<Vec<SocketAddr>> {
        let found = (self.host.as_str(), self.port).to_socket_addrs();
        let mut found: Vec<_> = found.map_err(|cause| error!(Network, "{self} does not resolve: {cause}"))?.collect();
        found.sort_by_key(SocketAddr::is_ipv6);
        Ok(found)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_both_kinds_of_ip_parse_with_or_without_a_port() {
        for text in ["ps-0.job:7164", "10.0.0.1:1", "[::1]:65535", "[fe80::1%eth0]:9"] {
            assert_eq!(Address::of_peer(text).unwrap().to_string(), text);
        }
        for (text, full) in [("node", "node:0"), ("::1", "[::1]:0"), ("[::]", "[::]:0")] {
            assert_eq!(Address::parse(text).unwrap().to_string(), full);
            assert!(Address::of_peer(text).is_err());
        }
        for text in ["", ":1", "a:", "a:65536", "a:b", "tcp://a:1", "a b:1", "[::1:1"] {
            assert!(Address::parse(text).is_err(), "{text}");
        }
    }
}
