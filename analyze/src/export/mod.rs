//! Traces in forms for people without cltrace.

pub mod perfetto;
pub mod sources;
