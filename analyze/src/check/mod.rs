//! Finds faults in a trace without running anything.
//!
//! `rules` lists the rules that judge one call. `unwritten`, `order`, `host` and `failures` follow
//! what takes several calls to see. No contents are read.

mod access;
mod arguments;
mod build;
mod clocks;
mod failures;
mod features;
mod groups;
mod host;
mod images;
mod lifetimes;
mod limits;
mod objects;
mod order;
pub mod profiles;
mod report;
mod rules;
mod subject;
mod touch;
mod unwritten;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::ending::How;
use cltrace_proto::state::{Detail, State};
use cltrace_proto::{Api, Call, Device, Param, text};

use crate::source::Signatures;
use crate::{Finding, Findings, Result};
use report::{Rank, Report};
use rules::Class;
use subject::{Source, Subject};

/// After this many calls, what is known of dead objects is dropped.
const FORGET_EVERY: u64 = 1 << 16;

/// The trace's faults on a device. Without one they are those on the recorded device, and what
/// exceeds the specification's minimums is noted.
pub fn check(trace: &Trace, device: Option<&Device>) -> Result<Findings> {
    let mut state = State::default();
    let mut signatures = Signatures::default();
    let mut checker =
        Checker { target: device, minimum: device.is_none().then(profiles::minimum), ..Checker::default() };
    let unknown = Device::default();
    for mut call in trace.calls() {
        // A replay did not make these calls.
        if call.facts().missing == 0 && (!trace.is_replay() || call.facts().unreplayable.is_empty()) {
            signatures.complete(&state, &mut call);
            let source = Source::of(&call, &state, &mut signatures);
            let recorded = Subject::new(&state, &call, &source, device_of(trace, &state, &call).unwrap_or(&unknown));
            let refusal = call.status.filter(|&status| status != 0);
            let quotes = checker.report.wants_lines() && checker.unwritten.unseen.wants_lines();
            checker.look_at(&Subject { is_recorded: true, quotes, refusal, log: &call.facts().build_log, ..recorded });
        }
        state.apply(&call);
        checker.follow_objects(&call, &state);
    }
    let gaps =
        trace.remarks().iter().filter(|remark| remark.incomplete).map(|remark| text::line(remark.text.as_bytes()));
    let incomplete = trace.shortfall().into_iter().chain(gaps.take(8)).collect();
    Ok(Findings { incomplete, ..checker.finish(trace, &state) })
}

/// Why a device answers a call with this error, where a rule can tell. `state` is that before the call.
pub fn why_refused(state: &State, call: &Call, status: i32, device: &Device, build_log: &[u8]) -> Option<Finding> {
    let source = Source::of(call, state, &mut Signatures::default());
    let subject = Subject::new(state, call, &source, device);
    let is_recorded = call.status == Some(status);
    let refusal = Some(status).filter(|&status| status != 0);
    rules::cause(&Subject { is_recorded, refusal, log: build_log, ..subject })
}

/// The device that a call went to: its queue's, or the first of its program or context.
fn device_of<'t>(trace: &'t Trace, state: &State, call: &Call) -> Option<&'t Device> {
    let find = || {
        let program = state.program(state.kernel_of(call).map_or(call.id(Param::program), |kernel| kernel.program));
        let context = program
            .map(|p| p.context)
            .or(state.mem(call.id(Param::mem)).map(|m| m.context))
            .unwrap_or(call.id(Param::context));
        let first = state
            .object(context)
            .and_then(|object| if let Detail::Context(all) = &object.detail { all.first().copied() } else { None });
        let named = call.id(Param::device).non_null().or(call.get(Param::devices).objects().next());
        trace.device_by_id(state.queue(call.id(Param::queue)).map(|queue| queue.device).or(named).or(first)?)
    };
    (trace.devices().len() > 1).then(find).flatten().or(trace.device())
}

#[derive(Default)]
struct Checker<'a> {
    target: Option<&'a Device>,
    minimum: Option<Device>,
    failures: failures::Failures,
    host: host::HostMemory,
    order: order::Order,
    unwritten: unwritten::Unwritten,
    report: Report,
}

