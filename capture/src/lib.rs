//! From a program to a trace: the layer that is loaded into the program, and the launcher and
//! collector that run beside it.

#[cfg(feature = "launcher")]
pub mod launcher;
pub mod layer;
pub mod settings;
mod system;

/// The remark in a trace whose program loaded a binary that no capture has seen being built.
pub const UNKNOWN_SOURCE_REMARK: &str = "a program was loaded from a binary whose source cltrace has not seen, so its \
    kernels cannot be checked, and only the same driver can replay it; capture with --from-source";
