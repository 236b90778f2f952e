//! A sum of floats that does not depend on their order.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

const LIMBS: usize = 32;
/// Each limb takes the terms of this many exponents, which leaves it room for 2^42 of them.
const LIMB_EXPONENTS: usize = 32;
/// The biased exponent of the first limb. The limbs span 2^-511 to 2^513, which holds any product of three `f32`.
const EXPONENT_MIN: usize = 512;

/// Adds terms without rounding, as integers grouped by exponent.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct ExactSum([i128; LIMBS]);

impl ExactSum {
    /// A term outside the limbs' span counts as zero.
    #[inline]
    pub(super) fn add(&mut self, term: f64) {
        let bits = term.to_bits();
        let exponent = ((bits >> 52 & 0x7ff) as usize).wrapping_sub(EXPONENT_MIN);
        // Zero takes the same path as any term, because a label of 0 or 1 would be a branch that cannot be predicted.
        let in_span = i64::from(exponent < LIMBS * LIMB_EXPONENTS);
        let sign = (bits as i64 >> 63) | 1;
        let mantissa = (bits & ((1 << 52) - 1) | 1 << 52) as i64 * sign * in_span;
        let limb = &mut self.0[exponent / LIMB_EXPONENTS % LIMBS];
        *limb = limb.wrapping_add(i128::from(mantissa) * i128::from(1_i64 << (exponent % LIMB_EXPONENTS)));
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(limb, other)| *limb = limb.wrapping_add(other));
    }

    pub(super) fn value(&self) -> f64 {
        let unit = |limb: usize| (EXPONENT_MIN + limb * LIMB_EXPONENTS) as i32 - 1023 - 52;
        self.0.iter().enumerate().rev().map(|(limb, &sum)| libm::scalbn(sum as f64, unit(limb))).sum()
    }
}

/// The limbs that are in use, each with its place.
type Wire = heapless::Vec<(u8, i128), LIMBS>;

impl Serialize for ExactSum {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (0..).zip(self.0).filter(|&(_, sum)| sum != 0).collect::<Wire>().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for ExactSum {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut limbs = [0; LIMBS];
        for (place, sum) in Wire::deserialize(deserializer)? {
            *limbs.get_mut(usize::from(place)).ok_or_else(|| de::Error::custom("a sum is out of range"))? = sum;
        }
        Ok(Self(limbs))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_term_survives_large_ones_that_cancel() {
        let mut sum = ExactSum::default();
        [1e100, 0.0, 3e-100, -1e100].into_iter().for_each(|term| sum.add(term));
        assert_eq!(sum.value(), 3e-100);
    }
}
