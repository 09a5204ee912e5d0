//! Follows each failed call, to tell an error that the program ignored or died of from one that it
//! handled or was probing for.

use std::collections::VecDeque;

use cltrace_proto::api::{Role, status_name};
use cltrace_proto::cl::*;
use cltrace_proto::{Api, Id, Kind, Param};

use super::report::Report;
use super::subject::Subject;
use super::touch::Touch;
use crate::Finding;

/// How many failures are followed at a time, and for how many calls a NULL is put down to one.
const MAX_OPEN: usize = 16;
const NULL_REACH: u64 = 256;
/// A program that ends well after more errors than this was testing for them.
const MAX_ACCIDENTS: u64 = 2;

enum Outcome {
    /// No command has succeeded since.
    Stopped,
    WentOn,
    /// The program got the same done in another way.
    Handled,
    /// The call that relies on it.
    Ignored(u64, Api),
}

struct Failure {
    call: u64,
    api: Api,
    status: i32,
    /// The kernel, program or memory that it was about, and the argument's index.
    target: (Id, u64),
    kernel: Option<String>,
    /// The memory that it should have written.
    unwritten: Vec<Id>,
    cause: Option<Finding>,
    outcome: Outcome,
    followers: u64,
}

#[derive(Default)]
pub struct Failures {
    open: VecDeque<Failure>,
    count: u64,
}

fn target(s: &Subject) -> (Id, u64) {
    (
        ["kernel", "program", "mem"].iter().find_map(|name| s.call.id(name).non_null()).unwrap_or_default(),
        s.call.int(Param::index),
    )
}

/// Queries fail all the time, by design: that is how a program finds out what there is.
fn is_probe(api: Api) -> bool {
    api.is_query() && !matches!(api, Api::clGetEventProfilingInfo | Api::clGetDeviceIDs | Api::clGetPlatformIDs)
}

impl Failures {
    /// Returns whether the call fails only because an earlier one did.
    pub fn follow(&mut self, s: &Subject, touches: &[Touch]) -> bool {
        let mut follows = false;
        for failure in self.open.iter_mut().rev().filter(|_| !s.call.api().is_query()) {
            if !follows && failure.is_relied_on(s, touches) {
                follows = !s.call.succeeded() && !s.call.in_flight() && !failure.is_tried_again(s);
                failure.followers += u64::from(follows);
                if !matches!(failure.outcome, Outcome::Ignored(..)) {
                    failure.outcome = Outcome::Ignored(s.call.number, s.call.api());
                }
            } else if s.call.succeeded() && matches!(failure.outcome, Outcome::Stopped | Outcome::WentOn) {
                let had_output = !failure.unwritten.is_empty();
                failure.unwritten.retain(|&id| !touches.iter().any(|t| t.access.root == id && t.access.writes));
                if failure.is_tried_again(s) || (had_output && failure.unwritten.is_empty()) {
                    failure.outcome = Outcome::Handled;
                } else if s.call.api().is_launch() || touches.iter().any(|_| s.call.get(Param::mapping).is_null()) {
                    failure.outcome = Outcome::WentOn;
                }
            }
        }
        follows
    }

    pub fn add(&mut self, s: &Subject, status: i32, touches: &[Touch], cause: Option<Finding>, report: &mut Report) {
        let api = s.call.api();
        if is_probe(api) {
            return;
        }
        self.count += 1;
        if let Some(oldest) = (self.open.len() == MAX_OPEN).then(|| self.open.pop_front()).flatten() {
            oldest.conclude(false, false, report);
        }
        self.open.push_back(Failure {
            call: s.call.number,
            api,
            status,
            target: target(s),
            kernel: s.kernel.map(|kernel| kernel.name.clone()),
            unwritten: touches.iter().filter(|touch| touch.access.writes).map(|touch| touch.access.root).collect(),
            cause,
            outcome: Outcome::Stopped,
            followers: 0,
        });
    }

    pub fn finish(self, ended_well: bool, report: &mut Report) {
        for failure in self.open {
            failure.conclude(!ended_well, self.count <= MAX_ACCIDENTS, report);
        }
    }
}

impl Failure {
    fn made(&self) -> Option<Kind> {
        if let Role::Handle(kind) = self.api.function().returns { Some(kind) } else { None }
    }

