//! Finds faults in a trace without running anything.
//!
//! `rules` lists the rules that judge one call. The fields of `Checker` follow
//! what takes several calls to see. No contents are read.

mod access;
mod aliases;
mod arguments;
mod asked;
mod build;
mod clocks;
mod failures;
mod features;
mod flushes;
mod groups;
mod growth;
mod host;
mod images;
mod lifetimes;
mod limits;
mod objects;
mod order;
mod pointers;
pub mod profiles;
mod report;
mod rules;
mod subject;
mod svm;
#[cfg(test)]
mod tests;
mod threads;
mod touch;
mod unknown;
mod unwritten;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::ending::How;
use cltrace_proto::state::{Detail, State};
use cltrace_proto::{Api, Call, Device, Id, Param};

use crate::source::Signatures;
use crate::{Finding, Findings, Result, trace};
pub(crate) use asked::AskedLimits;
use report::{Rank, Report};
use rules::{Class, Rule};
use subject::{Source, Subject};
use touch::Touch;
pub(crate) use unknown::UnknownCalls;

/// After this many calls, what is known of dead objects is dropped.
const FORGET_EVERY: u64 = 1 << 16;
/// How many of the capture's remarks on what it missed are passed on.
pub(crate) const MAX_GAPS: usize = 8;

/// The trace's faults on a device. Without one they are those on the recorded device, and what
/// exceeds the specification's minimums is noted.
pub fn check(trace: &Trace, device: Option<&Device>) -> Result<Findings> {
    let mut signatures = Signatures::default();
    let mut checker = Checker { target: device, ..Checker::default() };
    if device.is_none() {
        checker.minimum = Some(profiles::minimum());
    }
    let mut unknown = UnknownCalls::default();
    let unknown_device = Device::default();
    let state = trace::walk(trace, u64::MAX, |state, call| {
        checker.follow_objects(state, call);
        unknown.follow(call);
        if was_made(trace, call) {
            let source = Source::of(call, state, &mut signatures);
            let device = device_of(trace, state, call).unwrap_or(&unknown_device);
            checker.look_at(&Subject {
                is_recorded: true,
                quotes_source: checker.report.wants_lines() && checker.unwritten.unseen.wants_lines(),
                refusal: call.status.filter(|&status| status != 0),
                log: &call.facts().build_log,
                ..Subject::new(state, call, &source, device)
            });
        }
        Ok(())
    })?;
    let mut findings = checker.finish(trace, &state);
    findings.incomplete.extend(trace.shortfall());
    findings.incomplete.extend(trace.gaps().take(MAX_GAPS));
    unknown.cast_doubt(&mut findings);
    Ok(findings)
}

/// Why a device answers a call with this error, where a rule can tell. `state` is that before the call.
pub fn why_refused(state: &State, call: &Call, status: i32, device: &Device, build_log: &[u8]) -> Option<Finding> {
    let source = Source::of(call, state, &mut Signatures::default());
    rules::cause(&Subject {
        is_recorded: call.status == Some(status),
        refusal: if status == 0 { None } else { Some(status) },
        log: build_log,
        ..Subject::new(state, call, &source, device)
    })
}

/// A replay also lists the calls that it had to skip.
fn was_made(trace: &Trace, call: &Call) -> bool {
    let facts = call.facts();
    facts.missing == 0 && (!trace.is_replay() || facts.unreplayable.is_empty())
}

/// The device that a call went to.
fn device_of<'t>(trace: &'t Trace, state: &State, call: &Call) -> Option<&'t Device> {
    if trace.devices().len() > 1
        && let Some(id) = device_id_of(state, call)
        && let Some(device) = trace.device_by_id(id)
    {
        return Some(device);
    }
    trace.device()
}

/// The device of the call's queue, or one that the call names, or else the first of its context.
fn device_id_of(state: &State, call: &Call) -> Option<Id> {
    if let Some(queue) = state.queue(call.id(Param::queue)) {
        return Some(queue.device);
    }
    let named = call.id(Param::device).non_null().or(call.get(Param::devices).objects().next());
    if named.is_some() {
        return named;
    }
    let program = state.kernel_of(call).map_or(call.id(Param::program), |kernel| kernel.program);
    let context = if let Some(program) = state.program(program) {
        program.context
    } else if let Some(mem) = state.mem(call.id(Param::mem)) {
        mem.context
    } else {
        call.id(Param::context)
    };
    match &state.object(context)?.detail {
        Detail::Context(devices) => devices.first().copied(),
        _ => None,
    }
}

#[derive(Default)]
struct Checker<'a> {
    /// The device to check against, where that is not the recorded one.
    target: Option<&'a Device>,
    /// Without a target: the weakest device that the specification allows.
    minimum: Option<Device>,
    aliases: aliases::Aliases,
    asked: AskedLimits,
    failures: failures::Failures,
    flushes: flushes::Flushes,
    growth: growth::Growth,
    host: host::HostMemory,
    order: order::Order,
    threads: threads::Threads,
    unfetched: svm::UnfetchedResult,
    unwritten: unwritten::Unwritten,
    report: Report,
}

