//! Scoring and evaluating whole files, on all threads and in input order.

use std::fmt::Write as _;
use std::io::{self, Write};

use oarlock_core::dataset::{Batch, Dealing, Feed, MicroBatch};
use oarlock_core::hash::text_key;
use oarlock_core::metrics::{GroupedAuc, Metrics, Summary};
use oarlock_core::ports::Threads;
use oarlock_core::{Error, Result, error};
use oarlock_formats::{Purpose, csv_cell};
use serde::Serialize;

use super::Model;
use crate::train::Description;
use crate::watch::Journal;
use crate::{BackendKind, Data, Notice};

/// A model's metrics on labelled rows. As JSON, it is what `oarlock eval --json` prints.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Evaluation {
    /// The first head's metrics.
    #[serde(flatten)]
    pub summary: Summary,
    /// The first head's mean AUC within groups, weighted by their rows. Groups of one class are left out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gauc: Option<Option<f64>>,
    /// Each head's name and metrics, where there are several.
    #[serde(serialize_with = "crate::train::as_object", skip_serializing_if = "Vec::is_empty")]
    pub heads: Vec<(String, Summary)>,
    /// Points (false positive rate, true positive rate) of the first head.
    #[serde(skip)]
    pub roc_curve: Vec<(f64, f64)>,
    /// Points (mean score, share of positives) of the first head.
    #[serde(skip)]
    pub calibration_curve: Vec<(f64, f64)>,
}

impl Evaluation {
    pub(crate) fn of(names: &[String], heads: &[Summary]) -> Self {
        let all = names.iter().cloned().zip(heads.iter().copied()).filter(|_| heads.len() > 1).collect();
        Self { summary: heads[0], gauc: None, heads: all, roc_curve: Vec::new(), calibration_curve: Vec::new() }
    }
}

/// A micro-batch on its way through a task.
struct Scored {
    micro: MicroBatch,
    scores: Result<Vec<f32>>,
    text: String,
}

impl AsMut<MicroBatch> for Scored {
    fn as_mut(&mut self) -> &mut MicroBatch {
        &mut self.micro
    }
}

