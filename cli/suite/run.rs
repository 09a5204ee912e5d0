//! Runs each trace on each device, several at a time.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use anyhow::{Context, Result};
use cltrace_analyze::diff::Options;
use cltrace_analyze::kinds::{self, Class};
use cltrace_analyze::verdict::{self, Replayed};
use cltrace_analyze::{Finding, Findings, Runner, sanitize};
use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Contents, Settings};
use cltrace_proto::text;
use serde::Serialize;

use super::expectations::{Expect, Expectations, Expected};
use super::verdict::{Outcome, Verdict};
use crate::input;
use crate::machine::Machine;

/// One trace on one device.
#[derive(Serialize)]
pub struct Test {
    /// As it was found.
    pub trace: String,
    /// As the file of expectations has it.
    #[serde(skip)]
    pub name: String,
    /// Its short name. Empty where the trace's own device was wanted, and is not known or not here.
    pub device: String,
    pub verdict: Verdict,
    pub runs: usize,
    pub seconds: f64,
    /// From the file of expectations.
    pub reason: Option<String>,
    /// Those of the trace, where a case names one.
    #[serde(skip)]
    pub kernels: BTreeSet<String>,
    /// Those of the first run that did not pass, or else of the last.
    #[serde(flatten)]
    pub findings: Findings,
}

pub struct Tester<'a> {
    pub machine: &'a Machine,
    pub expectations: &'a Expectations,
    pub tolerance: Options,
    /// The device whose results are the right ones, in place of the recorded results.
    pub good: Option<usize>,
    pub sanitizes: bool,
    /// How many more runs a surprise gets, to see whether it repeats.
    pub retries: usize,
}

impl Test {
    /// Each finding as `KIND` or `KIND:KERNEL`, once.
    pub fn patterns(&self) -> Vec<String> {
        let pattern = |finding: &Finding| {
            finding.kernel.as_ref().map_or(finding.kind.into(), |kernel| format!("{}:{kernel}", finding.kind))
        };
        let mut patterns: Vec<_> = self.findings.findings.iter().map(pattern).collect();
        patterns.sort();
        patterns.dedup();
        patterns
    }
}

