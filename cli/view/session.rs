//! The traces that the viewer shows, and what it remembers of them.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use cltrace_analyze::Runner;
use cltrace_analyze::inspect::{Around, Command, Overview, StepKind};
use cltrace_proto::file::Trace;
use cltrace_proto::text;

use super::jobs::{Jobs, lock};
use super::query::Query;
use super::timeline::Span;
use crate::machine::Machine;

/// Each holds a temporary file with the memory of one call.
const REMEMBERED: usize = 8;

pub struct Session {
    pub machine: Machine,
    pub traces: Vec<Opened>,
    pub jobs: Jobs,
    commands: Cache<(usize, u64), Command>,
    values: Cache<(usize, u64, Option<usize>), Around>,
    /// By trace and device.
    pub device_times: Cache<(usize, usize), Vec<Span>>,
}

pub struct Opened {
    pub trace: Trace,
    pub name: String,
    pub overview: Overview,
    /// In order.
    pub entries: Vec<Entry>,
    /// The one that recomputes its values until the user picks another.
    pub device: Option<usize>,
}

/// A call that is a step of the overview.
#[derive(Clone, Copy)]
pub struct Entry {
    pub call: u64,
    pub step: u32,
    pub thread: u32,
    pub start: u64,
    pub duration: u64,
}

pub struct Cache<K, V>(Mutex<VecDeque<(K, Arc<V>)>>);

impl<K: PartialEq, V> Cache<K, V> {
    fn new() -> Self {
        Self(Mutex::default())
    }

    /// The one that was asked for longest ago makes room.
    pub fn get(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        let known = lock(&self.0).iter().find(|(other, _)| *other == key).map(|(_, value)| Arc::clone(value));
        let value = known.map_or_else(|| make().map(Arc::new), Ok)?;
        let mut all = lock(&self.0);
        all.retain(|(other, _)| *other != key);
        all.push_front((key, Arc::clone(&value)));
        all.truncate(REMEMBERED);
        Ok(value)
    }
}

impl Opened {
    pub fn new(trace: &Trace, path: Option<&Path>) -> Result<Self> {
        let mut entries = Vec::new();
        let overview = Overview::with_each_step(trace, |call, step| {
            entries.push(Entry {
                call: call.number,
                step: step as u32,
                thread: call.thread,
                start: call.start,
                duration: call.duration,
            });
        })?;
        let name =
            text::line(path.and_then(Path::file_name).map_or(&trace.header().command, |name| name.as_encoded_bytes()));
        Ok(Self { trace: trace.clone(), name, overview, entries, device: None })
    }

    pub fn is_listed(&self, entry: &Entry) -> bool {
        self.overview.steps[entry.step as usize].kind != StepKind::Wait
    }

    /// The calls of the kernel or function with this name.
    pub fn calls_named(&self, name: &str) -> Vec<u64> {
        let is_it: Vec<bool> = self.overview.steps.iter().map(|step| step.name == name).collect();
        self.entries.iter().filter(|entry| is_it[entry.step as usize]).map(|entry| entry.call).collect()
    }
}

impl Session {
    pub fn new(machine: Machine, traces: Vec<Opened>) -> Self {
        Self {
            machine,
            traces,
            jobs: Jobs::default(),
            commands: Cache::new(),
            values: Cache::new(),
            device_times: Cache::new(),
        }
    }

    pub fn opened(&self, index: usize) -> Result<&Opened> {
        self.traces.get(index).context("there is no such trace")
    }

    pub fn checked_device(&self, device: usize) -> Result<usize> {
        ensure!(device < self.machine.devices().len(), "there is no device {device}");
        Ok(device)
    }

    /// For what takes one.
    pub fn device(&self, query: &Query) -> Result<usize> {
        self.checked_device(query.optional("device")?.context("This needs an OpenCL device to replay the trace on.")?)
    }

    pub fn job<T>(&self, query: &Query, work: impl FnOnce(&dyn Runner) -> cltrace_analyze::Result<T>) -> Result<T> {
        Ok(self.jobs.run(query.text("job").unwrap_or_default(), &self.machine, work)?)
    }

    pub fn command(&self, trace: usize, call: u64) -> Result<Arc<Command>> {
        self.commands.get((trace, call), || Ok(Command::at(&self.opened(trace)?.trace, call)?))
    }

    /// Without a device, those that the trace holds.
    pub fn values(&self, query: &Query, trace: usize, call: u64, device: Option<usize>) -> Result<Arc<Around>> {
        self.values.get((trace, call, device), || {
            let command = self.command(trace, call)?;
            let trace = &self.opened(trace)?.trace;
            match device.map(|device| self.checked_device(device)).transpose()? {
                Some(device) => self.job(query, |runner| command.recompute(runner, trace, device)),
                None => Ok(command.recorded(trace)?),
            }
        })
    }
}
