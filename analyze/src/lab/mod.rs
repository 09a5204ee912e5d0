//! Everything that runs a trace for an analysis.

pub mod changes;
pub mod cut;
pub mod good;
pub mod oclgrind;
pub mod outcome;
pub mod runner;
pub mod runs;
pub mod unwritten;
pub mod verdict;
