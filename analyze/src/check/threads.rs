//! Rules on the host's threads: one kernel in two of them, and what a callback may not call.

use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Id, Kind, Param};
use rustc_hash::{FxHashMap, FxHashSet};

use super::report::{Rank, Report};
use super::subject::Subject;
use crate::Finding;

const HINT: &str = "give each thread its own kernel object, or hold one lock from the first argument to the launch";

#[derive(Default)]
pub struct Threads {
    kernels: FxHashMap<Id, KernelUse>,
    /// The calls that registered a destructor callback that has not run.
    destructors: FxHashSet<u64>,
    /// For each thread, its latest callback of an event or a destructor.
    callbacks: FxHashMap<u32, u64>,
}

#[derive(Default)]
struct KernelUse {
    /// Of the calls that change the kernel, and of its launches, the one that returns last.
    change: Option<Made>,
    launch: Option<Made>,
    /// The latest call for each argument that was set since the last launch.
    new_arguments: FxHashMap<usize, Made>,
    /// By thread: an argument that it set and that another thread replaced before any launch.
    replaced: FxHashMap<u32, Replaced>,
}

#[derive(Clone, Copy)]
struct Made {
    call: u64,
    api: Api,
    thread: u32,
    returns_after: u64,
}

struct Replaced {
    index: usize,
    own_call: u64,
    by: Made,
}

impl Made {
    fn of(call: &Call) -> Self {
        Self { call: call.number, api: call.api(), thread: call.thread, returns_after: call.returns_after() }
    }

    fn runs_beside(&self, call: &Call) -> bool {
        self.thread != call.thread && call.number <= self.returns_after
    }
}

impl Threads {
    pub fn call(&mut self, subject: &Subject, report: &mut Report) {
        self.follow_kernel(subject, report);
        self.follow_callbacks(subject, report);
    }

    pub fn forget_dead(&mut self, state: &State) {
        self.kernels.retain(|&id, _| state.is_alive(id));
    }

    fn follow_kernel(&mut self, subject: &Subject, report: &mut Report) {
        let call = subject.call;
        let api = call.api();
        let changes = api.configures_kernel() || api == Api::clCloneKernel;
        if !(changes || api.is_launch()) || subject.kernel.is_none() || call.failed() {
            return;
        }
        let uses = self.kernels.entry(call.id(Param::kernel)).or_default();
        let mut rival = uses.change.filter(|change| change.runs_beside(call));
        if rival.is_none() && api.configures_kernel() {
            rival = uses.launch.filter(|launch| launch.runs_beside(call));
        }
        // A clone leaves the arguments as they are, so a launch may run beside it.
        if let Some(rival) = rival
            && !(api.is_launch() && rival.api == Api::clCloneKernel)
        {
            report.add(Rank::Fault, at_once(subject, rival));
        }

        let latest = if changes { &mut uses.change } else { &mut uses.launch };
        if latest.is_none_or(|known| known.returns_after <= call.returns_after()) {
            *latest = Some(Made::of(call));
        }
        if api.sets_argument() {
            uses.set_argument(subject);
        } else if api.is_launch() {
            uses.new_arguments.clear();
            if let Some(replaced) = uses.replaced.remove(&call.thread) {
                // The threads may have agreed on it in a way that no trace shows.
                report.add(Rank::Note, launched_with_other_value(subject, &replaced));
            }
        }
    }

    fn follow_callbacks(&mut self, subject: &Subject, report: &mut Report) {
        let call = subject.call;
        if call.api() == Api::clSetMemObjectDestructorCallback {
            self.destructors.insert(call.number);
        } else if call.api() == Api::callback {
            let is_destructor = self.destructors.remove(&call.int(Param::registered_by));
            if is_destructor || !call.id(Param::event).is_null() {
                self.callbacks.insert(call.thread, call.number);
            }
        } else if call.parent != 0 && self.callbacks.get(&call.thread) == Some(&call.parent) && may_block(call) {
            let function = call.api().name();
            let message = format!(
                "{function} may block, and is called in the callback at call {}, which is undefined",
                call.parent
            );
            let hint = "enqueue without blocking and call clFlush, or leave the work to a thread of the program's own";
            let rank = if call.in_flight() { Rank::Fault } else { Rank::Tolerated };
            report.add(rank, Finding::new("blocking-in-callback", message).hint(hint).at(call, subject.state));
        }
    }
}

impl KernelUse {
    fn set_argument(&mut self, subject: &Subject) {
        let call = subject.call;
        let index = call.int(Param::index) as usize;
        if self.replaced.get(&call.thread).is_some_and(|replaced| replaced.index == index) {
            self.replaced.remove(&call.thread);
        }
        let made = Made::of(call);
        let Some(earlier) = self.new_arguments.insert(index, made) else { return };
        let Some(old) = subject.kernel.and_then(|kernel| kernel.arguments.get(index)?.as_ref()) else { return };
        if earlier.thread != call.thread && old.value != *call.get(Param::value) {
            self.replaced.insert(earlier.thread, Replaced { index, own_call: earlier.call, by: made });
        }
    }
}

/// The calls that the specification lists as undefined in a callback.
fn may_block(call: &Call) -> bool {
    let api = call.api();
    let waits_for_build = api.is_build() && call.get(Param::callback).is_null();
    call.blocks() || waits_for_build || api.creates(Kind::Context) || api.creates(Kind::Queue)
}

fn at_once(subject: &Subject, rival: Made) -> Finding {
    let message = format!(
        "thread {} calls {} on {} while thread {} is still in {} on it (call {}), so its arguments are undefined",
        subject.call.thread,
        subject.call.api().name(),
        subject.actor(),
        rival.thread,
        rival.api.name(),
        rival.call,
    );
    Finding::new("kernel-shared-by-threads", message).hint(HINT).at(subject.call, subject.state)
}

fn launched_with_other_value(subject: &Subject, replaced: &Replaced) -> Finding {
    let message = format!(
        "thread {} sets {} of {} at call {}, but thread {} replaces it at call {}, before this launch",
        subject.call.thread,
        subject.argument(replaced.index),
        subject.actor(),
        replaced.own_call,
        replaced.by.thread,
        replaced.by.call,
    );
    Finding::new("kernel-shared-by-threads", message).hint(HINT).at(subject.call, subject.state)
}
