//! One zip for a bug tracker: a reduced trace, a C program, a text to paste and a page.

mod archive;
mod disclosure;
mod markdown;
mod names;
mod paths;
mod redact;
mod rename;

use std::fs::{self, File};
use std::time::Duration;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Contents, Settings};

pub use archive::LIMIT;
pub use names::Identity;

use crate::kinds::Class;
use crate::lab::deadline::Deadline;
use crate::reduce::{self, Reduced};
use crate::{Error, Findings, Result, Runner, diff, explain, export, page, verdict};
use names::Scrubber;
use rename::Renaming;

/// The part of the budget that the search leaves for explaining and redacting its result, and the most.
const EXPLAIN_SHARE: u32 = 4;
const MAX_EXPLAIN_RESERVE: Duration = Duration::from_secs(45);
/// What `explain` gets where there is no budget to keep to.
const UNLIMITED_EXPLAIN_BUDGET: Duration = Duration::from_secs(30);

const FAILURE_LOST: &str = "the failure does not remain after redacting: it needs the program's own data, so the trace \
    and the C program in this report do not show it";
const NOT_CHECKED: &str =
    "interrupted, or out of time: the data is replaced by zeros, and it was not checked that the failure remains";

const NOT_RENAMED: &str = "the kernels keep their names and those of their variables: only a source that cltrace can \
                           read, and that has no macro left, is renamed";

pub struct Options<'a> {
    pub reduce: reduce::Options,
    /// Whose names to remove, along with the data and the paths.
    pub redact: Option<Identity>,
    /// How long a call may take before `explain` takes it for a hang.
    pub patience: Option<Duration>,
    /// Findings as plain text, as the commands print them.
    pub render: &'a dyn Fn(&Findings) -> String,
}

pub struct Report {
    /// A temporary file.
    pub zip: File,
    pub files: Vec<String>,
    /// The trace that the report is about. It is in the zip unless `files` lacks it.
    pub trace: Trace,
    pub reduced: Reduced,
    pub findings: Findings,
    /// False where redacting took the failure away, or was interrupted before it could tell.
    pub still_fails: bool,
    pub discloses: Vec<String>,
    /// What the report lacks, and why.
    pub warnings: Vec<String>,
}

impl Report {
    pub fn holds_trace(&self) -> bool {
        self.files.iter().any(|name| name == archive::TRACE)
    }
}

/// Reduces first, and explains the reduced trace: its runs are quick, and its call numbers are the zip's.
pub fn report(runner: &dyn Runner, trace: &Trace, device: usize, options: &Options) -> Result<Report> {
    report_within(runner, trace, device, options, reduce::Scope::default())
}

pub fn report_within(
    runner: &dyn Runner,
    trace: &Trace,
    device: usize,
    options: &Options,
    scope: reduce::Scope,
) -> Result<Report> {
    let budget = options.reduce.budget;
    let end = reduce::end_of(budget);
    let searching = reduce::Options {
        budget: budget - (budget / EXPLAIN_SHARE).min(MAX_EXPLAIN_RESERVE),
        ..options.reduce.clone()
    };
    let scope = reduce::Scope { hides_data: options.redact.is_some(), ..scope };
    let mut reduced = reduce::reduce_within(runner, trace, device, &searching, None, scope)?;
    let runner = &end.bound(runner);
    let mut scrubber = options.redact.as_ref().map(|identity| Scrubber::new(identity, &reduced.trace));
    let renaming = if scrubber.is_some() { Renaming::of(&reduced.trace) } else { Renaming::default() };
    let (test, still_fails) = match &mut scrubber {
        Some(scrubber) => redact::redact(runner, &reduced, device, scrubber, &renaming)?,
        None => (reduced.trace.clone(), true),
    };
    let test = crate::trace::edit::inherit_incomplete_mark(test, trace)?;
    let mut warnings = Vec::new();
    if !still_fails {
        warnings.push(if runner.is_interrupted() || end.has_passed() { NOT_CHECKED } else { FAILURE_LOST }.to_owned());
    }
    if scrubber.is_some() && renaming.is_empty() && test.calls().any(|call| call.api().is_build()) {
        reduced.remarks.push(NOT_RENAMED.into());
    }
    // The search made this finding with the program's own data.
    let searched = match &reduced.finding {
        Some(finding) if scrubber.is_some() => Some(redact::without_values(finding, &renaming)),
        finding => finding.clone(),
    };
    let mut findings = Findings::default();
    let mut replayed = None;
    if still_fails {
        match investigate(runner, &test, device, &reduced, options, end) {
            Ok((found, run)) => {
                findings = found;
                replayed = Some(run);
            }
            // After Ctrl-C or the budget there are no more runs, and the report is made of what is known.
            Err(Error::Interrupted) => {}
            Err(error) => return Err(error),
        }
    }
    if findings.findings.is_empty() {
        findings.findings.extend(searched);
    }
    if findings.incomplete.is_empty() {
        findings.incomplete.extend(test.gaps());
    }
    if let Some(scrubber) = &mut scrubber {
        redact::scrub_findings(&mut findings, scrubber);
        replayed = replayed.map(|replayed| redact::scrub_replayed(&test, &replayed, scrubber)).transpose()?;
    }

    runner.progress("writing the report");
    let folder = tempfile::tempdir()?;
    test.copy_to(&mut File::create(folder.path().join(archive::TRACE))?)?;
    // Its data repeats the trace's, so it would be written only to be left out.
    if test.size() < LIMIT {
        match write_program(runner, &test, &reduced, &folder.path().join(archive::PROGRAM)) {
            Err(Error::Cannot(why)) => {
                fs::remove_dir_all(folder.path().join(archive::PROGRAM)).ok();
                warnings.push(format!("the report has no C program: {why}"));
            }
            written => written?,
        }
    }
    if still_fails && shows_in_piglit(&reduced) {
        match export::piglit::of_reduced(runner, &test, reduced.witness) {
            Ok(text) => fs::write(folder.path().join(archive::PIGLIT), text)?,
            Err(Error::Cannot(why)) => reduced.remarks.push(format!("the report has no piglit test: {why}")),
            Err(Error::Interrupted) => {}
            Err(error) => return Err(error),
        }
    }
    let failing = &runner.devices()[device];
    let title = markdown::title(&findings, failing);
    let (second, differences) =
        replayed.as_ref().map_or((None, &[][..]), |r| (Some(&r.trace), &r.comparison.differences));
    let page = page::render(&page::Page { title: &title, findings: &findings, differences, first: &test, second })?;
    fs::write(folder.path().join(archive::PAGE), page)?;
    let issue = markdown::Issue {
        title,
        findings: (options.render)(&findings),
        failing,
        original: trace,
        test: &test,
        reduced: &reduced,
        is_redacted: scrubber.is_some(),
    };
    let archive::Packed { zip, files, discloses } = archive::pack(
        folder.path(),
        &mut warnings,
        |files, warnings| issue.text(files, warnings),
        |zip| disclosure::list(zip, &test, failing, scrubber.is_some()),
    )?;
    Ok(Report { zip, files, trace: test, reduced, findings, still_fails, discloses, warnings })
}

