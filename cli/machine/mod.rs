//! This machine's devices, as the commands and the analyses use them.

mod arguments;
mod list;
mod request;

use std::collections::HashSet;
use std::ffi::OsString;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail, ensure};
use cltrace_analyze::{Error, Runner};
use cltrace_proto::Device;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Probes, Settings};
use cltrace_replay::{Trouble, Workshop};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

pub use arguments::Arguments;
use list::List;
pub use request::Request;

use crate::print::remark;

/// The layer's library.
pub static LAYER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/layer"));

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub struct Machine {
    pub workshop: Workshop,
    sandbox: bool,
    pub list: List,
    progress: ProgressBar,
}

impl Machine {
    /// Lists every device, and those that the names make up with a path or with settings. From now on Ctrl-C
    /// sets [`Runner::is_interrupted`]; a second one ends cltrace.
    pub fn new<'a>(arguments: &Arguments, names: impl IntoIterator<Item = &'a String>) -> Result<Self> {
        let workshop = arguments.workshop()?;
        let list = List::new(&workshop, &Vec::from_iter(names.into_iter().cloned()), true, None);
        Self::with(arguments, workshop, list)
    }

    /// Like [`Self::new`], but loads only the named drivers and the recorded one, where that is enough; and a
    /// first run of the trace need not load its driver again.
    pub fn for_trace(arguments: &Arguments, names: &[String], trace: &Trace) -> Result<Self> {
        let workshop = arguments.workshop()?;
        let recorded = trace.device();
        let mut needed = names.to_vec();
        // The name comes from the trace, so it must not be taken for a path or for settings.
        needed.extend(recorded.map(|device| device.driver.replace(|c: char| !c.is_alphanumeric() && c != '-', "_")));
        let mut list = List::new(&workshop, &needed, false, Some(trace));
        // The recorded driver may be here under another name.
        if names.is_empty()
            && recorded.is_some_and(|recorded| !list.devices.iter().any(|device| device.runs_as(recorded)))
        {
            list = List::new(&workshop, names, true, None);
        }
        Self::with(arguments, workshop, list)
    }

    /// Like [`Self::new`], but loads only the named drivers, where that is enough.
    pub fn only(arguments: &Arguments, names: &[String]) -> Result<Self> {
        let workshop = arguments.workshop()?;
        let list = List::new(&workshop, names, false, None);
        Self::with(arguments, workshop, list)
    }

    fn with(arguments: &Arguments, mut workshop: Workshop, list: List) -> Result<Self> {
        workshop.avoids_users_caches = list.has_variants();
        let interrupt = || {
            if INTERRUPTED.swap(true, Ordering::Relaxed) {
                std::process::exit(130);
            }
        };
        ctrlc::set_handler(interrupt).ok();
        // A driver's lines and a debugger's prompt would run into the spinner.
        let progress = if arguments.verbose { ProgressBar::hidden() } else { ProgressBar::new_spinner() };
        progress.set_style(ProgressStyle::with_template("{spinner} {wide_msg} {prefix} {elapsed}")?);
        Ok(Self { workshop, sandbox: !arguments.no_sandbox, list, progress })
    }

    /// The index of the device that a `D` names.
    pub fn select(&self, name: &str) -> Result<usize> {
        self.list.select(name)
    }

    /// The devices that the names stand for, each once: `all` is every one that is installed.
    pub fn select_named(&self, names: &[String]) -> Result<Vec<usize>> {
        let mut selected = Vec::new();
        for name in names {
            if name.eq_ignore_ascii_case("all") {
                selected.extend(self.all()?);
            } else {
                selected.push(self.select(name)?);
            }
        }
        let mut seen = HashSet::new();
        selected.retain(|&device| seen.insert(device));
        Ok(selected)
    }

    /// The same, where no name stands for the recorded device.
    pub fn select_many(&self, names: &[String], trace: &Trace) -> Result<Vec<usize>> {
        if !names.is_empty() {
            return self.select_named(names);
        }
        let Some(recorded) = trace.device() else { return Ok(vec![self.all()?[0]]) };
        match self.find(recorded) {
            Some(index) => Ok(vec![index]),
            None => {
                bail!("the recorded device, {}, is not here; with --device, {}", recorded.label(), self.list.choices())
            }
        }
    }

    /// At least one.
    fn all(&self) -> Result<Vec<usize>> {
        // A fault of this machine must not shorten the list in silence.
        for (driver, trouble) in &self.list.troubled {
            if matches!(trouble, Trouble::Worker(_)) {
                bail!("cannot list the devices of {}: {trouble}", driver.name);
            }
        }
        let all = self.list.installed();
        ensure!(!all.is_empty(), "{}", self.list.choices());
        Ok(all)
    }

    /// The device that recomputes a trace's values unless the user names one.
    pub fn recorded_or_first(&self, trace: &Trace) -> Option<usize> {
        trace.device().and_then(|recorded| self.find(recorded)).or((0..self.list.devices.len()).next())
    }

    /// The library of the driver that a `D` names, and the variables that it is to have, each as `NAME=value`.
    /// Signals are left as they are, for the program's sake.
    pub fn driver_for_program(name: &str) -> Result<(OsString, Vec<String>)> {
        ensure!(
            Request::parse(name).build_options.is_empty(),
            "capture does not change a program's builds; give the options to `replay`"
        );
        let mut arguments = Arguments::default();
        arguments.no_sandbox = true;
        let workshop = arguments.workshop()?;
        let list = List::new(&workshop, &[name.into()], false, None);
        let found = list.devices_named(name)?;
        let driver = |number: usize| &list.places[number].target.driver;
        // The program chooses among the devices of one driver.
        let is_one_driver = found.iter().all(|&number| driver(number) == driver(found[0]));
        let number = if is_one_driver { found[0] } else { list.select(name)? };
        let variables =
            workshop.enabling_variable(driver(number)).into_iter().chain(list.places[number].variables.clone());
        Ok((driver(number).library.clone(), variables.collect()))
    }

    /// `watch` is told how many calls have been made, and ends the run as Ctrl-C would by returning false.
    pub fn run_watched(
        &self,
        trace: &Trace,
        device: usize,
        settings: &Settings,
        probes: &Probes,
        watch: &dyn Fn(u64) -> bool,
    ) -> cltrace_analyze::Result<Trace> {
        static WARNING: Once = Once::new();
        if self.sandbox
            && let Some(gap) = cltrace_replay::confinement_gap()
        {
            WARNING.call_once(|| remark(&format!("warning: the replay is not fully confined: {gap}")));
        }
        let place = &self.list.places[device];
        let mut settings = settings.clone();
        // An experiment's own settings come last, and so prevail.
        settings.environment.splice(..0, place.variables.clone());
        settings.add_options.splice(..0, place.build_options.clone());
        let ran = self.workshop.run_probed(trace, &place.target, &settings, probes, watch);
        let is_ended =
            |error: &std::io::Error| self.is_interrupted() || error.kind() == std::io::ErrorKind::Interrupted;
        ran.map_err(|error| if is_ended(&error) { Error::Interrupted } else { error.into() })
    }

    /// For a command that tells its progress in another way.
    pub fn hide_progress(&self) {
        self.progress.set_draw_target(ProgressDrawTarget::hidden());
    }

    /// Takes the progress line off the terminal, before results are printed.
    pub fn clear_progress(&self) {
        self.progress.finish_and_clear();
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        self.progress.finish_and_clear();
    }
}

impl Runner for Machine {
    fn devices(&self) -> &[Device] {
        &self.list.devices
    }

    fn run(&self, trace: &Trace, device: usize, settings: &Settings) -> cltrace_analyze::Result<Trace> {
        self.probe(trace, device, settings, &Probes::default())
    }

    fn probe(
        &self,
        trace: &Trace,
        device: usize,
        settings: &Settings,
        probes: &Probes,
    ) -> cltrace_analyze::Result<Trace> {
        let watch = |calls: u64| {
            if !self.progress.is_hidden() {
                self.progress.set_prefix(format!("call {calls} of {}", trace.call_count()));
            }
            !self.is_interrupted()
        };
        if self.progress.is_finished() {
            self.progress.reset();
        }
        self.run_watched(trace, device, settings, probes, &watch)
    }

    fn progress(&self, message: &str) {
        self.progress.set_message(message.to_owned());
    }

    fn is_interrupted(&self) -> bool {
        INTERRUPTED.load(Ordering::Relaxed)
    }
}