impl Tester<'_> {
    /// In the order of the traces, and then of the devices. `None` stands for each trace's own device.
    /// After Ctrl-C, the tests that are left are incomplete.
    pub fn run_all(
        &self,
        traces: &[PathBuf],
        devices: &[Option<usize>],
        jobs: usize,
        on_done: impl Fn(&Test) + Sync,
    ) -> Vec<Test> {
        let count = traces.len() * devices.len();
        let next = AtomicUsize::new(0);
        let done = Mutex::new(Vec::new());
        let work = || {
            for number in
                std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|&number| number < count)
            {
                let test = self.run(&traces[number / devices.len()], devices[number % devices.len()]);
                on_done(&test);
                done.lock().expect("no thread panics while it pushes").push((number, test));
            }
        };
        std::thread::scope(|scope| {
            for _ in 0..jobs.min(count) {
                scope.spawn(work);
            }
        });
        let mut done = done.into_inner().expect("the threads have ended");
        done.sort_by_key(|(number, _)| *number);
        done.into_iter().map(|(_, test)| test).collect()
    }

    fn run(&self, path: &Path, device: Option<usize>) -> Test {
        let start = Instant::now();
        let trace = input::open(Some(path));
        let device = device.or_else(|| self.machine.find(trace.as_ref().ok()?.device()?));
        let name = self.expectations.name_of(path);
        let device_name = device.map(|device| self.machine.list.short_name(device)).unwrap_or_default();
        let mut expected = self.expectations.of(&name, &device_name, self.tolerance);
        if !self.sanitizes && expected.expect == Expect::Fail && are_all_of_checks(&expected.findings) {
            expected.expect = Expect::Nothing;
        }
        let mut kernels = BTreeSet::new();
        if self.expectations.cases.iter().any(|case| case.kernel.is_some()) {
            for call in trace.iter().flat_map(Trace::calls) {
                kernels.extend(call.facts().kernels.iter().map(|kernel| text::line(&kernel.name)));
            }
        }
        let mut outcomes = Vec::new();
        let mut findings = Findings::default();
        let most_runs = if expected.expect == Expect::Skip { 0 } else { self.retries.saturating_add(1) };
        for _ in 0..most_runs {
            let ran = match &trace {
                Ok(trace) => self.run_once(trace, device, &expected),
                Err(error) => Err(anyhow::anyhow!("{error:#}")),
            };
            let (outcome, found) = ran.unwrap_or_else(|error| {
                let incomplete = vec![text::line(format!("{error:#}").as_bytes())];
                (Outcome::Incomplete, Findings { incomplete, ..Findings::default() })
            });
            if outcomes.iter().all(|&earlier| earlier == Outcome::Passed) {
                findings = found;
            }
            outcomes.push(outcome);
            let may_be_flaky =
                matches!(Verdict::of(expected.expect, &outcomes), Verdict::Fail | Verdict::UnexpectedPass);
            if !may_be_flaky {
                break;
            }
        }
        Test {
            trace: text::line(path.as_os_str().as_encoded_bytes()),
            name,
            device: device_name,
            verdict: Verdict::of(expected.expect, &outcomes),
            runs: outcomes.len(),
            seconds: start.elapsed().as_secs_f64(),
            reason: expected.reason,
            kernels,
            findings,
        }
    }

    fn run_once(&self, trace: &Trace, device: Option<usize>, expected: &Expected) -> Result<(Outcome, Findings)> {
        let machine = self.machine;
        anyhow::ensure!(!machine.is_interrupted(), cltrace_analyze::Error::Interrupted);
        let device = device.context("its recorded device is not here; name one with --device")?;
        let settings = Settings { contents: Contents::Differences.into(), ..Settings::default() };
        let reference = match self.good {
            Some(good) => verdict::as_run_on(machine, trace, good, &settings)?,
            None => trace.clone(),
        };
        let Replayed { trace: replay, comparison } =
            verdict::replay_within(machine, &reference, device, &settings, &expected.tolerances)?;
        let mut findings = comparison.findings;
        let did_all_work = verdict::passes(&reference, &replay);
        let label = machine.devices()[device].label();
        let is_lack =
            |finding: &Finding| finding.class() == Some(Class::Limit) && finding.device.as_ref() == Some(&label);
        if !did_all_work && !findings.findings.is_empty() && findings.findings.iter().all(is_lack) {
            return Ok((Outcome::Unsupported, findings));
        }
        if self.sanitizes && did_all_work {
            add_checks(machine, trace, device, &mut findings)?;
        }
        let has_unshown = findings.notes.iter().any(|note| note.kind == "more-differences");
        findings.ignore(&expected.ignore);
        if findings.exit_status() == 0 && !did_all_work {
            findings.incomplete.push(
                "not all of the trace ran; a failure that is known takes expect = \"fail\", and not `ignore`".into(),
            );
        } else if findings.exit_status() == 0 && has_unshown {
            findings.incomplete.push("there are more differences than those that are ignored".into());
        }
        let is_as_known = expected.findings.is_empty()
            || findings.findings.iter().all(|finding| finding.is_named_by(&expected.findings));
        let outcome = match findings.exit_status() {
            0 => Outcome::Passed,
            1 => Outcome::Failed { is_as_known },
            _ => Outcome::Incomplete,
        };
        Ok((outcome, findings))
    }
}

/// Whether there are findings, and only `sanitize` gives them.
fn are_all_of_checks(patterns: &[String]) -> bool {
    let class = |pattern: &String| {
        kinds::TABLE.iter().find(|kind| pattern.split(':').next() == Some(kind.name)).map(|kind| kind.class)
    };
    !patterns.is_empty()
        && patterns.iter().all(|pattern| matches!(class(pattern), Some(Class::Kernel | Class::Arithmetic)))
}

fn add_checks(machine: &Machine, trace: &Trace, device: usize, findings: &mut Findings) -> Result<()> {
    let sanitized = sanitize::sanitize(machine, trace, device, &sanitize::Options::default())?;
    if !sanitized.is_finished() && sanitized.findings.incomplete.is_empty() {
        findings.incomplete.push("some launches ran without checks; `cltrace sanitize` says why".into());
    }
    findings.findings.extend(sanitized.findings.findings);
    findings.notes.extend(sanitized.findings.notes);
    findings.incomplete.extend(sanitized.findings.incomplete);
    Ok(())
}
