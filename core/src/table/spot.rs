//! Finding many keys in passes, so that their cache misses overlap.

use super::index::{Bucket, Tag};
use super::rows::{Spacing, key_of};
use super::{Keys, Placement, Shard};
use crate::ports::NO_ROW;
use crate::{Result, error};

/// The keys that go through one pass before the next begins. Their memory has arrived by then, and not yet left again.
pub(super) const PIECE: usize = 128;

/// Where a key is, or would be.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Spot {
    /// Counted from the first of the server's shards.
    pub(super) shard: u32,
    /// `NO_ROW` if it had none.
    pub(super) row: u32,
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

impl<'a> Shards<'a> {
    /// Calls `visit` once for each of `keys`, in no fixed order, with its place and its row's words, if it has a row.
    /// `spots` takes where each key is, or is empty.
    #[inline(always)]
    pub(super) fn find(
        self,
        keys: Keys<'_>,
        spacing: Spacing,
        spots: &mut [Spot],
        mut visit: impl FnMut(usize, Option<(Spot, &'a [u32])>),
    ) -> Result<()> {
        let (mut looks, mut guesses) = ([(Tag::default(), &Bucket::EMPTY); PIECE], [(0, &[][..]); PIECE]);
        let (mut unkept, mut unsettled) = ([Spot::default(); PIECE], [0; PIECE]);
        for (piece, start) in keys.keys.chunks(PIECE).zip((0..).step_by(PIECE)) {
            let (len, tables) = (piece.len(), &keys.tables[start..][..piece.len()]);
            let spots = spots.get_mut(start..start + len).unwrap_or(&mut unkept[..len]);
            for (((&key, &table), look), spot) in piece.iter().zip(tables).zip(&mut looks).zip(&mut *spots) {
                let hash = self.placement.hash(table, key);
                let (shard, tag) = (self.placement.shard_of(hash).wrapping_sub(self.first), Tag::new(hash, table));
                *look =
                    (tag, self.shards.get(shard.wrapping_sub(self.skipped)).ok_or_else(misplaced)?.index.ask_for(tag));
                spot.shard = shard as u32;
            }
            // A key whose bucket is full of others gets another pass, at the next bucket.
            let (mut guessed, mut left, mut passed) = (0, len, 0);
            while left > 0 {
                for turn in 0..core::mem::take(&mut left) {
                    let place = if passed == 0 { turn } else { unsettled[turn % PIECE] } % PIECE;
                    let ((tag, bucket), spot) = (looks[place], &mut spots[place]);
                    let (shard, guess) = (&self.shards[spot.shard as usize - self.skipped], bucket.guess(tag));
                    spot.row = guess as u32;
                    if let Some(words) = shard.rows.ask_for(guess, spacing) {
                        guesses[guessed % PIECE] = (place, words);
                        guessed += 1;
                    } else if bucket.is_full() {
                        (looks[place].1, unsettled[left % PIECE]) = (shard.index.ask_for_later(tag, passed + 1), place);
                        left += 1;
                    } else {
                        visit(start + place, self.search(tag, piece[place], spot));
                    }
                }
                passed += 1;
            }
            for &(place, words) in &guesses[..guessed] {
                let (key, spot) = (piece[place], &mut spots[place]);
                let words = &words[..spacing.words];
                let found =
                    if key_of(words) == key { Some((*spot, words)) } else { self.search(looks[place].0, key, spot) };
                visit(start + place, found);
            }
        }
        Ok(())
    }

    /// Corrects a wrong guess.
    #[cold]
    fn search(&self, tag: Tag, key: u64, spot: &mut Spot) -> Option<(Spot, &'a [u32])> {
        let shard = &self.shards[spot.shard as usize - self.skipped];
        let row = shard.find(tag, key);
        spot.row = row.unwrap_or(NO_ROW);
        row.map(|row| (*spot, shard.rows.get(row)))
    }
}

#[cold]
pub(super) fn misplaced() -> crate::Error {
    error!(Protocol, "a request holds keys of another server, or keys out of order")
}