impl Checker<'_> {
    fn look_at(&mut self, recorded: &Subject) {
        let touches = touch::touches(recorded);
        let follows = self.failures.follow(recorded, &touches);
        match recorded.refusal {
            Some(_) if follows => {}
            Some(status) => match rules::cause(recorded) {
                // Nobody probes with a dead handle.
                Some(cause) if cause.kind == "use-after-release" => self.report.add(cause, true),
                cause => self.failures.add(recorded, status, &touches, cause, &mut self.report),
            },
            None => {
                self.apply_rules(recorded);
                let found =
                    touches.iter().flat_map(|touch| access::RULES.iter().filter_map(|rule| rule(recorded, touch)));
                // Few drivers act on a buffer's flags, so any other fault is the likelier cause.
                let rank =
                    |found: &Finding| if found.kind == "access-against-flags" { Rank::Tolerated } else { Rank::Fault };
                found.for_each(|found| self.report.add_ranked(rank(&found), found));
            }
        }
        self.unwritten.command(recorded, &touches, &mut self.report);
        self.host.call(recorded, &touches, &mut self.report);
        self.order.call(recorded, &touches, &mut self.report);
    }

    /// For a call that the recorded device took, or never returned from.
    fn apply_rules(&mut self, recorded: &Subject) {
        let call = recorded.call;
        let is_same = self.target.is_none_or(|target| call.in_flight() && target.is_same_as(recorded.device));
        let target =
            Subject { device: self.target.unwrap_or(recorded.device), is_recorded: is_same, log: &[], ..*recorded };
        for rule in rules::for_function(call.api()) {
            let found = rules::apply(rule, &target);
            let is_tolerated =
                || call.succeeded() && target.device.is_same_as(recorded.device) && (rule.apply)(recorded).is_some();
            match (found, rule.class) {
                (Some(found), Class::Limit) if is_tolerated() => {
                    let found = found.detail("this device took the call all the same; others enforce their limit");
                    self.report.add_ranked(Rank::Tolerated, found);
                }
                (Some(found), class) if class == Class::Misuse || !is_tolerated() => {
                    // A program with a cache of its own would have built the source for the other device.
                    self.report.add(found, call.facts().recipe.is_none() || !call.succeeded());
                }
                (_, Class::Misuse) => {}
                _ => {
                    let weakest = self.minimum.as_ref().map(|device| Subject { device, is_recorded: false, ..target });
                    weakest
                        .and_then(|s| rules::apply(rule, &s))
                        .into_iter()
                        .for_each(|note| self.report.add_ranked(Rank::Portability, note));
                }
            }
        }
        let is_other_driver = || target.device.get("CL_PLATFORM_NAME") != recorded.device.get("CL_PLATFORM_NAME");
        if call.api() == Api::clCreateProgramWithBinary && call.succeeded() && is_other_driver() {
            let found = build::foreign_binary(&target, &format!("but is for {}", recorded.device.label()));
            self.report.add(found.at(call, recorded.state), call.facts().recipe.is_none());
        }
    }

    /// Takes a call that has been applied, and forgets what it has destroyed.
    fn follow_objects(&mut self, call: &Call, state: &State) {
        if call.result != 0 || call.api() == Api::clReleaseMemObject || call.api().function().unreplayable.is_some() {
            self.unwritten.follow_objects(call, state);
            self.host.follow_objects(call, state, &mut self.report);
        }
        if call.number.is_multiple_of(FORGET_EVERY) {
            self.unwritten.forget_dead(state);
            self.order.forget_dead(state);
        }
    }

    fn finish(mut self, trace: &Trace, state: &State) -> Findings {
        let ending =
            trace.ending().filter(|_| trace.known_damage().is_none()).map(|ending| (ending.how(), ending.code));
        let has_exited = ending == Some((How::Exited, 0));
        let has_failed = !has_exited && matches!(ending, Some((How::Exited | How::Signalled | How::Hung, _)));
        self.failures.finish(!has_failed, &mut self.report);
        self.unwritten.finish(!has_exited, &mut self.report);
        self.order.finish(state, has_exited, &mut self.report);
        if has_exited {
            self.host.finish(state, &mut self.report);
            lifetimes::leaks(state).into_iter().for_each(|note| self.report.add(note, false));
        }
        lifetimes::crash_after_release(trace, state).into_iter().for_each(|note| self.report.add(note, false));
        self.report.finish()
    }
}