impl Checker<'_> {
    fn follow_objects(&mut self, state: &State, call: &Call) {
        if call.number.is_multiple_of(FORGET_EVERY) {
            self.unwritten.forget_dead(state);
            self.order.forget_dead(state);
            self.aliases.forget_dead(state);
            self.flushes.forget_dead(state);
            self.growth.forget_dead(state);
            self.threads.forget_dead(state);
        }
        self.aliases.follow_objects(call);
        self.unwritten.follow_objects(call);
        self.host.follow_objects(state, call, &mut self.report);
    }

    fn look_at(&mut self, recorded: &Subject) {
        let touches = touch::touches(recorded);
        let is_consequence = self.failures.follow(recorded, &touches);
        if !is_consequence {
            match recorded.refusal {
                Some(status) => self.failures.add(recorded, status, &touches, &mut self.report),
                None => self.apply_rules(recorded, &touches),
            }
        }
        self.asked.follow(recorded.state, recorded.call);
        self.unwritten.command(recorded, &touches, &mut self.report);
        self.host.call(recorded, &touches, &mut self.report);
        self.order.call(recorded, &touches, &mut self.report);
        self.aliases.command(recorded, &touches, &mut self.report);
        self.threads.call(recorded, &mut self.report);
        self.flushes.call(recorded.call, recorded.state);
        self.growth.call(recorded, &touches);
        self.unfetched.call(recorded, &touches);
    }

    /// For a call that the recorded device took, or never returned from.
    fn apply_rules(&mut self, recorded: &Subject, touches: &[Touch]) {
        let call = recorded.call;
        let target = Subject {
            device: self.target.unwrap_or(recorded.device),
            is_recorded: self.target.is_none_or(|target| call.in_flight() && target.is_same_as(recorded.device)),
            log: &[],
            ..*recorded
        };
        for rule in rules::for_function(call.api()) {
            self.apply_rule(rule, recorded, &target);
        }
        if call.api() == Api::clCreateProgramWithBinary
            && call.succeeded()
            && target.device.get("CL_PLATFORM_NAME") != recorded.device.get("CL_PLATFORM_NAME")
        {
            let finding = build::foreign_binary(&target, &format!("but is for {}", recorded.device.label()));
            self.report.add(rank_on_target(call), finding.at(call, recorded.state));
        }
        for touch in touches {
            for (rank, rule) in access::RULES {
                if let Some(finding) = rule(recorded, touch) {
                    self.report.add(rank, finding);
                }
            }
        }
    }

    fn apply_rule(&mut self, rule: &Rule, recorded: &Subject, target: &Subject) {
        let Some(mut finding) = rules::apply(rule, target) else {
            self.note_portability(rule, target);
            return;
        };
        let call = recorded.call;
        let is_broken_in_recording = (rule.apply)(recorded).is_some();
        let is_tolerated = is_broken_in_recording && call.succeeded() && target.device.is_same_as(recorded.device);
        match rule.class {
            Class::Limit if is_tolerated => {
                let finding = finding.detail("this device took the call all the same; others enforce their limit");
                self.report.add(Rank::Tolerated, finding);
            }
            Class::Support if is_tolerated => self.note_portability(rule, target),
            Class::Misuse | Class::Limit | Class::Support => {
                if !is_broken_in_recording {
                    self.asked.qualify(&mut finding);
                }
                self.report.add(rank_on_target(call), finding);
            }
        }
    }

    /// Notes what the recorded device allows but the specification does not guarantee.
    fn note_portability(&mut self, rule: &Rule, target: &Subject) {
        let Some(minimum) = &self.minimum else { return };
        if rule.class == Class::Misuse {
            return;
        }
        let on_minimum = Subject { device: minimum, is_recorded: false, ..*target };
        // A program that asks for a limit and keeps to the answer relies on no guarantee.
        if let Some(note) = rules::apply(rule, &on_minimum)
            && !self.asked.has_asked_about(&note)
        {
            self.report.add(Rank::Portability, note);
        }
    }

    fn finish(mut self, trace: &Trace, state: &State) -> Findings {
        // The ending of a damaged trace may be far from its last readable call.
        let ending = if trace.known_damage().is_none() { trace.ending() } else { None };
        let (ended_well, ended_badly) = match ending.map(|ending| (ending.how(), ending.code)) {
            Some((How::Exited, 0)) => (true, false),
            Some((How::Exited | How::Signalled | How::Hung, _)) => (false, true),
            Some((How::Stopped | How::Unknown, _)) | None => (false, false),
        };
        self.failures.finish(ended_badly, &mut self.report);
        self.unwritten.finish(ended_well, &mut self.report);
        let is_killed = ending.is_some_and(|ending| matches!(ending.how(), How::Signalled | How::Hung));
        let killed_after = if is_killed { Some(trace.call_count()) } else { None };
        self.flushes.finish(state, killed_after, &mut self.report);
        self.growth.finish(state, &mut self.report);
        self.unfetched.finish(state, ended_well, &mut self.report);
        self.order.finish(state, ended_well, &mut self.report);
        self.host.finish(state, ended_well, &mut self.report);
        if ended_well && let Some(note) = lifetimes::leaks(state) {
            self.report.add(Rank::Note, note);
        }
        if let Some(note) = lifetimes::crash_after_release(trace, state) {
            self.report.add(Rank::Note, note);
        }
        self.report.finish()
    }
}

/// A program that loads a binary from its own cache would have built the source for another device.
fn rank_on_target(call: &Call) -> Rank {
    let is_cached_binary = call.facts().recipe.is_some() && call.succeeded();
    if is_cached_binary { Rank::Note } else { Rank::Fault }
}
