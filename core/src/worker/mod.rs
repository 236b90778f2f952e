//! The worker: it follows the coordinator's orders, and runs the one training loop.

mod compute;
mod evaluate;
mod geo;
mod preparer;
mod queue;
mod train;

use alloc::boxed::Box;
use alloc::rc::Rc;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::cell::RefCell;
use core::ops::Range;
use core::time::Duration;

use futures_lite::future::{or, yield_now};

use self::compute::Compute;
use self::preparer::Preparer;
use self::queue::Queue;
use crate::client::{Client, Peers};
use crate::cluster::{Attendance, MemberPorts, Phases, Plan, TICK};
use crate::dataset::{Feed, LabelKind};
use crate::metrics::Running;
use crate::model::Record;
use crate::ports::{BadRow, Clock, Executor, Source, Threads, Transport, sleep_until};
use crate::program::Program;
use crate::protocol::{Done, Order, Pulse, Report, Start};
use crate::segment::calc_split_array_interval;
use crate::store::{Config, Holding};
use crate::{Result, error};

/// The adapters that a worker runs on.
#[derive(Clone)]
#[non_exhaustive]
pub struct WorkerPorts<'a> {
    /// Its link to the coordinator.
    pub member: MemberPorts<'a>,
    /// An endpoint for its parameter client.
    pub servers: Rc<dyn Transport>,
    /// An endpoint of [`Service::Worker`](crate::ports::Service::Worker). Only a global shuffle needs it.
    pub peers: Option<Rc<dyn Transport>>,
    /// The clock of `member`.
    pub clock: Rc<dyn Clock>,
    /// Parses and computes lanes in parallel.
    pub threads: &'a dyn Threads,
    /// Called at the start of each generation.
    pub equip: &'a dyn Fn(&Assignment<'_>) -> Result<Equipment>,
    /// The most bytes of rows that it may load. Loading fails as soon as it can tell that the rows will take more.
    pub memory: u64,
}

impl<'a> WorkerPorts<'a> {
    /// A worker without links to other workers, and without a limit on memory.
    pub fn new(
        member: MemberPorts<'a>,
        servers: Rc<dyn Transport>,
        clock: Rc<dyn Clock>,
        threads: &'a dyn Threads,
        equip: &'a dyn Fn(&Assignment<'_>) -> Result<Equipment>,
    ) -> Self {
        Self { member, servers, peers: None, clock, threads, equip, memory: u64::MAX }
    }
}

/// The job, as the coordinator has fixed it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Assignment<'a> {
    /// The job's record, without its progress and its files.
    pub record: &'a Record,
    /// The record's program.
    pub program: &'a Program,
    /// The lowest [`level`](crate::cluster::Member::level) of any worker.
    pub level: u8,
}

/// What a worker works with.
#[non_exhaustive]
pub struct Equipment {
    /// The training data.
    pub source: Arc<dyn Source>,
    /// The assignment's program, compiled.
    pub executor: Box<dyn Executor>,
    /// The test data.
    pub test: Option<Arc<dyn Source>>,
}

impl Equipment {
    /// Equipment without test data.
    pub fn new(source: Arc<dyn Source>, executor: Box<dyn Executor>) -> Self {
        Self { source, executor, test: None }
    }
}

