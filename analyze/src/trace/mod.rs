//! What can be learnt from a trace, or made of it, without a run: its objects, its data flow, and edited copies.

pub mod crash;
pub mod edit;
pub mod ending;
pub mod fresh;
pub mod graph;
pub mod outline;
pub mod results;
pub mod script;
pub mod slice;
pub mod sources;
pub mod tidy;
pub mod unroll;
mod walk;
pub mod writers;

pub use walk::{state_before, walk};
