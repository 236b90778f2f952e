//! Devices as the user sees them, and choosing one.

use std::fmt;

use oarlock_core::{Result, error};

/// A device that can run the backend. `Display` gives one line of a listing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Device {
    /// Its place in [`devices`](crate::devices), which [`Vulkan::new`](crate::Vulkan::new) takes.
    pub index: usize,
    /// What its driver calls it.
    pub name: String,
    /// What it is.
    pub kind: DeviceKind,
    /// The size of its own memory, in bytes.
    pub memory: u64,
}

/// What a device is. Better kinds come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum DeviceKind {
    /// A GPU with memory of its own.
    Discrete,
    /// A GPU that shares the processor's memory.
    Integrated,
    /// A share of a GPU, in a virtual machine.
    Virtual,
    /// Something else.
    Other,
    /// A driver that runs on the processor, such as lavapipe. It is far slower than the CPU backend.
    Software,
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {} ({}, {})", self.index, self.name, self.kind, Bytes(self.memory))
    }
}

impl fmt::Display for DeviceKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Discrete => "discrete GPU",
            Self::Integrated => "integrated GPU",
            Self::Virtual => "virtual GPU",
            Self::Other => "other device",
            Self::Software => "software on the CPU",
        })
    }
}

/// A size, for a message.
pub(crate) struct Bytes(pub(crate) u64);

impl fmt::Display for Bytes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shift, unit) =
            [(30, "GiB"), (20, "MiB")].into_iter().find(|unit| self.0 >> unit.0 > 0).unwrap_or((10, "KiB"));
        write!(f, "{:.1} {unit}", self.0 as f64 / f64::from(1 << shift))
    }
}

pub(crate) fn named(devices: &[Device], index: usize) -> Result<usize> {
    if index >= devices.len() {
        let listing: Vec<_> = devices.iter().map(Device::to_string).collect();
        return Err(error!(Usage, "there is no Vulkan device {index}; choose from {}", listing.join("; ")));
    }
    Ok(index)
}

/// `devices` is not empty.
pub(crate) fn in_turn(devices: &[Device], rank: usize) -> usize {
    let alike: Vec<_> = devices.iter().filter(|device| device.name == devices[0].name).collect();
    alike[rank % alike.len()].index
}

#[cfg(test)]
mod tests {
    use super::*;

    fn machine() -> Vec<Device> {
        let kinds = [DeviceKind::Discrete, DeviceKind::Discrete, DeviceKind::Discrete, DeviceKind::Software];
        let device = |(index, (name, kind)): (_, (&str, _))| Device { index, name: name.into(), kind, memory: 3 << 29 };
        ["big", "other", "big", "llvmpipe"].into_iter().zip(kinds).enumerate().map(device).collect()
    }

    #[test]
    fn workers_spread_over_the_devices_of_the_best_model() {
        assert_eq!([0, 1, 2, 3].map(|rank| in_turn(&machine(), rank)), [0, 2, 0, 2]);
    }

    #[test]
    fn a_wrong_index_is_answered_with_the_list() {
        assert_eq!(named(&machine(), 3), Ok(3));
        let error = named(&machine(), 4).unwrap_err();
        assert!(error.message().contains("device 4; choose from 0: big (discrete GPU, 1.5 GiB); 1: other"), "{error}");
    }
}
