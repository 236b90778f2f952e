//! What a quantity becomes: the key of a bucket, or a dense float of moderate size.

use std::hint::select_unpredictable;

use fearless_simd::f32x16;
use fearless_simd::prelude::*;

use super::cells::MISSING_KEY;
use crate::recipe::Kind;

pub(crate) const EDGES_MAX: usize = 31;

/// Edges that are padded to whole vectors, so that the search has no branch.
#[derive(Clone, Debug)]
pub(super) struct Buckets([f32; EDGES_MAX + 1]);

impl Buckets {
    pub(super) fn new(edges: &[f32]) -> Self {
        Self(std::array::from_fn(|index| edges.get(index).copied().unwrap_or(f32::INFINITY)))
    }

    /// The number of edges at or below `value`. NaN is missing.
    #[inline(always)]
    pub(super) fn key<S: Simd>(&self, simd: S, value: f32) -> u64 {
        let (low, high) = self.0.split_at(16);
        let low = f32x16::from_slice(simd, low).simd_le(value).to_bitmask();
        let high = f32x16::from_slice(simd, high).simd_le(value).to_bitmask();
        select_unpredictable(value.is_nan(), MISSING_KEY, (high << 16 | low).count_ones().into())
    }
}

/// A missing number is the centre. The logarithm keeps a long tail from swamping the layers.
#[inline]
pub(super) fn scaled(value: f32, center: f32, scale: f32) -> f32 {
    let distance = (value - center) / scale;
    if distance.is_nan() { 0.0 } else { libm::log1pf(distance.abs().min(f32::MAX)).copysign(distance) }
}

/// Counts need no sample: a bucket for each doubling of `1 + count`, or its logarithm.
pub(super) fn count_kind(as_dense: bool) -> Kind {
    if as_dense {
        return Kind::Scaled { center: 0.0, scale: 1.0 };
    }
    let doublings = (0..EDGES_MAX as u32 - 1).map(|power| ((1u32 << power) - 1) as f32);
    Kind::Buckets { edges: [-1.0].into_iter().chain(doublings).collect() }
}

/// The kind that suits a sample of a column. `is_partial` says that more rows follow the sample.
pub(super) fn learned_kind(mut values: Vec<f32>, as_dense: bool, is_partial: bool) -> Kind {
    if values.is_empty() {
        return count_kind(as_dense);
    }
    values.sort_by(f32::total_cmp);
    if !as_dense {
        return Kind::Buckets { edges: edges(&values, is_partial) };
    }
    let center = values[values.len() / 2];
    let mut distances: Vec<_> = values.iter().map(|value| (value - center).abs()).filter(|&gap| gap > 0.0).collect();
    distances.sort_by(f32::total_cmp);
    Kind::Scaled { center, scale: distances.get(distances.len() / 2).map_or(1.0, |gap| gap.min(f32::MAX)) }
}

/// Buckets of about equal size. A value that would fill one alone gets its own, and the rest share the others.
fn edges(sorted: &[f32], is_partial: bool) -> Vec<f32> {
    const BUCKETS_MIN: usize = 8;
    let wanted = sorted.len().isqrt().clamp(BUCKETS_MIN, EDGES_MAX + 1);
    let runs: Vec<_> = sorted.chunk_by(|a, b| a == b).collect();
    let is_heavy = |run: &[f32]| runs.len() <= wanted || run.len() * wanted >= sorted.len();
    let mut heavy_left = runs.iter().filter(|run| is_heavy(run)).count();
    let mut light_left: usize = runs.iter().filter(|run| !is_heavy(run)).map(|run| run.len()).sum();
    let (mut edges, mut held) = (Vec::new(), 0);
    for pair in runs.windows(2) {
        if is_heavy(pair[0]) {
            heavy_left -= 1;
        } else {
            held += pair[0].len();
        }
        let buckets_left = wanted.saturating_sub(edges.len() + heavy_left).max(1);
        if is_heavy(pair[0]) || is_heavy(pair[1]) || held * buckets_left >= light_left {
            let (low, high) = (pair[0][0], pair[1][0]);
            edges.push(low.midpoint(high).max(low.next_up()));
            (light_left, held) = (light_left - held, 0);
        }
    }
    while edges.len() > EDGES_MAX {
        let rows_below = |edge: Option<&f32>| edge.map(|edge| sorted.partition_point(|value| value < edge));
        let merged_rows = |&index: &usize| {
            let start = rows_below(index.checked_sub(1).map(|before| &edges[before])).unwrap_or(0);
            rows_below(edges.get(index + 1)).unwrap_or(sorted.len()) - start
        };
        edges.remove((0..edges.len()).min_by_key(merged_rows).unwrap_or(0));
    }
    // A column that hardly varies in the sample must still tell later values apart from those seen.
    if is_partial && edges.len() + 2 <= EDGES_MAX && runs.len() <= wanted {
        edges.insert(0, sorted[0]);
        edges.extend(Some(sorted[sorted.len() - 1].next_up()).filter(|edge| edge.is_finite()));
    }
    edges
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::simd::with_simd;

    fn key(buckets: &Buckets, value: f32) -> u64 {
        with_simd!(simd => buckets.key(simd, value))
    }

    fn bucket_sizes(values: &[f32]) -> Vec<usize> {
        let buckets = Buckets::new(&edges(values, false));
        values.chunk_by(|&a, &b| key(&buckets, a) == key(&buckets, b)).map(<[f32]>::len).collect()
    }

    #[test]
    fn buckets_are_even_and_a_common_value_takes_only_one() {
        let spread: Vec<_> = (1..=3100).map(|value| (value as f32).powi(2)).collect();
        assert!(bucket_sizes(&spread).iter().all(|size| (96..=97).contains(size)));
        assert_eq!(bucket_sizes(&[vec![0.0; 6900], spread].concat()), [vec![6900], vec![100; 31]].concat());
    }

    #[test]
    fn many_common_values_stay_within_the_limit() {
        let values = (0..60).flat_map(|value| vec![value as f32; if value % 2 == 0 { 300 } else { 1 }]);
        assert_eq!(bucket_sizes(&values.collect::<Vec<_>>()).len(), EDGES_MAX + 1);
    }

    #[test]
    fn a_constant_sample_leaves_room_for_later_values() {
        let buckets = Buckets::new(&edges(&[0.0; 100], true));
        assert_eq!([-1.0, 0.0, 0.5, f32::NAN].map(|value| key(&buckets, value)), [0, 1, 2, MISSING_KEY]);
    }
}
