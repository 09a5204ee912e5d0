//! From traces to findings, smaller traces and other formats. Nothing here loads a driver: what
//! needs a run asks a [`Runner`] for it.

#![forbid(unsafe_code)]

pub mod check;
pub mod diff;
pub mod explain;
pub mod export;
mod finding;
mod follow;
pub mod inspect;
mod lab;
pub mod page;
pub mod profile;
pub mod reduce;
pub mod report;
pub mod sanitize;
pub mod show;
pub mod source;
mod trace;
mod types;

pub use finding::{Finding, Findings, SourceLine, kinds};
pub use lab::coverage::{Coverage, Gap};
pub use lab::runner::Runner;
pub use lab::verdict;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Trace(#[from] cltrace_proto::file::Error),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// The job cannot be done, for the reason given.
    #[error("{0}")]
    Cannot(String),
    #[error("interrupted")]
    Interrupted,
}

pub type Result<T> = std::result::Result<T, Error>;
