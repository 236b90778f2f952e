//! Functions of one float, without branches or calls, so that loops over them vectorise. All pass NaN on.

use core::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

/// `exp(x)` for `x ≤ 0`. It stops falling where the result would be subnormal.
#[inline(always)]
pub(super) fn exp_of_negative(x: f32) -> f32 {
    // Adding this leaves the nearest integer in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    // The first part is short enough for its multiples to be exact.
    const LN_2_PARTS: [f32; 2] = [355.0 / 512.0, (core::f64::consts::LN_2 - 355.0 / 512.0) as f32];
    let x = if x < -87.0 { -87.0 } else { x };
    let shifted = x * LOG2_E + ROUNDER;
    let twos = shifted - ROUNDER;
    let rest = x - twos * LN_2_PARTS[0] - twos * LN_2_PARTS[1];
    let series = horner(rest, [1.0, 1.0, 1.0 / 2.0, 1.0 / 6.0, 1.0 / 24.0, 1.0 / 120.0, 1.0 / 720.0, 1.0 / 5040.0]);
    series * f32::from_bits(shifted.to_bits().wrapping_add(127) << 23)
}

/// `ln(1 + x)` for finite `x ≥ 0`.
#[inline(always)]
pub(super) fn ln_1p(x: f32) -> f32 {
    let sum = 1.0 + x;
    // sum = 2^twos · fraction, with the fraction between √½ and √2.
    let twos = sum.to_bits().wrapping_sub(FRAC_1_SQRT_2.to_bits()) as i32 >> 23;
    let fraction = f32::from_bits(sum.to_bits().wrapping_sub((twos << 23) as u32));
    let z = (fraction - 1.0) / (fraction + 1.0);
    let series = z * horner(z * z, [2.0, 2.0 / 3.0, 2.0 / 5.0, 2.0 / 7.0, 2.0 / 9.0]);
    let lost_in_sum = (x - (sum - 1.0)) / sum;
    twos as f32 * LN_2 + (series + lost_in_sum)
}

#[inline(always)]
pub(super) fn sigmoid(x: f32) -> f32 {
    let small = exp_of_negative(-x.abs());
    (if x < 0.0 { small } else { 1.0 }) / (1.0 + small)
}

#[inline(always)]
pub(super) fn tanh(x: f32) -> f32 {
    let small = exp_of_negative(-2.0 * x.abs());
    // Near zero, `1 - small` has lost its digits.
    let series = x * horner(x * x, [1.0, -1.0 / 3.0, 2.0 / 15.0, -17.0 / 315.0, 62.0 / 2835.0]);
    if x.abs() < 0.25 { series } else { ((1.0 - small) / (1.0 + small)).copysign(x) }
}

#[inline(always)]
pub(super) fn relu(x: f32) -> f32 {
    if x < 0.0 { 0.0 } else { x }
}

/// The polynomial with these coefficients, lowest power first.
#[inline(always)]
fn horner<const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut value = coefficients[N - 1];
    for power in (0..N - 1).rev() {
        value = value * x + coefficients[power];
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assert_close(name: &str, ours: fn(f32) -> f32, exact: fn(f64) -> f64, limit: f32) {
        for x in (1e-30f32.to_bits()..limit.to_bits()).step_by(9973).map(f32::from_bits) {
            let error = f64::from(ours(x)) / exact(x.into()) - 1.0;
            assert!(error.abs() < 4e-7, "{name}({x}) is off by {error}");
        }
        assert!(ours(f32::NAN).is_nan(), "{name}");
    }

    #[test]
    fn each_function_is_within_a_few_roundings_of_the_exact_value() {
        assert_close("exp", |x| exp_of_negative(-x), |x| (-x).exp(), 87.0);
        assert_close("ln_1p", ln_1p, f64::ln_1p, f32::MAX);
        assert_close("sigmoid", sigmoid, |x| 1.0 / (1.0 + (-x).exp()), f32::MAX);
        assert_close("sigmoid", |x| sigmoid(-x), |x| 1.0 / (1.0 + x.exp()), 87.0);
        assert_close("tanh", |x| tanh(-x), |x| (-x).tanh(), f32::MAX);
        assert_close("relu", relu, |x| x, f32::MAX);
    }
}
