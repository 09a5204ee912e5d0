//! Follows each failed call, to tell an error that the program ignored or died of from one that it
//! handled or was probing for.

use std::collections::VecDeque;

use cltrace_proto::api::{Role, status_name};
use cltrace_proto::cl::*;
use cltrace_proto::{Api, Call, Id, Kind, Param};

use super::report::{Rank, Report};
use super::rules;
use super::subject::Subject;
use super::touch::Touch;
use crate::Finding;

/// How many failures are followed at a time.
const MAX_OPEN: usize = 16;
/// For this many calls after a failure, a NULL handle is taken for the one that it returned.
const NULL_REACH: u64 = 256;
/// A program that ends well after more errors than this was testing for them.
const MAX_ACCIDENTS: u64 = 2;

#[derive(Default)]
pub struct Failures {
    open: VecDeque<Failure>,
    count: u64,
}

struct Failure {
    call: u64,
    api: Api,
    status: i32,
    target: Target,
    kernel: Option<String>,
    /// The memory that it should have written.
    unwritten: Vec<Id>,
    /// The kinds of object that it and its consequences should have created.
    uncreated: Vec<Kind>,
    /// Why it failed, where a rule knows.
    cause: Option<Finding>,
    outcome: Outcome,
    /// How many later calls fail because of it.
    consequences: u64,
}

/// What a call acts on.
#[derive(PartialEq)]
struct Target {
    object: Id,
    argument_index: u64,
}

/// What the program has done since a failure.
#[derive(PartialEq)]
enum Outcome {
    /// No command has succeeded.
    Stopped,
    WentOn,
    /// It got the same done in another way.
    Handled,
    /// It made this call, which relies on the failed one.
    Ignored {
        call: u64,
        api: Api,
    },
}

impl Failures {
    /// Returns whether the call goes wrong only because an earlier one did.
    pub fn follow(&mut self, subject: &Subject, touches: &[Touch]) -> bool {
        let call = subject.call;
        if call.api().is_query() && !is_search(call.api()) {
            return false;
        }
        let mut is_consequence = false;
        for failure in self.open.iter_mut().rev() {
            if !is_consequence && failure.is_relied_on(subject, touches) {
                is_consequence = failure.follow_dependent_call(subject);
            } else if call.succeeded() {
                failure.follow_success(subject, touches);
            }
        }
        is_consequence
    }

    pub fn add(&mut self, subject: &Subject, status: i32, touches: &[Touch], report: &mut Report) {
        let api = subject.call.api();
        let cause = rules::cause(subject);
        if is_probe(api) {
            if let Some(cause) = cause.filter(is_dead_handle) {
                report.add(Rank::Fault, cause);
            }
            return;
        }
        if !found_nothing(api, status) {
            self.count += 1;
        }
        if self.open.len() == MAX_OPEN
            && let Some(oldest) = self.open.pop_front()
        {
            oldest.conclude(false, false, report);
        }
        let written = touches.iter().filter(|touch| touch.access.writes);
        self.open.push_back(Failure {
            call: subject.call.number,
            api,
            status,
            target: Target::of(subject.call),
            kernel: subject.kernel.map(|kernel| kernel.name.clone()),
            unwritten: written.map(|touch| touch.access.root).collect(),
            uncreated: Vec::from_iter(created_kind(api)),
            cause,
            outcome: Outcome::Stopped,
            consequences: 0,
        });
    }

    pub fn finish(self, ended_badly: bool, report: &mut Report) {
        for failure in self.open {
            failure.conclude(ended_badly, self.count <= MAX_ACCIDENTS, report);
        }
    }
}

impl Target {
    fn of(call: &Call) -> Self {
        let object = if call.api().reference_change() == 0 {
            [Param::kernel, Param::program, Param::mem].into_iter().find_map(|parameter| call.id(parameter).non_null())
        } else {
            call.uses().next()
        };
        Self { object: object.unwrap_or_default(), argument_index: call.int(Param::index) }
    }
}

/// Queries fail all the time, by design: that is how a program finds out what there is.
fn is_probe(api: Api) -> bool {
    api.is_query() && api != Api::clGetEventProfilingInfo && !is_search(api)
}

