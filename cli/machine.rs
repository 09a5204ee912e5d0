//! This machine's devices, as the commands and the analyses use them.

use std::ffi::OsString;
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use cltrace_analyze::{Error, Runner};
use cltrace_driver::registry::{self, Entry};
use cltrace_proto::Device;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Probes, Settings};
use cltrace_replay::{Limits, Target, Trouble, Workshop};
use indicatif::{ProgressBar, ProgressStyle};

use crate::print::remark;

/// The layer's library.
pub static LAYER: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/layer"));

static INTERRUPTED: AtomicBool = AtomicBool::new(false);

/// The options of every command that runs a trace.
#[derive(clap::Args, Default)]
#[group(id = "running")]
pub struct Arguments {
    /// Report a hang when one call takes this long [default: 120]
    #[arg(long, value_name = "SECONDS")]
    pub timeout: Option<f64>,
    /// Do not confine the process that runs the trace
    #[arg(long)]
    pub no_sandbox: bool,
}

impl Arguments {
    pub fn limits(&self) -> Result<Limits> {
        let timeout = Duration::try_from_secs_f64(self.timeout.unwrap_or(120.0)).unwrap_or_default();
        ensure!(!timeout.is_zero(), "--timeout must be a number of seconds above 0");
        Ok(Limits { timeout, sandbox: !self.no_sandbox })
    }
}

pub struct Machine {
    workshop: Workshop,
    sandbox: bool,
    devices: Vec<Device>,
    /// Where each of the devices is.
    pub targets: Vec<Target>,
    /// The drivers that gave no device.
    pub troubled: Vec<(Entry, Trouble)>,
    progress: ProgressBar,
}

impl Machine {
    /// Lists the devices. From now on Ctrl-C sets [`Runner::is_interrupted`]; a second one ends cltrace.
    pub fn new(arguments: &Arguments) -> Result<Self> {
        Self::for_trace(arguments, &[], None)
    }

    /// Like [`Self::new`], but where the names are all drivers', the other drivers are not loaded; and a
    /// first run of `expected` need not load its driver again.
    pub fn for_trace(arguments: &Arguments, names: &[String], expected: Option<&Trace>) -> Result<Self> {
        let machine = Self::list(arguments, names, expected)?;
        let interrupt = || {
            if INTERRUPTED.swap(true, Ordering::Relaxed) {
                std::process::exit(130);
            }
        };
        ctrlc::set_handler(interrupt).ok();
        Ok(machine)
    }

    fn list(arguments: &Arguments, names: &[String], expected: Option<&Trace>) -> Result<Self> {
        let workshop = Workshop::new(arguments.limits()?)?;
        let mut drivers = registry::all();
        let names_driver = |name: &String, driver: &Entry| driver.name.eq_ignore_ascii_case(name);
        if !names.is_empty() && names.iter().all(|name| drivers.iter().any(|driver| names_driver(name, driver))) {
            drivers.retain(|driver| names.iter().any(|name| names_driver(name, driver)));
        }
        let probed = workshop.probe_all(&drivers, expected);
        let mut devices = Vec::new();
        let mut targets = Vec::new();
        let mut troubled = Vec::new();
        for (driver, result) in drivers.into_iter().zip(probed) {
            match result {
                Ok(found) => {
                    targets.extend((0..found.len()).map(|index| Target { driver: driver.clone(), index }));
                    devices.extend(found);
                }
                Err(trouble) => troubled.push((driver, trouble)),
            }
        }
        let progress = ProgressBar::new_spinner()
            .with_style(ProgressStyle::with_template("{spinner} {wide_msg} {prefix} {elapsed}")?);
        Ok(Self { workshop, sandbox: !arguments.no_sandbox, devices, targets, troubled, progress })
    }

    /// The index of the device that a `D` names: a number, a driver, or a part of a device's name.
    pub fn select(&self, name: &str) -> Result<usize> {
        if let Ok(number) = name.parse::<usize>()
            && number < self.devices.len()
        {
            return Ok(number);
        }
        let wanted = name.to_lowercase();
        let matching = |test: &dyn Fn(&Device) -> bool| {
            (0..self.devices.len()).filter(|&i| test(&self.devices[i])).collect::<Vec<_>>()
        };
        let mut found = matching(&|device| device.driver.to_lowercase() == wanted);
        if found.is_empty()
            && let Some((_, trouble)) = self.troubled.iter().find(|(driver, _)| driver.name.to_lowercase() == wanted)
        {
            bail!("cannot use the driver {name}: {trouble}; `cltrace doctor` says more");
        }
        if found.is_empty() && !name.is_empty() && name.parse::<u8>().is_err() {
            found = matching(&|device| device.label().to_lowercase().contains(&wanted));
        }
        match found[..] {
            [only] => Ok(only),
            [] => bail!("no device matches `{name}`; {}", self.choices(0..self.devices.len())),
            _ => bail!("several devices match `{name}`; {}", self.choices(found)),
        }
    }

    fn choices(&self, indexes: impl IntoIterator<Item = usize>) -> String {
        let listed: Vec<_> =
            indexes.into_iter().map(|index| format!("{index}: {}", self.devices[index].label())).collect();
        if listed.is_empty() {
            return "this machine has no OpenCL device; `cltrace doctor` says why".into();
        }
        format!("choose from {}", listed.join(", "))
    }

    /// The devices that the names stand for: `all` is every one, and no name the recorded one.
    pub fn select_many(&self, names: &[String], trace: &Trace) -> Result<Vec<usize>> {
        let all = 0..self.devices.len();
        if names.iter().any(|name| name.eq_ignore_ascii_case("all")) && !all.is_empty() {
            // A fault of this machine must not shorten the list in silence.
            for (driver, trouble) in &self.troubled {
                if matches!(trouble, Trouble::Worker(_)) {
                    bail!("cannot list the devices of {}: {trouble}", driver.name);
                }
            }
            return Ok(all.collect());
        }
        if !names.is_empty() {
            return names.iter().map(|name| self.select(name)).collect();
        }
        let Some(recorded) = trace.device() else {
            ensure!(!all.is_empty(), "{}", self.choices(all));
            return Ok(vec![0]);
        };
        match self.find(recorded) {
            Some(index) => Ok(vec![index]),
            None => {
                bail!("the recorded device, {}, is not here; with --device, {}", recorded.label(), self.choices(all))
            }
        }
    }

    /// The device that recomputes a trace's values unless the user names one.
    pub fn recorded_or_first(&self, trace: &Trace) -> Option<usize> {
        trace.device().and_then(|recorded| self.find(recorded)).or((0..self.devices.len()).next())
    }

    /// The library of the driver that a `D` names. Signals are left as they are, for the program's sake.
    pub fn library_of(name: &str) -> Result<OsString> {
        let machine = Self::list(&Arguments { no_sandbox: true, ..Arguments::default() }, &[name.into()], None)?;
        Ok(machine.targets[machine.select(name)?].driver.library.clone())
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
        let ran = self.workshop.run_probed(trace, &self.targets[device], settings, probes, watch);
        let is_ended =
            |error: &std::io::Error| self.is_interrupted() || error.kind() == std::io::ErrorKind::Interrupted;
        ran.map_err(|error| if is_ended(&error) { Error::Interrupted } else { error.into() })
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
        &self.devices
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
