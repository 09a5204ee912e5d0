//! Calls, values and endings as people read them.

mod call;
mod ending;
mod filter;
mod overview;
mod results;
mod stack;

pub use crate::source::element::{Element, Scalar};
pub use crate::source::symbol::demangled;
pub use call::{arguments, call, write_call};
pub use ending::{duration, ending, signal_name};
pub use filter::Filter;
pub use overview::{FunctionCount, Overview};
pub use results::SmallResults;
pub use stack::{Frame, own_stack, stack, with_stacks};
