//! Runs futures as Oarlock does: on a plain thread that parks, outside any runtime.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// The result of `future`.
///
/// # Panics
/// If it has not ended after two minutes.
#[track_caller]
pub fn wait<T>(future: impl Future<Output = T>) -> T {
    wait_for(Duration::from_secs(120), future).expect("a future did not end, or did not wake its task")
}

/// The result of `future`, or `None` if `limit` passes first. It is not polled again then, so a lost wake-up shows.
pub fn wait_for<T>(limit: Duration, future: impl Future<Output = T>) -> Option<T> {
    let deadline = Instant::now() + limit;
    let waker = Waker::from(Arc::new(Unpark(thread::current())));
    let mut future = pin!(future);
    loop {
        if let Poll::Ready(result) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return Some(result);
        }
        thread::park_timeout(deadline.saturating_duration_since(Instant::now()));
        if Instant::now() >= deadline {
            return None;
        }
    }
}

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}
