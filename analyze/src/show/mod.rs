//! Calls, values and endings as people read them.

mod call;
mod element;
mod ending;
mod filter;
mod overview;

pub use call::{arguments, call, write_call};
pub use element::{Element, Scalar};
pub use ending::{duration, ending, signal_name};
pub use filter::Filter;
pub use overview::{FunctionCount, Overview};
