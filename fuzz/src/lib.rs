//! What the targets share. Their inputs are `Trace` messages, as `zstd -dc app.cltrace` gives one.

mod frames;
mod mutate;

pub use frames::frame;
pub use mutate::mutate;
