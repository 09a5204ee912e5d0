//! What `reduce` and `report` share: their options, and the account of how the search went.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cltrace_analyze::Runner;
use cltrace_analyze::reduce::{self, Rate, Reduced, Stop};
use cltrace_proto::file::Trace;
use cltrace_proto::text::{count, size};
use serde_json::json;

use crate::machine::{self, Machine};
use crate::print::{self, remark};
use crate::{good, input};

const DEFAULT_BUDGET: Duration = Duration::from_secs(280);
/// A hang is waited for twice, so the budget is to hold so many timeouts.
const TIMEOUTS_IN_BUDGET: u32 = 4;
/// With less, an ordinary build would look like a hang.
const LEAST_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
#[group(id = "search")]
pub struct Arguments {
    /// The trace [default: the newest capture in this folder]
    trace: Option<PathBuf>,
    /// The device on which it fails [default: the recorded one]
    #[arg(short, long, value_name = "D")]
    device: Option<String>,
    #[command(flatten)]
    good: good::Arguments,
    /// End within this time, with the smallest case found; 0 only checks the failure [default: 280]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    budget: Option<Duration>,
    /// Drop whole functions, but leave the others as their author wrote them
    #[arg(long)]
    keep_source: bool,
    /// Adapt calls to the device as `replay` does, to reach a failure behind one that the device refuses
    #[arg(long)]
    adapt: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub running: machine::Arguments,
}

fn seconds(text: &str) -> Result<Duration> {
    text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()).context("not a number of seconds")
}

impl Arguments {
    pub fn trace(&self) -> Result<Trace> {
        input::open(self.trace.as_deref())
    }

    /// The machine, its failing device, and how to search.
    pub fn prepare(&self, trace: &Trace) -> Result<(Machine, usize, reduce::Options)> {
        machine::Request::refuse_build_options(&self.device)?;
        let start = Instant::now();
        let timeout = self.running.limits()?.timeout;
        let mut running = self.running.clone();
        let budget = match (self.budget, self.running.timeout) {
            (Some(budget), _) => budget,
            (None, Some(_)) => DEFAULT_BUDGET.max(timeout.saturating_mul(TIMEOUTS_IN_BUDGET)),
            (None, None) => DEFAULT_BUDGET,
        };
        if running.timeout.is_none() && !budget.is_zero() {
            running.timeout = Some(timeout.min(budget / TIMEOUTS_IN_BUDGET).max(LEAST_TIMEOUT).as_secs_f64());
        }
        let machine = Machine::new(&running, self.device.iter().chain(&self.good.good))?;
        let device = one_device(&machine, &self.device, trace)?;
        // Listing the devices counts too, but must not leave zero, which stands for no limit.
        let budget = budget.saturating_sub(start.elapsed()).max(budget.min(Duration::from_millis(1)));
        let options = reduce::Options { good: self.good.parse(&machine)?, budget, adapt: self.adapt };
        Ok((machine, device, options))
    }

    pub fn scope(&self) -> reduce::Scope {
        let mut scope = reduce::Scope::default();
        scope.keeps_source = self.keep_source;
        scope
    }

    pub fn printing(&self) -> print::Arguments {
        print::Arguments { json: self.json, ignore: Vec::new() }
    }
}

pub fn one_device(machine: &Machine, name: &Option<String>, trace: &Trace) -> Result<usize> {
    let devices = machine.select_many(name.as_slice(), trace)?;
    ensure!(devices.len() == 1, "this command runs on one device: name it with --device");
    Ok(devices[0])
}

pub fn measure(trace: &Trace) -> serde_json::Value {
    json!({ "calls": trace.call_count(), "bytes": trace.size() })
}

pub fn shrinkage(before: &Trace, after: &Trace) -> String {
    let calls = |trace: &Trace| count(trace.call_count(), "call");
    format!("{} and {}, from {} and {}", calls(after), size(after.size()), calls(before), size(before.size()))
}

/// Says how the search went, and returns the same as JSON.
pub fn summarise(machine: &Machine, reduced: &Reduced) -> serde_json::Value {
    let good = reduced.passes_on.map(|witness| machine.devices()[witness].label());
    for text in &reduced.remarks {
        remark(text);
    }
    match reduced.stop {
        Stop::Done => {}
        Stop::Budget => remark("the time was up before the search was over; --budget gives it more"),
        Stop::Interrupted => remark("interrupted: this is the smallest trace so far"),
    }
    if reduced.needs_strict {
        remark("`replay` adapts the failing call unless it is given --strict; --adapt looks for a failure behind it");
    }
    if let (Some(Rate { failed, runs }), Some(_)) = (reduced.rate, &reduced.finding) {
        let fails = match runs {
            1 => "fails in the same way".into(),
            _ if failed == runs => format!("failed in all of {runs} runs"),
            _ => format!("failed in {failed} of {runs} runs: the failure comes and goes"),
        };
        let passes = good.as_ref().map(|good| format!("; it passes on {good}")).unwrap_or_default();
        remark(&format!("the result {fails}{passes}"));
    }
    json!({
        "good": good,
        "rate": reduced.rate,
        "runs": reduced.runs,
        "stop": reduced.stop,
        "needs_strict": reduced.needs_strict,
        "steps": reduced.steps,
    })
}
