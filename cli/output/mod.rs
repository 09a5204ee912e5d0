//! Writes everything that the commands leave on disk: whole or not at all, and never over a file that would be lost.
//!
//! [`Output`] writes one file, and [`Folder`] several. A file that something else writes, as the collector does a
//! capture, is cleared with [`check`] first. docs/files.md gives the rules as a user sees them.

mod existing;
mod file;
mod folder;
mod manifest;
mod release;
mod seal;

pub use existing::check;
pub use file::Output;
pub use folder::{Folder, Format};

/// The option of every command that writes a file.
#[derive(Clone, Copy, Default, clap::Args)]
#[group(id = "replacing")]
pub struct Force {
    /// Replace files that cltrace did not write, that were edited since, or that are of another kind
    #[arg(long)]
    pub force: bool,
}

/// What is to be written. That decides which files it may replace.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Trace,
    Report,
    /// The library of `capture --write-layer`.
    Layer,
    Page,
    Timeline,
    /// JUnit XML.
    Results,
    /// OpenCL C.
    Kernel,
    /// One of the files of a [`Folder`].
    Part,
}
