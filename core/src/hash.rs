//! The fixed hashes. Stored models depend on them, so they never change.

/// The key of a piece of text: XXH3-64 of its UTF-8 bytes, with seed 0.
#[inline]
pub fn text_key(text: &[u8]) -> u64 {
    xxhash_rust::xxh3::xxh3_64(text)
}

/// Spreads every bit of `x` over the whole result. It is a bijection: SplitMix64's output function.
#[inline]
pub const fn mix(mut x: u64) -> u64 {
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hashes_have_their_published_values() {
        assert_eq!(text_key(b""), 0x2d06_8005_38d3_94c2);
        assert_eq!(mix(0x9e37_79b9_7f4a_7c15), 0xe220_a839_7b1d_cdaf);
    }
}
