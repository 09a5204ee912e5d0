//! What the launcher and the collector tell each other, as lines of JSON.

use std::ffi::OsString;
use std::io::{BufRead, Write};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// Where and how traces are written. Paths are `OsString`, which JSON carries whatever they hold.
#[derive(Clone, Serialize, Deserialize)]
pub struct Output {
    pub path: OsString,
    /// Whether a file of that name is replaced, rather than another name chosen.
    pub overwrite: bool,
    pub small: bool,
    pub max_size: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub enum Notice {
    Started(u32),
    Ended {
        code: Option<i32>,
        signal: Option<i32>,
    },
    /// Close all traces now, whether or not their processes have ended.
    Stop,
}

#[derive(Serialize, Deserialize)]
pub enum Report {
    /// The session's folder, and the one in it for processes that give up root.
    Ready {
        folder: OsString,
        guests: Option<OsString>,
    },
    Failed(String),
    /// A trace has been started, which is worth knowing should the collector be killed.
    Began(OsString),
    Done {
        traces: Vec<Written>,
        lingering: bool,
        unrecorded: usize,
        remarks: Vec<String>,
    },
}

/// One process's trace.
#[derive(Clone, Serialize, Deserialize)]
pub struct Written {
    pub path: OsString,
    /// Why the file could not be written to its end.
    pub problem: Option<String>,
    /// Its process is still being recorded.
    pub running: bool,
}

/// The other side may be gone, which the sender finds out in other ways.
pub fn send(pipe: &mut impl Write, message: &impl Serialize) {
    let line = serde_json::to_string(message).unwrap_or_default() + "\n";
    pipe.write_all(line.as_bytes()).and_then(|()| pipe.flush()).ok();
}

pub fn receive<T: DeserializeOwned>(pipe: &mut impl BufRead) -> Option<T> {
    serde_json::from_str(&pipe.lines().next()?.ok()?).ok()
}
