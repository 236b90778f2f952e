//! An open device: its queue, its pipelines, and whether it still works.

use std::collections::HashMap;
use std::ffi::CStr;
use std::io::Cursor;
use std::mem::ManuallyDrop;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use ash::{khr, vk};
use oarlock_core::{Error, Result, error};

use super::explain;
use super::instance::{Adapter, Instance, offers};
use crate::kernels::Kernel;

/// The storage buffers of `shaders/lane.wgsl`. Every device allows four.
pub(super) const BINDINGS: u32 = 4;
/// Every device allows this many, and the build checks that no shader needs more.
const PUSH_CONSTANT_BYTES: u32 = 128;
/// Far more than a step takes, even in software.
const PATIENCE: Duration = Duration::from_secs(600);

pub(crate) struct Gpu {
    pub(crate) adapter: Adapter,
    pub(super) raw: ash::Device,
    pub(super) set_layout: vk::DescriptorSetLayout,
    pub(super) pipeline_layout: vk::PipelineLayout,
    queue: Mutex<vk::Queue>,
    /// By file and entry point; each is compiled when it is first needed.
    pipelines: Mutex<HashMap<(&'static str, &'static CStr), vk::Pipeline>>,
    /// Why the device takes no more work.
    failure: OnceLock<Error>,
    /// Whether work may still be running that nobody waits for. Then nothing can be freed.
    abandoned: AtomicBool,
    instance: ManuallyDrop<Instance>,
}

impl Gpu {
    /// `adapter` is one of `instance`'s.
    pub(crate) fn open(instance: Instance, adapter: Adapter) -> Result<Self> {
        let failed = |code| explain(&subject(&adapter), "open", code);
        // SAFETY: the adapter's instance is alive.
        let offered = unsafe { instance.raw.enumerate_device_extension_properties(adapter.raw) }.map_err(failed)?;
        // A device that has this extension must be opened with it.
        let subset = offers(&offered, khr::portability_subset::NAME).then_some(khr::portability_subset::NAME.as_ptr());
        let queues =
            [vk::DeviceQueueCreateInfo::default().queue_family_index(adapter.queue_family).queue_priorities(&[1.0])];
        // With it, a conforming driver keeps a shader within its buffers, whatever its arguments.
        let features = vk::PhysicalDeviceFeatures::default().robust_buffer_access(true);
        let info = vk::DeviceCreateInfo::default()
            .queue_create_infos(&queues)
            .enabled_extension_names(subset.as_slice())
            .enabled_features(&features);
        // SAFETY: `info` outlives the call, and names a family of this adapter.
        let raw = unsafe { instance.raw.create_device(adapter.raw, &info, None) }.map_err(failed)?;
        // SAFETY: that queue was asked for.
        let queue = Mutex::new(unsafe { raw.get_device_queue(adapter.queue_family, 0) });
        let mut gpu = Self {
            adapter,
            raw,
            set_layout: vk::DescriptorSetLayout::null(),
            pipeline_layout: vk::PipelineLayout::null(),
            queue,
            pipelines: Mutex::default(),
            failure: OnceLock::new(),
            abandoned: AtomicBool::new(false),
            instance: ManuallyDrop::new(instance),
        };
        gpu.create_layouts().map_err(|code| gpu.failed("open", code))?;
        Ok(gpu)
    }

