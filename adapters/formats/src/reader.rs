//! Inputs and a recipe, as a source of rows.

use std::sync::Arc;

use oarlock_core::dataset::{Batch, LabelKind, Schema};
use oarlock_core::ports::{Chunk, Mark, Source, Stream};
use oarlock_core::segment::calc_split_array_interval;
use oarlock_core::{Error, Result, error};

use crate::cause::listed;
use crate::file::{File, Visit, format_by_ending};
use crate::keyed::KeyedParser;
use crate::names::folded;
use crate::stream::{FileStream, Plan};
use crate::{Format, Input, Options, Purpose, Recipe, keyed, table};

/// The leading rows that are parsed when a reader is made, so that a wrong format or flag is told at once.
const TRIAL_ROWS: usize = 1000;
const TRIAL_BYTES_MAX: usize = 16 << 20;
/// The later files whose headers are looked at too. Opening a remote file is slow, and a job may have thousands.
const TRIAL_FILES: usize = 4;

/// The rows of some inputs, read one after another.
#[derive(Clone)]
pub struct Reader {
    plan: Arc<Plan>,
    schema: Schema,
    notes: Vec<String>,
}

impl Reader {
    /// A reader of training data. It learns its recipe from the first [`SAMPLE_ROWS`](crate::limits::SAMPLE_ROWS) rows.
    pub fn learn(inputs: Vec<Arc<dyn Input>>, options: &Options) -> Result<Self> {
        let implied = options.feed_desc.as_ref().map(|_| Format::Multislot);
        let first = inputs.first().ok_or_else(|| no_rows(&[]))?;
        let format = options.format.or(implied).or_else(|| format_by_ending(&**first)).ok_or_else(|| {
            error!(Usage, "{}: its ending tells no format; give --format, one of {}", first.name(), Format::all_names())
        })?;
        options.check(format)?;
        Self::completing(inputs, Recipe::draft(format, options), options)
    }

    /// A reader of more data for a model that has `recipe`. `options` say where these files are written differently.
    pub fn with_recipe(
        inputs: Vec<Arc<dyn Input>>,
        recipe: &Recipe,
        options: &Options,
        purpose: Purpose,
    ) -> Result<Self> {
        recipe.check()?;
        let recipe = recipe.overridden(later_format(&inputs, recipe, options)?, options)?;
        Self::tried(files(inputs, &recipe, options)?, recipe, options, purpose, Vec::new())
    }

    /// A reader of training data for a model that goes on from one with the recipe `parent`.
    ///
    /// The parent's slots keep their kinds and their places in the schema; one that the data lacks stays empty. New
    /// slots come after them. Both are reported in the [`notes`](Self::notes).
    pub fn continuing(inputs: Vec<Arc<dyn Input>>, parent: &Recipe, options: &Options) -> Result<Self> {
        parent.check()?;
        let is_among = |names: &[String], name: &str| names.iter().any(|other| folded(other) == folded(name));
        let mut recipe = parent.clone();
        recipe.features.iter_mut().for_each(|feature| feature.is_dropped = is_among(&options.ignore, &feature.name));
        let declared = [&options.numeric[..], &options.categorical, &options.keys].concat();
        recipe.ignored.retain(|name| !is_among(&declared, name));
        let recipe = recipe.overridden(later_format(&inputs, parent, options)?, options)?;

        let mut reader = Self::completing(inputs, recipe, options)?;
        let (mut added, mut dropped) = (Vec::new(), Vec::new());
        for (place, feature) in reader.plan.recipe.features.iter().enumerate() {
            match (parent.features.get(place).is_none_or(|before| before.is_dropped), feature.is_dropped) {
                (true, false) => added.push(&feature.name),
                (false, true) => dropped.push(&feature.name),
                _ => {}
            }
        }
        for (names, change) in
            [(added, "added"), (dropped, "dropped")].into_iter().filter(|(names, _)| !names.is_empty())
        {
            reader.notes.push(format!("slots {change} since the parent model: {}", listed(names)));
        }
        Ok(reader)
    }

    /// How rows are read. A model keeps it.
    pub fn recipe(&self) -> &Recipe {
        &self.plan.recipe
    }

