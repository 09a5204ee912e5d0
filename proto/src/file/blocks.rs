//! A zstd frame of raw and run-length blocks only, which is made at the speed of a copy.
//!
//! It is for noise, and for filtered numbers that come faster than zstd could search them.

/// The magic number, no flags, and a window of 128 KiB: the longest that a block may be.
pub const FRAME_START: [u8; 6] = [0x28, 0xb5, 0x2f, 0xfd, 0, 7 << 3];
/// An empty raw block that is marked as the last.
pub const FRAME_END: [u8; 3] = [1, 0, 0];
/// A block starts with 24 bits: one that marks the last block, two for its type, and its length.
const HEADER_BYTES: usize = 3;
const RUN_TYPE: u32 = 1 << 1;
/// Runs are found in units of this many bytes.
const UNIT: usize = 32;

enum Block<'a> {
    Raw(&'a [u8]),
    Run(u8, usize),
}

#[inline(always)]
fn is_all(unit: &[u8; UNIT], byte: u8) -> bool {
    *unit == [byte; UNIT]
}

#[inline(always)]
fn split<'a>(bytes: &'a [u8], mut each: impl FnMut(Block<'a>)) {
    let units = bytes.as_chunks::<UNIT>().0;
    let mut done = 0;
    while let Some(skipped) = units[done..].iter().position(|unit| is_all(unit, unit[0])) {
        let start = done + skipped;
        let byte = units[done + skipped][0];
        let length = units[start..].iter().take_while(|unit| is_all(unit, byte)).count();
        if skipped > 0 {
            each(Block::Raw(units[done..start].as_flattened()));
        }
        each(Block::Run(byte, length * UNIT));
        done = start + length;
    }
    if done * UNIT < bytes.len() {
        each(Block::Raw(&bytes[done * UNIT..]));
    }
}

/// How many bytes [`append`] would add.
pub fn size(bytes: &[u8]) -> usize {
    let mut size = 0;
    split(bytes, |block| match block {
        Block::Raw(raw) => size += HEADER_BYTES + raw.len(),
        Block::Run(..) => size += HEADER_BYTES + 1,
    });
    size
}

/// The header of a raw block of at most 128 KiB.
#[inline(always)]
pub fn raw_header(length: usize) -> [u8; HEADER_BYTES] {
    let [low, middle, high, _] = ((length as u32) << 3).to_le_bytes();
    [low, middle, high]
}

/// Adds at most 128 KiB to a frame.
#[multiversion::multiversion(targets("x86_64+avx2"))]
pub fn append(frame: &mut Vec<u8>, bytes: &[u8]) {
    split(bytes, |block| match block {
        Block::Raw(raw) => {
            frame.extend_from_slice(&raw_header(raw.len()));
            frame.extend_from_slice(raw);
        }
        Block::Run(byte, length) => {
            let header = (length as u32) << 3 | RUN_TYPE;
            frame.extend_from_slice(&(header | u32::from(byte) << 24).to_le_bytes());
        }
    });
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..ProptestConfig::default() })]
        #[test]
        fn zstd_reads_the_frame(runs in vec((any::<u8>(), prop_oneof![1..4usize, 1..300usize]), 0..60)) {
            let bytes: Vec<u8> = runs.iter().flat_map(|&(byte, length)| std::iter::repeat_n(byte, length)).collect();
            let mut frame = FRAME_START.to_vec();
            append(&mut frame, &bytes);
            prop_assert_eq!(frame.len(), FRAME_START.len() + size(&bytes));
            frame.extend(FRAME_END);
            prop_assert_eq!(zstd::decode_all(&frame[..]).unwrap(), bytes);
        }
    }
}
