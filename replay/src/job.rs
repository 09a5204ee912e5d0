//! What a worker is asked to do, and what a probe answers.

use std::ffi::OsString;
use std::io;
use std::path::Path;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Files in the worker's current folder: its job, its answer to a probe, and the task that ends its standing by.
pub const FILE_NAME: &str = "job.json";
pub const ANSWER_NAME: &str = "probed.json";
pub const TASK_NAME: &str = "task.json";
pub const TRACE_NAME: &str = "input.cltrace";
/// The worker writes the stack of a thread that crashes to this file there.
pub const BACKTRACE_NAME: &str = "backtrace.txt";

/// The exit status of a worker that could not do its job for a reason of its own, which it then
/// prints last on standard error.
pub const GAVE_UP: i32 = 97;

#[derive(Serialize, Deserialize)]
pub struct Job {
    pub library: OsString,
    pub driver: String,
    /// The library is no installable driver, but exports the API itself.
    pub exports_api: bool,
    pub confinement: Option<Confinement>,
    /// Under a wrapper, which has the standard streams: the files to print to. The trace is then in [`TRACE_NAME`].
    pub print_to: Option<[OsString; 2]>,
    pub task: Task,
}

/// What a worker may reach beyond the system's files.
#[derive(Serialize, Deserialize)]
pub struct Confinement {
    pub landlock_version: i32,
    /// The driver's library and the files that it loads, which bring their installations with them.
    pub loaded: Vec<OsString>,
    pub readable: Vec<OsString>,
    pub writable: Vec<OsString>,
}

#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Answer with a [`Probed`].
    Probe,
    /// The same, without image formats; then wait for a replay to do, with the driver loaded.
    StandBy,
    /// Load the driver, and run a small kernel on the device with that index, if any. Answer if that works.
    Trial { device: Option<usize> },
    /// Run the trace that is standard input on the driver's device with that index, with these
    /// encoded `Settings` and `Probes`.
    Replay { device: usize, settings: Vec<u8>, probes: Vec<u8> },
}

#[derive(Serialize, Deserialize)]
pub enum Probed {
    /// Each an encoded `Device`.
    Devices(Vec<Vec<u8>>),
    Unloadable(String),
    NoDevices(String),
    /// The answer to a trial, with the files that the driver has loaded.
    Works {
        loaded: Vec<OsString>,
    },
}

/// The other side is looking for the file, so it appears whole or not at all.
pub fn post(path: &Path, message: &impl Serialize) -> io::Result<()> {
    let partial = path.with_extension("partial");
    std::fs::write(&partial, serde_json::to_vec(message)?)?;
    std::fs::rename(partial, path)
}

pub fn receive<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}