    fn is_tried_again(&self, s: &Subject) -> bool {
        let call = s.call;
        let api = s.call.api();
        match self.made() {
            _ if self.api.is_launch() => api.is_launch() && s.kernel.map(|kernel| &kernel.name) == self.kernel.as_ref(),
            _ if self.api.is_build() => api.is_build(),
            _ if matches!(self.api, Api::clGetDeviceIDs | Api::clGetPlatformIDs) => call.result != 0,
            Some(_) => api.function().returns == self.api.function().returns,
            None => api == self.api && target(s) == self.target,
        }
    }

    fn is_relied_on(&self, s: &Subject, touches: &[Touch]) -> bool {
        let call = s.call;
        let api = s.call.api();
        if let Some(kind) = self.made().filter(|_| call.number - self.call < NULL_REACH) {
            let is_refused = call.status == Some(kind.invalid_status());
            let lacks_handle =
                is_refused && call.parameters().any(|(p, value)| p.role == Role::Handle(kind) && value.is_null());
            let declared = s.kernel.and_then(|kernel| kernel.parameter(call.int(Param::index) as usize));
            let takes_memory = declared.is_some_and(|p| {
                matches!(p.address_qualifier, CL_KERNEL_ARG_ADDRESS_GLOBAL | CL_KERNEL_ARG_ADDRESS_CONSTANT)
            });
            let is_null =
                call.id(Param::value).is_null() && call.get(Param::value).bytes().iter().all(|&byte| byte == 0);
            return lacks_handle || (kind == Kind::Mem && api == Api::clSetKernelArg && takes_memory && is_null);
        }
        match self.api {
            _ if matches!(self.outcome, Outcome::Handled) && !self.api.is_build() => false,
            _ if self.api.is_build() => {
                let is_broken = || {
                    s.state.program(self.target.0).and_then(|p| p.build.as_ref()).is_some_and(|b| b.call == self.call)
                };
                matches!(api, Api::clCreateKernel | Api::clCreateKernelsInProgram)
                    && call.id(Param::program) == self.target.0
                    && is_broken()
            }
            Api::clSetKernelArg => api.is_launch() && call.id(Param::kernel) == self.target.0,
            _ if self.is_tried_again(s) || !call.succeeded() => false,
            _ => touches.iter().any(|touch| touch.access.reads && self.unwritten.contains(&touch.access.root)),
        }
    }

    fn conclude(self, ended_badly: bool, is_accident: bool, report: &mut Report) {
        let is_fatal = ended_badly || (is_accident && self.cause.is_some());
        // A program may try whether a device takes a command, but not one that no device takes.
        let is_misuse = self.api.is_command() && self.cause.as_ref().is_some_and(|cause| cause.device.is_none());
        let function = self.api.name();
        let status = status_name(self.status);
        let (kind, is_finding, sequel) = match self.outcome {
            Outcome::Ignored(call, api) => (
                "ignored-error",
                true,
                format!("the program goes on to {} at call {call} as if it had worked", api.name()),
            ),
            Outcome::Stopped => ("call-failed", is_fatal, "the program does no more work after it".into()),
            Outcome::WentOn => ("call-failed", is_misuse && is_accident, "the program goes on without it".into()),
            Outcome::Handled => ("call-failed", false, "the program then gets it done in another way".into()),
        };
        let told = format!("{function} returned {status}, and {sequel}");
        let found = match self.cause {
            Some(cause) => cause.detail(told),
            None if !is_finding && (self.api.is_query() || matches!(self.outcome, Outcome::Handled)) => return,
            None => {
                let hint = match self.status {
                    CL_DEVICE_NOT_FOUND => {
                        "this platform has no device of that type; try the others, or CL_DEVICE_TYPE_ALL"
                    }
                    CL_OUT_OF_RESOURCES | CL_INVALID_COMMAND_QUEUE | CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST => {
                        "an earlier kernel may have faulted on the device; `cltrace explain` looks for it"
                    }
                    CL_PLATFORM_NOT_FOUND_KHR => "run `cltrace doctor`",
                    _ => "check the status of every call; the specification lists what this one means here",
                };
                let found = Finding::new(kind, told).hint(hint);
                Finding { call: Some(self.call), function: Some(function.into()), kernel: self.kernel, ..found }
            }
        };
        report.add(Finding { folded: self.followers, ..found }, is_finding);
    }
}
