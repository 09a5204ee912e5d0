//! `cltrace test`

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use cltrace_analyze::Runner;
use cltrace_proto::text;
use serde_json::json;

use super::diff::Tolerance;
use crate::machine::{self, Machine};
use crate::output::{Force, Kind, Output};
use crate::print::remark;
use crate::suite::{self, Expectations, Test, Tester, Verdict, junit, summary};

/// The statuses with which `git bisect run` skips a commit, and gives up.
const BISECT_SKIP: u8 = 125;
const BISECT_ABORT: u8 = 128;

/// Replay files and folders of traces on several devices, against accepted results
#[derive(clap::Args)]
#[command(after_help = "\
Example:
  cltrace test traces --device pocl --device build/libpocl.so
  cltrace test traces --device all --expect traces/expect.toml --update
  git bisect run sh -c 'make -C build || exit 125; cltrace test bug.zip --device build/libpocl.so --bisect'

Exit status: 0 all is as expected, 1 something is not, 2 a test is incomplete or none ran.")]
pub struct Arguments {
    /// Traces, reports, and folders of them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// A device, as for `replay` [default: each trace's recorded one]
    #[arg(short, long, value_name = "D")]
    device: Vec<String>,
    /// Compare with a run on this device, and not with the recording
    #[arg(long, value_name = "D")]
    good: Option<String>,
    /// The TOML file of known failures, tolerances and ignored findings
    #[arg(long, value_name = "FILE")]
    expect: Option<PathBuf>,
    /// Accept what happens, and write it into that file
    #[arg(long, requires = "expect")]
    update: bool,
    /// Also run each trace with the checks of `sanitize`
    #[arg(long)]
    sanitize: bool,
    /// How many tests run at a time [default: one for each processor]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    /// Run a surprise up to N more times, to tell whether it is flaky
    #[arg(long, value_name = "N", default_value_t = 2)]
    retries: usize,
    /// Exit as `git bisect run` wants: 1 for a new failure, 125 where the driver cannot be tested, else 0
    #[arg(long, conflicts_with = "update")]
    bisect: bool,
    /// Also write the results as JUnit XML
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    #[command(flatten)]
    force: Force,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    tolerance: Tolerance,
    #[command(flatten)]
    running: machine::Arguments,
}

pub fn run(arguments: Arguments) -> Result<u8> {
    match arguments.run() {
        // `git bisect` would take status 2 for a bad commit.
        Err(error) if arguments.bisect => {
            remark(&format!("{error:#}"));
            Ok(BISECT_ABORT)
        }
        ran => ran,
    }
}

impl Arguments {
    fn run(&self) -> Result<u8> {
        let traces = suite::find_traces(&self.paths)?;
        let expectations = self.expect.as_deref().map(|path| Expectations::read(path, self.update));
        let expectations = expectations.transpose()?.unwrap_or_default();
        let junit = self.junit.as_deref().map(|path| Output::new(path, Kind::Results, self.force)).transpose()?;
        let names: Vec<_> = self.device.iter().chain(&self.good).cloned().collect();
        let machine = if self.device.is_empty() {
            Machine::new(&self.running, &names)?
        } else {
            Machine::only(&self.running, &names)?
        };
        machine.hide_progress();
        let good = self.good.as_deref().map(|name| machine.select(name).context("--good")).transpose()?;
        let devices = match machine.select_named(&self.device) {
            Err(error) if self.bisect && self.device.iter().all(|name| machine.list.names_driver(name)) => {
                remark(&format!("{error:#}"));
                return Ok(BISECT_SKIP);
            }
            devices => devices?,
        };

        let tester = Tester {
            machine: &machine,
            expectations: &expectations,
            tolerance: self.tolerance.options(),
            good,
            sanitizes: self.sanitize,
            retries: self.retries,
        };
        let tests = self.run_tests(&tester, &traces, &devices)?;
        let mut out: Box<dyn Write> = match junit {
            Some(output) => output.write(|file| junit::write(file, &tests))?,
            None => Box::new(anstream::stdout()),
        };
        let device_names: Vec<_> =
            devices.iter().map(|&device| text::line(machine.list.short_name(device).as_bytes())).collect();
        let text = if self.json { format!("{:#}\n", to_json(&tests)) } else { summary::text(&tests, &device_names) };
        // A reader that has seen enough does not change the status.
        out.write_all(text.as_bytes()).ok();
        if machine.is_interrupted() {
            return Err(cltrace_analyze::Error::Interrupted.into());
        }
        expectations.remark_on_unused(&tests);
        if self.update {
            let accepted = suite::update(&expectations, &tests)?;
            remark(&format!(
                "{} accepted in {}",
                text::count(accepted as u64, "new result"),
                expectations.path.display()
            ));
        }
        Ok(self.exit_status(&tests))
    }

    fn run_tests(&self, tester: &Tester, traces: &[PathBuf], devices: &[usize]) -> Result<Vec<Test>> {
        let devices = if devices.is_empty() { vec![None] } else { devices.iter().copied().map(Some).collect() };
        let jobs = self.jobs.map_or_else(std::thread::available_parallelism, Ok)?;
        let done = AtomicUsize::new(0);
        Ok(tester.run_all(traces, &devices, jobs.get(), |test| {
            let done = done.fetch_add(1, Ordering::Relaxed) + 1;
            if !tester.machine.is_interrupted() {
                remark(&format!(
                    "{done}/{} {}: {}",
                    traces.len() * devices.len(),
                    summary::title(test),
                    test.verdict.name()
                ));
            }
        }))
    }

    fn exit_status(&self, tests: &[Test]) -> u8 {
        let has = |verdict| tests.iter().any(|test| test.verdict == verdict);
        let none_ran = tests.iter().all(|test| test.verdict == Verdict::Skipped);
        if has(Verdict::Fail) || has(Verdict::Flaky) || (has(Verdict::UnexpectedPass) && !self.bisect) {
            if !self.update {
                return 1;
            }
        } else if none_ran {
            remark("every test was skipped");
        }
        match (has(Verdict::Incomplete) || none_ran, self.bisect) {
            (false, _) => 0,
            (true, true) => BISECT_SKIP,
            (true, false) => 2,
        }
    }
}

fn to_json(tests: &[Test]) -> serde_json::Value {
    let mut counts = json!({});
    for (verdict, count) in summary::counts(tests) {
        counts[verdict.name().replace(' ', "-")] = count.into();
    }
    json!({ "tests": tests, "counts": counts })
}
