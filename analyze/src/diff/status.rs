//! Compares how two paired calls came out.

use cltrace_proto::api::status_name;
use cltrace_proto::cl::*;
use cltrace_proto::{Api, Call, Id, Param, text};

use super::What;
use super::causes::{Cause, Root};
use super::walk::Walk;
use crate::source::BuildError;
use crate::{Finding, check};

/// How much of a build log a finding quotes.
const LOG_LINES: usize = 6;
const LOG_LINE_BYTES: usize = 240;

/// Whether the call asks something that depends on the device, or on timing.
fn is_device_matter(call: &Call, statuses: [i32; 2]) -> bool {
    use Api::*;
    match call.api() {
        clGetPlatformIDs | clGetPlatformInfo | clGetDeviceIDs | clGetDeviceInfo | clGetSupportedImageFormats => true,
        clGetKernelArgInfo | clGetExtensionFunctionAddress | clGetExtensionFunctionAddressForPlatform => true,
        clUnloadCompiler | clUnloadPlatformCompiler => true,
        api => {
            api.is_query()
                && statuses.iter().any(|status| matches!(*status, CL_INVALID_VALUE | CL_PROFILING_INFO_NOT_AVAILABLE))
        }
    }
}

/// The lines of a build log from its first error on.
fn log_excerpt(log: &[u8]) -> Vec<String> {
    let lines = || log.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii_end).filter(|line| !line.is_empty());
    let first_error = lines().position(|line| line.windows(5).any(|word| word.eq_ignore_ascii_case(b"error")));
    let shown = lines().skip(first_error.unwrap_or(0)).take(LOG_LINES);
    shown.map(|line| text::line(&line[..line.len().min(LOG_LINE_BYTES)])).collect()
}

/// The status of the call, or of its command where that failed later.
fn outcome(call: &Call) -> Option<i32> {
    call.status.map(|status| if status == 0 { call.facts().execution_status.min(0) } else { status })
}

