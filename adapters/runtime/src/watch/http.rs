//! One page over HTTP, with one request for each connection.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::future::ready;
use std::io::{self, ErrorKind};
use std::net::SocketAddr;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use futures_lite::future::or;
use hyper::header::{ALLOW, CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use oarlock_core::{Result, error};
use tokio::net::TcpListener;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

/// Past this many connections the oldest is dropped, so that silent ones cannot lock a scraper out.
const CONNECTIONS_MAX: usize = 32;
/// It bounds a request's head.
const BUFFER_BYTES_MAX: usize = 16 << 10;
/// The time for a whole exchange. It is also Prometheus's default.
const DEADLINE: Duration = Duration::from_secs(10);
/// A process that is out of descriptors fails every accept at once.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(100);

type Text = Arc<dyn Fn() -> String + Send + Sync>;

/// Serves until it is dropped, on a thread of its own, so that it answers while the job computes or saves.
pub(super) struct Page {
    address: SocketAddr,
    serving: Option<(oneshot::Sender<()>, JoinHandle<()>)>,
}

impl Page {
    pub(super) fn serve(address: &str, text: impl Fn() -> String + Send + Sync + 'static) -> Result<Self> {
        Self::start(address, Arc::new(text)).map_err(|cause| match cause.kind() {
            ErrorKind::InvalidInput => error!(Usage, "it takes HOST:PORT, such as 127.0.0.1:9464, not `{address}`"),
            _ => error!(Network, "cannot listen on {address}: {cause}"),
        })
    }

    fn start(address: &str, text: Text) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind(address)?;
        listener.set_nonblocking(true)?;
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let listener = {
            let _context = runtime.enter();
            TcpListener::from_std(listener)?
        };
        let (address, (alive, ended)) = (listener.local_addr()?, oneshot::channel());
        let run = move || runtime.block_on(or(async { drop(ended.await) }, accept(listener, text)));
        Ok(Self { address, serving: Some((alive, thread::Builder::new().name("metrics".into()).spawn(run)?)) })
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

async fn accept(listener: TcpListener, text: Text) {
    let mut open = VecDeque::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(PAUSE_AFTER_FAILURE).await;
            continue;
        };
        let text = text.clone();
        let service = service_fn(move |request| ready(Ok::<_, Infallible>(respond(&request, &text))));
        let exchange = http1::Builder::new()
            .keep_alive(false)
            .half_close(true)
            .max_buf_size(BUFFER_BYTES_MAX)
            .serve_connection(TokioIo::new(socket), service);
        open.push_back(tokio::spawn(timeout(DEADLINE, exchange)));
        open.retain(|task| !task.is_finished());
        open.drain(..open.len().saturating_sub(CONNECTIONS_MAX)).for_each(|oldest| oldest.abort());
    }
}

fn respond<B>(request: &Request<B>, text: &Text) -> Response<String> {
    let (status, body) = match (request.method(), request.uri().path()) {
        (&Method::GET | &Method::HEAD, "/metrics" | "/") => (StatusCode::OK, text()),
        (&Method::GET | &Method::HEAD, _) => (StatusCode::NOT_FOUND, "the metrics are at /metrics\n".into()),
        _ => (StatusCode::METHOD_NOT_ALLOWED, String::new()),
    };
    let mut response = Response::new(body);
    *response.status_mut() = status;
    let headers = [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8"), (ALLOW, "GET, HEAD")];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

#[cfg(test)]
pub(super) mod tests {
    use std::io::{Read, Write};
    use std::net::TcpStream;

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
        let head = ask(address, "HEAD /metrics HTTP/1.1\r\n\r\n");
        assert!(head.starts_with("HTTP/1.1 200") && head.ends_with("\r\n\r\n"), "{head}");
        assert!(ask(address, "GET /other HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 404"));
        assert!(ask(address, "POST /metrics HTTP/1.1\r\n\r\n").starts_with("HTTP/1.1 405"));
        let oversized = format!("GET /metrics?{} HTTP/1.1\r\n\r\n", "a".repeat(3 * BUFFER_BYTES_MAX));
        assert!(!ask(address, &oversized).starts_with("HTTP/1.1 200"));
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
