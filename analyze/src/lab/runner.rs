//! How an analysis gets a trace run, without knowing of drivers.

use cltrace_proto::Device;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Probes, Settings};

use crate::{Error, Result};

pub trait Runner: Sync {
    /// The devices of this machine. Others refer to one by its index here.
    fn devices(&self) -> &[Device];

    /// Replays the trace in a new process, and returns the replay as a trace in a temporary file
    /// that is open for appending. A crash or a hang is no error: the replay's ending tells of it.
    fn run(&self, trace: &Trace, device: usize, settings: &Settings) -> Result<Trace>;

    /// The same, with probes. Only `inspect` asks for it.
    fn probe(&self, _trace: &Trace, _device: usize, _settings: &Settings, _probes: &Probes) -> Result<Trace> {
        Err(Error::Cannot("this runner cannot look inside a replay".into()))
    }

    /// Shows what is being done now.
    fn progress(&self, _message: &str) {}

    /// Whether the user has pressed Ctrl-C. Runs then fail with [`crate::Error::Interrupted`].
    fn is_interrupted(&self) -> bool {
        false
    }

    /// The device here that is the same as a recorded one; of several, the one with the recorded driver version.
    fn find(&self, recorded: &Device) -> Option<usize> {
        let first = |test: &dyn Fn(&Device) -> bool| self.devices().iter().position(test);
        first(&|device| device.runs_as(recorded))
            .or_else(|| first(&|device| device.is_same_as(recorded) && device.settings().is_empty()))
    }
}