impl Model {
    /// Each row's score from each head, row after row. A skipped row's are NaN. `observer` hears of warnings.
    pub fn predict(&self, data: impl Into<Data>, observer: impl FnMut(Notice<'_>)) -> Result<Vec<f32>> {
        let mut all = Vec::new();
        self.scan(
            data.into(),
            Purpose::scoring(Vec::new()),
            observer,
            |_, _, _| {},
            |_, scores, _| {
                all.extend_from_slice(scores);
                Ok(())
            },
        )?;
        Ok(all)
    }

    /// Writes a line of scores for each row. With columns to `keep`, or several heads, that is CSV with a header.
    ///
    /// The inner error is the writer's.
    pub fn predict_to(
        &self,
        data: impl Into<Data>,
        keep: &[String],
        into: &mut dyn Write,
        observer: impl FnMut(Notice<'_>),
    ) -> Result<io::Result<()>> {
        let heads = self.heads();
        let mut names: Vec<String> = if heads.len() == 1 {
            vec!["score".to_owned()]
        } else {
            heads.iter().map(|head| format!("{head}_score")).collect()
        };
        for name in &mut names {
            while keep.iter().any(|kept| kept.eq_ignore_ascii_case(name)) {
                name.insert_str(0, "model_");
            }
        }
        let columns: Vec<_> = keep.iter().chain(&names).map(|name| csv_cell(name)).collect();
        let (mut header, mut written) = ((columns.len() > 1).then(|| columns.join(",") + "\n"), Ok(()));
        let format = |batch: &Batch, scores: &[f32], text: &mut String| {
            for (row, scores) in scores.chunks(heads.len()).enumerate() {
                batch.row_kept(row).for_each(|cell| text.extend([&*csv_cell(cell), ","]));
                for (head, score) in scores.iter().enumerate() {
                    let end = if head + 1 == scores.len() { '\n' } else { ',' };
                    // Writing to a string cannot fail.
                    let _ = if score.is_nan() { write!(text, "nan{end}") } else { write!(text, "{score}{end}") };
                }
            }
        };
        let scanned = self.scan(data.into(), Purpose::scoring(keep.to_vec()), observer, format, |_, _, text| {
            written = into
                .write_all(header.take().unwrap_or_default().as_bytes())
                .and_then(|()| into.write_all(text.as_bytes()));
            written.as_ref().map_err(|cause| error!(Storage, "{cause}")).copied()
        });
        if written.is_err() { Ok(written) } else { scanned.map(|()| into.flush()) }
    }

    /// The metrics on labelled rows. With `group`, also the AUC within each value of that column.
    pub fn evaluate(
        &self,
        data: impl Into<Data>,
        group: Option<&str>,
        observer: impl FnMut(Notice<'_>),
    ) -> Result<Evaluation> {
        let heads = self.program()?.heads();
        let (mut metrics, mut groups): (Vec<_>, _) =
            (heads.iter().map(|head| Metrics::new(head.kind())).collect(), GroupedAuc::new());
        let purpose = Purpose::labelled().keeping(group.into_iter().map(String::from).collect());
        self.scan(
            data.into(),
            purpose,
            observer,
            |_, _, _| {},
            |batch, scores, _| {
                for (row, scores) in scores.chunks(heads.len()).enumerate() {
                    let (Some(weight), labels) = (batch.weight(row), batch.row_labels(row)) else { continue };
                    metrics
                        .iter_mut()
                        .zip(heads)
                        .zip(scores)
                        .for_each(|((metrics, head), &score)| metrics.add(score, labels[head.label()], weight));
                    batch.row_kept(row).try_for_each(|group| {
                        groups.add(text_key(group.as_bytes()), scores[0], labels[heads[0].label()], weight)
                    })?;
                }
                Ok(())
            },
        )?;
        let summaries: Vec<_> = metrics.iter().map(Metrics::summary).collect();
        if summaries[0].rows == 0 {
            return Err(error!(Input, "the data has no rows to evaluate"));
        }
        let (roc_curve, calibration_curve) = (metrics[0].roc_curve(), metrics[0].calibration_curve());
        Ok(Evaluation {
            gauc: group.map(|_| groups.gauc()),
            roc_curve,
            calibration_curve,
            ..Evaluation::of(&self.heads(), &summaries)
        })
    }

    /// One task parses a batch, scores it and runs `format`. Then `take` gets the batches in order.
    fn scan(
        &self,
        data: Data,
        purpose: Purpose,
        mut observer: impl FnMut(Notice<'_>),
        format: impl Fn(&Batch, &[f32], &mut String) + Sync,
        mut take: impl FnMut(&Batch, &[f32], &str) -> Result<()>,
    ) -> Result<()> {
        if data.is_none() {
            return Err(error!(Usage, "there is no data to score; name a file, a folder or a glob"));
        }
        let schema = self.schema()?;
        let (source, notes) =
            data.find(&self.job.storage())?.open(self.recipe.as_ref(), &self.job.input_options()?, purpose)?;
        if source.schema().sparse != schema.sparse || source.schema().dense != schema.dense {
            return Err(error!(Usage, "the data has other slots than the model"));
        }
        let mut journal = Journal::open(&self.job, None);
        let mut observer = |notice: Notice<'_>| {
            journal.handle(notice);
            observer(notice);
        };
        notes.iter().for_each(|note| observer(Notice::Warning(note)));
        let was_piped =
            Description::of(self.weights.record()).is_ok_and(|job| job.settings.contains_key("pipe_command"));
        if was_piped && self.job.pipe_command.is_none() {
            observer(Notice::Warning("the training data went through a --pipe-command, and this data does not"));
        }
        let rows = if self.job.backend == Some(BackendKind::Vulkan) { 8192 } else { 512 };
        let mut feed = Feed::new(source, Dealing::new(rows, 1), 0..1);
        feed.rewind(0)?;
        let scored = || Scored { micro: feed.micro_batch(), scores: Ok(Vec::new()), text: String::new() };
        let mut round: Vec<_> =
            std::iter::repeat_with(scored).take(feed.steps_at_once(&self.pool).max(self.pool.count())).collect();
        let (allowed, mut skipped) = (self.job.skip_bad_rows.unwrap_or(0), 0);
        loop {
            if (self.stop)() {
                return Err(error!(Stopped, "stopped before all rows were scored"));
            }
            let filled =
                feed.fill(&mut round, &self.pool, |Scored { micro: MicroBatch { batch, .. }, scores, text }| {
                    text.clear();
                    *scores = if batch.rows() == 0 {
                        Ok(Vec::new())
                    } else {
                        self.seated(|seat| self.score(&mut seat.scorer, batch))
                    };
                    scores.iter().for_each(|scores| format(batch, scores, text));
                })?;
            for row in feed.take_bad_rows() {
                skipped += 1;
                match allowed {
                    0 => return Err(error!(Input, "{row}")),
                    _ if skipped > allowed => {
                        return Err(error!(
                            Input,
                            "{row}; that is more bad rows than the {allowed} that --skip-bad-rows allows"
                        ));
                    }
                    _ => observer(Notice::Skipped(&row)),
                }
            }
            for Scored { micro, scores, text } in &round[..filled] {
                take(&micro.batch, scores.as_ref().map_err(Error::clone)?, text)?;
                if micro.batch.rows() == 0 {
                    return Ok(());
                }
            }
        }
    }
}