/// Whether the function looks for platforms or devices.
fn is_search(api: Api) -> bool {
    matches!(api, Api::clGetPlatformIDs | Api::clGetDeviceIDs | Api::clCreateContextFromType)
}

/// The specification has no empty answer to a search: these errors stand for it.
fn found_nothing(api: Api, status: i32) -> bool {
    is_search(api) && matches!(status, CL_DEVICE_NOT_FOUND | CL_PLATFORM_NOT_FOUND_KHR)
}

/// No program passes a released handle to find out what happens, so this is a fault whatever follows.
fn is_dead_handle(cause: &Finding) -> bool {
    cause.kind == "use-after-release"
}

fn created_kind(api: Api) -> Option<Kind> {
    match api.function().returns {
        Role::Handle(kind) => Some(kind),
        _ => None,
    }
}

/// Whether the call is given NULL where it needs an object of this kind.
fn is_given_null(subject: &Subject, kind: Kind) -> bool {
    let call = subject.call;
    if call.status == Some(kind.invalid_status())
        && call.parameters().any(|(parameter, value)| parameter.role == Role::Handle(kind) && value.is_null())
    {
        return true;
    }
    // NULL is a legal value for a kernel's pointer, so no status shows this case.
    if kind != Kind::Mem || call.api() != Api::clSetKernelArg {
        return false;
    }
    let index = call.int(Param::index) as usize;
    let Some(parameter) = subject.kernel.and_then(|kernel| kernel.parameter(index)) else { return false };
    let value = call.get(Param::value);
    let is_null = value.object().is_null() && value.bytes().iter().all(|&byte| byte == 0);
    is_null && matches!(parameter.address_qualifier, CL_KERNEL_ARG_ADDRESS_GLOBAL | CL_KERNEL_ARG_ADDRESS_CONSTANT)
}

impl Failure {
    /// Takes a call that relies on the failed one, and returns whether it goes wrong for that reason.
    fn follow_dependent_call(&mut self, subject: &Subject) -> bool {
        let call = subject.call;
        if !matches!(self.outcome, Outcome::Ignored { .. }) {
            self.outcome = Outcome::Ignored { call: call.number, api: call.api() };
        }
        // The program's count of references is right, even if a driver takes this release for one too many.
        let pairs_with_retain = self.is_retain() && call.api().reference_change() < 0;
        let fails_too = subject.refusal.is_some() && !self.is_tried_again(subject);
        if !pairs_with_retain && !fails_too {
            return false;
        }
        self.consequences += 1;
        if let Some(kind) = created_kind(call.api())
            && !self.uncreated.contains(&kind)
        {
            self.uncreated.push(kind);
        }
        true
    }

    /// Takes a successful call that does not rely on the failed one.
    fn follow_success(&mut self, subject: &Subject, touches: &[Touch]) {
        if !matches!(self.outcome, Outcome::Stopped | Outcome::WentOn) {
            return;
        }
        let had_output = !self.unwritten.is_empty();
        for touch in touches.iter().filter(|touch| touch.access.writes) {
            self.unwritten.retain(|&id| id != touch.access.root);
        }
        let is_output_replaced = had_output && self.unwritten.is_empty();
        // A program that gives up may still unmap its memory.
        let is_unmap = !subject.call.get(Param::mapping).is_null();
        if is_output_replaced || self.is_tried_again(subject) {
            self.outcome = Outcome::Handled;
        } else if subject.call.api().is_launch() || (!touches.is_empty() && !is_unmap) {
            self.outcome = Outcome::WentOn;
        }
    }

    fn is_retain(&self) -> bool {
        self.api.reference_change() > 0
    }

    fn is_tried_again(&self, subject: &Subject) -> bool {
        let call = subject.call;
        let api = call.api();
        if self.api.is_launch() {
            api.is_launch() && subject.kernel.map(|kernel| &kernel.name) == self.kernel.as_ref()
        } else if self.api.is_build() {
            api.is_build()
        } else if is_search(self.api) {
            // Whoever creates an object has found a device.
            api == self.api || api == Api::clGetDeviceIDs || call.result != 0
        } else if let Some(kind) = created_kind(self.api) {
            created_kind(api) == Some(kind)
        } else {
            api == self.api && Target::of(call) == self.target
        }
    }

