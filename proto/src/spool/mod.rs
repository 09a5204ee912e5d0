//! The way from a recorded process to the trace file.
//!
//! The process appends entries to a ring in shared memory, and a collector in another process turns
//! them into frames. An entry becomes visible only once it is whole, and a call's entry is visible
//! before the driver gets the call, so whenever the process dies, every call is there. Where there
//! can be no collector, the same entries go to a plain file.

mod clock;
#[cfg(feature = "file")]
mod collector;
mod encode;
mod entry;
#[cfg(feature = "file")]
mod output;
mod presence;
mod producer;
mod ring;

#[cfg(feature = "file")]
pub use collector::Collector;
pub use encode::CallEncoder;
pub use presence::Presence;
pub use producer::Spool;
pub use ring::{Drain, EXTENSION};

/// The first bytes of a spool that was written to a plain file.
pub const FILE_MAGIC: &[u8; 8] = b"CLSPOOL1";
