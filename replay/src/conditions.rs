//! What a worker is given, and what it is kept from.

use std::ffi::OsString;
use std::path::PathBuf;

/// What the user allows a confined driver, beyond what it gets anyway.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Allowed {
    pub readable: Vec<PathBuf>,
    pub writable: Vec<PathBuf>,
    /// The names of environment variables.
    pub variables: Vec<String>,
}

/// Ways to watch one replay.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Debugging {
    /// A program with its arguments, such as a debugger, that is to start the worker. It gets the terminal.
    pub wrapper: Vec<String>,
    /// A folder for the files that the driver leaves.
    pub dumps: Option<PathBuf>,
}

#[derive(Clone, Default)]
pub(crate) struct Conditions {
    pub sandbox: bool,
    pub allowed: Allowed,
    /// Files that the driver was seen to load.
    pub loaded: Vec<OsString>,
    /// Each as `NAME=value`.
    pub variables: Vec<String>,
    /// What the driver prints is shown as it comes.
    pub verbose: bool,
    pub avoids_users_caches: bool,
    /// The driver starts with empty caches, which no other worker can write.
    pub has_own_caches: bool,
    pub debugging: Debugging,
}
