//! Slow requests. The page names each, asks how far it is, and may cancel it.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use cltrace_analyze::{Error, Result, Runner};
use cltrace_proto::Device;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Probes, Settings};
use serde_json::{Value as Json, json};

use crate::machine::Machine;

#[derive(Default)]
pub struct Jobs(Mutex<HashMap<String, Arc<Job>>>);

#[derive(Default)]
struct Job {
    message: Mutex<String>,
    /// Of the run that is under way: the calls that it has made, and how many it is to make.
    calls: AtomicU64,
    all_calls: AtomicU64,
    is_cancelled: AtomicBool,
}

struct JobRunner<'a> {
    machine: &'a Machine,
    job: &'a Job,
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Jobs {
    pub fn run<T>(&self, name: &str, machine: &Machine, work: impl FnOnce(&dyn Runner) -> T) -> T {
        let job = Arc::new(Job::default());
        lock(&self.0).insert(name.into(), Arc::clone(&job));
        let result = work(&JobRunner { machine, job: &job });
        lock(&self.0).remove(name);
        result
    }

    pub fn progress(&self, name: &str) -> Json {
        let Some(job) = lock(&self.0).get(name).cloned() else { return json!({}) };
        let [calls, all_calls] = [&job.calls, &job.all_calls].map(|count| count.load(Ordering::Relaxed));
        json!({ "message": *lock(&job.message), "calls": calls, "all_calls": all_calls })
    }

    pub fn cancel(&self, name: &str) {
        if let Some(job) = lock(&self.0).get(name) {
            job.is_cancelled.store(true, Ordering::Relaxed);
        }
    }
}

impl Runner for JobRunner<'_> {
    fn devices(&self) -> &[Device] {
        self.machine.devices()
    }

    fn run(&self, trace: &Trace, device: usize, settings: &Settings) -> Result<Trace> {
        self.probe(trace, device, settings, &Probes::default())
    }

    fn probe(&self, trace: &Trace, device: usize, settings: &Settings, probes: &Probes) -> Result<Trace> {
        if self.is_interrupted() {
            return Err(Error::Interrupted);
        }
        let all_calls = if settings.last_call == 0 { trace.call_count() } else { settings.last_call };
        self.job.all_calls.store(all_calls, Ordering::Relaxed);
        self.machine.run_watched(trace, device, settings, probes, &|calls| {
            self.job.calls.store(calls, Ordering::Relaxed);
            !self.is_interrupted()
        })
    }

    fn progress(&self, message: &str) {
        *lock(&self.job.message) = message.into();
    }

    fn is_interrupted(&self) -> bool {
        self.job.is_cancelled.load(Ordering::Relaxed) || self.machine.is_interrupted()
    }
}
