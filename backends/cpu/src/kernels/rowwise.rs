//! Steps that meet each row of their input with a few weights, or with itself.

use super::slices::{add_scaled, dot, scale};
use crate::simd::Simd;

/// Adds `x·weights` to each row's one float.
#[inline(always)]
pub(crate) fn weigh<S: Simd>(simd: S, y: &mut [f32], x: &[f32], weights: &[f32]) {
    for (y, x) in y.iter_mut().zip(x.chunks_exact(weights.len())) {
        *y += dot(simd, x, weights);
    }
}

#[inline(always)]
pub(crate) fn weigh_backward_weights<S: Simd>(simd: S, dw: &mut [f32], dy: &[f32], x: &[f32]) {
    dw.fill(0.0);
    for (&dy, x) in dy.iter().zip(x.chunks_exact(dw.len())) {
        add_scaled(simd, dw, dy, x);
    }
}

#[inline(always)]
pub(crate) fn weigh_backward_input<S: Simd>(simd: S, dx: &mut [f32], dy: &[f32], weights: &[f32]) {
    for (dx, &dy) in dx.chunks_exact_mut(weights.len()).zip(dy) {
        add_scaled(simd, dx, dy, weights);
    }
}

/// Each input float times its own `dim` weights.
#[inline(always)]
pub(crate) fn embed<S: Simd>(simd: S, y: &mut [f32], x: &[f32], weights: &[f32], dim: usize) {
    for ((y, &x), weights) in y.chunks_exact_mut(dim).zip(x).zip(weights.chunks_exact(dim).cycle()) {
        scale(simd, y, x, weights);
    }
}

#[inline(always)]
pub(crate) fn embed_backward_weights<S: Simd>(simd: S, dw: &mut [f32], dy: &[f32], x: &[f32], dim: usize) {
    dw.fill(0.0);
    for (dy, x) in dy.chunks_exact(dw.len()).zip(x.chunks_exact(dw.len() / dim)) {
        for ((dw, dy), &x) in dw.chunks_exact_mut(dim).zip(dy.chunks_exact(dim)).zip(x) {
            add_scaled(simd, dw, x, dy);
        }
    }
}

#[inline(always)]
pub(crate) fn embed_backward_input<S: Simd>(simd: S, dx: &mut [f32], dy: &[f32], weights: &[f32], dim: usize) {
    for ((dx, dy), weights) in dx.iter_mut().zip(dy.chunks_exact(dim)).zip(weights.chunks_exact(dim).cycle()) {
        *dx += dot(simd, dy, weights);
    }
}

/// Lets the vectors of `x` join a factorization machine, whose value so far is `y` and whose vectors add up to `sums`.
#[inline(always)]
pub(crate) fn fm<S: Simd>(simd: S, y: &mut [f32], sums: &mut [f32], x: &[f32], dim: usize) {
    let rows = x.chunks_exact(x.len() / y.len());
    for ((y, sums), x) in y.iter_mut().zip(sums.chunks_exact_mut(dim)).zip(rows) {
        let mut pairs = simd.zero();
        for at in (0..dim).step_by(S::LANES) {
            let mut sum = simd.load(&sums[at..]);
            for vector in x.chunks_exact(dim) {
                let vector = simd.load(&vector[at..]);
                pairs = simd.mul_add(vector, sum, pairs);
                sum = simd.add(sum, vector);
            }
            simd.store(&mut sums[at..], sum);
        }
        *y += simd.sum(pairs);
    }
}

#[inline(always)]
pub(crate) fn fm_backward<S: Simd>(simd: S, dx: &mut [f32], dy: &[f32], sums: &[f32], x: &[f32], dim: usize) {
    let width = x.len() / dy.len();
    let rows = dx.chunks_exact_mut(width).zip(x.chunks_exact(width));
    for (((dx, x), &dy), sums) in rows.zip(dy).zip(sums.chunks_exact(dim)) {
        for at in (0..dim).step_by(S::LANES) {
            let sum = simd.load(&sums[at..]);
            for (dx, vector) in dx.chunks_exact_mut(dim).zip(x.chunks_exact(dim)) {
                simd.add_to(&mut dx[at..], simd.mul(simd.splat(dy), simd.sub(sum, simd.load(&vector[at..]))));
            }
        }
    }
}
