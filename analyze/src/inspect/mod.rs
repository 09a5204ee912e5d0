//! What is inside a trace, for `cltrace inspect` and the viewer. All text is safe to print.
//!
//! `overview` needs no run. A `command` names memory, whose `values` a replay recomputes or the trace has `recorded`;
//! `layout` gives them types, and `statistics`, `picture` and `history` sum them up. Each reads the trace as a stream.

mod command;
mod folding;
mod history;
mod layout;
mod listing;
mod overview;
mod picture;
mod recorded;
mod statistics;
mod values;

pub use command::{Argument, Around, Command, Memory};
pub use folding::Node;
pub use history::{History, Moment, history};
pub use layout::Layout;
pub use listing::{Listing, listings};
pub use overview::{KernelRow, ObjectRow, Overview, Step, StepKind};
pub use picture::{Picture, Scale};
pub use statistics::{Histogram, Statistics};
pub use values::{Change, Values};

pub use crate::follow::{Evaluation, Line, Sought, Spot, WorkItem, find_first, work_item, writer_of};