    fn create_layouts(&mut self) -> Result<(), vk::Result> {
        let storage = vk::DescriptorSetLayoutBinding::default()
            .descriptor_type(vk::DescriptorType::STORAGE_BUFFER)
            .descriptor_count(1)
            .stage_flags(vk::ShaderStageFlags::COMPUTE);
        let bindings: Vec<_> = (0..BINDINGS).map(|number| storage.binding(number)).collect();
        let info = vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings);
        // SAFETY: `info` outlives the call.
        self.set_layout = unsafe { self.raw.create_descriptor_set_layout(&info, None) }?;
        let sets = [self.set_layout];
        let ranges =
            [vk::PushConstantRange::default().stage_flags(vk::ShaderStageFlags::COMPUTE).size(PUSH_CONSTANT_BYTES)];
        let info = vk::PipelineLayoutCreateInfo::default().set_layouts(&sets).push_constant_ranges(&ranges);
        // SAFETY: `info` outlives the call.
        self.pipeline_layout = unsafe { self.raw.create_pipeline_layout(&info, None) }?;
        Ok(())
    }

    /// The device, as the subject of a message.
    pub(crate) fn subject(&self) -> String {
        subject(&self.adapter)
    }

    /// Fails once the device has been lost or given up.
    pub(super) fn check(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.abandoned.load(Ordering::Acquire)
    }

    /// The error for a call that gave `code`.
    pub(super) fn failed(&self, action: &str, code: vk::Result) -> Error {
        let error = explain(&self.subject(), action, code);
        if code == vk::Result::ERROR_DEVICE_LOST {
            self.failure.get_or_init(|| error.clone());
        }
        error
    }

    /// It lives as long as the device.
    pub(super) fn pipeline(&self, kernel: &Kernel) -> Result<vk::Pipeline> {
        let mut pipelines = self.pipelines.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&pipeline) = pipelines.get(&(kernel.file, kernel.entry)) {
            return Ok(pipeline);
        }
        let failed = |code| self.failed(&format!("compile the shader `{}`", kernel.file), code);
        let code = ash::util::read_spv(&mut Cursor::new(kernel.code)).expect("the build wrote SPIR-V");
        // SAFETY: naga validated the code, which has this entry point and fits the layout. A pipeline needs its module
        // only while it is created.
        let created = unsafe {
            let module = self.raw.create_shader_module(&vk::ShaderModuleCreateInfo::default().code(&code), None);
            let module = module.map_err(failed)?;
            let stage = vk::PipelineShaderStageCreateInfo::default().stage(vk::ShaderStageFlags::COMPUTE);
            let info = vk::ComputePipelineCreateInfo::default().stage(stage.module(module).name(kernel.entry));
            let created = self.raw.create_compute_pipelines(
                vk::PipelineCache::null(),
                &[info.layout(self.pipeline_layout)],
                None,
            );
            self.raw.destroy_shader_module(module, None);
            created
        };
        let pipeline = created.map_err(|(_, code)| failed(code))?[0];
        pipelines.insert((kernel.file, kernel.entry), pipeline);
        Ok(pipeline)
    }

    /// Submits `commands` and waits for them. Other threads may submit meanwhile.
    ///
    /// # Safety
    ///
    /// Both handles are this device's, and all that the commands name is alive. Nothing else uses any of it during the
    /// call, nor after it unless [`check`](Self::check) passes.
    pub(super) unsafe fn run(&self, commands: vk::CommandBuffer, fence: vk::Fence) -> Result<()> {
        self.check()?;
        let commands = [commands];
        let submitted = {
            let queue = self.queue.lock().unwrap_or_else(PoisonError::into_inner);
            let submit = [vk::SubmitInfo::default().command_buffers(&commands)];
            // SAFETY: the lock gives this thread the queue; the caller vouches for the rest.
            unsafe { self.raw.reset_fences(&[fence]).and_then(|()| self.raw.queue_submit(*queue, &submit, fence)) }
        };
        submitted.map_err(|code| self.failed("start a step", code))?;
        // SAFETY: the fence was submitted above.
        let error = match unsafe { self.raw.wait_for_fences(&[fence], true, PATIENCE.as_nanos() as u64) } {
            Ok(()) => return Ok(()),
            // A lost device runs nothing any more.
            Err(code @ vk::Result::ERROR_DEVICE_LOST) => return Err(self.failed("finish a step", code)),
            Err(vk::Result::TIMEOUT) => {
                error!(Timeout, "{} did not finish a step in {} seconds", self.subject(), PATIENCE.as_secs())
            }
            Err(code) => self.failed("finish a step", code),
        };
        self.abandoned.store(true, Ordering::Release);
        Err(self.failure.get_or_init(|| error).clone())
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        if self.is_abandoned() {
            return;
        }
        // SAFETY: whatever else was made from the device kept it alive, so is gone, and all work has been waited for.
        unsafe {
            for &pipeline in self.pipelines.get_mut().unwrap_or_else(PoisonError::into_inner).values() {
                self.raw.destroy_pipeline(pipeline, None);
            }
            self.raw.destroy_pipeline_layout(self.pipeline_layout, None);
            self.raw.destroy_descriptor_set_layout(self.set_layout, None);
            self.raw.destroy_device(None);
            ManuallyDrop::drop(&mut self.instance);
        }
    }
}

fn subject(adapter: &Adapter) -> String {
    format!("Vulkan device {} ({})", adapter.device.index, adapter.device.name)
}
