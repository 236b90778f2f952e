//! The compiled shaders: a module for each file of `shaders/kernels`, and all of `shaders/interface.wgsl`.

use std::ffi::CStr;

include!(concat!(env!("OUT_DIR"), "/kernels.rs"));

/// One entry point.
#[derive(Debug)]
pub(crate) struct Kernel {
    pub(crate) file: &'static str,
    pub(crate) entry: &'static CStr,
    /// SPIR-V.
    pub(crate) code: &'static [u8],
}

/// A kernel with its arguments.
#[derive(Debug)]
pub(crate) struct Call {
    pub(crate) kernel: &'static Kernel,
    pub(crate) arguments: Vec<u32>,
}

/// A call, to be run for every lane.
#[derive(Debug)]
pub(crate) struct Dispatch {
    pub(crate) call: Call,
    /// Workgroups for each lane.
    pub(crate) groups: usize,
}

/// What a shader can be passed.
pub(crate) trait Words {
    fn words(&self) -> Vec<u32>;
}

impl Words for u32 {
    fn words(&self) -> Vec<u32> {
        vec![*self]
    }
}

impl Words for f32 {
    fn words(&self) -> Vec<u32> {
        vec![self.to_bits()]
    }
}

impl View {
    /// No matrix.
    pub(crate) const NONE: Self = Self { at: NONE, stride: 0 };

    /// Places past 32 bits wrap. A slab that has any is refused before a kernel sees them.
    pub(crate) fn new(at: usize, stride: usize) -> Self {
        Self { at: at as u32, stride: stride as u32 }
    }

    /// The same matrix without its first `columns`.
    pub(crate) fn skip(self, columns: usize) -> Self {
        Self { at: self.at.wrapping_add(columns as u32), ..self }
    }
}

impl From<View> for Sink {
    fn from(view: View) -> Self {
        Self { view, ..Self::default() }
    }
}
