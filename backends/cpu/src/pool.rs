//! Fork and join, for steps that last a fraction of a millisecond.
//!
//! A call posts a job and works on it too. Each thread takes its own tasks first, then any that nobody has begun. So a
//! caller waits only for tasks that are running: never for a thread that is asleep, busy elsewhere or without a core.

#![allow(unsafe_code, reason = "tasks that borrow from the caller's stack run on other threads")]

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError, RwLock};
use std::thread::{self, JoinHandle, Thread};
use std::time::{Duration, Instant};
use std::{fmt, hint};

use oarlock_core::ports::{Serial, Task, Threads};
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
    /// Changes when a job is posted or the pool closes.
    news: AtomicUsize,
    closed: AtomicBool,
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
        Ok(pool)
    }

    fn announce(&self, workers: usize) {
        self.board.news.fetch_add(1, Release);
        // This makes a system call only for a worker that sleeps.
        self.workers.iter().take(workers).for_each(|worker| worker.thread().unpark());
    }
}

impl Threads for Pool {
    fn count(&self) -> usize {
        self.workers.len() + 1
    }

    fn run(&self, tasks: &mut [Task<'_>]) {
        if tasks.len() < 2 || self.workers.is_empty() {
            return Serial.run(tasks);
        }
        let job = Arc::new(Job {
            claimed: tasks.iter().map(|_| AtomicBool::new(false)).collect(),
            unfinished: AtomicUsize::new(tasks.len()),
            caller: thread::current(),
            panic: Mutex::new(None),
            tasks: tasks.as_mut_ptr().cast(),
        });
        let jobs = || self.board.jobs.write().unwrap_or_else(PoisonError::into_inner);
        let open_jobs = {
            let mut jobs = jobs();
            jobs.push(Arc::clone(&job));
            jobs.len()
        };
        // Beside another job, the first workers may be taken.
        self.announce(if open_jobs == 1 { job.claimed.len() - 1 } else { self.workers.len() });
        job.work(0, self.count());
        // The caller helps with no other job: it may hold a lock that their tasks need.
        wait_until(|| job.unfinished.load(Acquire) == 0);
        jobs().retain(|other| !Arc::ptr_eq(other, &job));
        let payload = job.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(payload) = payload {
            panic::resume_unwind(payload);
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.board.closed.store(true, Relaxed);
        self.announce(self.workers.len());
        for worker in self.workers.drain(..) {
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
            while let Some(job) = self.open_job() {
                job.work(home, threads);
            }
            wait_until(|| self.news.load(Relaxed) != seen);
        }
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
                let mut first = self.panic.lock().unwrap_or_else(PoisonError::into_inner);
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

/// Whoever makes `ready` true must then unpark this thread.
fn wait_until(ready: impl Fn() -> bool) {
    for _ in 0..SPINS {
        if ready() {
            return;
        }
        hint::spin_loop();
    }
    let start = Instant::now();
    while !ready() {
        if start.elapsed() < YIELD_TIME { thread::yield_now() } else { thread::park() }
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
    fn no_threads_and_too_many_are_refused() {
        for threads in [0, THREADS_MAX + 1] {
            assert!(Pool::new(threads).unwrap_err().message().contains("from 1 to 4096"));
        }
    }
}
