//! What this machine offers: threads, memory and a compute device.

use oarlock_core::ports::{Backend, CompileOptions};
use oarlock_core::{Result, error};
use oarlock_cpu::{Cpu, InstructionSet};

use crate::train::{environment, granted_cpus};
use crate::{BackendKind, Job};

impl Job {
    /// The compute threads of this process: the job's `threads`, or else all that its container and launcher allow.
    pub fn thread_count(&self) -> usize {
        self.threads.unwrap_or_else(|| {
            // The standard library honours the affinity mask and a container's quota.
            let allowed = std::thread::available_parallelism().map_or(1, usize::from);
            allowed.min(granted_cpus(&environment, machine_cpus).unwrap_or(allowed))
        })
    }

    /// The backend of worker `rank`. A processor uses no wider an instruction set than that of `level`.
    pub(crate) fn open_backend(&self, rank: usize, level: u8) -> Result<Box<dyn Backend>> {
        match self.backend.unwrap_or_default() {
            BackendKind::Cpu => {
                let asked = InstructionSet::ALL.get(usize::from(level)).copied().unwrap_or(InstructionSet::widest());
                Ok(Box::new(Cpu::with_instruction_set(asked.min(InstructionSet::widest()))?))
            }
            BackendKind::Vulkan => open_vulkan(self.device, rank),
        }
    }

    pub(crate) fn compile_options(&self) -> CompileOptions {
        let mut options = CompileOptions::default();
        (options.precision, options.fetch, options.timed) =
            (self.precision.unwrap_or_default(), self.fetch.clone(), self.debug);
        options
    }
}

#[cfg(feature = "vulkan")]
fn open_vulkan(device: Option<usize>, rank: usize) -> Result<Box<dyn Backend>> {
    use oarlock_vulkan::{DeviceKind, Vulkan};
    static WARNED: std::sync::Once = std::sync::Once::new();
    let backend = if device.is_some() { Vulkan::new(device)? } else { Vulkan::for_worker(rank)? };
    if device.is_none() && backend.device().kind == DeviceKind::Software {
        let name = &backend.device().name;
        WARNED.call_once(|| tracing::warn!("no GPU was found, and {name} is far slower than --backend cpu"));
    }
    Ok(Box::new(backend))
}

#[cfg(not(feature = "vulkan"))]
fn open_vulkan(_: Option<usize>, _: usize) -> Result<Box<dyn Backend>> {
    Err(error!(Backend, "this build has no Vulkan backend; build with the feature `vulkan`"))
}

fn machine_cpus() -> usize {
    let mut system = sysinfo::System::new();
    system.refresh_cpu_list(sysinfo::CpuRefreshKind::nothing());
    system.cpus().len()
}

/// The place of this processor's widest instruction set among all.
pub(crate) fn level() -> u8 {
    InstructionSet::ALL.iter().position(|&set| set == InstructionSet::widest()).unwrap_or(0) as u8
}

/// The bytes that this process may still take, within its container's limit.
pub(crate) fn free_memory() -> u64 {
    let mut system = sysinfo::System::new();
    system.refresh_memory();
    let contained = system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory.saturating_sub(limits.rss));
    // A system that does not tell is not held to a limit.
    Some(system.available_memory()).filter(|&bytes| bytes > 0).unwrap_or(u64::MAX).min(contained)
}

/// The bytes of this process that are in memory, or 0 where the system does not tell.
pub(crate) fn resident_memory() -> u64 {
    let (mut system, own) = (sysinfo::System::new(), sysinfo::Pid::from_u32(std::process::id()));
    let wanted = sysinfo::ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_processes_specifics(sysinfo::ProcessesToUpdate::Some(&[own]), false, wanted);
    system.process(own).map_or(0, sysinfo::Process::memory)
}

/// A number that no other process will draw. It never reaches a weight.
pub(crate) fn nonce() -> Result<u64> {
    getrandom::u64().map_err(|cause| error!(Backend, "the system gives no random numbers: {cause}"))
}
