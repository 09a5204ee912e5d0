//! One chunk of a payload.

use cltrace_proto::file::Contents;
use cltrace_proto::payload::CHUNK_BYTES;
use cltrace_proto::schema::Payload;

#[derive(Clone, Copy)]
pub struct Chunk {
    number: u64,
    pub hash: u64,
    pub length: usize,
}

impl Chunk {
    pub fn all(payload: &Payload) -> impl Iterator<Item = Self> + '_ {
        payload.chunks().zip(&payload.hashes).enumerate().map(|(index, (number, &hash))| {
            let length = payload.size.saturating_sub((index * CHUNK_BYTES) as u64).min(CHUNK_BYTES as u64) as usize;
            Self { number, hash, length }
        })
    }

    /// False where the trace has only its hash, or is damaged, which the trace then remembers.
    pub fn read(self, contents: &mut Contents, bytes: &mut Vec<u8>) -> bool {
        bytes.resize(self.length, 0);
        contents.read_chunk(self.number, bytes).is_ok()
    }
}
