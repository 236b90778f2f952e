//! Running a parser's hot loop with the vector and bit instructions that the processor has. Results do not depend on them.

/// Evaluates `$body` with `$simd` bound to AVX2 if the processor has it, or else to what every processor of its kind has.
///
/// Only what is inlined into `$body` gets those instructions.
macro_rules! with_simd {
    ($simd:ident => $body:expr) => {
        match fearless_simd::Level::new() {
            #[cfg(target_arch = "x86_64")]
            level if let Some($simd) = level.as_avx2() => fearless_simd::Simd::vectorize($simd, #[inline(always)] || $body),
            _ => fearless_simd::dispatch!(fearless_simd::Level::baseline(), $simd => $body),
        }
    };
}
pub(crate) use with_simd;
