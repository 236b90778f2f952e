//! A trained model, loaded for scoring.

mod files;
mod inspection;

use std::sync::{Mutex, PoisonError};

use futures_lite::future::block_on;
use oarlock_core::dataset::{Batch, Schema};
use oarlock_core::model::{Directory, Scorer, TableRow, Weights};
use oarlock_core::ports::{Backend, Serial};
use oarlock_core::program::Program;
use oarlock_core::{Result, error};
use oarlock_cpu::Pool;
use oarlock_formats::{Recipe, RowParser};

pub use self::files::Evaluation;
pub use self::inspection::Inspection;
use crate::train::Description;
use crate::{Job, machine};

/// A model in memory. Any number of threads can score with it at once.
pub struct Model {
    weights: Weights,
    /// A model that a library client saved has rows and weights, but no program.
    program: Result<Program>,
    recipe: Option<Recipe>,
    job: Job,
    backend: Box<dyn Backend>,
    pool: Pool,
    /// One for each thread that has scored at the same time as others.
    idle: Mutex<Vec<Seat>>,
    stop: Box<dyn Fn() -> bool + Send + Sync>,
}

/// What one thread scores with.
struct Seat {
    scorer: Scorer,
    parser: Option<RowParser>,
    batch: Batch,
}

impl Model {
    /// Loads the last commit at a path or URL, and compares its checksums.
    pub fn open(location: &str) -> Result<Self> {
        Self::open_with(location, &Job::new())
    }

    /// As [`open`](Self::open), with the job's threads and backend. Its input settings say where later data is
    /// written differently from the training data.
    pub fn open_with(location: &str, job: &Job) -> Result<Self> {
        job.check_machine()?;
        let (pool, backend) = (Pool::new(job.thread_count())?, job.open_backend(0, machine::level())?);
        let weights = block_on(Directory::new(&*job.store(location)?).load(&pool))?;
        let recipe = Description::of(weights.record()).ok().and_then(|description| description.recipe);
        let program = weights.record().program().map_err(|error| error.about(location));
        let stop = Box::new(|| false);
        Ok(Self { weights, program, recipe, job: job.clone(), backend, pool, idle: Mutex::default(), stop })
    }

    /// Once `stop` is true, scoring data ends with an error of kind [`Stopped`](crate::ErrorKind::Stopped).
    /// It is asked between batches, on the thread that made the call.
    #[must_use]
    pub fn stop_when(self, stop: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self { stop: Box::new(stop), ..self }
    }

    fn program(&self) -> Result<&Program> {
        self.program.as_ref().map_err(Clone::clone)
    }

    /// What [`score_batch`](Self::score_batch) expects of a batch.
    pub fn schema(&self) -> Result<&Schema> {
        Ok(self.program()?.schema())
    }

    /// The names of the heads, in the order of a row's scores.
    pub fn heads(&self) -> Vec<String> {
        self.program.iter().flat_map(Program::heads).map(|head| head.name().into()).collect()
    }

    /// What `oarlock inspect` tells.
    pub fn inspection(&self) -> Inspection {
        Inspection::new(self.weights.record())
    }

    /// Every table row, in no useful order.
    pub fn rows(&self) -> impl Iterator<Item = TableRow<'_>> {
        self.weights.rows()
    }

    /// The weights of the dense parameter called `name`.
    pub fn parameter(&self, name: &str) -> Option<&[f32]> {
        let (_, span) = self.weights.record().config().layout.spans().find(|(parameter, _)| parameter.name == name)?;
        Some(&self.weights.dense()[span])
    }

    /// Writes the model, without optimizer state, to a directory that holds none.
    pub fn export(&self, location: &str) -> Result<Inspection> {
        let store = self.job.store(location)?;
        block_on(self.weights.export(&Directory::new(&*store), machine::nonce()?, &self.pool))
            .map(|record| Inspection::new(&record))
    }

    /// Each row's score from each head, row after row. A skipped row's are NaN.
    pub fn score_batch(&self, batch: &Batch) -> Result<Vec<f32>> {
        if !batch.fits(self.schema()?) {
            return Err(error!(Usage, "the batch was made for another schema than the model's"));
        }
        self.seated(|seat| self.score(&mut seat.scorer, batch))
    }

    /// Each head's score of a row that is given as pairs of a column and its raw text. What is not named is missing.
    pub fn score_row(&self, fields: &[(&str, &str)]) -> Result<Vec<f32>> {
        self.score_parsed(|parser, batch| parser.parse_fields(fields, batch))
    }

    /// Each head's score of a line that is written as those of the training data were.
    pub fn score_line(&self, line: &str) -> Result<Vec<f32>> {
        self.score_parsed(|parser, batch| parser.parse_line(line, batch))
    }

    fn score_parsed(&self, parse: impl FnOnce(&mut RowParser, &mut Batch) -> Result<()>) -> Result<Vec<f32>> {
        self.seated(|Seat { scorer, parser, batch }| {
            let recipe = self
                .recipe
                .as_ref()
                .ok_or_else(|| error!(Usage, "the model was trained on parsed rows, so it cannot read raw ones"))?;
            let parser = match parser {
                Some(parser) => parser,
                None => parser.insert(RowParser::new(recipe)?),
            };
            batch.clear();
            parse(parser, batch)?;
            self.score(scorer, batch)
        })
    }

    fn score(&self, scorer: &mut Scorer, batch: &Batch) -> Result<Vec<f32>> {
        let mut scores = scorer
            .score(&self.weights, &[batch], &Serial)?
            .next()
            .map(|output| output.scores.clone())
            .unwrap_or_default();
        let rows = scores.chunks_mut(self.program()?.heads().len()).enumerate();
        rows.filter(|(row, _)| batch.weight(*row).is_none()).for_each(|(_, scores)| scores.fill(f32::NAN));
        Ok(scores)
    }

    fn seated<T>(&self, work: impl FnOnce(&mut Seat) -> Result<T>) -> Result<T> {
        let idle = || self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let (free, program) = (idle().pop(), self.program()?);
        let mut seat = match free {
            Some(seat) => seat,
            None => {
                let scorer = Scorer::new(program, self.backend.compile(program, &self.job.compile_options())?);
                Seat { scorer, parser: None, batch: Batch::new(program.schema()) }
            }
        };
        let result = work(&mut seat);
        idle().push(seat);
        result
    }
}

impl Job {
    /// The settings of a training job that still matter when its model scores more data of the same kind.
    pub(crate) fn for_scoring(&self) -> Self {
        let Self { threads, backend, device, skip_bad_rows, .. } = *self;
        Self {
            threads,
            backend,
            device,
            skip_bad_rows,
            hdfs_name: self.hdfs_name.clone(),
            pipe_command: self.pipe_command.clone(),
            ..Self::new()
        }
    }
}
