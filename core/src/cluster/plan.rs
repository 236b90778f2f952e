//! What a job does, and who takes part in it.

use alloc::string::String;
use alloc::vec::Vec;
use core::fmt;
use core::time::Duration;

use serde::{Deserialize, Serialize};

use crate::dataset::Dealing;
use crate::{Result, error};

/// The most servers, and the most workers, in a job.
pub(crate) const MEMBERS_MAX: usize = 4096;

/// How a model is trained. The model's shape and rules are in its [`Config`](crate::store::Config).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Plan {
    /// How rows become micro-batches.
    pub dealing: Dealing,
    /// Passes over the data. With [`Closing::Accumulate`](crate::store::Closing::Accumulate), iterations of OWL-QN.
    pub epochs: u64,
    /// The share of negatives that is kept. They weigh that much more, so scores need no correction.
    pub negative_rate: f32,
    /// The longest that a micro-batch's mean gradient may be.
    pub clip: Option<f32>,
    /// How many distinct bad rows are tolerated.
    pub skip_bad_rows: u64,
    /// Whether workers have test data, which is evaluated after each epoch.
    pub evaluate: bool,
    /// Stop after this many epochs without a lower test loss, and keep the best.
    pub early_stop: Option<u64>,
    /// Commit this often, in steps. Without it, commits go by time.
    pub checkpoint_every: Option<u64>,
    /// Lane 0 reports its fetched values this often, in steps.
    pub fetch_every: u64,
}

impl Plan {
    /// One epoch, with none of the options.
    pub fn new(dealing: Dealing) -> Self {
        Self {
            dealing,
            epochs: 1,
            negative_rate: 1.0,
            clip: None,
            skip_bad_rows: 0,
            evaluate: false,
            early_stop: None,
            checkpoint_every: None,
            fetch_every: 100,
        }
    }

    /// Refuses a setting that is out of range.
    pub fn check(&self) -> Result<()> {
        self.dealing.check()?;
        let counts = [
            ("epochs", Some(self.epochs)),
            ("early_stop", self.early_stop),
            ("checkpoint_every", self.checkpoint_every),
            ("fetch_every", Some(self.fetch_every)),
        ];
        if let Some((name, _)) = counts.iter().find(|(_, count)| *count == Some(0)) {
            return Err(error!(Usage, "{name} is 0; it must be 1 or more"));
        }
        if !(self.negative_rate > 0.0 && self.negative_rate <= 1.0) {
            return Err(error!(Usage, "negative_rate is {}; it must be above 0 and at most 1", self.negative_rate));
        }
        if let Some(clip) = self.clip.filter(|clip| !(clip.is_finite() && *clip > 0.0)) {
            return Err(error!(Usage, "clip is {clip}; it must be finite and above 0"));
        }
        if self.early_stop.is_some() && !self.evaluate {
            return Err(error!(Usage, "early_stop needs test data to judge by; add --test"));
        }
        Ok(())
    }
}

/// The size of a cluster and its deadlines. None of it changes the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Topology {
    /// A job needs all of its servers.
    pub servers: usize,
    /// A job starts with all of its workers, and goes on with any of them.
    pub workers: usize,
    /// How long to wait for a member that is needed.
    pub join_timeout: Duration,
    /// The transport's deadline for a silent process. Losses this close together are one recovery.
    pub peer_timeout: Duration,
    /// How long a member whose process is alive may be stuck, on a disk for example.
    pub stall_timeout: Duration,
}

impl Topology {
    /// A cluster with the default deadlines.
    pub fn new(servers: usize, workers: usize) -> Self {
        let [join_timeout, peer_timeout, stall_timeout] = [300, 30, 600].map(Duration::from_secs);
        Self { servers, workers, join_timeout, peer_timeout, stall_timeout }
    }

    /// Refuses a size that is out of range.
    pub fn check(&self) -> Result<()> {
        match [("servers", self.servers), ("workers", self.workers)]
            .iter()
            .find(|(_, count)| !(1..=MEMBERS_MAX).contains(count))
        {
            Some((name, count)) => Err(error!(Usage, "{name} is {count}; it must be from 1 to {MEMBERS_MAX}")),
            None => Ok(()),
        }
    }
}

/// What a member does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Role {
    /// It holds parameters. Server 0's process also runs the coordinator.
    Server,
    /// It reads rows and computes gradients.
    Worker,
}

/// How a member introduces itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Member {
    /// What it does.
    pub role: Role,
    /// Its number among those of its role.
    pub rank: usize,
    /// Names and values that have to equal the coordinator's.
    pub settings: Vec<(String, String)>,
    /// How wide an instruction set it has. Every worker is told the lowest.
    pub level: u8,
}

impl Member {
    /// A member with no settings to compare.
    pub fn new(role: Role, rank: usize) -> Self {
        Self { role, rank, settings: Vec::new(), level: 0 }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Server { "server" } else { "worker" })
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.role, self.rank)
    }
}
