//! Scratch space that starts on a cache line.

use alloc::vec::Vec;
use core::ops::{Deref, DerefMut};

use oarlock_core::{Result, error};

const LINE_FLOATS: usize = 16;

/// A buffer that keeps its memory from step to step.
#[derive(Debug, Default)]
pub(crate) struct Floats {
    storage: Vec<f32>,
    start: usize,
    len: usize,
}

impl Floats {
    /// Makes it `rows × width` long. What it then holds is arbitrary.
    pub(crate) fn reshape(&mut self, rows: usize, width: usize) -> Result<&mut [f32]> {
        let len = rows.saturating_mul(width);
        if len > self.storage.len() - self.start {
            *self = Self::default();
            resize(&mut self.storage, len.saturating_add(LINE_FLOATS))?;
            self.start = self.storage.as_ptr().addr().wrapping_neg() / size_of::<f32>() % LINE_FLOATS;
        }
        self.len = len;
        Ok(self)
    }
}

impl Deref for Floats {
    type Target = [f32];

    #[inline(always)]
    fn deref(&self) -> &[f32] {
        &self.storage[self.start..][..self.len]
    }
}

impl DerefMut for Floats {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.storage[self.start..][..self.len]
    }
}

/// As `Vec::resize` with zeros, but a lack of memory is an error.
pub(crate) fn resize(floats: &mut Vec<f32>, len: usize) -> Result<()> {
    floats.try_reserve(len.saturating_sub(floats.len())).map_err(|_| {
        error!(Backend, "there is no memory for {len} floats of one micro-batch; use more lanes or a smaller batch")
    })?;
    floats.resize(len, 0.0);
    Ok(())
}