/// Works for a job until it ends, and gives its result.
pub async fn work(ports: WorkerPorts<'_>) -> Result<()> {
    let attendance = Attendance::new(ports.member);
    let pulse = RefCell::new(empty_pulse(LabelKind::Binary));
    let (mut shift, mut interruption) = (None, None);
    loop {
        let next = match interruption.take() {
            Some(next) => next,
            None => attendance.next_order().await,
        };
        let (generation, order) = match next {
            Some((_, Order::End(result))) => return result,
            Some(order) => order,
            None => {
                shift = None;
                continue;
            }
        };
        let reporter = Reporter { attendance: &attendance, generation, pulse: &pulse };
        let carrying_out = async {
            let beating = async {
                loop {
                    sleep_until(&*ports.clock, ports.clock.now() + TICK).await;
                    reporter.beat().await;
                }
            };
            let result = or(carry_out(order, &mut shift, &ports, &reporter), beating).await;
            reporter.beat().await;
            let shuffled = result == Ok(Done::Shuffled);
            reporter.report(result.map_or_else(Report::Trouble, Report::Done)).await;
            // Rows that this worker sent may still be on their way, and their receiver cannot tell that they are lost.
            if let Some(peers) = shift.as_ref().and_then(|shift| shift.peers.as_ref()).filter(|_| shuffled) {
                reporter.report(Report::Trouble(peers.watch().await)).await;
            }
            None
        };
        // Whatever the coordinator says to a busy worker ends its generation, and so does a broken link.
        interruption = or(async { Some(attendance.next_order().await) }, carrying_out).await;
    }
}

async fn carry_out<'a>(
    order: Order,
    shift: &mut Option<Shift<'a>>,
    ports: &WorkerPorts<'a>,
    reporter: &Reporter<'_>,
) -> Result<Done> {
    if !order.continues() {
        reporter.update(|pulse| (pulse.step, pulse.fraction) = (0, pulse.fraction.and(Some(0.0))));
    }
    if let Order::Start(start) = order {
        // The old rows go first, so that a recovery needs no room for two copies.
        *shift = None;
        return shift.insert(Shift::start(*start, ports, reporter).await?).load(ports.memory, reporter).await;
    }
    let shift = shift.as_mut().ok_or_else(|| error!(Protocol, "a worker got an order before its start"))?;
    match order {
        Order::Shuffle { epoch, lane_rows } => {
            if let Some(queue) = &mut shift.queue {
                queue.preparer(shift.threads).feed.shuffle_globally(epoch, &lane_rows, shift.peers.as_ref()).await?;
            }
            Ok(Done::Shuffled)
        }
        Order::Train { epoch, first_step, until, positions } => {
            shift.train(epoch, first_step, until, positions, reporter).await
        }
        _ => shift.evaluate(reporter).await,
    }
}

/// A worker's part in one generation.
struct Shift<'a> {
    threads: &'a dyn Threads,
    clock: Rc<dyn Clock>,
    plan: Plan,
    config: Config,
    lanes: Range<usize>,
    /// Workers that have lanes.
    workers: usize,
    client: Client,
    peers: Option<Peers>,
    /// A worker without lanes has none.
    queue: Option<Queue>,
    test: Option<Arc<dyn Source>>,
    compute: Compute,
    /// In geo mode, the worker's own copy of what it trains.
    local: Option<Holding>,
}

impl<'a> Shift<'a> {
    async fn start(start: Start, ports: &WorkerPorts<'a>, reporter: &Reporter<'_>) -> Result<Self> {
        let Start { record, plan, servers, workers, peers, place, level } = start;
        plan.check()?;
        let record = Record::from_json(record.as_bytes())?;
        let program = record.program()?;
        *reporter.pulse.borrow_mut() = empty_pulse(program.heads()[0].kind());
        let Equipment { source, executor, test } =
            (ports.equip)(&Assignment { record: &record, program: &program, level })?;
        if [&source].into_iter().chain(&test).any(|source| source.schema() != program.schema()) {
            return Err(error!(Usage, "a worker's data has other slots or labels than the job's"));
        }
        let (topology, config) = (ports.member.topology, record.config);
        let mut client = Client::connect_in(
            ports.servers.clone(),
            ports.clock.clone(),
            &servers,
            reporter.generation,
            topology.peer_timeout,
        )
        .await?;
        // Longer than the coordinator waits for a stuck worker, so that the one at fault is named.
        let patience = topology.stall_timeout.saturating_mul(2);
        client.set_timeout(patience);
        client.assume(config.clone(), 0);
        let peers = ports.peers.clone().filter(|_| peers.len() > 1).map(|transport| {
            let mut peers = Peers::new(transport, ports.clock.clone(), &peers, patience);
            peers.generation = reporter.generation;
            peers
        });
        let lanes = calc_split_array_interval(config.lanes, place, workers);
        let queue = (!lanes.is_empty()).then(|| {
            let feed = Feed::new(source, plan.dealing, lanes.clone());
            Queue::new(Preparer::new(feed, &program, &config, Some(plan.negative_rate)))
        });
        Ok(Self {
            threads: ports.threads,
            clock: ports.clock.clone(),
            compute: Compute::new(executor, program, &config, lanes.clone(), plan.clip),
            workers: workers.min(config.lanes),
            plan,
            config,
            lanes,
            client,
            peers,
            queue,
            test,
            local: None,
        })
    }

