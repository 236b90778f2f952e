//! Showing what a job is doing: logs, TensorBoard's event files and Prometheus metrics. All are made from its notices.

mod board;
mod event_file;
mod gauges;
#[cfg(feature = "tcp")]
mod http;
mod journal;
mod log;
#[cfg(all(test, feature = "tcp"))]
mod tests;

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use oarlock_core::Result;
use oarlock_core::cluster::Notice;
use oarlock_core::model::Record;

use self::board::Board;
use self::gauges::Gauges;
#[cfg(feature = "tcp")]
use self::http::Page;
pub(crate) use self::journal::Journal;
pub use self::journal::headline;
pub use self::log::{Log, LogFormat, printable};
use crate::Job;

/// What the coordinator keeps for other tools to read.
pub(crate) struct Watch {
    board: Option<Board>,
    metrics: Option<(Arc<Mutex<Gauges>>, Page)>,
}

impl Watch {
    /// Opens what `job` asks for, for a run that goes on from `start`.
    pub(crate) fn open(job: &Job, start: &Record, tell: &dyn Fn(Notice<'_>)) -> Result<Self> {
        let metrics = job.metrics.as_deref().map(|address| {
            let gauges = Arc::new(Mutex::new(Gauges::new(start)));
            let read = gauges.clone();
            let page = Page::serve(address, move || lock(&read).text()).map_err(|error| error.about("--metrics"))?;
            tell(Notice::Info(&format!("metrics are at http://{}/metrics", page.address())));
            Ok::<_, crate::Error>((gauges, page))
        });
        let metrics = metrics.transpose()?;
        let folder = job.log_dir.as_deref().filter(|_| !start.is_done_after(job.epochs.unwrap_or(1)));
        let board = folder.map(|folder| Board::open(folder, start).map_err(|error| error.about("--log-dir")));
        Ok(Self { board: board.transpose()?, metrics })
    }

    pub(crate) fn handle(&mut self, notice: Notice<'_>, tell: &dyn Fn(Notice<'_>)) {
        if let Some((gauges, _)) = &self.metrics {
            lock(gauges).handle(notice);
        }
        if let Some(Err(cause)) = self.board.as_mut().map(|board| board.handle(notice)) {
            self.board = None;
            tell(Notice::Warning(&format!("--log-dir: {cause}; the job goes on without its event file")));
        }
    }
}

/// A build without sockets has no page.
#[cfg(not(feature = "tcp"))]
enum Page {}

#[cfg(not(feature = "tcp"))]
impl Page {
    fn serve(_: &str, _: impl Fn() -> String) -> Result<Self> {
        Err(oarlock_core::error!(Usage, "this build has no sockets; build with the feature `tcp`"))
    }

    fn address(&self) -> std::net::SocketAddr {
        match *self {}
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// The steps that a run from this record starts with. After early stopping they are more than its model's.
fn steps_taken(record: &Record) -> u64 {
    record.history().last().map_or(0, |epoch| epoch.steps).max(record.steps())
}

fn head_names(record: &Record) -> Vec<String> {
    record.program().iter().flat_map(|program| program.heads()).map(|head| head.name().into()).collect()
}

/// The metrics that a summary has, each with its name.
fn scores(summary: &oarlock_core::metrics::Summary) -> impl Iterator<Item = (&'static str, f64)> + use<> {
    let rmse = summary.rmse.filter(|_| summary.logloss.is_none());
    let named = [("loss", summary.logloss), ("auc", summary.auc), ("rmse", rmse), ("calibration", summary.calibration)];
    named.into_iter().filter_map(|(name, value)| Some((name, value.filter(|value| value.is_finite())?)))
}
