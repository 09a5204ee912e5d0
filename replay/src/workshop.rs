//! Starts workers, collects what they record, and watches them for crashes and hangs.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io;
use std::process::Stdio;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use cltrace_driver::registry::Entry;
use cltrace_driver::variables::enabling_variable_of;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Probes, Settings};
use cltrace_proto::{Device, Message, text};

use crate::conditions::{Allowed, Conditions, Debugging};
use crate::job::{self, Probed, Task};
use crate::machine_fault;
use crate::process::Worker;
use crate::recording::{Recorded, record};
use crate::scratch::Scratch;
use crate::stopwatch::Stopwatch;
use crate::trial::{Trial, Verdict};

#[derive(Clone, Copy)]
pub struct Limits {
    /// A driver that makes no progress for this long hangs.
    pub timeout: Duration,
    pub sandbox: bool,
}

/// Why a driver gives no devices.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Trouble {
    #[error("it cannot be loaded: {0}")]
    Load(String),
    #[error("it crashes when it is loaded ({0})")]
    Crashed(String),
    #[error("it hangs when it is loaded")]
    Hung,
    #[error("it has no devices: {0}")]
    NoDevices(String),
    #[error("{0}")]
    Worker(String),
}

/// One device of one driver.
#[derive(Clone)]
pub struct Target {
    pub driver: Entry,
    /// Among all devices of that driver's platforms.
    pub index: usize,
}

/// A place for workers. Those of one driver share its caches with each other, and with nothing else.
pub struct Workshop {
    scratch: Arc<Scratch>,
    limits: Limits,
    pub allowed: Allowed,
    /// Shows what the drivers print on standard error, as it comes.
    pub verbose: bool,
    /// Keeps unconfined drivers from the user's caches too, where two builds could take each other's kernels.
    pub avoids_users_caches: bool,
    standing_by: Mutex<Vec<StandingBy>>,
    /// By the driver's library.
    needs: Mutex<HashMap<OsString, Needs>>,
    /// The trials that have been made after a failed replay, with what bars the driver.
    tried: Mutex<HashMap<LibraryAndVariables, Option<String>>>,
    for_next_run: Mutex<Option<Debugging>>,
}

type LibraryAndVariables = (OsString, Vec<String>);

struct StandingBy {
    driver: Entry,
    trace: Trace,
    worker: Worker,
}

/// What a driver has turned out to need.
#[derive(Clone, Default)]
struct Needs {
    /// Without it the driver shows no device. As `NAME=value`.
    variable: Option<String>,
    loaded: Vec<OsString>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Lists one driver's devices.
pub fn probe(driver: &Entry, limits: &Limits) -> Result<Vec<Device>, Trouble> {
    Workshop::new(*limits).map_err(|error| Trouble::Worker(error.to_string()))?.probe(driver)
}

impl Workshop {
    pub fn new(limits: Limits) -> io::Result<Self> {
        cltrace_driver::system::prepare_own_signals();
        Ok(Self {
            scratch: Scratch::new_in(&std::env::temp_dir())?.into(),
            limits,
            allowed: Allowed::default(),
            verbose: false,
            avoids_users_caches: false,
            standing_by: Mutex::default(),
            needs: Mutex::default(),
            tried: Mutex::default(),
            for_next_run: Mutex::default(),
        })
    }

    pub fn probe(&self, driver: &Entry) -> Result<Vec<Device>, Trouble> {
        self.probe_with(driver, &[])
    }

    /// With these variables for the driver, each as `NAME=value`.
    pub fn probe_with(&self, driver: &Entry, variables: &[String]) -> Result<Vec<Device>, Trouble> {
        self.probe_once(driver, variables).or_else(|trouble| self.probe_again(driver, variables, trouble))
    }

