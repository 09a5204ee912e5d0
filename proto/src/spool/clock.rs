//! Nanoseconds since the spool began, for less than a read of the system's clock costs.
//!
//! Where the processor has a cycle counter, the system's clock is read about once a millisecond, and
//! the counter fills in between. A counter that jumps or drifts can so be wrong by no more than that.

use std::time::Instant;

/// For how long the counter stands in for the clock.
const FILLED_NANOSECONDS: u64 = 1 << 20;

pub struct Clock {
    started: Instant,
    started_ticks: u64,
    /// The latest reading of both.
    ticks: u64,
    nanoseconds: u64,
    /// For how many ticks it holds, and the nanoseconds in 2^32 ticks.
    valid_ticks: u64,
    rate: u64,
}

#[inline]
fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction.
    #[cfg(target_arch = "x86_64")]
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

impl Clock {
    pub fn new() -> Self {
        Self { started: Instant::now(), started_ticks: ticks(), ticks: 0, nanoseconds: 0, valid_ticks: 0, rate: 0 }
    }

    #[inline]
    pub fn now(&mut self) -> u64 {
        let passed = ticks().wrapping_sub(self.ticks);
        if passed >= self.valid_ticks {
            return self.read();
        }
        self.nanoseconds + ((passed * self.rate) >> 32)
    }

    #[cold]
    fn read(&mut self) -> u64 {
        self.nanoseconds = self.started.elapsed().as_nanos() as u64;
        self.ticks = ticks();
        let all_ticks = self.ticks.wrapping_sub(self.started_ticks);
        self.rate = (u128::from(self.nanoseconds) << 32).checked_div(all_ticks.into()).unwrap_or(0) as u64;
        let is_calibrated = self.nanoseconds > 4 * FILLED_NANOSECONDS;
        self.valid_ticks = if is_calibrated && self.rate != 0 { (FILLED_NANOSECONDS << 32) / self.rate } else { 0 };
        self.nanoseconds
    }
}
