//! As much HTTP as a scraper needs: one page, and one request for each connection.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use oarlock_core::{Result, error};

/// Past this many connections the oldest is dropped, so that silent ones cannot lock a scraper out.
const CONNECTIONS_MAX: usize = 32;
const REQUEST_BYTES_MAX: usize = 16 << 10;
/// The time for a whole exchange. It is also Prometheus's default.
const DEADLINE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(20);

/// Serves until it is dropped, on a thread of its own, so that it answers while the job computes or saves.
pub(super) struct Page {
    address: SocketAddr,
    serving: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

impl Page {
    pub(super) fn serve(address: &str, text: impl Fn() -> String + Send + 'static) -> Result<Self> {
        let start = || {
            let (listener, (alive, ended)) = (TcpListener::bind(address)?, mpsc::channel());
            listener.set_nonblocking(true)?;
            let address = listener.local_addr()?;
            let run = move || {
                let mut open = VecDeque::new();
                while ended.recv_timeout(POLL) == Err(RecvTimeoutError::Timeout) {
                    open.extend(
                        listener.incoming().take(CONNECTIONS_MAX).map_while(|socket| Exchange::new(socket.ok()?)),
                    );
                    open.retain_mut(|exchange| {
                        let is_blocked =
                            exchange.advance(&text).is_err_and(|cause| cause.kind() == ErrorKind::WouldBlock);
                        is_blocked && exchange.began.elapsed() < DEADLINE
                    });
                    open.drain(..open.len().saturating_sub(CONNECTIONS_MAX));
                }
            };
            Ok(Self { address, serving: Some((alive, thread::Builder::new().name("metrics".into()).spawn(run)?)) })
        };
        start().map_err(|cause: io::Error| match cause.kind() {
            ErrorKind::InvalidInput => error!(Usage, "it takes HOST:PORT, such as 127.0.0.1:9464, not `{address}`"),
            _ => error!(Network, "cannot listen on {address}: {cause}"),
        })
    }

    pub(super) fn address(&self) -> SocketAddr {
        self.address
    }
}

impl Drop for Page {
    /// It waits for the thread, so that the next run finds the port free.
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.serving.take() {
            drop(alive);
            drop(thread.join());
        }
    }
}

struct Exchange {
    socket: TcpStream,
    began: Instant,
    request: Vec<u8>,
    /// What is left to send, once the request is whole.
    response: Option<VecDeque<u8>>,
}

impl Exchange {
    fn new(socket: TcpStream) -> Option<Self> {
        socket.set_nonblocking(true).ok()?;
        Some(Self { socket, began: Instant::now(), request: Vec::new(), response: None })
    }

    /// Goes on until the exchange is over, or the socket would block.
    fn advance(&mut self, text: &impl Fn() -> String) -> io::Result<()> {
        while self.response.is_none() {
            let mut buffer = [0; 2048];
            let count = self.socket.read(&mut buffer)?;
            self.request.extend(&buffer[..count]);
            if count == 0 || self.request.len() > REQUEST_BYTES_MAX {
                return Ok(());
            }
            let request = String::from_utf8_lossy(&self.request);
            if request.contains("\n\r\n") || request.contains("\n\n") {
                self.response = Some(respond(&request, text).into_bytes().into());
            }
        }
        while let Some(left) = self.response.as_mut().filter(|left| !left.is_empty()) {
            match self.socket.write(left.as_slices().0)? {
                0 => break,
                count => drop(left.drain(..count)),
            }
        }
        Ok(())
    }
}

fn respond(request: &str, text: &impl Fn() -> String) -> String {
    let mut words = request.split([' ', '?']);
    let method = words.next();
    let (status, body) = match (method, words.next()) {
        (Some("GET" | "HEAD"), Some("/metrics" | "/")) => ("200 OK", text()),
        (Some("GET" | "HEAD"), _) => ("404 Not Found", "the metrics are at /metrics\n".into()),
        _ => ("405 Method Not Allowed", String::new()),
    };
    format!(
        "HTTP/1.1 {status}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\n\
         Allow: GET, HEAD\r\nConnection: close\r\n\r\n{}",
        body.len(),
        if method == Some("HEAD") { "" } else { &body }
    )
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// The response, or as much of it as came before the connection ended.
    pub(in crate::watch) fn ask(address: impl std::net::ToSocketAddrs, request: &str) -> String {
        let (mut socket, mut response) = (TcpStream::connect(address).unwrap(), String::new());
        socket.set_read_timeout(Some(3 * DEADLINE)).unwrap();
        drop(socket.write_all(request.as_bytes()).and_then(|()| socket.read_to_string(&mut response)));
        response
    }

    #[test]
    fn only_the_page_is_served_and_its_port_is_freed() {
        let long = "a 1\n".repeat(2 << 20);
        let page = Page::serve("127.0.0.1:0", {
            let long = long.clone();
            move || long.clone()
        })
        .unwrap();
        let address = page.address();
        assert!(ask(address, "GET /metrics?a=b HTTP/1.1\r\nHost: h\r\n\r\n").split_once("\r\n\r\n").unwrap().1 == long);
        assert!(ask(address, "HEAD /metrics HTTP/1.0\n\n").ends_with("close\r\n\r\n"));
        assert!(ask(address, "GET /other HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 404"));
        assert!(ask(address, "POST /metrics HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 405"));
        assert_eq!(ask(address, &format!("GET /metrics?{} HTTP/1.1\r\n\r\n", "a".repeat(2 * REQUEST_BYTES_MAX))), "");
        assert!(Page::serve(&address.to_string(), String::new).is_err());
        drop(page);
        assert!(Page::serve(&address.to_string(), String::new).is_ok());
    }

    #[test]
    fn silent_connections_make_way_for_a_scraper() {
        let page = Page::serve("127.0.0.1:0", || "a 1\n".into()).unwrap();
        let mut silent: Vec<_> =
            (0..2 * CONNECTIONS_MAX).map(|_| TcpStream::connect(page.address()).unwrap()).collect();
        assert!(ask(page.address(), "GET /metrics HTTP/1.1\r\n\r\n").ends_with("a 1\n"));
        silent[0].set_read_timeout(Some(DEADLINE / 2)).unwrap();
        assert_eq!(silent[0].read(&mut [0]).unwrap(), 0);
    }
}