    /// Lists the devices of several drivers at once. Loading a driver takes longer than many a replay, so
    /// where a trace is `expected` to be run first, the workers stay for it, for as long as this thread does.
    pub fn probe_all(&self, drivers: &[Entry], expected: Option<&Trace>) -> Vec<Result<Vec<Device>, Trouble>> {
        let workers: Vec<_> = drivers.iter().map(|driver| self.start_probe(driver, &[], expected)).collect();
        let mut stopwatch = Stopwatch::start();
        let answer = |(driver, worker): (&Entry, io::Result<Worker>)| {
            let mut worker = worker.map_err(cannot_start)?;
            let devices = match await_devices(&mut worker, &mut stopwatch, self.patience()) {
                Ok(devices) => devices,
                Err(trouble) => return self.probe_again(driver, &[], trouble),
            };
            if let Some(trace) = expected {
                lock(&self.standing_by).push(StandingBy { driver: driver.clone(), trace: trace.clone(), worker });
            }
            Ok(devices)
        };
        drivers.iter().zip(workers).map(answer).collect()
    }

    /// The variable without which this driver has shown no device, as `NAME=value`.
    pub fn enabling_variable(&self, driver: &Entry) -> Option<String> {
        lock(&self.needs).get(&driver.library)?.variable.clone()
    }

    pub fn debug_next_run(&self, debugging: Debugging) {
        *lock(&self.for_next_run) = Some(debugging);
    }

    /// How long a driver may take to load, or to pass a trial.
    fn patience(&self) -> Duration {
        self.limits.timeout.clamp(Duration::from_secs(5), Duration::from_secs(30))
    }

    fn conditions(&self, driver: &Entry, variables: &[String]) -> Conditions {
        let needs = lock(&self.needs).get(&driver.library).cloned().unwrap_or_default();
        Conditions {
            sandbox: self.limits.sandbox,
            allowed: self.allowed.clone(),
            loaded: needs.loaded,
            variables: needs.variable.iter().chain(variables).cloned().collect(),
            verbose: self.verbose,
            avoids_users_caches: self.avoids_users_caches,
            ..Conditions::default()
        }
    }

    fn start_probe(&self, driver: &Entry, variables: &[String], expected: Option<&Trace>) -> io::Result<Worker> {
        let conditions = self.conditions(driver, variables);
        match expected {
            Some(trace) => Worker::start_with(trace, &self.scratch, driver, &conditions, Task::StandBy),
            None => Worker::start(&self.scratch, driver, &conditions, Task::Probe, Stdio::null()),
        }
    }

    fn probe_once(&self, driver: &Entry, variables: &[String]) -> Result<Vec<Device>, Trouble> {
        let mut worker = self.start_probe(driver, variables, None).map_err(cannot_start)?;
        await_devices(&mut worker, &mut Stopwatch::start(), self.patience())
    }

    /// Gives a driver that has shown no device what it may lack.
    fn probe_again(&self, driver: &Entry, variables: &[String], trouble: Trouble) -> Result<Vec<Device>, Trouble> {
        if matches!(trouble, Trouble::Hung | Trouble::Worker(_)) {
            return Err(trouble);
        }
        // Unconfined, NVIDIA's driver also makes the device files that are missing after a boot.
        if self.limits.sandbox {
            self.make_trial(driver, None, variables).map_err(Trouble::Worker)?;
        }
        let devices = if self.limits.sandbox { self.probe_once(driver, variables) } else { Err(trouble) };
        let enabling = enabling_variable_of(&driver.library);
        if !matches!(devices, Err(Trouble::NoDevices(_))) || enabling == self.enabling_variable(driver) {
            return devices;
        }
        lock(&self.needs).entry(driver.library.clone()).or_default().variable = enabling;
        self.probe_with(driver, variables)
    }

    /// Lets the driver read what it turns out to load. The error says that it works only outside the sandbox.
    fn make_trial(&self, driver: &Entry, device: Option<usize>, variables: &[String]) -> Result<(), String> {
        let trial = Trial { scratch: &self.scratch, driver, device, patience: self.patience() };
        match trial.judge(&self.conditions(driver, variables)) {
            Verdict::NotTheSandbox => {}
            Verdict::Loads(files) => lock(&self.needs).entry(driver.library.clone()).or_default().loaded.extend(files),
            Verdict::Barred(why) => return Err(why),
        }
        Ok(())
    }

