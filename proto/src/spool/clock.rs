//! Nanoseconds since the spool began, for less than a read of the system's clock costs.
//!
//! Where the processor has a cycle counter, the system's clock is read about once a millisecond, and
//! the counter fills in between. A counter that jumps or drifts can so be wrong by no more than that.

use std::time::Instant;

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
        match ticks().wrapping_sub(self.ticks) {
            passed if passed < self.valid_ticks => self.nanoseconds + ((passed * self.rate) >> 32),
            _ => self.read(),
        }
    }

    #[cold]
    fn read(&mut self) -> u64 {
        (self.nanoseconds, self.ticks) = (self.started.elapsed().as_nanos() as u64, ticks());
        let all_ticks = self.ticks.wrapping_sub(self.started_ticks);
        self.rate = (u128::from(self.nanoseconds) << 32).checked_div(all_ticks.into()).unwrap_or(0) as u64;
        let is_calibrated = self.nanoseconds > 4 * FILLED_NANOSECONDS;
        self.valid_ticks = (FILLED_NANOSECONDS << 32).checked_div(self.rate).filter(|_| is_calibrated).unwrap_or(0);
        self.nanoseconds
    }
}
