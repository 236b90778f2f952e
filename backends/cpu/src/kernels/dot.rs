//! The dot products of all pairs of a row's vectors.

use crate::simd::{LANES_MAX, Simd};

/// The floats of scratch space that [`forward`] needs for an input of this `width`.
pub(crate) fn scratch_len(width: usize) -> usize {
    width + LANES_MAX
}

/// With a row's vectors transposed, one instruction serves as many pairs as it has lanes.
#[inline(always)]
pub(crate) fn forward<S: Simd>(simd: S, y: &mut [f32], x: &[f32], vectors: usize, dim: usize, transposed: &mut [f32]) {
    for (y, x) in y.chunks_exact_mut(pairs_before(vectors)).zip(x.chunks_exact(vectors * dim)) {
        for number in 0..vectors {
            for (level, &float) in x[number * dim..][..dim].iter().enumerate() {
                transposed[level * vectors + number] = float;
            }
        }
        for later in 1..vectors {
            let vector = &x[later * dim..][..dim];
            for earlier in (0..later).step_by(S::LANES) {
                let mut sums = simd.zero();
                for (level, &float) in vector.iter().enumerate() {
                    let others = simd.load(&transposed[level * vectors + earlier..][..S::LANES]);
                    sums = simd.mul_add(simd.splat(float), others, sums);
                }
                // Lanes past `later` spill into places that the next vectors overwrite.
                simd.store(&mut y[pairs_before(later) + earlier..], sums);
            }
        }
    }
}

#[inline(always)]
pub(crate) fn backward<S: Simd>(simd: S, dx: &mut [f32], dy: &[f32], x: &[f32], vectors: usize, dim: usize) {
    let rows = dx.chunks_exact_mut(vectors * dim).zip(x.chunks_exact(vectors * dim));
    for ((dx, x), dy) in rows.zip(dy.chunks_exact(pairs_before(vectors))) {
        for at in (0..dim).step_by(S::LANES) {
            // A constant length spares the loop its masks.
            match dim - at {
                len if len < S::LANES => backward_row(simd, &mut dx[at..], dy, &x[at..], [vectors, dim, len]),
                _ => backward_row(simd, &mut dx[at..], dy, &x[at..], [vectors, dim, S::LANES]),
            }
        }
    }
}

/// Covers the first `len` floats of each vector.
#[inline(always)]
fn backward_row<S: Simd>(simd: S, dx: &mut [f32], dy: &[f32], x: &[f32], [vectors, dim, len]: [usize; 3]) {
    let dx = &mut dx[..x.len()];
    for later in 1..vectors {
        let (vector, mut sum) = (simd.load(&x[later * dim..][..len]), simd.zero());
        for (earlier, &dy) in dy[pairs_before(later)..][..later].iter().enumerate() {
            let dy = simd.splat(dy);
            sum = simd.add(sum, simd.mul(dy, simd.load(&x[earlier * dim..][..len])));
            simd.add_to(&mut dx[earlier * dim..][..len], simd.mul(dy, vector));
        }
        simd.add_to(&mut dx[later * dim..][..len], sum);
    }
}

#[inline(always)]
fn pairs_before(vector: usize) -> usize {
    vector * (vector - 1) / 2
}
