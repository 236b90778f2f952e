//! A global shuffle between processes. The trainers agree on how rows are read and counted, and core deals the rows.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::{block_on, or};
use oarlock_core::client::{Handlers, Peers};
use oarlock_core::dataset::{Batch, Dealing, Feed, Held, Rows, Schema};
use oarlock_core::ports::{Clock, Mark, Service, Source, Stream, sleep_until};
use oarlock_core::{Result, error};
use oarlock_cpu::Pool;
use oarlock_formats::Recipe;
use oarlock_tcp::TcpEndpoint;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::contents::SEGMENT_ROWS;
use super::{Contents, Dataset, Loaded, not_loaded};
use crate::SystemClock;
use crate::network::Node;

/// The kind of every message but those with rows.
const WORD: u32 = 0;

/// A trainer's endpoints. They last from one shuffle to the next, as another trainer may begin that one early.
pub(super) struct Links {
    words: TcpEndpoint,
    rows: TcpEndpoint,
    minutes: Minutes,
}

#[derive(Default)]
struct Minutes {
    meetings: u64,
    /// By meeting and rank.
    heard: BTreeMap<(u64, usize), Value>,
}

impl Dataset {
    /// Listens for other trainers, and gives the address to tell them. Port 0 takes a free one.
    ///
    /// Without this call, a global shuffle listens at this trainer's own place in its list. One that fails stops listening.
    pub fn listen(&mut self, address: &str) -> Result<String> {
        self.links = None;
        let Node::Tcp(node) = Node::tcp(&self.job, Some(address), None)? else { unreachable!("it is a TCP node") };
        let [words, rows] = [Service::Coordinator, Service::Worker].map(|service| node.endpoint(Some(service)));
        self.links = Some(Links { words, rows, minutes: Minutes::default() });
        Ok(node.address().into())
    }

    pub(super) fn shuffle_between_trainers(&mut self, addresses: &[String]) -> Result<()> {
        let Some(Links { words, rows, mut minutes }) = self.links.take() else {
            self.listen(&addresses[self.rank])?;
            return self.shuffle_between_trainers(addresses);
        };
        let (words, rows, patience) = (Rc::new(words), Rc::new(rows), self.job.topology(1, 1)?.join_timeout);
        let clock = Rc::new(SystemClock::default());
        let peers = Peers::new(words.clone(), clock.clone(), addresses, patience).at(Service::Coordinator);
        let meeting = Meeting { peers, rank: self.rank, trainers: self.trainers, minutes: &mut minutes };
        let dealt = self.deal(meeting, Peers::new(rows.clone(), clock.clone(), addresses, patience));
        let contents = block_on(or(dealt, async {
            while !(self.stop)() {
                sleep_until(&*clock, clock.now() + Duration::from_millis(50)).await;
            }
            Err(error!(Stopped, "stopped before the rows were dealt"))
        }))?;
        self.loaded = Some(Arc::new(contents));
        self.links =
            Rc::into_inner(words).zip(Rc::into_inner(rows)).map(|(words, rows)| Links { words, rows, minutes });
        Ok(())
    }

    async fn deal(&self, mut meeting: Meeting<'_>, peers: Peers) -> Result<Contents> {
        // Rows that only wait to be loaded would be left out without a word.
        let contents = self.contents().and_then(|contents| match contents.loaded {
            None if !contents.files.is_empty() => Err(not_loaded()),
            _ => Ok(contents),
        });
        let offer = self.in_memory().map(|loaded| (loaded.recipe.clone(), loaded.shuffles.clone(), self.job.seed));
        let offers = meeting.share(contents.clone().map(|_| offer)).await?;
        let (recipe, mut shuffles, seed) = offers.into_iter().flatten().next().ok_or_else(not_loaded)?;
        let (contents, seed) = (contents?, seed.unwrap_or(1));

        let feed = self.feed(&contents, &recipe, seed);
        let counts = meeting.share(feed.as_ref().map(|feed| feed.rows_held()[0]).map_err(Clone::clone)).await?;
        let mut feed = feed?;
        meeting.share(feed.shuffle_globally(shuffles.len() as u64, &counts, Some(&peers)).await).await?;
        shuffles.push(seed);
        let loaded =
            Loaded { rows: feed.into_held(), recipe, bad_rows: self.bad_rows().to_vec(), shuffles, is_mixed: true };
        Ok(Contents { loaded: Some(loaded), ..Contents::clone(&contents) })
    }

