//! Running a job.

mod crew;
mod launcher;
mod preview;
mod report;
mod start;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use oarlock_core::cluster::{Notice, Role};
use oarlock_core::{Result, error};
use tempfile::TempDir;

use self::crew::Session;
use self::launcher::Place;
pub(crate) use self::launcher::{environment, granted_cpus};
pub use self::preview::Preview;
pub use self::report::Report;
pub(crate) use self::report::as_object;
pub(crate) use self::start::Description;
use crate::watch::Journal;
use crate::{Data, Job, Model};

type Observer<'a> = Box<dyn FnMut(Notice<'_>) + 'a>;

/// Runs a job, and keeps its model from one run to the next.
pub struct Trainer<'a> {
    job: Job,
    test: Option<Data>,
    stop: Arc<AtomicBool>,
    observer: Observer<'a>,
    /// The model's directory, where the job names none.
    scratch: Option<TempDir>,
    /// Whether a run has finished, so that the next one goes on from its model.
    has_run: bool,
}

impl<'a> Trainer<'a> {
    /// A trainer for `job`. Without `out`, the model lasts as long as the trainer.
    pub fn new(job: Job) -> Self {
        Self { job, test: None, stop: Arc::default(), observer: Box::new(|_| {}), scratch: None, has_run: false }
    }

    /// Tells `observer` of progress, warnings, epochs, commits and fetched values, on the thread that runs the job.
    #[must_use]
    pub fn observe(mut self, observer: impl FnMut(Notice<'_>) + 'a) -> Self {
        self.observer = Box::new(observer);
        self
    }

    /// Once `flag` is set, a run commits and ends with an error of kind [`Stopped`](crate::ErrorKind::Stopped).
    #[must_use]
    pub fn stop_when(mut self, flag: Arc<AtomicBool>) -> Self {
        self.stop = flag;
        self
    }

    /// Evaluates `test` after each epoch, in place of the job's `test`.
    #[must_use]
    pub fn test_on(mut self, test: impl Into<Data>) -> Self {
        self.test = Some(test.into());
        self
    }

    /// The settings of later runs.
    pub fn job_mut(&mut self) -> &mut Job {
        &mut self.job
    }

    /// Trains on the job's own data.
    pub fn run(&mut self) -> Result<Report> {
        self.run_on(self.job.listed_data()?)
    }

    /// Trains on `data`, in this process. Any `servers` and `workers` are threads.
    ///
    /// A later run goes on from the model of the one before, in the same directory, as with `init_from`.
    pub fn run_on(&mut self, data: impl Into<Data>) -> Result<Report> {
        let networked = ["coordinator", "role", "rank", "listen", "advertise", "tls", "insecure"];
        self.job.refuse_unless(
            false,
            &networked,
            "is for a member of a cluster, which needs --coordinator, --servers and --workers",
        )?;
        let report = self.with_session(data.into(), None, |session| session.run_here())?;
        self.has_run = true;
        Ok(report)
    }

    /// Whether the job's settings or a launcher's variables make this process one member of a cluster, and which.
    pub fn member(&self) -> Result<Option<(Role, usize)>> {
        Ok(Place::find(&self.job, &environment)?.map(|place| (place.role, place.rank)))
    }

    /// Runs this process's [`member`](Self::member) of a cluster, on the job's own data. Server 0 gets the report.
    pub fn take_part(&mut self) -> Result<Option<Report>> {
        self.take_part_on(self.job.listed_data()?)
    }

    /// As [`take_part`](Self::take_part), on `data`. Every member needs the same.
    pub fn take_part_on(&mut self, data: impl Into<Data>) -> Result<Option<Report>> {
        let place = Place::find(&self.job, &environment)?;
        let place = place.ok_or_else(|| error!(Usage, "a member of a cluster needs --coordinator"))?;
        if self.job.out.is_none() {
            return Err(error!(Usage, "a cluster needs an --out that all its servers share"));
        }
        let report = self.with_session(data.into(), Some(&place), |session| session.run_member(&place))?;
        self.has_run = true;
        Ok(report)
    }

    /// What a run on the job's own data would do. It reads the leading rows, and writes nothing.
    pub fn preview(&mut self) -> Result<Preview> {
        self.preview_on(self.job.listed_data()?)
    }

    /// As [`preview`](Self::preview), of a run on `data`.
    pub fn preview_on(&mut self, data: impl Into<Data>) -> Result<Preview> {
        let dry_run = std::mem::take(&mut self.job.dry_run);
        let preview = self.with_session(data.into(), None, |session| session.preview());
        self.job.dry_run = dry_run;
        preview
    }

    /// Loads the model of the last run.
    pub fn model(&self) -> Result<Model> {
        let out = self.out().ok_or_else(|| error!(Usage, "the trainer has not run yet"))?;
        Model::open_with(&out, &self.job.for_scoring())
    }

    fn out(&self) -> Option<String> {
        self.job.out.clone().or_else(|| Some(self.scratch.as_ref()?.path().display().to_string()))
    }

    fn with_session<T>(
        &mut self,
        data: Data,
        place: Option<&Place>,
        run: impl FnOnce(&Session<'_>) -> Result<T>,
    ) -> Result<T> {
        let journal = Journal::open(&self.job, place.map(|place| (place.role, place.rank)));
        self.job.refuse_unless(false, &["dry_run"], "asks for a preview, not a run")?;
        if data.is_none() {
            return Err(error!(Usage, "there is no data to train on; name a file, a folder or a glob"));
        }
        if self.out().is_none() {
            self.scratch = Some(scratch_directory()?);
        }
        let (mut job, out) = (self.job.clone(), self.out().unwrap_or_default());
        if self.has_run {
            (job.init_from, job.resume) = (Some(out.clone()), false);
        }
        job.check(job.init_from.is_some())?;
        let test = self.test.clone().unwrap_or_else(|| job.test.clone().into());
        let observers = std::cell::RefCell::new((journal, &mut self.observer));
        let observer = |notice: Notice<'_>| {
            let (journal, observer) = &mut *observers.borrow_mut();
            journal.handle(notice);
            observer(notice);
        };
        let stop = || self.stop.load(Ordering::Relaxed);
        run(&Session {
            job: &job,
            out: &out,
            data,
            test,
            follows_itself: self.has_run,
            stop: &stop,
            observer: &observer,
        })
    }
}

pub(crate) fn scratch_directory() -> Result<TempDir> {
    TempDir::with_prefix("oarlock-").map_err(|cause| error!(Storage, "a temporary directory cannot be made: {cause}"))
}
