//! `cltrace explain`

use std::io::Write;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use cltrace_analyze::explain::{self, Ending, Investigation, Options, Scope};
use cltrace_analyze::export::sources;
use cltrace_analyze::show::with_stacks;
use cltrace_proto::file::Trace;
use cltrace_proto::text;

use crate::machine::{self, Machine};
use crate::print::{GOOD, WARNING};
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
    /// Stop experimenting after this long [default: for each device, 25 and 30 times the recording's length]
    #[arg(long, value_name = "SECONDS")]
    budget: Option<f64>,
    /// Go on after a fault, and look for others
    #[arg(long)]
    keep_going: bool,
    /// Check every launch of this kernel; what is found in others becomes a note
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// Build the sources in this folder, which `cltrace export --format sources` wrote
    #[arg(long, value_name = "DIR")]
    sources: Option<PathBuf>,
    /// Exit with 2 if nothing is found but time ran out, or a kernel was not checked at all
    #[arg(long)]
    require_finished: bool,
    #[command(flatten)]
    machine: machine::Arguments,
    #[command(flatten)]
    print: print::Arguments,
}

impl Arguments {
    fn budget(&self) -> Result<Option<Duration>> {
        let Some(seconds) = self.budget else { return Ok(None) };
        let budget = Duration::try_from_secs_f64(seconds).ok().filter(|budget| !budget.is_zero());
        budget.map(Some).context("--budget must be a number of seconds above 0")
    }

    fn scope(&self, trace: &Trace) -> Result<Scope> {
        let mut scope = Scope::default();
        scope.ignore = self.print.ignore.clone();
        scope.keep_going = self.keep_going;
        scope.kernel = self.kernel.clone();
        if let Some(folder) = &self.sources {
            scope.sources = Some(sources::edited(trace, folder)?);
        }
        Ok(scope)
    }
}

pub fn run(arguments: Arguments) -> Result<u8> {
    let started = Instant::now();
    let budget = arguments.budget()?;
    let trace = input::open(arguments.trace.as_deref())?;
    let scope = arguments.scope(&trace)?;
    let machine = Machine::new(&arguments.machine, arguments.device.iter().chain(&arguments.good.good))?;
    let devices = machine.select_many(&arguments.device, &trace)?;
    let budget = budget.unwrap_or(explain::default_budget(&trace) * devices.len() as u32);
    let patience = match arguments.machine.timeout {
        Some(_) => Some(arguments.machine.limits()?.timeout),
        None => None,
    };
    let good = arguments.good.parse(&machine)?;
    let options = Options { good, budget: budget.saturating_sub(started.elapsed()), patience };
    let investigation = explain::investigate(&machine, &trace, &devices, &options, &scope)?;
    machine.clear_progress();

    crate::input::remark_on_window(&trace);
    let explanation = &investigation.explanation;
    let finished = explanation.is_finished();
    let extra = serde_json::json!({
        "tried": explanation.tried,
        "finished": finished,
        "coverage": investigation.coverage,
        "experiments": investigation.experiments,
        "partings": investigation.partings,
    });
    let status = print::findings(&arguments.print, with_stacks(&trace, explanation.findings.clone()), "", extra)?;
    if !arguments.print.json {
        let verdict = if status == 0 { verdict(&investigation, &scope) } else { String::new() };
        let gap = if verdict.is_empty() || explanation.findings.notes.is_empty() { "" } else { "\n" };
        // A reader that has seen enough does not change the status.
        write!(anstream::stdout(), "{gap}{verdict}{}", account(&investigation)).ok();
    }
    Ok(if status == 0 && arguments.require_finished && !finished { 2 } else { status })
}

/// What it means that nothing was found.
fn verdict(investigation: &Investigation, scope: &Scope) -> String {
    let Investigation { explanation, coverage, .. } = investigation;
    let inconclusive = |why: &str| format!("{WARNING}inconclusive{WARNING:#}: {why}\n");
    if !explanation.is_finished() {
        return inconclusive("not all was checked, so a fault may have gone unseen");
    }
    if explanation.findings.notes.iter().any(|note| note.kind == "recording-crashed") {
        return inconclusive("the program crashed and its OpenCL calls show no cause; look at the host code");
    }
    if explanation.findings.notes.iter().any(|note| note.kind == "cause-unknown") {
        return inconclusive("another device gives other results, and no cause was found");
    }
    let has_ignored = !explanation.findings.findings.is_empty();
    let fault = if has_ignored { "no other fault" } else { "no fault" };
    let within = scope.kernel.as_ref().map(|name| format!(" in kernel `{}`", text::line(name.as_bytes())));
    let within = within.unwrap_or_default();
    // Another fault may have kept experiments from running.
    let has_other_fault = has_ignored || scope.kernel.is_some();
    let has_skipped = investigation.experiments.iter().any(|experiment| experiment.outcome == Ending::NotRun);
    if coverage.gaps.is_empty() && !(has_other_fault && has_skipped) {
        format!("{GOOD}{fault} found{within}{GOOD:#}\n")
    } else {
        format!("{fault}{within} in the parts that were checked\n")
    }
}

/// What was checked, what was not, and the runs that were made.
fn account(investigation: &Investigation) -> String {
    let mut lines = vec![String::new()];
    lines.extend(print::coverage(&investigation.coverage));
    let not_run: Vec<_> = investigation.experiments.iter().filter(|one| one.outcome == Ending::NotRun).collect();
    if !not_run.is_empty() {
        lines.push("not ruled out:".into());
    }
    for alike in not_run.chunk_by(|a, b| a.reason == b.reason) {
        let reason = alike[0].reason.as_deref().unwrap_or_default();
        match alike {
            [one] => lines.push(format!("  {}: {reason}", one.looks_for)),
            [one, other] => lines.push(format!("  {}, and {}: {reason}", one.looks_for, other.looks_for)),
            _ => lines.push(format!("  {}, and {} other causes: {reason}", alike[0].looks_for, alike.len() - 1)),
        }
    }
    lines.push("tried:".into());
    for tried in &investigation.explanation.tried {
        lines.push(format!("  {} [{}]: {}", tried.experiment, tried.device, tried.outcome));
    }
    text::block(lines.join("\n").as_bytes()) + "\n"
}
