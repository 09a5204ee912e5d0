//! From a program to a trace: the layer that is loaded into the program, and the launcher and
//! collector that run beside it.

#[cfg(feature = "launcher")]
pub mod launcher;
pub mod layer;
pub mod settings;
mod system;
