//! Finding many keys in passes, so that their cache misses overlap.

use super::index::Tag;
use super::{Keys, Placement, Shard};
use crate::{Result, error};

/// How many keys before its turn a key's memory is asked for.
pub(super) const AHEAD: usize = 16;

/// Where a key is, or would be.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Spot {
    /// Counted from the first of the server's shards.
    pub(super) shard: u32,
    /// Nearly always the key's row. Otherwise it is another row or none, and only a full search tells.
    pub(super) guess: u32,
}

/// Some of a server's shards.
#[derive(Clone, Copy)]
pub(super) struct Shards<'a> {
    pub(super) placement: &'a Placement,
    /// The number of the server's first shard, and how many of its shards come before these.
    pub(super) first: usize,
    pub(super) skipped: usize,
    pub(super) shards: &'a [Shard],
}

impl Shards<'_> {
    /// Fills `spots`, which is as long as `keys`. It reads the index, and no row.
    #[inline(never)]
    pub(super) fn spot(self, keys: Keys<'_>, spots: &mut [Spot]) -> Result<()> {
        // A guess holds the low half of the key's hash until the second pass.
        for ((&key, &table), spot) in keys.keys.iter().zip(keys.tables).zip(&mut *spots) {
            let hash = self.placement.hash(table, key);
            *spot = Spot { shard: self.placement.shard_of(hash).wrapping_sub(self.first) as u32, guess: hash as u32 };
        }
        let shard_of = |spot: &Spot| self.shards.get((spot.shard as usize).wrapping_sub(self.skipped));
        let ask = |spot: &Spot| shard_of(spot).iter().for_each(|shard| shard.index.prefetch(spot.guess.into()));
        spots.iter().take(AHEAD).for_each(ask);
        for (place, &table) in keys.tables[..spots.len()].iter().enumerate() {
            spots.get(place + AHEAD).into_iter().for_each(ask);
            let spot = &mut spots[place];
            spot.guess = shard_of(spot).ok_or_else(misplaced)?.index.guess(Tag::new(spot.guess.into(), table));
        }
        Ok(())
    }
}

#[cold]
pub(super) fn misplaced() -> crate::Error {
    error!(Protocol, "a request holds keys of another server, or keys out of order")
}
