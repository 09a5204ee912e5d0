//! Ways to make runs: side by side, counted, or with a shorter wait for a hang.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};

use cltrace_proto::Device;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;
use cltrace_proto::schema::ending::How;

use super::patience;
use crate::{Result, Runner};

/// A runner whose runs go through a closure.
pub struct Through<'a, F>(pub &'a dyn Runner, pub F);

impl<F: Fn(&Trace, usize, &Settings) -> Result<Trace> + Sync> Runner for Through<'_, F> {
    fn devices(&self) -> &[Device] {
        self.0.devices()
    }

    fn run(&self, trace: &Trace, device: usize, settings: &Settings) -> Result<Trace> {
        self.1(trace, device, settings)
    }

    fn progress(&self, message: &str) {
        self.0.progress(message);
    }

    fn is_interrupted(&self) -> bool {
        self.0.is_interrupted()
    }
}

pub fn counted<'a>(runner: &'a dyn Runner, runs: &'a AtomicU64) -> impl Runner + 'a {
    Through(runner, move |trace: &Trace, device, settings: &Settings| {
        runs.fetch_add(1, Ordering::Relaxed);
        runner.run(trace, device, settings)
    })
}

/// Waits the full timeout for one hang, and keeps that in `full_ms`. Later runs wait only [`patience::after_hang`].
pub fn waiting_once<'a>(runner: &'a dyn Runner, full_ms: &'a OnceLock<u64>) -> impl Runner + 'a {
    Through(runner, move |trace: &Trace, device, settings: &Settings| {
        let timeout_ms = full_ms.get().map_or(settings.timeout_ms, |&full_ms| patience::after_hang(trace, full_ms));
        let replay = runner.run(trace, device, &Settings { timeout_ms, ..settings.clone() })?;
        if let Some(ending) = replay.ending()
            && ending.how() == How::Hung
        {
            full_ms.get_or_init(|| ending.code as u64);
        }
        Ok(replay)
    })
}

/// Runs two jobs side by side.
pub fn both<A: Send, B>(
    first: impl FnOnce() -> Result<A> + Send,
    second: impl FnOnce() -> Result<B>,
) -> Result<(A, B)> {
    std::thread::scope(|scope| {
        let first = scope.spawn(first);
        let second = second();
        Ok((first.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?, second?))
    })
}

/// Does a job for each of the items, all side by side.
pub fn each<T: Sync, R: Send>(items: &[T], job: impl Fn(&T) -> Result<R> + Sync) -> Result<Vec<R>> {
    std::thread::scope(|scope| {
        let threads: Vec<_> = items.iter().map(|item| scope.spawn(|| job(item))).collect();
        threads
            .into_iter()
            .map(|thread| thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect()
    })
}
