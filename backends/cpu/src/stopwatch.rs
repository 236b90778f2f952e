//! Time by operation.

use alloc::vec;
use alloc::vec::Vec;
use core::time::Duration;

/// Charges the time between one call and the next to numbered accounts. With no accounts it reads no clock.
#[derive(Debug)]
pub(crate) struct Stopwatch {
    totals: Vec<Duration>,
    #[cfg(feature = "std")]
    last: std::time::Instant,
}

impl Stopwatch {
    pub(crate) fn new(accounts: usize) -> Self {
        Self {
            totals: vec![Duration::ZERO; accounts],
            #[cfg(feature = "std")]
            last: std::time::Instant::now(),
        }
    }

    pub(crate) fn start(&mut self) {
        if !self.totals.is_empty() {
            self.lap();
        }
    }

    pub(crate) fn charge(&mut self, account: usize) {
        if !self.totals.is_empty() {
            let lap = self.lap();
            self.totals[account] += lap;
        }
    }

    pub(crate) fn total(&self, account: usize) -> Duration {
        self.totals[account]
    }

    #[cfg(feature = "std")]
    fn lap(&mut self) -> Duration {
        let before = core::mem::replace(&mut self.last, std::time::Instant::now());
        self.last - before
    }

    /// A timed program is refused without `std`, so nothing is ever charged.
    #[cfg(not(feature = "std"))]
    fn lap(&mut self) -> Duration {
        Duration::ZERO
    }
}
