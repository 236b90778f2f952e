//! Memory on the device, and its twin on the host.

use std::ptr::NonNull;
use std::sync::Arc;

use ash::vk::{self, BufferUsageFlags as Usage, MemoryPropertyFlags as Memory};
use oarlock_core::{Result, error};

use super::Gpu;
use super::owned::Owned;
use crate::device::Bytes;

pub(super) const WORD_BYTES: u64 = 4;

/// A buffer with memory of its own.
pub(super) struct Buffer {
    buffer: Owned<vk::Buffer>,
    memory: Owned<vk::DeviceMemory>,
}

/// A buffer in the host's memory, which the device copies from and to.
pub(super) struct Staging {
    buffer: Buffer,
    start: NonNull<u32>,
    words: usize,
}

// SAFETY: the mapping is this value's alone, and is tied to no thread.
unsafe impl Send for Staging {}

impl Buffer {
    /// Memory for shaders.
    pub(super) fn on_device(gpu: &Arc<Gpu>, words: usize) -> Result<Self> {
        Self::new(gpu, words, Usage::STORAGE_BUFFER, &[Memory::DEVICE_LOCAL])
    }

    pub(super) fn raw(&self) -> vk::Buffer {
        self.buffer.raw
    }

    /// It takes the first of `kinds` that the device has.
    fn new(gpu: &Arc<Gpu>, words: usize, usage: Usage, kinds: &[Memory]) -> Result<Self> {
        let bytes = words.max(1) as u64 * WORD_BYTES;
        let action = format!("allocate {}", Bytes(bytes));
        let info = vk::BufferCreateInfo::default().size(bytes).usage(usage | Usage::TRANSFER_SRC | Usage::TRANSFER_DST);
        // SAFETY: the size is not zero, and the handle is new.
        let buffer = unsafe { Owned::new(gpu, &action, gpu.raw.create_buffer(&info, None)) }?;
        // SAFETY: the buffer is this device's.
        let needs = unsafe { gpu.raw.get_buffer_memory_requirements(buffer.raw) };
        let find = |&kind: &Memory| {
            let mut types = (0..).zip(gpu.adapter.memory.memory_types_as_slice());
            types.find(|(number, ty)| needs.memory_type_bits >> number & 1 == 1 && ty.property_flags.contains(kind))
        };
        let Some((number, ty)) = kinds.iter().find_map(find) else {
            return Err(error!(Backend, "{} has no memory that is {:?}", gpu.subject(), kinds[0]));
        };
        if needs.size > gpu.adapter.memory.memory_heaps[ty.heap_index as usize].size {
            return Err(gpu.failed(&action, vk::Result::ERROR_OUT_OF_DEVICE_MEMORY));
        }
        let info = vk::MemoryAllocateInfo::default().allocation_size(needs.size).memory_type_index(number);
        // SAFETY: the type is one of the device's, the size fits its heap, and the handle is new.
        let memory = unsafe { Owned::new(gpu, &action, gpu.raw.allocate_memory(&info, None)) }?;
        // SAFETY: the memory was made to this buffer's needs, and neither is bound yet.
        unsafe { gpu.raw.bind_buffer_memory(buffer.raw, memory.raw, 0) }.map_err(|code| gpu.failed(&action, code))?;
        Ok(Self { buffer, memory })
    }
}

impl Staging {
    /// It starts as zeros.
    pub(super) fn new(gpu: &Arc<Gpu>, words: usize) -> Result<Self> {
        // The host reads results here, which is very slow without its caches.
        let visible = Memory::HOST_VISIBLE | Memory::HOST_COHERENT;
        let buffer = Buffer::new(gpu, words, Usage::empty(), &[visible | Memory::HOST_CACHED, visible])?;
        // SAFETY: the memory is visible to the host and not mapped yet. Freeing it ends the mapping.
        let start = unsafe { gpu.raw.map_memory(buffer.memory.raw, 0, vk::WHOLE_SIZE, vk::MemoryMapFlags::empty()) };
        let start =
            start.and_then(|start| NonNull::new(start.cast::<u32>()).ok_or(vk::Result::ERROR_MEMORY_MAP_FAILED));
        let start = start.map_err(|code| gpu.failed("share memory with the host", code))?;
        // SAFETY: the mapping holds `words`, and is aligned to at least 64 bytes.
        unsafe { start.write_bytes(0, words) };
        Ok(Self { buffer, start, words })
    }

    pub(super) fn raw(&self) -> vk::Buffer {
        self.buffer.raw()
    }

    /// Fails if the device has, since it may then still be writing.
    pub(super) fn words(&mut self) -> Result<&mut [u32]> {
        self.buffer.memory.gpu.check()?;
        // SAFETY: the words are mapped and initialised. The device touches them only within `Gpu::run`, whose caller
        // promises that no such borrow is alive.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.start.as_ptr(), self.words) })
    }
}
