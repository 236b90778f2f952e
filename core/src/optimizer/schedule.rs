//! How the learning rate changes with the global step.

use alloc::vec::Vec;
use core::fmt;
use core::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Error, Result, error};

/// A factor on the learning rate. It never looks at the number of epochs, so a longer run begins like a shorter one.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub enum Schedule {
    /// Always 1.
    #[default]
    Constant,
    /// Rises evenly to 1 over this many steps.
    Warmup(u64),
    /// `rate ^ (steps done / steps)`, from `(rate, steps)`.
    Exponential(f64, u64),
    /// `1 / (1 + rate * steps done / steps)`, from `(rate, steps)`.
    InverseTime(f64, u64),
}

impl Schedule {
    /// The factor at `step`, which counts from 1.
    pub(super) fn scale(&self, step: u64) -> f32 {
        let done = step.saturating_sub(1) as f64;
        let scale = match *self {
            Self::Constant => 1.0,
            Self::Warmup(steps) => ((done + 1.0) / steps as f64).min(1.0),
            Self::Exponential(rate, steps) => libm::pow(rate, done / steps as f64),
            Self::InverseTime(rate, steps) => 1.0 / (1.0 + rate * done / steps as f64),
        };
        scale as f32
    }

    pub(super) fn check(&self) -> Result<()> {
        match *self {
            Self::Warmup(0) | Self::Exponential(_, 0) | Self::InverseTime(_, 0) => {
                Err(error!(Usage, "the schedule `{self}` needs at least 1 step"))
            }
            Self::Exponential(rate, _) if !(rate > 0.0 && rate <= 1.0) => {
                Err(error!(Usage, "the schedule `{self}` needs a rate above 0 and at most 1"))
            }
            Self::InverseTime(rate, _) if !(rate.is_finite() && rate >= 0.0) => {
                Err(error!(Usage, "the schedule `{self}` needs a finite rate that is not negative"))
            }
            _ => Ok(()),
        }
    }
}

impl FromStr for Schedule {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || match *text.split(':').collect::<Vec<_>>() {
            ["constant"] => Some(Self::Constant),
            ["warmup", steps] => Some(Self::Warmup(steps.parse().ok()?)),
            ["exponential", rate, steps] => Some(Self::Exponential(rate.parse().ok()?, steps.parse().ok()?)),
            ["inverse-time", rate, steps] => Some(Self::InverseTime(rate.parse().ok()?, steps.parse().ok()?)),
            _ => None,
        };
        let forms = "constant, warmup:STEPS, exponential:RATE:STEPS or inverse-time:RATE:STEPS";
        let schedule = parse().ok_or_else(|| error!(Usage, "`{text}` is no schedule; write {forms}"))?;
        schedule.check().map(|()| schedule)
    }
}

impl fmt::Display for Schedule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Constant => f.write_str("constant"),
            Self::Warmup(steps) => write!(f, "warmup:{steps}"),
            Self::Exponential(rate, steps) => write!(f, "exponential:{rate}:{steps}"),
            Self::InverseTime(rate, steps) => write!(f, "inverse-time:{rate}:{steps}"),
        }
    }
}

impl Serialize for Schedule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Schedule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        alloc::string::String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn schedules_follow_their_formulas_and_their_own_text() {
        for (text, step, scale) in [
            ("constant", 9, 1.0),
            ("warmup:4", 1, 0.25),
            ("warmup:4", 9, 1.0),
            ("exponential:0.5:10", 21, 0.25),
            ("inverse-time:3:10", 11, 0.25),
        ] {
            let schedule: Schedule = text.parse().unwrap();
            assert_eq!((schedule.scale(step), schedule.to_string().as_str()), (scale, text));
        }
        for wrong in ["", "warmup", "warmup:0", "exponential:2:5", "exponential:nan:5", "inverse-time:-1:5"] {
            assert!(wrong.parse::<Schedule>().is_err(), "{wrong}");
        }
    }
}