    /// A copy of this trainer's rows, as its own stream and lane among those of all trainers.
    fn feed(&self, contents: &Contents, recipe: &Recipe, seed: u64) -> Result<Feed> {
        let source: Arc<dyn Source> = match &contents.loaded {
            Some(loaded) if loaded.recipe == *recipe => Arc::new(Whole(loaded.rows.clone())),
            Some(_) => Arc::new(Whole(contents.load(contents.reader(Some(recipe))?)?.rows)),
            None => Arc::new(Rows::new(recipe.schema(), Batch::new(&recipe.schema()))),
        };
        // Trainers end up with as many rows as each other, to within a micro-batch.
        let mut dealing = Dealing::new(SEGMENT_ROWS / 16 * self.trainers, self.trainers);
        (dealing.streams, dealing.seed) = (self.trainers, seed);
        let (mut feed, pool) = (Feed::new(source, dealing, self.rank..self.rank + 1), Pool::new(contents.threads)?);
        while !feed.load_some(&pool)? {}
        Ok(feed)
    }
}

/// Rows that are all in whichever stream is opened.
struct Whole(Held);

impl Source for Whole {
    fn schema(&self) -> &Schema {
        self.0.schema()
    }

    fn open(&self, _: usize, _: usize, from: Mark) -> Result<Box<dyn Stream>> {
        self.0.open(0, 1, from)
    }
}

struct Meeting<'a> {
    peers: Peers,
    rank: usize,
    trainers: usize,
    minutes: &'a mut Minutes,
}

impl Meeting<'_> {
    /// Tells every trainer `word`, and gives what each has said. If any has an error, all get it.
    async fn share<T: Serialize + DeserializeOwned>(&mut self, word: Result<T>) -> Result<Vec<T>> {
        let garbled = |cause| error!(Protocol, "a trainer's message cannot be read: {cause}");
        let (meeting, trainers) = (self.minutes.meetings, self.trainers);
        self.minutes.meetings += 1;
        let bytes = serde_json::to_vec(&(meeting, self.rank, trainers, word)).map_err(garbled)?;
        for peer in 0..trainers {
            self.peers
                .send(peer, WORD, bytes.clone())
                .await
                .map_err(|error| error.about(format_args!("trainer {peer}")))?;
        }
        let heard = RefCell::new(&mut self.minutes.heard);
        let mut handlers = Handlers::new().on(WORD, |bytes| {
            let (meeting, rank, count, word): (u64, usize, usize, Value) =
                serde_json::from_slice(bytes).map_err(garbled)?;
            if count != trainers {
                return Err(error!(Usage, "trainer {rank} counts {count} trainers, and this one {trainers}"));
            }
            match heard.borrow_mut().insert((meeting, rank), word) {
                Some(_) => Err(error!(Usage, "two trainers have the rank {rank}")),
                None => Ok(()),
            }
        });
        let missing = || (0..trainers).find(|&rank| !heard.borrow().contains_key(&(meeting, rank)));
        while let Some(rank) = missing() {
            let received = self.peers.receive(&mut handlers).await;
            received.map_err(|error| error.about(format_args!("waiting for trainer {rank}")))?;
        }
        let word_of = |rank| {
            let word = heard.borrow_mut().remove(&(meeting, rank)).unwrap_or_default();
            let word: Result<T> = serde_json::from_value(word).map_err(garbled)?;
            word.map_err(|error| error.about(format_args!("trainer {rank}")))
        };
        (0..trainers).map(word_of).collect()
    }
}
