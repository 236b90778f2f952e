//! The SIMD levels, by name.

use core::fmt;
use core::str::FromStr;

use oarlock_core::{Error, Result, error};

use crate::simd::Processor;

/// A level of SIMD support. A processor that has one has all that compare as less.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum InstructionSet {
    /// What every processor of the build's target has: SSE2, NEON, or no SIMD at all.
    Portable,
    /// AVX2 with FMA.
    Avx2,
    /// AVX-512 F, BW, DQ and VL.
    Avx512,
}

impl InstructionSet {
    /// Every instruction set, narrowest first.
    pub const ALL: &[Self] = &[Self::Portable, Self::Avx2, Self::Avx512];

    /// The widest one that this processor has.
    pub fn widest() -> Self {
        Self::ALL.iter().copied().rfind(|&set| Processor::detect(set).is_some()).unwrap_or(Self::Portable)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
        }
    }
}

impl fmt::Display for InstructionSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for InstructionSet {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.iter().copied().find(|set| set.name() == name).ok_or_else(|| {
            error!(Usage, "there is no instruction set `{name}`; choose from `portable`, `avx2`, `avx512`")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_back_and_the_order_is_by_width() {
        for &set in InstructionSet::ALL {
            assert_eq!(set.to_string().parse(), Ok(set));
            assert_eq!(crate::Cpu::with_instruction_set(set).is_ok(), set <= InstructionSet::widest());
        }
        assert!("sse9".parse::<InstructionSet>().unwrap_err().message().contains("`sse9`"));
    }
}
