//! What goes to standard error: a progress bar on a terminal, plain lines otherwise.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressStyle};
use oarlock_core::cluster::{Activity, Fetched, Pace};
use oarlock_core::metrics::Summary;
use oarlock_core::model::Epoch;
use oarlock_runtime::Notice;

const BAR_STEPS: u64 = 1000;
/// Without a terminal, progress is a line this often.
const LINE_INTERVAL: Duration = Duration::from_secs(10);

/// Writes a line. A standard error that is closed is no reason to end a job.
pub(crate) fn say(line: &str) {
    drop(writeln!(std::io::stderr().lock(), "{}", printable(line)));
}

/// Names and cells come from users' files, and must not steer a terminal.
pub(crate) fn printable(text: &str) -> String {
    text.chars()
        .flat_map(|character| match character {
            '\n' | '\t' => vec![character],
            _ if character.is_control() => character.escape_default().collect(),
            _ => vec![character],
        })
        .collect()
}

/// Shows a command's notices.
pub(crate) struct Console {
    bar: Option<ProgressBar>,
    epochs: u64,
    fetched_names: Vec<String>,
    /// When training was first seen, with the examples computed and the share of the job done by then.
    first: Option<(Instant, u64, f64)>,
    last_line: Instant,
    last_epoch_line: Option<Instant>,
}

impl Console {
    pub(crate) fn new(epochs: u64, fetched_names: Vec<String>) -> Self {
        Self { bar: None, epochs, fetched_names, first: None, last_line: Instant::now(), last_epoch_line: None }
    }

    pub(crate) fn show(&mut self, notice: Notice<'_>) {
        let line = match notice {
            Notice::Progress(pace) => return self.progress(pace),
            // Thousands of short epochs would bury everything else.
            Notice::Epoch(epoch)
                if epoch.epoch > 30
                    && epoch.epoch < self.epochs
                    && self.last_epoch_line.is_some_and(|at| at.elapsed().as_secs() < 1) =>
            {
                return;
            }
            Notice::Epoch(epoch) => {
                self.last_epoch_line = Some(Instant::now());
                epoch_line(epoch)
            }
            Notice::Committed(record, _) if record.is_finished() => return,
            Notice::Committed(record, pause) => {
                format!("committed step {} in {:.2} s", record.steps(), pause.as_secs_f64())
            }
            Notice::Waiting(members) => format!("waiting for {members}"),
            Notice::Recovering(cause) => format!("warning: {cause}; returning to the last commit"),
            Notice::Skipped(row) => format!("warning: skipped {row}"),
            Notice::Fetched(fetched) => self.fetched_lines(fetched),
            Notice::Info(text) => text.into(),
            Notice::Warning(text) => format!("warning: {text}"),
            _ => return,
        };
        match &self.bar {
            Some(bar) => bar.suspend(|| say(&line)),
            None => say(&line),
        }
    }

    fn progress(&mut self, pace: &Pace) {
        let within = f64::from(pace.fraction.unwrap_or(0.0));
        let in_epoch = [(Activity::Training, within), (Activity::Testing, 1.0)]
            .iter()
            .find(|stage| stage.0 == pace.activity)
            .map_or(0.0, |stage| stage.1);
        let done = (pace.epoch.saturating_sub(1) as f64 + in_epoch) / self.epochs as f64;
        let mut text = format!("epoch {}/{}", pace.epoch, self.epochs);
        match pace.activity {
            Activity::Training => {
                let (since, examples, done_before) =
                    *self.first.get_or_insert((Instant::now(), pace.examples_computed, done));
                let seconds = since.elapsed().as_secs_f64();
                text += &format!("  {} rows", HumanCount(pace.examples));
                if seconds > 0.1 {
                    text +=
                        &format!("  {}/s", HumanCount(((pace.examples_computed - examples) as f64 / seconds) as u64));
                }
                text += &format!("  {}", headline(&pace.running));
                let left = Duration::try_from_secs_f64(seconds * (1.0 - done) / (done - done_before)).ok();
                text.extend(
                    left.filter(|_| pace.fraction.is_some() && seconds > 0.1)
                        .map(|left| format!("  {:#} left", HumanDuration(left))),
                );
            }
            Activity::Testing => text += &format!("  testing {:.0}%", 100.0 * within),
            _ => text += &format!("  loading {:.0}%", 100.0 * within),
        }
        if std::io::stderr().is_terminal() {
            let style =
                || ProgressStyle::with_template("{bar:16} {wide_msg}").unwrap_or_else(|_| ProgressStyle::default_bar());
            let bar = self.bar.get_or_insert_with(|| ProgressBar::new(BAR_STEPS).with_style(style()));
            bar.set_position((done * BAR_STEPS as f64) as u64);
            bar.set_message(text);
        } else if self.last_line.elapsed() >= LINE_INTERVAL {
            self.last_line = Instant::now();
            say(&text);
        }
    }

    fn fetched_lines(&self, fetched: &Fetched) -> String {
        const SHOWN: usize = 8;
        let lines = self.fetched_names.iter().zip(&fetched.values).map(|(name, values)| {
            let mean = values.iter().map(|&value| f64::from(value)).sum::<f64>() / values.len().max(1) as f64;
            let (min, max) = values
                .iter()
                .fold((f32::INFINITY, f32::NEG_INFINITY), |(min, max), &value| (min.min(value), max.max(value)));
            let (rows, first) = (fetched.rows, &values[..values.len().min(SHOWN)]);
            format!(
                "step {}: {name} [{rows} x {}] mean {mean:.5} min {min:.5} max {max:.5} first {first:.5?}",
                fetched.step + 1,
                values.len() / rows.max(1)
            )
        });
        lines.collect::<Vec<_>>().join("\n")
    }
}

impl Drop for Console {
    fn drop(&mut self) {
        self.bar.iter().for_each(ProgressBar::finish_and_clear);
    }
}

fn epoch_line(epoch: &Epoch) -> String {
    let mut line = match epoch.objective {
        Some(objective) => format!("iteration {}: objective {objective:.4}", epoch.epoch),
        None => format!("epoch {}: {}", epoch.epoch, headline(&epoch.train)),
    };
    line.extend(epoch.test.first().map(|test| format!("; test {}", headline(test))));
    line
}

/// The loss and the AUC, or for a regression the RMSE.
pub(crate) fn headline(summary: &Summary) -> String {
    let metrics =
        [("loss", summary.logloss), ("AUC", summary.auc), ("RMSE", summary.rmse.filter(|_| summary.logloss.is_none()))];
    metrics.iter().filter_map(|(name, value)| Some(format!("{name} {:.4}", (*value)?))).collect::<Vec<_>>().join("  ")
}