    /// Warnings about the leading rows, for the user to see.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    fn completing(inputs: Vec<Arc<dyn Input>>, mut recipe: Recipe, options: &Options) -> Result<Self> {
        let (files, mut notes) = (files(inputs, &recipe, options)?, Vec::new());
        if recipe.format.is_table() {
            table::learn(&files, &mut recipe, options, &mut notes)?;
        } else {
            keyed::learn(&files, &mut recipe, options)?;
        }
        recipe.check()?;
        let reader = Self::tried(files, recipe, options, Purpose::training(), notes)?;
        if reader.recipe().placed_features().next().is_none() {
            return Err(error!(Input, "{}: there is nothing to learn from but the label", reader.plan.files[0].name));
        }
        Ok(reader)
    }

    fn tried(
        files: Vec<File>,
        recipe: Recipe,
        options: &Options,
        purpose: Purpose,
        notes: Vec<String>,
    ) -> Result<Self> {
        let keyed = (!recipe.format.is_table()).then(|| KeyedParser::new(&recipe, &purpose)).transpose();
        let keyed = keyed.map_err(|cause| error!(Input, "{cause}"))?.map(Arc::new);
        let schema = recipe.schema();
        let plan = Arc::new(Plan { files, recipe, options: options.clone(), purpose, keyed });
        let mut reader = Self { plan, schema, notes };
        let batch = reader.try_leading_rows()?;
        if let Some(plan) =
            Arc::get_mut(&mut reader.plan).filter(|plan| plan.purpose.is_training && plan.keyed.is_none())
        {
            table::remember_values(&mut plan.recipe, &batch);
        }
        Ok(reader)
    }

    fn try_leading_rows(&mut self) -> Result<Batch> {
        let Plan { files, recipe, purpose, .. } = &*self.plan;
        let mut stream = FileStream::new(self.plan.clone(), 0..files.len(), Visit::Look, Mark::default());
        let (pieces, _) = stream.pieces(TRIAL_ROWS, TRIAL_BYTES_MAX)?;
        let (mut batch, mut bad) = (Batch::new(&self.schema), Vec::new());
        pieces.parse(&mut batch, &mut bad);
        if batch.rows() == 0 {
            return Err(no_rows(files));
        }
        if bad.len() == batch.rows() && purpose.is_training {
            return Err(error!(Input, "{}", bad[0]));
        }
        self.notes.append(&mut stream.notes);
        self.notes.extend(notes_on_later_files(&self.plan, stream.mark().file as usize + 1));

        let (seen, unknown) = pieces.slots();
        if let Some(name) = purpose.kept.iter().find(|name| !recipe.format.is_table() && !seen.contains(&folded(name)))
        {
            return Err(error!(
                Input,
                "{}: the leading rows have no slot `{name}`, only {}",
                files[0].name,
                listed(seen)
            ));
        }
        if !unknown.is_empty() {
            self.notes.push(format!("the model has no slot for {}", listed(unknown)));
        }
        let first_binary = recipe.labels.iter().position(|label| label.kind == LabelKind::Binary);
        let is_positive = |row| first_binary.is_some_and(|place| batch.row_labels(row)[place] == 1.0);
        if purpose.labelled && !recipe.positive.is_empty() && !(0..batch.rows()).any(is_positive) {
            let (rows, values) = (batch.rows(), listed(&recipe.positive));
            self.notes.push(format!("no label in the first {rows} rows is among the --positive values {values}"));
        }
        let unfamiliar = table::unfamiliar_columns(recipe, &batch);
        if !unfamiliar.is_empty() {
            let names = listed(unfamiliar);
            self.notes
                .push(format!("the leading rows share no value with training's in {names}; is the spelling the same?"));
        }
        Ok(batch)
    }
}

impl Source for Reader {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn open(&self, stream: usize, streams: usize, from: Mark) -> Result<Box<dyn Stream>> {
        let files = calc_split_array_interval(self.plan.files.len(), stream, streams);
        Ok(Box::new(FileStream::new(self.plan.clone(), files, Visit::Read, from)))
    }

    fn replayable(&self) -> bool {
        self.plan.files.iter().all(|file| file.input.replayable())
    }
}

impl std::fmt::Debug for Reader {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let names: Vec<_> = self.plan.files.iter().map(|file| &file.name).collect();
        f.debug_struct("Reader").field("inputs", &names).field("recipe", self.recipe()).finish_non_exhaustive()
    }
}

/// Remarks on some files from `first` on, such as a column that only they have. Their faults show when they are read.
fn notes_on_later_files(plan: &Arc<Plan>, first: usize) -> Vec<String> {
    let (files, is_cheap) = (&plan.files, plan.options.pipe_command.is_none());
    let later = if plan.purpose.is_training && plan.keyed.is_none() && is_cheap { files.len() } else { 0 };
    let later = later.saturating_sub(first);
    let parts = (0..TRIAL_FILES).map(|part| calc_split_array_interval(later, part, TRIAL_FILES));
    let chosen = parts.filter_map(|mut part| Some(first + part.next_back()?));
    let notes = chosen.filter(|&file| files[file].input.replayable()).flat_map(|file| {
        let mut stream = FileStream::new(plan.clone(), file..file + 1, Visit::Look, Mark::default());
        drop(stream.pieces(1, TRIAL_BYTES_MAX));
        stream.notes
    });
    notes.collect()
}

/// The format of data for an existing model: the model's own, unless the options or the input rule that out.
fn later_format(inputs: &[Arc<dyn Input>], recipe: &Recipe, options: &Options) -> Result<Format> {
    let is_text = |input: &Arc<dyn Input>| !input.replayable() || format_by_ending(&**input) == Some(Format::Csv);
    let format = match (options.format, &options.feed_desc) {
        (Some(format), _) => format,
        (None, Some(_)) => Format::Multislot,
        (None, None) if recipe.format == Format::Parquet && inputs.first().is_some_and(is_text) => Format::Csv,
        (None, None) => recipe.format,
    };
    options.check(format).map(|()| format)
}

fn files(inputs: Vec<Arc<dyn Input>>, recipe: &Recipe, options: &Options) -> Result<Vec<File>> {
    inputs.into_iter().map(|input| File::new(input, recipe.format, options.pipe_command.as_deref())).collect()
}

pub(crate) fn no_rows(files: &[File]) -> Error {
    match files {
        [] => error!(Input, "there is no input file"),
        [file] => error!(Input, "{}: it holds no rows", file.name),
        _ => error!(Input, "there are no rows in {}", listed(files.iter().map(|file| &*file.name))),
    }
}
