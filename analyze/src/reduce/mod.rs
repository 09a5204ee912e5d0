//! Smaller traces that fail in the same way.

mod cut;
pub mod edit;
pub mod good;
mod graph;
mod results;
mod slice;

pub use cut::{extract, find_launch, launch_alone};
pub use results::{ran_to_end, succeed, with_results};
