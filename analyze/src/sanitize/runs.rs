//! Runs a trace with checks, again where a program turns out not to run with them.

use std::collections::BTreeMap;

use cltrace_proto::api::status_name;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Contents, Payload, Settings};
use cltrace_proto::{Call, Id};
use rustc_hash::FxHashMap;

use super::checked_trace::{self, CheckedTrace, KernelKey, Planned};
use super::layout::LOOP_CUT;
use super::log::{Log, Report};
use super::programs::Programs;
use crate::lab::deadline::unless_late;
use crate::lab::outcome::Outcome;
use crate::source::BuildError;
use crate::{Result, Runner};

/// How often the trace is run again with fewer checks.
const MAX_RETREATS: usize = 8;

/// A run with checks, and how far it can be believed.
pub struct Run {
    pub checked: CheckedTrace,
    pub replay: Trace,
    pub outcome: Outcome,
    /// The first call of the checked trace that failed or did not return.
    pub failed_call: Option<u64>,
    /// For each kernel in which the driver has ended a loop early. Nothing after that can be believed.
    cut_loops: Vec<Report>,
}

pub struct Runs<'a> {
    pub runner: &'a dyn Runner,
    pub trace: &'a Trace,
    pub device: usize,
    pub settings: Settings,
    pub last_call: u64,
    pub logs: BTreeMap<KernelKey, Log>,
}

impl Run {
    /// How many launches ended before anything failed.
    pub fn good_launches(&self) -> usize {
        let has_ended = |launch: &Planned| self.failed_call.is_none_or(|failed| *launch.calls.end() < failed);
        let ended = self.checked.launches.partition_point(has_ended);
        self.cut_loops.iter().map(|report| report.launch).fold(ended, usize::min)
    }
}

impl Runs<'_> {
    /// Returns the last run of the first part.
    pub fn check_all(&mut self, programs: &mut Programs) -> Result<Run> {
        self.runner.progress("running the kernels with checks");
        let mut run = self.run(programs, 0)?;
        for _ in 0..MAX_RETREATS {
            if !retreat(programs, &run) {
                break;
            }
            self.runner.progress("running again, without the checks that did not run");
            let Some(again) = unless_late(self.runner, self.run(programs, 0))? else { break };
            run = again;
        }
        for part in 1..run.checked.parts {
            self.runner.progress(&format!("looking for races in part {} of {}", part + 1, run.checked.parts));
            let further = unless_late(self.runner, self.run(programs, part))?;
            let unsure = further.map_or(0, |further| further.good_launches());
            for launch in &mut run.checked.launches[unsure..] {
                launch.gap.get_or_insert("was checked for races in only a part of its memory");
            }
        }
        Ok(run)
    }

    fn run(&mut self, programs: &Programs, part: u64) -> Result<Run> {
        let device = &self.runner.devices()[self.device];
        let checked = checked_trace::write(self.trace, programs, device, part, self.last_call)?;
        let settings = Settings { synchronous: true, contents: Contents::Differences.into(), ..self.settings.clone() };
        let replay = self.runner.run(&checked.trace, self.device, &settings)?;
        let outcome = Outcome::of(&checked.trace, &replay);
        let mut latest: FxHashMap<Id, Payload> = FxHashMap::default();
        let mut last_returned = 0;
        for call in replay.calls().take_while(|call| !call.in_flight()) {
            last_returned = call.origin;
            for data in call.data.iter().filter(|data| data.is_result() && checked.logs.contains_key(&Id(data.object)))
            {
                latest.insert(Id(data.object), data.payload().clone());
            }
        }
        let failed_call =
            if outcome == Outcome::Passed { None } else { outcome.failed_call().or(Some(last_returned + 1)) };
        let mut logs = Vec::new();
        for (log, payload) in latest {
            logs.push((checked.logs[&log].clone(), Log::read(&replay.contents().read(&payload)?)));
        }
        let reports = logs.iter().flat_map(|(_, log)| &log.reports);
        let cut_loops = reports.filter(|report| report.kind == LOOP_CUT).copied().collect();
        let run = Run { checked, replay, outcome, failed_call, cut_loops };
        for (kernel, log) in logs {
            self.logs.entry(kernel).or_default().add(log, run.good_launches());
        }
        Ok(run)
    }
}

/// Takes the checks off what failed with them. Returns whether there was any such thing.
fn retreat(programs: &mut Programs, run: &Run) -> bool {
    if run.outcome == Outcome::Stopped {
        return false;
    }
    for report in &run.cut_loops {
        let Some((index, kernel)) = run.checked.launches.get(report.launch).map(|launch| &launch.kernel) else {
            continue;
        };
        let program = &mut programs.all[*index];
        let site = program.checked.as_ref().ok().and_then(|checked| checked.sites.get(report.object));
        program
            .cut_loops
            .extend(site.and_then(|site| site.location.line(&program.units)).map(|line| (kernel.clone(), line)));
        program.failed_kernels.insert(kernel.clone(), "the driver ends its loops early, and so its checks too".into());
    }
    if !run.cut_loops.is_empty() {
        return true;
    }
    let Some(failed_call) = run.failed_call else { return false };
    let mut has_retreated = false;
    for call in run.replay.calls().filter(|call| !call.succeeded()) {
        if let Some(&program) = run.checked.builds.get(&call.origin)
            && programs.all[program].checked.is_ok()
        {
            programs.all[program].checked = Err(format!("it does not build with its checks: {}", why_not_built(&call)));
            has_retreated = true;
        }
    }
    let launch = run.checked.launches.iter().find(|launch| launch.calls.contains(&failed_call));
    if let Some(launch) = launch
        && launch.obstacle.is_none()
        && launch.fits_device
        && !run.checked.builds.contains_key(&failed_call)
    {
        let call = run.replay.calls().find(|call| call.origin == failed_call).unwrap_or_default();
        let reason = match run.outcome {
            Outcome::Hung => "it does not end in time with its checks".into(),
            Outcome::Crashed => "it crashes with its checks".into(),
            Outcome::Skipped(_) => format!(
                "its launch cannot be replayed: {}",
                cltrace_proto::text::line(call.facts().unreplayable.as_bytes())
            ),
            _ => {
                let status = if call.succeeded() { call.facts().execution_status } else { call.status.unwrap_or(0) };
                format!("with its checks, {} gives {}", call.api().name(), status_name(status))
            }
        };
        programs.all[launch.kernel.0].failed_kernels.insert(launch.kernel.1.clone(), reason);
        has_retreated = true;
    }
    has_retreated
}

fn why_not_built(build: &Call) -> String {
    match (build.status, BuildError::first_in(&build.facts().build_log)) {
        (None, _) => "the compiler crashes or hangs".into(),
        (_, Some(error)) => error.message,
        (Some(status), None) => status_name(status).to_string(),
    }
}
