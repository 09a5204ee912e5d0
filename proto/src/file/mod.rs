//! The `.cltrace` file: zstd frames that each hold one `Trace` message. docs/format.md is its
//! specification.

mod blocks;
mod brief;
mod calls;
mod choose;
mod chunks;
mod contents;
mod filter;
mod frame;
mod pipeline;
mod reader;
mod weigh;
mod writer;

pub use brief::{Brief, BriefValue};
pub use calls::{Calls, Outline};
pub use contents::Contents;
pub use frame::MAGIC;
pub use pipeline::Effort;
pub use reader::Trace;
pub use writer::Writer;

/// Why a file, or a part of one, cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("not a cltrace trace")]
    NotATrace,
    #[error("the trace has format version {0}, and this cltrace reads up to {max}; update cltrace", max = crate::FORMAT_VERSION)]
    Newer(u16),
    #[error(transparent)]
    Damaged(#[from] Damage),
    #[error("the trace was recorded without these contents")]
    NotKept,
}

/// The place where a file stops making sense.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the trace is damaged at byte {offset}, after call {after_call}: {what}")]
pub struct Damage {
    pub offset: u64,
    pub after_call: u64,
    pub what: String,
}