impl Walk<'_> {
    /// Returns the cause for which the call did not do the same in both runs, if it did not.
    pub fn compare_statuses(&mut self, a: &Call, b: &Call) -> Option<Cause> {
        if a.status == b.status && a.facts.is_none() && b.facts.is_none() {
            return None;
        }
        let cause = self.not_made(a, [a, b]).or_else(|| self.other_status([a, b]))?;
        self.break_objects(a, cause);
        Some(cause)
    }

    /// Takes note of what a replay adapted or left out.
    fn not_made(&mut self, call: &Call, pair: [&Call; 2]) -> Option<Cause> {
        let mut cause = None;
        let traces = self.traces;
        for side in (0..2).filter(|&side| traces[side].is_replay()) {
            let facts = pair[side].facts();
            for adaptation in &facts.adaptations {
                let note = self.at(Finding::new("adapted", text::line(adaptation.as_bytes())), call);
                let message = note.message.clone();
                self.note(note, |known| known.message == message);
            }
            if !facts.unreplayable.is_empty() {
                self.count_skipped(call, &text::line(facts.unreplayable.as_bytes()));
                cause = Some(Cause::LeftOut);
            } else if facts.missing != 0 && pair[1 - side].facts().missing == 0 {
                let missing = Id(facts.missing);
                if let Some(known) = self.flow.why_broken(missing) {
                    cause = Some(self.causes.fold(known));
                    continue;
                }
                let does_work = call.succeeded() && !call.api().is_query() && call.api().reference_change() == 0;
                if does_work {
                    self.count_skipped(call, &format!("there is no {missing}"));
                }
                cause = Some(Cause::LeftOut);
            }
        }
        cause
    }

    fn count_skipped(&mut self, call: &Call, reason: &str) {
        self.skipped_calls += 1;
        if self.first_skipped.is_none() {
            self.first_skipped = Some(format!("call {}, {}: {reason}", self.numbering.of(call), call.api().name()));
        }
    }

    fn other_status(&mut self, pair: [&Call; 2]) -> Option<Cause> {
        let [call, _] = pair;
        let statuses = [outcome(pair[0])?, outcome(pair[1])?];
        if statuses[0] == statuses[1] {
            return None;
        }
        if let Some(cause) = self.flow.broken_input(call, &self.state) {
            return Some(self.causes.fold(cause));
        }
        let names = statuses.map(status_name);
        if is_device_matter(call, statuses) {
            let note = Finding::new("query-differs", "the drivers do not answer the same queries");
            self.note(Finding { statuses: Some(names), runs: Some(self.sides()), ..self.at(note, call) }, |_| true);
            return None;
        }
        let side = usize::from(statuses[1] != 0);
        let kernel = self.state.kernel_of(call).map_or("", |kernel| &kernel.name);
        let build_log = &pair[side].facts().build_log;
        let log = log_excerpt(build_log);
        // Whole logs never repeat, since they name a temporary file.
        let error = BuildError::first_in(build_log).map(|error| error.message).unwrap_or_default();
        let identity = format!("{} {statuses:?} {kernel} {} {error}", call.function, call.int(Param::index));
        // After a fault in a kernel, some drivers refuse every later call with the same status.
        let is_sticky =
            matches!(statuses[side], CL_OUT_OF_RESOURCES | CL_INVALID_COMMAND_QUEUE) && !call.api().is_launch();
        let same_status =
            |root: &Root| is_sticky && matches!(root.difference.what, What::Status(known) if known == statuses);
        let repeated = self.causes.roots.iter().position(same_status).map(Cause::Found);
        if let Some(cause) = self.causes.repeated(&identity).or(repeated) {
            return Some(self.causes.fold(cause));
        }
        let finding =
            Finding { statuses: Some(names), runs: Some(self.sides()), ..self.refusal(pair, statuses, side, log) };
        let what = if call.api().is_build() { What::Build(statuses) } else { What::Status(statuses) };
        Some(self.causes.add(Root::new(finding, Some(call.api()), what, identity)))
    }

    /// Says that the device of `side` refused the call, and why if a rule knows.
    fn refusal(&self, pair: [&Call; 2], statuses: [i32; 2], side: usize, log: Vec<String>) -> Finding {
        let call = pair[0];
        let facts = pair[side].facts();
        let device = self.traces[side].device();
        let why =
            device.and_then(|device| check::why_refused(&self.state, call, statuses[side], device, &facts.build_log));
        let name = call.api().name();
        let on = self.device_name(side);
        let status = status_name(statuses[side]);
        let finding = why.unwrap_or_else(|| match self.state.kernel_of(call) {
            _ if facts.unavailable => Finding::new("status-differs", format!("the driver of {on} lacks {name}")),
            _ if call.api().is_build() => {
                let program = self.state.describe(call.id(Param::program).non_null().unwrap_or(Id(call.result)));
                let message = format!("{name} of {program} fails with {status} on {on}");
                Finding { details: log, ..Finding::new("build-failed", message) }
            }
            Some(kernel) if call.api().is_launch() => {
                let verb = if pair[side].succeeded() { "ends with" } else { "is refused with" };
                Finding::new("status-differs", format!("kernel `{}` {verb} {status} on {on}", kernel.name))
            }
            _ => Finding::new("status-differs", format!("{name} fails with {status} on {on}")),
        });
        let mut finding = Finding { device: device.map(|device| device.label()), ..self.at(finding, call) };
        if side == 1 && self.keeps_first_devices_limit(call, finding.kind) {
            self.asked.qualify(&mut finding);
        }
        finding
    }

    /// Whether the first trace's device took the call, and has no fault of this kind to find in it.
    fn keeps_first_devices_limit(&self, call: &Call, kind: &str) -> bool {
        let Some(device) = self.traces[0].device() else { return false };
        let fault = check::why_refused(&self.state, call, CL_SUCCESS, device, &[]);
        call.succeeded() && fault.is_none_or(|fault| fault.kind != kind)
    }
}
