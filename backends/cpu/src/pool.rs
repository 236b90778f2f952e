//! Fork and join, for steps that last a fraction of a millisecond.
//!
//! A call posts a job and works on it too. Each thread takes its own tasks first, then any that nobody has begun. So a
//! caller waits only for tasks that are running: never for a thread that is asleep, busy elsewhere or without a core.
//!
//! An errand is posted too, but its caller goes on. A thread that would wait at each edge of a step runs it instead.

#![allow(unsafe_code, reason = "tasks that borrow from the caller's stack run on other threads")]

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, RwLock};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};
use std::{fmt, hint};

use oarlock_core::ports::{Errand, Serial, Task, Threads};
use oarlock_core::{Result, error};

const THREADS_MAX: usize = 4096;
/// A waiting thread first spins this many times, which is about what a system call costs.
const SPINS: usize = 64;
/// It then offers its core to others for this long before it sleeps. Waking it takes tens of microseconds.
const YIELD_TIME: Duration = Duration::from_micros(200);

/// Compute threads that stay alive between steps.
///
/// Any thread may call [`Threads::run`], also from inside a task. If a task panics, the others still run, and the panic
/// then goes on in the caller.
pub struct Pool {
    board: Arc<Board>,
    workers: Vec<JoinHandle<()>>,
}

/// What the workers watch.
#[derive(Default)]
struct Board {
    jobs: RwLock<Vec<Arc<Job>>>,
    errands: Mutex<Vec<Arc<Begun>>>,
    /// Changes when something is posted or the pool closes.
    news: AtomicUsize,
    closed: AtomicBool,
    workers: OnceLock<Vec<Thread>>,
}

/// One call of `begin`.
struct Begun {
    /// Whoever takes it runs it.
    errand: Mutex<Option<Errand>>,
    outcome: Mutex<Option<thread::Result<()>>>,
    caller: Thread,
}

/// One call of `run`.
struct Job {
    /// The caller's slice, with its lifetime erased.
    tasks: *mut Task<'static>,
    claimed: Box<[AtomicBool]>,
    unfinished: AtomicUsize,
    caller: Thread,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

// SAFETY: the tasks are `Send`, and only the one thread that claims a task follows the pointer to it.
unsafe impl Send for Job {}
// SAFETY: as above.
unsafe impl Sync for Job {}

impl Pool {
    /// A pool that runs `threads` tasks at once. The thread that calls `run` is one of them.
    pub fn new(threads: usize) -> Result<Self> {
        if !(1..=THREADS_MAX).contains(&threads) {
            return Err(error!(Usage, "`threads` is {threads}; it must be from 1 to {THREADS_MAX}"));
        }
        let mut pool = Self { board: Arc::default(), workers: Vec::new() };
        for home in 1..threads {
            let board = Arc::clone(&pool.board);
            let worker =
                thread::Builder::new().name(format!("compute-{home}")).spawn(move || board.serve(home, threads));
            pool.workers.push(worker.map_err(|cause| error!(Backend, "cannot start {threads} threads: {cause}"))?);
        }
        pool.board.workers.get_or_init(|| pool.workers.iter().map(|worker| worker.thread().clone()).collect());
        Ok(pool)
    }
}

impl Threads for Pool {
    fn count(&self) -> usize {
        self.board.count()
    }

    fn run(&self, tasks: &mut [Task<'_>]) {
        self.board.run(tasks);
    }

    fn begin(&self, errand: Errand) -> Errand {
        if self.workers.is_empty() {
            return errand;
        }
        let begun = Arc::new(Begun { errand: Some(errand).into(), outcome: None.into(), caller: thread::current() });
        lock(&self.board.errands).push(Arc::clone(&begun));
        self.board.announce(self.workers.len());
        let board = Arc::clone(&self.board);
        Box::new(move |_| board.finish(&begun))
    }
}

impl Threads for Board {
    fn count(&self) -> usize {
        self.workers.get().map_or(0, Vec::len) + 1
    }

