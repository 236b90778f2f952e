//! Four floats at a time, with whatever the build's target always has.

use wide::f32x4;

use super::Simd;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Portable;

impl Simd for Portable {
    type Vector = f32x4;
    type Narrow = Self;
    const LANES: usize = 4;
    const REGISTERS: usize = if cfg!(target_arch = "aarch64") { 32 } else { 16 };

    #[inline(always)]
    fn narrow(self) -> Self {
        self
    }

    #[inline(never)]
    fn vectorize<R>(self, work: impl FnOnce() -> R) -> R {
        work()
    }

    #[inline(always)]
    fn splat(self, x: f32) -> f32x4 {
        f32x4::splat(x)
    }

    #[inline(always)]
    fn load(self, from: &[f32]) -> f32x4 {
        f32x4::from_array(match *from {
            [a, b, c, d, ..] => [a, b, c, d],
            [a, b, c] => [a, b, c, 0.0],
            [a, b] => [a, b, 0.0, 0.0],
            [a] => [a, 0.0, 0.0, 0.0],
            [] => [0.0; 4],
        })
    }

    #[inline(always)]
    fn store(self, to: &mut [f32], x: f32x4) {
        let x = x.to_array();
        match to {
            [_, _, _, _, ..] => to[..4].copy_from_slice(&x),
            [a, b, c] => (*a, *b, *c) = (x[0], x[1], x[2]),
            [a, b] => (*a, *b) = (x[0], x[1]),
            [a] => *a = x[0],
            [] => {}
        }
    }

    #[inline(always)]
    fn add(self, a: f32x4, b: f32x4) -> f32x4 {
        a + b
    }

    #[inline(always)]
    fn sub(self, a: f32x4, b: f32x4) -> f32x4 {
        a - b
    }

    #[inline(always)]
    fn mul(self, a: f32x4, b: f32x4) -> f32x4 {
        a * b
    }

    /// Rounds twice on every target, so that a microcontroller and its host agree.
    #[inline(always)]
    fn mul_add(self, a: f32x4, b: f32x4, c: f32x4) -> f32x4 {
        a * b + c
    }

    #[inline(always)]
    fn sum(self, x: f32x4) -> f32 {
        let [a, b, c, d] = x.to_array();
        (a + c) + (b + d)
    }

    #[inline(always)]
    fn zip(self, a: f32x4, b: f32x4) -> [f32x4; 2] {
        let (a, b) = (a.to_array(), b.to_array());
        [f32x4::from_array([a[0], b[0], a[1], b[1]]), f32x4::from_array([a[2], b[2], a[3], b[3]])]
    }
}
