//! Starts the collector and the program, and waits for both.

mod collector;
mod environment;
mod layer_file;
mod protocol;
mod session_folder;
mod symbols;
mod trace_files;

use std::ffi::OsString;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};

pub use collector::serve;
pub use environment::{Variables, continue_under_oclgrind};
pub use layer_file::{Installed, LAYER_VARIABLE, cache_folder};
pub use protocol::{Output, Written};
pub use trace_files::TraceFiles;

use crate::settings::{self, Scope, Settings};
use crate::system;
pub use crate::system::{HAS_SIGNALS, UNAVAILABLE, exit_like};
use protocol::{Notice, Report, receive, send};

/// The hidden commands through which cltrace's binary runs [`serve`] and [`continue_under_oclgrind`].
pub const COLLECT_COMMAND: &str = "__collect";
pub const OCLGRIND_COMMAND: &str = "__under-oclgrind";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot run {}: {source}", .program.display())]
    Start { program: OsString, source: io::Error },
    #[error("cannot set up the layer: {0}")]
    Layer(String),
    #[error("cannot start the collector: {0}")]
    Collector(String),
}

pub struct Options {
    pub output: Output,
    pub settings: Settings,
    /// The only driver library that the program is to see.
    pub driver: Option<OsString>,
}

/// A running collector, and the variables that lead a program to it.
pub struct Session {
    pub variables: Variables,
    folder: PathBuf,
    collector: Child,
    to_collector: ChildStdin,
    from_collector: BufReader<ChildStdout>,
}

#[derive(Default)]
pub struct Outcome {
    pub traces: Vec<Written>,
    /// Descendants of the program live on, and the collector stays for them.
    pub lingering: bool,
    /// The collector went away before its work was done.
    pub collector_died: bool,
    /// How many processes used OpenCL, but could not be recorded.
    pub unrecorded: usize,
    /// What the user should know about the traces' names, and about older files of those names.
    pub remarks: Vec<String>,
}

impl Session {
    /// A session that keeps the whole run.
    pub fn start(options: &Options, layer: &Installed) -> Result<Self, Error> {
        Self::start_with(options, Scope::default(), layer)
    }

    /// In a session that keeps a window, SIGUSR1 to this process saves it, and SIGUSR2 starts a recording that waits.
    pub fn start_with(options: &Options, scope: Scope, layer: &Installed) -> Result<Self, Error> {
        cltrace_driver::system::prepare_own_signals();
        let failed = |error: io::Error| Error::Collector(error.to_string());
        let mut command = Command::new(std::env::current_exe().map_err(failed)?);
        // It may outlive this process, and must not keep a pipe of the caller's open.
        command.arg(COLLECT_COMMAND).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
        system::detach(command.env_remove(system::PRELOAD).env_remove(settings::SESSION));
        let mut collector = command.spawn().map_err(failed)?;
        let no_pipe = || failed(io::ErrorKind::BrokenPipe.into());
        let mut to_collector = collector.stdin.take().ok_or_else(no_pipe)?;
        let mut from_collector = BufReader::new(collector.stdout.take().ok_or_else(no_pipe)?);
        send(&mut to_collector, &(&options.output, scope));
        let (folder, guests) = match receive(&mut from_collector) {
            Some(Report::Ready { folder, guests }) => (PathBuf::from(folder), guests),
            Some(Report::Failed(reason)) => return Err(Error::Collector(reason)),
            _ => return Err(Error::Collector("it ended at once".into())),
        };
        let mut variables = environment::for_program(options, layer, &folder, guests.as_deref());
        variables.push((settings::SCOPE.into(), scope.to_variable().into()));
        if scope.is_window() {
            system::pass_requests_to(collector.id(), scope.start_on_signal);
        }
        Ok(Self { variables, folder, collector, to_collector, from_collector })
    }

    /// Runs the program to its end. Its streams and signals are this process's own.
    pub fn run(&mut self, words: &[OsString]) -> Result<ExitStatus, Error> {
        let words = environment::reach_through_wrapper(words);
        let failed = |source| Error::Start { program: words[0].clone(), source };
        system::catch_signals();
        let mut program = system::start_program(&words, &self.variables).map_err(failed)?;
        send(&mut self.to_collector, &Notice::Started(program.id()));
        let status = system::wait_relaying_signals(&mut program).map_err(failed)?;
        let signal = cltrace_driver::system::signal_of(status);
        send(&mut self.to_collector, &Notice::Ended { code: status.code(), signal });
        Ok(status)
    }

    /// Collects from programs that someone else starts, until this process is interrupted.
    pub fn wait_for_interrupt(&mut self) {
        system::heed_interrupt();
        system::catch_signals();
        while !system::was_signalled() {
            std::thread::sleep(std::time::Duration::from_millis(50));
        }
        send(&mut self.to_collector, &Notice::Stop);
    }

    /// Waits until the traces of all processes that have ended are whole.
    pub fn finish(mut self) -> Outcome {
        drop(self.to_collector);
        let mut outcome = Outcome { collector_died: true, ..Outcome::default() };
        while let Some(report) = receive(&mut self.from_collector) {
            if let Report::Done { traces, lingering, unrecorded, remarks } = report {
                outcome = Outcome { traces, lingering, collector_died: false, unrecorded, remarks };
                break;
            } else if let Report::Began(path) = report {
                outcome.traces.push(Written { path, problem: None, running: false });
            }
        }
        if outcome.collector_died {
            self.collector.wait().ok();
            std::fs::remove_dir_all(&self.folder).ok();
        }
        outcome
    }
}

/// Runs the program with no recording at all, for when cltrace cannot be set up.
pub fn run_alone(words: &[OsString]) -> Result<ExitStatus, Error> {
    let failed = |source| Error::Start { program: words[0].clone(), source };
    cltrace_driver::system::prepare_own_signals();
    system::catch_signals();
    let mut program = system::start_program(words, &[]).map_err(failed)?;
    system::wait_relaying_signals(&mut program).map_err(failed)
}

/// `PROGRAM.cltrace`, in the current folder.
pub fn default_output(program: &Path) -> PathBuf {
    format!("{}.cltrace", program.file_stem().unwrap_or(program.as_os_str()).display()).into()
}