    fn run(&self, tasks: &mut [Task<'_>]) {
        if tasks.len() < 2 || self.count() == 1 {
            return Serial.run(tasks);
        }
        let job = Arc::new(Job {
            claimed: tasks.iter().map(|_| AtomicBool::new(false)).collect(),
            unfinished: AtomicUsize::new(tasks.len()),
            caller: thread::current(),
            panic: Mutex::new(None),
            tasks: tasks.as_mut_ptr().cast(),
        });
        let jobs = || self.jobs.write().unwrap_or_else(PoisonError::into_inner);
        let open_jobs = {
            let mut jobs = jobs();
            jobs.push(Arc::clone(&job));
            jobs.len()
        };
        // Beside another job, the first workers may be taken.
        self.announce(if open_jobs == 1 { job.claimed.len() - 1 } else { self.count() });
        job.work(0, self.count());
        // The caller helps with no other job: it may hold a lock that their tasks need.
        wait_until(|| job.unfinished.load(Acquire) == 0, thread::park);
        jobs().retain(|other| !Arc::ptr_eq(other, &job));
        let payload = lock(&job.panic).take();
        if let Some(payload) = payload {
            panic::resume_unwind(payload);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.board.closed.store(true, Relaxed);
        self.board.announce(0);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            // A worker catches its tasks' panics, so it has none to report.
            drop(worker.join());
        }
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("threads", &self.count()).finish()
    }
}

impl Board {
    fn serve(&self, home: usize, threads: usize) {
        loop {
            let seen = self.news.load(Acquire);
            if self.closed.load(Relaxed) {
                return;
            }
            loop {
                let begun = lock(&self.errands).pop();
                match (begun, self.open_job()) {
                    (Some(begun), _) => self.carry_out(&begun),
                    (None, Some(job)) => job.work(home, threads),
                    (None, None) => break,
                }
            }
            wait_until(|| self.news.load(Relaxed) != seen, thread::park);
        }
    }

    fn announce(&self, workers: usize) {
        self.news.fetch_add(1, Release);
        // This makes a system call only for a worker that sleeps.
        self.workers.get().into_iter().flatten().take(workers).for_each(Thread::unpark);
    }

    /// Runs an errand, unless another thread has taken it.
    fn carry_out(&self, begun: &Begun) {
        let Some(errand) = lock(&begun.errand).take() else { return };
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| errand(self)));
        *lock(&begun.outcome) = Some(outcome);
        begun.caller.unpark();
    }

    /// Returns when an errand has run. Until then it helps with the jobs that are open, which are likely the errand's.
    fn finish(&self, begun: &Begun) {
        self.carry_out(begun);
        let outcome = loop {
            let seen = self.news.load(Acquire);
            if let Some(outcome) = lock(&begun.outcome).take() {
                break outcome;
            }
            match self.open_job() {
                Some(job) => job.work(1, self.count()),
                // News wakes only workers.
                None => wait_until(
                    || self.news.load(Relaxed) != seen || lock(&begun.outcome).is_some(),
                    || thread::park_timeout(YIELD_TIME),
                ),
            }
        };
        outcome.unwrap_or_else(|payload| panic::resume_unwind(payload));
    }

