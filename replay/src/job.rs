//! What a worker is asked to do, and what a probe answers.

use std::ffi::OsString;

use serde::{Deserialize, Serialize};

/// In the worker's current folder.
pub const FILE_NAME: &str = "job.json";

/// The exit status of a worker that could not do its job for a reason of its own, which it then
/// prints last on standard error.
pub const GAVE_UP: i32 = 97;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub library: OsString,
    pub driver: String,
    /// The library is no installable driver, but exports the API itself.
    pub exports_api: bool,
    /// The only folder that the worker may write; `None` leaves it unconfined.
    pub confine_to: Option<OsString>,
    pub task: Task,
}

#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Write a [`Probed`] to the file that is standard input.
    Probe,
    /// Run the trace that is standard input on the driver's device with that index, with these
    /// encoded `Settings`.
    Replay { device: usize, settings: Vec<u8> },
}

#[derive(Serialize, Deserialize)]
pub enum Probed {
    /// Each an encoded `Device`.
    Devices(Vec<Vec<u8>>),
    Unloadable(String),
    NoDevices(String),
}
