//! From a trace to a trace: runs one on a device, and records what happens.
//!
//! A driver is never loaded into the calling process. Each run, and each listing of devices, is a
//! confined worker process, whose crash or hang is a result like any other. Nothing here compares.

mod conditions;
mod job;
mod machine_fault;
mod printed;
mod process;
mod recording;
mod scratch;
mod stopwatch;
mod system;
mod trial;
mod worker;
mod workshop;

pub use conditions::{Allowed, Debugging};
pub use process::run_until;
pub use scratch::{JANITOR_COMMAND, Scratch, clean_up_after_parent};
pub use system::confinement_gap;
pub use worker::{WORKER_COMMAND, work};
pub use workshop::{Limits, Target, Trouble, Workshop, probe};