    /// Replays the trace into a temporary file. `watch` is told how many calls have been made, and
    /// ends the run, with `ErrorKind::Interrupted`, by returning false.
    ///
    /// A crash or a hang of the driver is a result. A fault of the machine, such as a full disk, is an error.
    pub fn run(
        &self,
        trace: &Trace,
        target: &Target,
        settings: &Settings,
        watch: &dyn Fn(u64) -> bool,
    ) -> io::Result<Trace> {
        self.run_probed(trace, target, settings, &Probes::default(), watch)
    }

    pub fn run_probed(
        &self,
        trace: &Trace,
        target: &Target,
        settings: &Settings,
        probes: &Probes,
        watch: &dyn Fn(u64) -> bool,
    ) -> io::Result<Trace> {
        let Target { driver, index } = target;
        let debugging = lock(&self.for_next_run).take();
        let run_once = |mut conditions: Conditions| {
            if let Some(debugging) = &debugging {
                conditions.has_own_caches = debugging.dumps.is_some();
                conditions.debugging = debugging.clone();
            }
            let task =
                Task::Replay { device: *index, settings: settings.encode_to_vec(), probes: probes.encode_to_vec() };
            let worker = match self.take_standing_by(driver, trace) {
                Some(worker) if settings.environment.is_empty() && debugging.is_none() && !self.avoids_users_caches => {
                    job::post(&worker.folder.path().join(job::TASK_NAME), &task)?;
                    worker
                }
                _ => Worker::start_with(trace, &self.scratch, driver, &conditions, task)?,
            };
            record(worker, trace, settings, self.limits.timeout, &conditions.debugging, watch)
        };
        let conditions = self.conditions(driver, &settings.environment);
        let known_files = conditions.loaded.len();
        let Recorded { replay, may_be_the_sandbox } = run_once(conditions).map_err(machine_fault::explain)?;
        if !may_be_the_sandbox || !self.limits.sandbox {
            return Ok(replay);
        }
        let key = (driver.library.clone(), settings.environment.clone());
        let barred = lock(&self.tried)
            .entry(key)
            .or_insert_with(|| self.make_trial(driver, Some(*index), &settings.environment).err())
            .clone();
        if let Some(why) = barred {
            return Err(io::Error::other(format!("cannot use the driver {}: {why}", driver.name)));
        }
        let conditions = self.conditions(driver, &settings.environment);
        if conditions.loaded.len() == known_files {
            return Ok(replay);
        }
        Ok(run_once(conditions).map_err(machine_fault::explain)?.replay)
    }

    /// Ends all the others.
    fn take_standing_by(&self, driver: &Entry, trace: &Trace) -> Option<Worker> {
        let all = std::mem::take(&mut *lock(&self.standing_by));
        all.into_iter().find(|one| one.driver == *driver && one.trace.is_same_as(trace)).map(|one| one.worker)
    }
}

fn cannot_start(error: io::Error) -> Trouble {
    Trouble::Worker(format!("cannot start a worker: {}", machine_fault::explain(error)))
}

fn await_devices(worker: &mut Worker, stopwatch: &mut Stopwatch, patience: Duration) -> Result<Vec<Device>, Trouble> {
    let clean = |reason: String| text::line(reason.as_bytes());
    let answer = worker.await_answer(stopwatch, patience);
    let ended = answer.as_ref().err().copied().flatten();
    let trouble = match answer {
        Ok(Probed::Devices(all)) => {
            return Ok(all.iter().filter_map(|bytes| Device::decode(&bytes[..]).ok()).collect());
        }
        Ok(Probed::Unloadable(reason)) => return Err(Trouble::Load(clean(reason))),
        Ok(Probed::NoDevices(reason)) => Trouble::NoDevices(clean(reason)),
        Ok(Probed::Works { .. }) => Trouble::Worker("it answers another question".into()),
        Err(Some(status)) if status.code() == Some(job::GAVE_UP) => Trouble::Worker(worker.last_error_line()),
        Err(Some(status)) => Trouble::Crashed(status.to_string()),
        Err(None) => Trouble::Hung,
    };
    Err(machine_fault::find(worker, ended).map_or(trouble, Trouble::Worker))
}
