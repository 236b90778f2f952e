//! A heap of a fixed size, which remembers the most that it has held.

#![allow(unsafe_code, reason = "an allocator hands out raw memory")]

use core::alloc::{GlobalAlloc, Layout};
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicUsize, Ordering};

use embedded_alloc::LlffHeap;

const BYTES: usize = 128 << 10;

#[global_allocator]
static HEAP: Heap = Heap { free_list: LlffHeap::empty(), peak: AtomicUsize::new(0) };

struct Heap {
    free_list: LlffHeap,
    peak: AtomicUsize,
}

/// Gives the heap its memory. Until then every allocation fails.
pub fn start() {
    let memory = cortex_m::singleton!(: MaybeUninit<[u8; BYTES]> = MaybeUninit::uninit());
    let memory = memory.expect("the heap is started once");
    // SAFETY: the memory is static, and `singleton!` gives it out only once.
    unsafe { HEAP.free_list.init(memory.as_mut_ptr() as usize, BYTES) }
}

/// The most bytes that were in use at once.
pub fn peak() -> usize {
    HEAP.peak.load(Ordering::Relaxed)
}

// SAFETY: both calls go unchanged to an allocator that keeps the contract.
unsafe impl GlobalAlloc for Heap {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's promise is passed on.
        let block = unsafe { self.free_list.alloc(layout) };
        self.peak.fetch_max(self.free_list.used(), Ordering::Relaxed);
        block
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise is passed on.
        unsafe { self.free_list.dealloc(block, layout) }
    }
}
