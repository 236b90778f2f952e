//! A handle that is destroyed when it is dropped.

use std::sync::Arc;

use ash::prelude::VkResult;
use ash::vk;
use oarlock_core::Result;

use super::Gpu;

/// It keeps its device alive.
pub(super) struct Owned<T: Handle> {
    pub(super) raw: T,
    pub(super) gpu: Arc<Gpu>,
}

pub(super) trait Handle: Copy {
    /// # Safety
    ///
    /// The handle is `device`'s, no running work uses it, and it is not used again.
    unsafe fn destroy(self, device: &ash::Device);
}

impl<T: Handle> Owned<T> {
    /// Takes the outcome of creating a handle in order to do `action`.
    ///
    /// # Safety
    ///
    /// The handle is `gpu`'s, and has no other owner.
    pub(super) unsafe fn new(gpu: &Arc<Gpu>, action: &str, created: VkResult<T>) -> Result<Self> {
        Ok(Self { raw: created.map_err(|code| gpu.failed(action, code))?, gpu: gpu.clone() })
    }
}

impl<T: Handle> Drop for Owned<T> {
    fn drop(&mut self) {
        if !self.gpu.is_abandoned() {
            // SAFETY: this is the only owner, and on a device that is not abandoned every submit has been waited for.
            unsafe { self.raw.destroy(&self.gpu.raw) };
        }
    }
}

macro_rules! handles {
    ($($handle:ident => $destroy:ident,)*) => {$(
        impl Handle for vk::$handle {
            unsafe fn destroy(self, device: &ash::Device) {
                // SAFETY: the caller's promise is all that the call asks for.
                unsafe { device.$destroy(self, None) }
            }
        }
    )*};
}

handles! {
    Buffer => destroy_buffer,
    CommandPool => destroy_command_pool,
    DescriptorPool => destroy_descriptor_pool,
    DeviceMemory => free_memory,
    Fence => destroy_fence,
    QueryPool => destroy_query_pool,
}
