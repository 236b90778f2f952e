//! A job's notices as `tracing` events: a sentence for people, and fields for machines.

use std::time::{Duration, Instant};

use oarlock_core::cluster::{Activity, Fetched, Notice, Pace, Role};
use oarlock_core::metrics::Summary;
use oarlock_core::model::Epoch;
use tracing::dispatcher::DefaultGuard;
use tracing::span::EnteredSpan;
use tracing::{error_span, info, trace, warn};

use super::log::{BAR, Log, PROGRESS};
use crate::Job;

/// Progress is a line this often.
const LINE_INTERVAL: Duration = Duration::from_secs(10);

/// Logs one run, on its thread.
pub(crate) struct Journal {
    epochs: u64,
    fetched_names: Vec<String>,
    /// When training was first seen, with the examples computed and the share of the job done by then.
    first: Option<(Instant, u64, f64)>,
    last_line: Instant,
    last_epoch_line: Option<Instant>,
    _member: Option<EnteredSpan>,
    _log: Option<DefaultGuard>,
}

impl Journal {
    pub(crate) fn open(job: &Job, member: Option<(Role, usize)>) -> Self {
        let has_log = tracing::dispatcher::get_default(|current| current.is::<Log>());
        let log = job.log_format.filter(|_| !has_log).map(|format| tracing::subscriber::set_default(Log::new(format)));
        Self {
            epochs: job.epochs.unwrap_or(1),
            fetched_names: job.fetch.clone(),
            first: None,
            last_line: Instant::now(),
            last_epoch_line: None,
            // At the highest level, no filter keeps the event and drops the name.
            _member: member.map(|(role, rank)| error_span!("job", member = format!("{role} {rank}")).entered()),
            _log: log,
        }
    }

    pub(crate) fn handle(&mut self, notice: Notice<'_>) {
        match notice {
            Notice::Progress(pace) => self.progress(pace),
            Notice::Epoch(epoch) => self.epoch(epoch),
            Notice::Committed(record, pause) if !record.is_finished() => {
                let (step, seconds) = (record.steps(), pause.as_secs_f64());
                info!(event = "commit", step, seconds, "committed step {step} in {seconds:.2} s");
            }
            Notice::Waiting(members) => info!(event = "waiting", "waiting for {members}"),
            Notice::Recovering(cause) => warn!(event = "recovery", "{cause}; returning to the last commit"),
            Notice::Skipped(row) => warn!(event = "skipped", file = %row.file, line = row.line, "skipped {row}"),
            Notice::Fetched(fetched) => self.fetched(fetched),
            Notice::Info(text) => info!("{text}"),
            Notice::Warning(text) => warn!("{text}"),
            _ => {}
        }
    }

    fn epoch(&mut self, epoch: &Epoch) {
        // Thousands of short epochs would bury everything else.
        let is_soon = self.last_epoch_line.is_some_and(|at| at.elapsed().as_secs() < 1);
        if is_soon && (31..self.epochs).contains(&epoch.epoch) {
            return;
        }
        self.last_epoch_line = Some(Instant::now());
        let mut line = match epoch.objective {
            Some(objective) => format!("iteration {}: objective {objective:.4}", epoch.epoch),
            None => format!("epoch {}: {}", epoch.epoch, headline(&epoch.train)),
        };
        line.extend(epoch.test.first().map(|test| format!("; test {}", headline(test))));
        let (train, test) = (epoch.train, epoch.test.first().copied().unwrap_or_default());
        info!(
            event = "epoch",
            epoch = epoch.epoch,
            step = epoch.steps,
            rows = epoch.examples,
            loss = train.logloss,
            auc = train.auc,
            rmse = train.rmse,
            objective = epoch.objective,
            test_loss = test.logloss,
            test_auc = test.auc,
            test_rmse = test.rmse,
            "{line}"
        );
    }

    fn progress(&mut self, pace: &Pace) {
        let within = f64::from(pace.fraction.unwrap_or(0.0));
        let in_epoch = match pace.activity {
            Activity::Training => within,
            Activity::Testing => 1.0,
            _ => 0.0,
        };
        let done = (pace.epoch.saturating_sub(1) as f64 + in_epoch) / self.epochs as f64;
        let (mut text, mut speed) = (format!("epoch {}/{}", pace.epoch, self.epochs), None);
        match pace.activity {
            Activity::Training => {
                let (since, examples, done_before) =
                    *self.first.get_or_insert((Instant::now(), pace.examples_computed, done));
                let seconds = since.elapsed().as_secs_f64();
                speed = (seconds > 0.1).then(|| ((pace.examples_computed - examples) as f64 / seconds) as u64);
                text += &format!("  {} rows", grouped(pace.examples));
                text.extend(speed.map(|speed| format!("  {}/s", grouped(speed))));
                text += &format!("  {}", headline(&pace.running));
                let left = Duration::try_from_secs_f64(seconds * (1.0 - done) / (done - done_before)).ok();
                text.extend(left.filter(|_| pace.fraction.is_some() && speed.is_some()).map(time_left));
            }
            Activity::Testing => text += &format!("  testing {:.0}%", 100.0 * within),
            _ => text += &format!("  loading {:.0}%", 100.0 * within),
        }
        trace!(event = BAR, done, "{text}");
        if self.last_line.elapsed() >= LINE_INTERVAL {
            self.last_line = Instant::now();
            info!(
                event = PROGRESS,
                epoch = pace.epoch,
                step = pace.steps,
                rows = pace.examples,
                rows_per_second = speed,
                keys = pace.keys.iter().sum::<u64>(),
                loss = pace.running.logloss,
                auc = pace.running.auc,
                done,
                "{text}"
            );
        }
    }

    fn fetched(&self, fetched: &Fetched) {
        const SHOWN: usize = 8;
        for (node, values) in self.fetched_names.iter().zip(&fetched.values) {
            let mean = values.iter().map(|&value| f64::from(value)).sum::<f64>() / values.len().max(1) as f64;
            let (min, max) = values
                .iter()
                .fold((f32::INFINITY, f32::NEG_INFINITY), |(min, max), &value| (min.min(value), max.max(value)));
            let (step, rows, first) = (fetched.step + 1, fetched.rows, &values[..values.len().min(SHOWN)]);
            let width = values.len() / rows.max(1);
            let line = format!("[{rows} x {width}] mean {mean:.5} min {min:.5} max {max:.5} first {first:.5?}");
            info!(event = "fetch", step, node, mean, min, max, "step {step}: {node} {line}");
        }
    }
}

impl Drop for Journal {
    fn drop(&mut self) {
        trace!(event = BAR, "the run is over");
    }
}

/// The loss and the AUC, or for a regression the RMSE, as the logs write them.
pub fn headline(summary: &Summary) -> String {
    let metrics =
        [("loss", summary.logloss), ("AUC", summary.auc), ("RMSE", summary.rmse.filter(|_| summary.logloss.is_none()))];
    metrics.iter().filter_map(|(name, value)| Some(format!("{name} {:.4}", (*value)?))).collect::<Vec<_>>().join("  ")
}

fn grouped(count: u64) -> String {
    if count < 1000 { count.to_string() } else { format!("{},{:03}", grouped(count / 1000), count % 1000) }
}

/// In the largest unit of which there are two or more.
fn time_left(left: Duration) -> String {
    let (seconds, units) = (left.as_secs_f64(), [(86_400.0, 'd'), (3600.0, 'h'), (60.0, 'm')]);
    let (length, unit) = units.into_iter().find(|(length, _)| seconds >= 2.0 * length).unwrap_or((1.0, 's'));
    format!("  {:.0}{unit} left", seconds / length)
}
