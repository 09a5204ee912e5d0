//! Suites of traces, for `cltrace test`.
//!
//! `files` finds the traces, `expectations` reads what is accepted of each and `update` writes it. `run` replays one
//! trace on one device, `verdict` says what that means, and `summary` and `junit` tell it.

mod expectations;
mod files;
pub mod junit;
mod run;
pub mod summary;
mod update;
mod verdict;

pub use expectations::Expectations;
pub use files::find_traces;
pub use run::{Test, Tester};
pub use update::update;
pub use verdict::Verdict;
