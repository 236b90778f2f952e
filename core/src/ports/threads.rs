//! Fork and join. Results never depend on which thread runs a task.

use alloc::vec::Vec;

/// One piece of parallel work.
pub type Task<'a> = &'a mut (dyn FnMut() + Send);

/// The compute threads of one member. A task may itself call [`run`](Self::run).
pub trait Threads: Sync {
    /// How many tasks can run at once.
    fn count(&self) -> usize;

    /// Runs every task once, and returns when all have ended.
    ///
    /// Task `i` should go to thread `i % count` unless another is idle, so that its data stays in one cache.
    fn run(&self, tasks: &mut [Task<'_>]);
}

/// Runs tasks one after another on the caller's thread.
#[derive(Clone, Copy, Debug, Default)]
pub struct Serial;

impl Threads for Serial {
    fn count(&self) -> usize {
        1
    }

    fn run(&self, tasks: &mut [Task<'_>]) {
        tasks.iter_mut().for_each(|task| task());
    }
}

/// Calls `work` on every item, one task an item.
pub fn for_each<T: Send>(threads: &dyn Threads, items: impl IntoIterator<Item = T>, work: impl Fn(T) + Sync) {
    if threads.count() == 1 {
        return items.into_iter().for_each(work);
    }
    let work = &work;
    let mut closures: Vec<_> = items
        .into_iter()
        .map(|item| {
            let mut item = Some(item);
            move || item.take().into_iter().for_each(work)
        })
        .collect();
    let mut tasks: Vec<Task<'_>> = closures.iter_mut().map(|closure| closure as Task<'_>).collect();
    threads.run(&mut tasks);
}