    fn open_job(&self) -> Option<Arc<Job>> {
        let jobs = self.jobs.read().unwrap_or_else(PoisonError::into_inner);
        jobs.iter().find(|job| job.claimed.iter().any(|claimed| !claimed.load(Relaxed))).cloned()
    }
}

impl Job {
    /// Runs tasks until all are claimed: thread `home`'s from the front, then the others' from the back.
    fn work(&self, home: usize, threads: usize) {
        let all = 0..self.claimed.len();
        let mut finished = 0;
        for index in (home..all.end).step_by(threads).chain(all.rev()) {
            if self.claimed[index].load(Relaxed) || self.claimed[index].swap(true, Relaxed) {
                continue;
            }
            // SAFETY: the index is within the slice, and this thread alone has claimed it. The slice is still borrowed
            // by `run`, which neither returns nor unwinds until this task is counted as finished.
            let task = unsafe { &mut *self.tasks.add(index) };
            if let Err(payload) = panic::catch_unwind(AssertUnwindSafe(task)) {
                let mut first = lock(&self.panic);
                // Dropping a later payload could panic in turn, and unwind `run` too early.
                std::mem::forget(if first.is_none() { first.replace(payload) } else { Some(payload) });
            }
            finished += 1;
        }
        if finished > 0 && self.unfinished.fetch_sub(finished, AcqRel) == finished && home != 0 {
            self.caller.unpark();
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Whoever makes `ready` true must then unpark this thread, unless `sleep` ends by itself.
fn wait_until(ready: impl Fn() -> bool, sleep: impl Fn()) {
    for _ in 0..SPINS {
        if ready() {
            return;
        }
        hint::spin_loop();
    }
    let start = Instant::now();
    while !ready() {
        if start.elapsed() < YIELD_TIME { thread::yield_now() } else { sleep() }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use oarlock_core::ports::for_each;

    use super::*;

    #[test]
    fn every_task_runs_once_and_its_writes_are_seen() {
        for threads in [1, 2, 3, 17] {
            let pool = Pool::new(threads).unwrap();
            for round in 0..500 {
                let mut counts = vec![0; round % 40];
                for_each(&pool, &mut counts, |count| *count += 1);
                assert_eq!(counts, vec![1; round % 40]);
            }
        }
    }

    #[test]
    fn sleeping_workers_wake_and_all_run_at_once() {
        let (pool, barrier) = (Pool::new(5).unwrap(), Barrier::new(5));
        let leaders = AtomicUsize::new(0);
        for _ in 0..3 {
            thread::sleep(10 * YIELD_TIME);
            for_each(&pool, 0..5, |_| {
                leaders.fetch_add(barrier.wait().is_leader().into(), Relaxed);
            });
        }
        assert_eq!(leaders.into_inner(), 3);
    }

    #[test]
    fn calls_nest_and_come_from_several_threads() {
        let pool = Pool::new(3).unwrap();
        let mut grids = [[[0; 5]; 4]; 3];
        thread::scope(|scope| {
            for grid in &mut grids {
                scope.spawn(|| {
                    for _ in 0..300 {
                        for_each(&pool, &mut *grid, |row| for_each(&pool, row, |cell| *cell += 1));
                    }
                });
            }
        });
        assert_eq!(grids, [[[300; 5]; 4]; 3]);
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
        let (pool, ran) = (Pool::new(3).unwrap(), AtomicUsize::new(0));
        let count = |task: usize| {
            ran.fetch_add(1, Relaxed);
            assert!(task != 4, "the fifth task");
        };
        let payload = panic::catch_unwind(AssertUnwindSafe(|| for_each(&pool, 0..9, count))).unwrap_err();
        assert_eq!(payload.downcast_ref(), Some(&"the fifth task"));
        for_each(&pool, 0..4, count);
        assert_eq!(ran.into_inner(), 13);
    }

    #[test]
    fn an_errand_runs_while_its_caller_goes_on_and_the_caller_then_helps() {
        let (pool, barrier, leaders) =
            (Pool::new(2).unwrap(), Arc::new(Barrier::new(2)), Arc::new(AtomicUsize::new(0)));
        let (theirs, counted) = (barrier.clone(), leaders.clone());
        let finish = pool.begin(Box::new(move |threads| {
            theirs.wait();
            for_each(threads, 0..2, |_| _ = counted.fetch_add(theirs.wait().is_leader().into(), Relaxed));
        }));
        barrier.wait();
        finish(&pool);
        assert_eq!(leaders.load(Relaxed), 1);
    }

    #[test]
    fn an_errand_runs_once_and_its_panic_reaches_the_caller() {
        for threads in [1, 2, 5] {
            let (pool, ran) = (Pool::new(threads).unwrap(), Arc::new(AtomicUsize::new(0)));
            for round in 1..=300 {
                let counted = ran.clone();
                pool.begin(Box::new(move |_| _ = counted.fetch_add(1, Relaxed)))(&pool);
                assert_eq!(ran.load(Relaxed), round);
            }
            let finish = pool.begin(Box::new(|_| panic!("the errand")));
            let payload = panic::catch_unwind(AssertUnwindSafe(|| finish(&pool))).unwrap_err();
            assert_eq!(payload.downcast_ref(), Some(&"the errand"));
        }
    }

    #[test]
    fn no_threads_and_too_many_are_refused() {
        for threads in [0, THREADS_MAX + 1] {
            assert!(Pool::new(threads).unwrap_err().message().contains("from 1 to 4096"));
        }
    }
}
