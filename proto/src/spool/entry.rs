//! One entry of a spool: a fixed head, then a body padded to eight bytes.

pub const HEAD_BYTES: usize = 24;

/// A longer body is sent as `PART` entries, followed by the entry itself with the rest.
pub const MAX_BODY_BYTES: usize = 128 << 10;

/// The first half of a `Call` message: function, thread and arguments.
pub const ENTER: u8 = 1;
/// Its second half. Protobuf joins the two by concatenation, so the collector decodes neither.
pub const LEAVE: u8 = 2;
/// The next chunk's bytes.
pub const CHUNK: u8 = 3;
/// A `Trace` message with a header, devices or remarks.
pub const META: u8 = 4;
/// The producer waits until all that came before is on disk.
pub const SYNC: u8 = 5;
pub const PART: u8 = 6;
/// The process ran its exit handlers.
pub const EXIT: u8 = 7;
/// Nothing: it fills the end of the ring.
pub const SKIP: u8 = 8;
/// A checkpoint begins. The chunks up to its end are its own, and no later payload refers to an earlier chunk.
pub const CHECKPOINT: u8 = 9;
/// A `Data` message: what one object holds at the checkpoint.
pub const CONTENTS: u8 = 10;
/// A `Trace` message with remarks on what the checkpoint lacks.
pub const CHECKPOINT_END: u8 = 11;

#[derive(Clone, Copy, Default)]
pub struct Head {
    pub length: u32,
    pub kind: u8,
    pub failed: bool,
    pub function: u16,
    /// `ENTER`: the thread. `LEAVE`: the call's number.
    pub subject: u64,
    pub time: u64,
}

impl Head {
    pub fn of(kind: u8) -> Self {
        Self { kind, ..Self::default() }
    }

    /// The size of the whole entry.
    pub fn entry_bytes(&self) -> usize {
        HEAD_BYTES + (self.length as usize).next_multiple_of(8)
    }

    #[inline]
    pub fn to_bytes(self) -> [u8; HEAD_BYTES] {
        let tag = u64::from(self.kind) | u64::from(self.failed) << 8 | u64::from(self.function) << 16;
        let words = [u64::from(self.length) | tag << 32, self.subject, self.time].map(u64::to_le_bytes);
        let mut bytes = [0; HEAD_BYTES];
        bytes.copy_from_slice(words.as_flattened());
        bytes
    }

    /// Takes the entry at the start of `bytes` off them, if it is all there.
    #[cfg(feature = "file")]
    #[inline(always)]
    pub fn take<'a>(bytes: &mut &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (head, rest) = bytes.split_first_chunk::<HEAD_BYTES>()?;
        let [first, subject, time] = [0, 1, 2].map(|index| u64::from_le_bytes(head.as_chunks().0[index]));
        let head = Self {
            length: first as u32,
            kind: (first >> 32) as u8,
            failed: first >> 40 & 1 == 1,
            function: (first >> 48) as u16,
            subject,
            time,
        };
        let body = rest.get(..head.length as usize)?;
        *bytes = bytes.get(head.entry_bytes()..)?;
        Some((head, body))
    }
}
