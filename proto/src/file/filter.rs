//! Reversible rearrangements that let zstd see the regularity of numeric arrays.

use multiversion::multiversion;

use crate::schema::chunk::Filter;

/// Element-wise work for one width. Planes are filled one at a time, in loops that vectorise.
macro_rules! for_width {
    ($module:ident, $word:ty) => {
        mod $module {
            const WIDTH: usize = size_of::<$word>();
            /// Elements are worked on in blocks that stay in the first-level cache.
            const BLOCK: usize = 1024;

            #[inline(always)]
            pub fn apply(order: usize, plain: &[u8], out: &mut [u8]) {
                let elements = plain.as_chunks::<WIDTH>().0;
                let mut block = [0; BLOCK + 1];
                let mut before = [0; 2];
                let mut differences = [0; BLOCK + 1];
                for (index, part) in elements.chunks(BLOCK).enumerate() {
                    let mut words = &mut block;
                    let mut spare = &mut differences;
                    for (word, bytes) in words[1..].iter_mut().zip(part) {
                        *word = <$word>::from_le_bytes(*bytes);
                    }
                    for last in &mut before[..order] {
                        words[0] = std::mem::replace(last, words[part.len()]);
                        for i in 0..BLOCK {
                            spare[i + 1] = words[i + 1].wrapping_sub(words[i]);
                        }
                        std::mem::swap(&mut words, &mut spare);
                    }
                    for plane in 0..WIDTH {
                        let target = &mut out[plane * elements.len() + index * BLOCK..][..part.len()];
                        for (byte, word) in target.iter_mut().zip(&words[1..]) {
                            *byte = (word >> (8 * plane)) as u8;
                        }
                    }
                }
            }

            #[inline(always)]
            pub fn undo(order: usize, filtered: &[u8], out: &mut [u8]) {
                let elements = out.as_chunks_mut::<WIDTH>().0;
                let count = elements.len();
                let mut sums = [0 as $word; 2];
                for (index, part) in elements.chunks_mut(BLOCK).enumerate() {
                    let mut words = [0 as $word; BLOCK];
                    for plane in 0..WIDTH {
                        let source = &filtered[plane * count + index * BLOCK..][..part.len()];
                        for (word, &byte) in words.iter_mut().zip(source) {
                            *word |= <$word>::from(byte) << (8 * plane);
                        }
                    }
                    for sum in &mut sums[..order] {
                        for word in &mut words[..part.len()] {
                            *sum = sum.wrapping_add(*word);
                            *word = *sum;
                        }
                    }
                    for (bytes, word) in part.iter_mut().zip(&words) {
                        *bytes = word.to_le_bytes();
                    }
                }
            }
        }
    };
}
for_width!(two, u16);
for_width!(four, u32);
for_width!(eight, u64);

#[multiversion(targets("x86_64+avx2"))]
fn apply(transform: Transform, plain: &[u8], out: &mut [u8]) {
    match transform.width {
        2 => two::apply(transform.order(), plain, out),
        4 => four::apply(transform.order(), plain, out),
        8 => eight::apply(transform.order(), plain, out),
        _ => {}
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn undo(transform: Transform, filtered: &[u8], out: &mut [u8]) {
    match transform.width {
        2 => two::undo(transform.order(), filtered, out),
        4 => four::undo(transform.order(), filtered, out),
        8 => eight::undo(transform.order(), filtered, out),
        _ => {}
    }
}

/// A filter with its element size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transform {
    pub filter: Filter,
    pub width: u32,
}

impl Transform {
    pub const NONE: Self = Self { filter: Filter::None, width: 0 };

    /// `None` for a pair that the format does not have.
    pub fn new(filter: u64, width: u64) -> Option<Self> {
        match (Filter::try_from(i32::try_from(filter).ok()?).ok()?, width) {
            (Filter::None, _) => Some(Self::NONE),
            (filter, 2 | 4 | 8) => Some(Self { filter, width: width as u32 }),
            _ => None,
        }
    }

    /// How many times differences are taken.
    fn order(self) -> usize {
        (self.filter as usize).saturating_sub(1)
    }

    /// Copies the bytes past the last whole element, which is all of them without a filter.
    fn copy_tail(self, from: &[u8], to: &mut [u8]) {
        let whole = from.len().checked_div(self.width as usize).unwrap_or(0) * self.width as usize;
        to[whole..].copy_from_slice(&from[whole..]);
    }

    /// `out` has the length of `plain`.
    pub fn apply(self, plain: &[u8], out: &mut [u8]) {
        apply(self, plain, out);
        self.copy_tail(plain, out);
    }

    pub fn undo(self, filtered: &[u8], out: &mut [u8]) {
        undo(self, filtered, out);
        self.copy_tail(filtered, out);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delta_takes_differences_and_then_splits_bytes() {
        let mut out = [0; 7];
        Transform { filter: Filter::Delta, width: 2 }.apply(&[1, 1, 3, 1, 2, 2, 9], &mut out);
        assert_eq!(out, [1, 2, 255, 1, 0, 0, 9]);
    }

    #[test]
    fn every_filter_is_undone_at_every_length() {
        let bytes: Vec<u8> = (0..20_000u32).map(|i| (i.wrapping_mul(2654435761) >> 13) as u8).collect();
        for (filter, width) in (0..4).flat_map(|filter| [2, 4, 8].map(|width| (filter, width))) {
            for length in [0, 1, 7, 8, 4096, 8193, 20_000] {
                let transform = Transform::new(filter, width).unwrap();
                let mut filtered = vec![0; length];
                let mut back = vec![0; length];
                transform.apply(&bytes[..length], &mut filtered);
                transform.undo(&filtered, &mut back);
                assert_eq!(back, bytes[..length], "{transform:?} at {length}");
            }
        }
    }
}