    async fn load(&mut self, memory: u64, reporter: &Reporter<'_>) -> Result<Done> {
        let Some(queue) = self.queue.as_mut().filter(|_| self.plan.dealing.loads()) else {
            return Ok(Done::Ready(Vec::new()));
        };
        let feed = &mut queue.preparer(self.threads).feed;
        // A global shuffle over several workers also holds the rows that it is sent.
        let copies = if self.peers.is_some() { 2.0 } else { 1.0 };
        let mut watch = Stopwatch::new(&*self.clock);
        loop {
            let loaded = feed.load_some(self.threads);
            reporter.bad_rows(feed.take_bad_rows(), false).await;
            if loaded? {
                return Ok(Done::Ready(feed.rows_held()));
            }
            let (held, share) = (feed.bytes_held(), feed.progress());
            let needed = copies * held as f64 / f64::from(share.filter(|&share| share > 0.01).unwrap_or(1.0));
            if needed > memory as f64 {
                let [needed, memory] = [needed, memory as f64].map(|bytes| bytes / 1e9);
                return Err(error!(
                    Usage,
                    "the rows need about {needed:.1} GB on a worker that has {memory:.1} GB; stream them with --shuffle local and without --in-memory, or add workers"
                ));
            }
            reporter.update(|pulse| {
                (pulse.fraction, pulse.bytes_held) = (share, held);
                pulse.phases.reading += watch.lap();
            });
            yield_now().await;
        }
    }
}

/// A busy worker's voice.
struct Reporter<'a> {
    attendance: &'a Attendance<'a>,
    generation: u64,
    pulse: &'a RefCell<Pulse>,
}

impl Reporter<'_> {
    async fn report(&self, report: Report) {
        self.attendance.report(self.generation, report).await;
    }

    fn update(&self, change: impl FnOnce(&mut Pulse)) {
        change(&mut self.pulse.borrow_mut());
    }

    async fn beat(&self) {
        let sent = Box::new(self.pulse.borrow().clone());
        self.update(|pulse| {
            (pulse.examples, pulse.phases) = (0, Phases::default());
            pulse.running.clear();
        });
        self.report(Report::Pulse(sent)).await;
    }

    /// The coordinator counts them. It hears of them before the order ends, so no commit passes one too many.
    async fn bad_rows(&self, rows: Vec<BadRow>, in_test: bool) {
        for rows in rows.chunks(1024) {
            self.report(Report::BadRows { in_test, rows: rows.to_vec() }).await;
        }
    }
}

fn empty_pulse(label: LabelKind) -> Pulse {
    let (phases, operations) = Default::default();
    Pulse { examples: 0, step: 0, fraction: None, bytes_held: 0, running: Running::new(label), phases, operations }
}

struct Stopwatch<'a> {
    clock: &'a dyn Clock,
    last: Duration,
}

impl<'a> Stopwatch<'a> {
    fn new(clock: &'a dyn Clock) -> Self {
        Self { clock, last: clock.now() }
    }

    /// The time since the last lap.
    fn lap(&mut self) -> Duration {
        let now = self.clock.now();
        now - core::mem::replace(&mut self.last, now)
    }
}
