//! Progress for a log or a pipe, where the spinner is hidden.

use std::io::IsTerminal;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use cltrace_analyze::{Result, Runner};
use cltrace_proto::Device;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Probes, Settings};

use crate::machine::Machine;
use crate::print::remark;

const INTERVAL: Duration = Duration::from_secs(10);

/// Does a long job on the machine. Unless a terminal shows the spinner, a line says now and then what it is at.
pub fn shown<T>(machine: &Machine, job: impl FnOnce(&dyn Runner) -> T) -> T {
    let has_spinner = std::io::stderr().is_terminal();
    let result = if has_spinner { job(machine) } else { narrated(machine, INTERVAL, remark, job) };
    machine.clear_progress();
    result
}

fn narrated<T>(
    runner: &dyn Runner,
    interval: Duration,
    say: impl Fn(&str) + Send,
    job: impl FnOnce(&dyn Runner) -> T,
) -> T {
    let narrator = &Narrator { runner, message: Mutex::new("working".into()) };
    let start = Instant::now();
    std::thread::scope(|scope| {
        // The sender is dropped when the job returns, which ends the thread.
        let (_until_done, done) = mpsc::channel::<()>();
        scope.spawn(move || {
            while done.recv_timeout(interval) == Err(RecvTimeoutError::Timeout) {
                let message = narrator.message.lock().unwrap_or_else(PoisonError::into_inner).clone();
                say(&format!("after {} s: {message}", start.elapsed().as_secs()));
            }
        });
        job(narrator)
    })
}

struct Narrator<'a> {
    runner: &'a dyn Runner,
    message: Mutex<String>,
}

impl Runner for Narrator<'_> {
    fn devices(&self) -> &[Device] {
        self.runner.devices()
    }

    fn run(&self, trace: &Trace, device: usize, settings: &Settings) -> Result<Trace> {
        self.runner.run(trace, device, settings)
    }

    fn probe(&self, trace: &Trace, device: usize, settings: &Settings, probes: &Probes) -> Result<Trace> {
        self.runner.probe(trace, device, settings, probes)
    }

    fn progress(&self, message: &str) {
        *self.message.lock().unwrap_or_else(PoisonError::into_inner) = message.into();
    }

    fn is_interrupted(&self) -> bool {
        self.runner.is_interrupted()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    struct NoDevices;

    impl Runner for NoDevices {
        fn devices(&self) -> &[Device] {
            &[]
        }

        fn run(&self, _: &Trace, _: usize, _: &Settings) -> Result<Trace> {
            Err(cltrace_analyze::Error::Interrupted)
        }
    }

    #[test]
    fn a_job_that_waits_has_its_last_message_repeated() {
        let (lines, heard) = mpsc::channel();
        let wait = |runner: &dyn Runner| {
            runner.progress("slicing");
            heard.iter().take(100_000).filter(|line: &String| line.ends_with(" s: slicing")).take(2).count()
        };
        assert_eq!(narrated(&NoDevices, Duration::from_millis(1), |line| _ = lines.send(line.into()), wait), 2);
    }
}
