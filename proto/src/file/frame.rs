//! The skippable frame that labels each zstd frame, and the limits on what a frame may hold.

use crate::wire::bytes_key;
use crate::{FORMAT_VERSION, MAX_RECORD_BYTES};

/// The first bytes of every label, and so of the file: a zstd skippable frame of 48 bytes.
pub const MAGIC: &[u8; 12] = b"\x5c\x2a\x4d\x18\x30\0\0\0CLTR";
pub const LABEL_BYTES: usize = 56;

/// The writer closes a frame once it holds this many bytes, or this many chunks.
pub const TARGET_BYTES: usize = 1 << 20;
pub const MAX_CHUNKS: u32 = 1 << 14;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    /// Header, functions, devices, remarks, stacks, places, ending, unwritten bytes and excuses.
    Meta = 1,
    Calls = 2,
    Chunks = 3,
    /// One late return.
    Return = 4,
}

impl FrameKind {
    /// The most that such a frame may expand to.
    pub fn max_bytes(self) -> usize {
        match self {
            Self::Meta => 16 << 20,
            Self::Calls | Self::Return => MAX_RECORD_BYTES + 2 * TARGET_BYTES,
            Self::Chunks => 2 * TARGET_BYTES,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Label {
    pub kind: FrameKind,
    pub stored_bytes: u32,
    pub plain_bytes: u32,
    /// The number of its first call or chunk, and how many it has.
    pub first: u64,
    pub count: u32,
    pub checksum: u64,
}

pub enum BadLabel {
    Foreign,
    Newer(u16),
    Damaged(&'static str),
}

pub fn checksum(bytes: &[u8]) -> u64 {
    twox_hash::XxHash3_64::oneshot(bytes)
}

impl Label {
    pub fn to_bytes(self) -> [u8; LABEL_BYTES] {
        let fields: [&[u8]; 8] = [
            MAGIC,
            &FORMAT_VERSION.to_le_bytes(),
            &(self.kind as u16).to_le_bytes(),
            &self.stored_bytes.to_le_bytes(),
            &self.plain_bytes.to_le_bytes(),
            &self.first.to_le_bytes(),
            &u64::from(self.count).to_le_bytes(),
            &self.checksum.to_le_bytes(),
        ];
        let mut bytes = [0; LABEL_BYTES];
        let (covered, check) = bytes.split_at_mut(48);
        covered.copy_from_slice(&fields.concat());
        check.copy_from_slice(&checksum(covered).to_le_bytes());
        bytes
    }

    pub fn from_bytes(bytes: &[u8; LABEL_BYTES]) -> Result<Self, BadLabel> {
        // Offsets and sizes are those of the fields in `to_bytes`, which are little-endian.
        let field = |at: usize, size: usize| bytes[at..at + size].iter().rfold(0, |n, &byte| n << 8 | u64::from(byte));
        if !bytes.starts_with(MAGIC) {
            return Err(BadLabel::Foreign);
        }
        // Before the checksum: a later version may lay out the rest of the label differently.
        if field(12, 2) > FORMAT_VERSION.into() {
            return Err(BadLabel::Newer(field(12, 2) as u16));
        }
        if field(48, 8) != checksum(&bytes[..48]) {
            return Err(BadLabel::Damaged("a frame's label fails its checksum"));
        }
        let kinds = [FrameKind::Meta, FrameKind::Calls, FrameKind::Chunks, FrameKind::Return];
        let kind = kinds.into_iter().find(|&kind| kind as u64 == field(14, 2));
        let kind = kind.ok_or(BadLabel::Damaged("a frame is of no known kind"))?;
        let stored_bytes = field(16, 4);
        let plain_bytes = field(20, 4);
        let count = field(32, 8);
        let max = kind.max_bytes() as u64;
        let max_count = if kind == FrameKind::Chunks { MAX_CHUNKS.into() } else { plain_bytes };
        if plain_bytes > max || stored_bytes > max + max / 64 || count > max_count {
            return Err(BadLabel::Damaged("a frame is larger than the format's limit"));
        }
        let stored_bytes = stored_bytes as u32;
        let plain_bytes = plain_bytes as u32;
        let count = count as u32;
        Ok(Self { kind, stored_bytes, plain_bytes, first: field(24, 8), count, checksum: field(40, 8) })
    }
}

/// Appends the key and length of a length-delimited field.
#[inline(always)]
pub fn begin_field(bytes: &mut Vec<u8>, field: u64, length: usize) {
    if length < 0x80 {
        bytes.extend_from_slice(&[bytes_key(field), length as u8]);
    } else {
        bytes.push(bytes_key(field));
        prost::encoding::encode_varint(length as u64, bytes);
    }
}

/// One field of a message, without decoding or copying what it holds.
pub enum Field<'a> {
    Number(u64),
    Bytes(&'a [u8]),
}

#[inline(always)]
fn next_varint(message: &mut &[u8]) -> Option<u64> {
    match **message {
        [byte @ ..0x80, ref rest @ ..] => {
            *message = rest;
            Some(byte.into())
        }
        _ => prost::encoding::decode_varint(message).ok(),
    }
}

/// Splits the next field off `message`. `None` where the bytes are not protobuf.
#[inline(always)]
pub fn next_field<'a>(message: &mut &'a [u8]) -> Option<(u64, Field<'a>)> {
    let key = next_varint(message)?;
    // Protobuf's wire types: a varint, 64 bits, a length and that many bytes, 32 bits.
    let length = match key & 7 {
        0 => return Some((key >> 3, Field::Number(next_varint(message)?))),
        1 => 8,
        2 => usize::try_from(next_varint(message)?).ok()?,
        5 => 4,
        _ => return None,
    };
    Some((key >> 3, Field::Bytes(message.split_off(..length)?)))
}