    fn is_relied_on(&self, subject: &Subject, touches: &[Touch]) -> bool {
        let call = subject.call;
        if call.number - self.call < NULL_REACH {
            if self.uncreated.iter().any(|&kind| is_given_null(subject, kind)) {
                return true;
            }
            if created_kind(self.api).is_some() {
                return false;
            }
        }
        if self.api.is_build() {
            let latest_build = subject.state.program(self.target.object).and_then(|program| program.build.as_ref());
            return matches!(call.api(), Api::clCreateKernel | Api::clCreateKernelsInProgram)
                && call.id(Param::program) == self.target.object
                && latest_build.is_some_and(|build| build.call == self.call);
        }
        if self.outcome == Outcome::Handled {
            return false;
        }
        if self.is_retain() {
            return !self.is_tried_again(subject) && call.uses().any(|id| id == self.target.object);
        }
        if self.api == Api::clSetKernelArg {
            return call.api().is_launch() && call.id(Param::kernel) == self.target.object;
        }
        let reads_output = |touch: &Touch| touch.access.reads && self.unwritten.contains(&touch.access.root);
        call.succeeded() && !self.is_tried_again(subject) && touches.iter().any(reads_output)
    }

    /// `is_accident`: the program has had too few errors to have been testing for them.
    fn conclude(self, ended_badly: bool, is_accident: bool, report: &mut Report) {
        let Some(rank) = self.rank(ended_badly, is_accident) else { return };
        let sequel = match self.outcome {
            Outcome::Ignored { call, api } => {
                format!("the program goes on to {} at call {call} as if it had worked", api.name())
            }
            Outcome::Stopped => "the program does no more work after it".into(),
            Outcome::WentOn => "the program goes on without it".into(),
            Outcome::Handled => "the program then gets it done in another way".into(),
        };
        let function = self.api.name();
        let story = format!("{function} returned {}, and {sequel}", status_name(self.status));
        let finding = match self.cause {
            Some(cause) => cause.detail(story),
            None => {
                let kind =
                    if matches!(self.outcome, Outcome::Ignored { .. }) { "ignored-error" } else { "call-failed" };
                let finding = Finding::new(kind, story).hint(hint_for(self.status)).at_number(self.call, self.api);
                Finding { kernel: self.kernel, ..finding }
            }
        };
        report.add(rank, Finding { folded: self.consequences, ..finding });
    }

    /// `None` where the failure is not worth a note.
    fn rank(&self, ended_badly: bool, is_accident: bool) -> Option<Rank> {
        if matches!(self.outcome, Outcome::Ignored { .. }) || self.cause.as_ref().is_some_and(is_dead_handle) {
            return Some(Rank::Fault);
        }
        // A trace does not show whether the program gave up for lack of a device or died of something else.
        if found_nothing(self.api, self.status) {
            return if ended_badly && self.outcome == Outcome::Stopped { Some(Rank::Note) } else { None };
        }
        // A program may try whether a device takes a command, but not one that no device takes.
        let is_misuse = self.api.is_command() && self.cause.as_ref().is_some_and(|cause| cause.device.is_none());
        let is_fault = match self.outcome {
            Outcome::Stopped => ended_badly || (is_accident && self.cause.is_some()),
            Outcome::WentOn => is_misuse && is_accident,
            Outcome::Handled | Outcome::Ignored { .. } => false,
        };
        if is_fault {
            Some(Rank::Fault)
        } else if self.cause.is_none() && (self.api.is_query() || self.outcome == Outcome::Handled) {
            None
        } else {
            Some(Rank::Note)
        }
    }
}

fn hint_for(status: i32) -> &'static str {
    match status {
        CL_DEVICE_NOT_FOUND => "this platform has no device of that type; try the others, or CL_DEVICE_TYPE_ALL",
        CL_OUT_OF_RESOURCES | CL_INVALID_COMMAND_QUEUE | CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST => {
            "an earlier kernel may have faulted on the device; `cltrace explain` looks for it"
        }
        CL_PLATFORM_NOT_FOUND_KHR => "run `cltrace doctor`",
        _ => "check the status of every call; the specification lists what this one means here",
    }
}
