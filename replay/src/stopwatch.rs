//! Measures the time in which a worker could run, so that a suspended replay is not taken for a hang.

use std::time::{Duration, Instant};

use crate::process::Worker;
use crate::system;

/// Ticks come about every millisecond. A much longer gap means that cltrace, or the machine, was suspended.
const LONGEST_TICK: Duration = Duration::from_millis(100);

pub struct Stopwatch {
    elapsed: Duration,
    last_tick: Instant,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { elapsed: Duration::ZERO, last_tick: Instant::now() }
    }

    /// Adds the time since the last tick, unless the worker is stopped. Returns the time so far.
    pub fn tick(&mut self, worker: &Worker) -> Duration {
        let now = Instant::now();
        if !system::is_stopped(&worker.child) {
            self.elapsed += (now - self.last_tick).min(LONGEST_TICK);
        }
        self.last_tick = now;
        self.elapsed
    }
}
