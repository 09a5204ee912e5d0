//! Holds the program's threads before their next call, while one thread takes a checkpoint.

use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Instant;

use crate::layer::lock;
use crate::layer::thread::Thread;

#[derive(Clone, Copy, Default, PartialEq)]
enum Phase {
    #[default]
    Open,
    /// Commands are running out. Callbacks may still make calls, since a command may not end before its callback.
    Draining,
    Closed,
}

#[derive(Default)]
struct Traffic {
    phase: Phase,
    /// The thread that takes the checkpoint.
    keeper: u32,
    /// How many calls are under way, and how many have ever been let through.
    running: u64,
    passed: u64,
    /// Callbacks on events that have not yet run to their end.
    awaited_callbacks: i64,
}

#[derive(Default)]
pub struct Gate {
    traffic: Mutex<Traffic>,
    changed: Condvar,
}

/// A call that is under way.
pub struct RunningCall<'a>(&'a Gate);

/// The gate opens again when this is dropped.
pub struct Keeper<'a>(&'a Gate);

impl Gate {
    fn change(&self, change: impl FnOnce(&mut Traffic)) {
        let mut traffic = lock(&self.traffic);
        let was_open = traffic.phase == Phase::Open;
        change(&mut traffic);
        if !was_open {
            self.changed.notify_all();
        }
    }

    pub fn pass(&self, thread: &Thread) -> RunningCall<'_> {
        let must_wait = |traffic: &mut Traffic| match traffic.phase {
            Phase::Open => false,
            _ if traffic.keeper == thread.number() => false,
            Phase::Draining => !thread.in_callback.get(),
            Phase::Closed => true,
        };
        let mut traffic =
            self.changed.wait_while(lock(&self.traffic), must_wait).unwrap_or_else(PoisonError::into_inner);
        traffic.running += 1;
        traffic.passed += 1;
        RunningCall(self)
    }

    pub fn change_awaited_callbacks(&self, change: i64) {
        self.change(|traffic| traffic.awaited_callbacks += change);
    }

    /// Only one thread at a time may keep the gate.
    pub fn keep(&self, thread: &Thread) -> Keeper<'_> {
        self.change(|traffic| {
            traffic.keeper = thread.number();
            traffic.phase = Phase::Draining;
        });
        Keeper(self)
    }
}

impl Keeper<'_> {
    /// Waits until no call is under way, and lets no other begin. Returns how many there have been.
    pub fn close(&self, deadline: Instant) -> Option<u64> {
        self.close_when(deadline, |traffic| traffic.running == 0)
    }

    /// The same, once all callbacks on events have run.
    pub fn close_after_callbacks(&self, deadline: Instant) -> Option<u64> {
        self.close_when(deadline, |traffic| traffic.running == 0 && traffic.awaited_callbacks <= 0)
    }

    fn close_when(&self, deadline: Instant, is_quiet: impl Fn(&Traffic) -> bool) -> Option<u64> {
        let timeout = deadline.saturating_duration_since(Instant::now());
        let waited = self.0.changed.wait_timeout_while(lock(&self.0.traffic), timeout, |traffic| !is_quiet(traffic));
        let (mut traffic, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if !is_quiet(&traffic) {
            return None;
        }
        traffic.phase = Phase::Closed;
        Some(traffic.passed)
    }

    pub fn let_callbacks_pass(&self) {
        self.0.change(|traffic| traffic.phase = Phase::Draining);
    }
}

impl Drop for RunningCall<'_> {
    fn drop(&mut self) {
        self.0.change(|traffic| traffic.running -= 1);
    }
}

impl Drop for Keeper<'_> {
    fn drop(&mut self) {
        self.0.change(|traffic| traffic.phase = Phase::Open);
    }
}
