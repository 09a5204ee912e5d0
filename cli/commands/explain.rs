//! `cltrace explain`

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cltrace_analyze::explain::{self, Explanation, Options};

use crate::machine::{self, Machine};
use crate::print::WARNING;
use crate::{good, input, print};

/// Run experiments until the cause of a failure is found
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cltrace explain app.cltrace --device oclgrind")]
pub struct Arguments {
    /// The trace [default: the newest capture in this folder]
    trace: Option<PathBuf>,
    /// The device on which it goes wrong, or `all` [default: the recorded one]
    #[arg(short, long, value_name = "D")]
    device: Vec<String>,
    #[command(flatten)]
    good: good::Arguments,
    /// Stop experimenting after this long [default: 25 for each device]
    #[arg(long, value_name = "SECONDS")]
    budget: Option<f64>,
    #[command(flatten)]
    machine: machine::Arguments,
    #[command(flatten)]
    print: print::Arguments,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let started = Instant::now();
    let budget = |seconds| Duration::try_from_secs_f64(seconds).ok().filter(|budget| !budget.is_zero());
    let budget = arguments
        .budget
        .map(|seconds| budget(seconds).context("--budget must be a number of seconds above 0"))
        .transpose()?;
    let trace = input::open(arguments.trace.as_deref())?;
    let machine = Machine::new(&arguments.machine)?;
    let devices = machine.select_many(&arguments.device, &trace)?;
    let budget = budget.unwrap_or(explain::DEFAULT_BUDGET * devices.len() as u32).saturating_sub(started.elapsed());
    let patience =
        arguments.machine.timeout.map(|_| arguments.machine.limits()).transpose()?.map(|limits| limits.timeout);
    let options = Options { good: arguments.good.parse(&machine)?, budget, patience };
    let explanation = explain::explain(&machine, &trace, &devices, &options)?;
    machine.clear_progress();
    let finished = explanation.is_finished();
    let caveat = caveat(&explanation);
    let Explanation { findings, tried } = explanation;
    let all_clear = caveat.map_or("no fault found", |_| "");
    let extra = serde_json::json!({ "tried": tried, "finished": finished });
    let status = print::findings(&arguments.print, findings, all_clear, extra)?;
    if !arguments.print.json {
        let verdict = caveat.filter(|_| status == 0).map(|why| format!("\n{WARNING}inconclusive{WARNING:#}: {why}\n"));
        let lines: String = tried
            .iter()
            .map(|tried| format!("  {} [{}]: {}\n", tried.experiment, tried.device, tried.outcome))
            .collect();
        write!(anstream::stdout(), "{}\ntried:\n{lines}", verdict.unwrap_or_default())?;
    }
    Ok(status)
}

/// Why having no finding would not mean that all is well.
fn caveat(explanation: &Explanation) -> Option<&'static str> {
    if !explanation.is_finished() {
        return Some("not all experiments were done, so a fault may have gone unseen");
    }
    let has_crashed = explanation.findings.notes.iter().any(|note| note.kind == "recording-crashed");
    has_crashed.then_some("the program crashed and its OpenCL calls show no cause; look at the host code")
}