fn investigate(
    runner: &dyn Runner,
    test: &Trace,
    device: usize,
    reduced: &Reduced,
    options: &Options,
    end: Deadline,
) -> Result<(Findings, verdict::Replayed)> {
    runner.progress("explaining the result");
    // The reduction has proved a hang under the full timeout.
    let timeout_ms = reduced.hang_ms.unwrap_or(0);
    let contents = Contents::All.into();
    let synchronous = timeout_ms != 0 && reduced.finding.as_ref().is_some_and(|finding| finding.kernel.is_some());
    let settings = Settings { strict: reduced.needs_strict, synchronous, timeout_ms, contents, ..Settings::default() };
    let replay = || verdict::replay(runner, test, device, &settings, &diff::Options::default());
    let mut replayed = replay()?;
    // A failure that comes and goes gets as many runs as it took to measure its rate.
    for _ in 1..reduced.rate.map_or(1, |rate| rate.runs) {
        if replayed.comparison.differences.is_empty() {
            replayed = replay()?;
        }
    }
    let good = Some(reduce::good::Good::Trace(test.clone()));
    // It is to end by itself, and say what it found, before its runs are refused.
    let budget = if options.reduce.budget.is_zero() { UNLIMITED_EXPLAIN_BUDGET } else { end.time_left().mul_f64(0.9) };
    let patience = reduced.hang_ms.map(Duration::from_millis).or(options.patience);
    let mut findings =
        explain::explain(runner, test, &[device], &explain::Options { good, budget, patience })?.findings;
    // The releases went in the reduction, and the reader of a report needs no advice to make one.
    findings.notes.retain(|note| note.kind != "leak");
    for finding in &mut findings.findings {
        let is_unexplained = finding.kind == "cause-unknown" || finding.class() == Some(Class::Difference);
        if finding.kind == "driver-fault" || (is_unexplained && finding.confidence.is_some()) {
            finding.hint = None;
        }
    }
    if findings.findings.is_empty() {
        findings.findings.extend(replayed.comparison.findings.findings.first().cloned());
    }
    Ok((findings, replayed))
}

fn write_program(runner: &dyn Runner, test: &Trace, reduced: &Reduced, folder: &std::path::Path) -> Result<()> {
    let marked = match reduced.witness.map(|witness| export::c::mark_unwritten(runner, test, witness)) {
        None | Some(Err(Error::Interrupted)) => test.clone(),
        Some(marked) => marked?,
    };
    export::c::write(&marked, folder).map(drop)
}

/// The tester makes its own calls and takes no vendor's options, so it shows only what a build or a launch does.
fn shows_in_piglit(reduced: &Reduced) -> bool {
    let Some(finding) = &reduced.finding else { return false };
    let is_in_kernel = finding.kernel.is_some() && finding.kind != "printf-differs";
    let is_in_build = finding.function.as_deref() == Some("clBuildProgram");
    (is_in_kernel || is_in_build) && !reduced.needs_strict
}
