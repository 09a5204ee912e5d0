//! Finds commands on the same memory that no queue, event or wait puts in order, and frees that come too soon.

use std::collections::BTreeMap;
use std::ops::Range;

use cltrace_proto::cl::CL_MEM_SVM_ATOMICS;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Id, Kind, Param};
use rustc_hash::FxHashMap;

use super::access::{describe, place};
use super::clocks::{Clock, Clocks, Stamp, queue_of};
use super::report::{Rank, Report};
use super::subject::Subject;
use super::touch::{Cover, Direction, Touch};
use crate::Finding;

/// How many unfinished accesses of one buffer are remembered.
const MAX_ACCESSES: usize = 16;
/// How many conflicts are held back while a user event is unset.
const MAX_CONFLICTS: usize = 256;

#[derive(Default)]
pub struct Order {
    clocks: Clocks,
    /// By the object that owns the memory, the latest last.
    accesses: FxHashMap<Id, Vec<PendingAccess>>,
    /// For each SVM or USM allocation, the latest command that surely uses it.
    last_uses: FxHashMap<Id, (Stamp, Api)>,
    /// User events that are waited for and not yet set, with the first call that waits.
    unset_events: BTreeMap<Id, (u64, Api)>,
    /// Conflicts found meanwhile: the host may order them by waiting before it sets the event.
    conflicts: Vec<Conflict>,
    /// The last non-blocking read of each lane.
    reads: BTreeMap<usize, NonBlockingRead>,
    /// A call that waits for the device never returned.
    is_stuck: bool,
}

/// An access by a command that the host has not seen end.
struct PendingAccess {
    stamp: Stamp,
    queue: Id,
    api: Api,
    kernel: Option<String>,
    range: Range<u64>,
    cover: Cover,
    direction: Direction,
    is_sure: bool,
}

struct Conflict {
    commands: [Stamp; 2],
    rank: Rank,
    finding: Finding,
}

struct NonBlockingRead {
    call: u64,
    api: Api,
    mem: Id,
}

impl Order {
    pub fn call(&mut self, subject: &Subject, touches: &[Touch], report: &mut Report) {
        let call = subject.call;
        self.is_stuck |= call.in_flight() && call.blocks();
        self.follow_user_events(subject);
        if let Some(finding) = self.freed_in_use(subject) {
            report.add(Rank::Fault, finding);
        }
        if let Some(note) = self.released_before_user_event(subject) {
            report.add(Rank::Note, note);
        }
        if call.succeeded()
            && let Some((stamp, before)) = self.clocks.advance(call, subject.state)
        {
            let api = call.api();
            if api.is_read() && !call.blocks() {
                self.reads.insert(stamp.lane, NonBlockingRead { call: call.number, api, mem: call.id(Param::mem) });
            }
            for touch in touches {
                self.add_access(subject, touch, stamp, &before);
                if touch.access.root.is(Kind::Allocation) && (touch.surely_reads || touch.surely_writes) {
                    self.last_uses.insert(touch.access.root, (stamp, api));
                }
            }
        }
        if self.unset_events.is_empty() {
            let sets_last_event = call.api() == Api::clSetUserEventStatus;
            for conflict in self.conflicts.drain(..) {
                let host_has_waited = conflict.commands.iter().any(|&stamp| self.clocks.host.has(stamp));
                if !(sets_last_event && host_has_waited) {
                    report.add(conflict.rank, conflict.finding);
                }
            }
        }
    }

    fn follow_user_events(&mut self, subject: &Subject) {
        let call = subject.call;
        if call.api() == Api::clSetUserEventStatus {
            self.unset_events.remove(&call.id(Param::event));
        }
        if subject.refusal.is_some() {
            return;
        }
        for id in call.get(Param::wait_list).objects() {
            if subject.state.event(id).is_some_and(|event| event.queue.is_null() && event.user_status.is_none()) {
                self.unset_events.entry(id).or_insert((call.number, call.api()));
            }
        }
    }

    /// Unlike a release, these frees do not wait for the commands that use the memory.
    fn freed_in_use(&self, subject: &Subject) -> Option<Finding> {
        let call = subject.call;
        if !matches!(call.api(), Api::clSVMFree | Api::clMemFreeINTEL) || call.failed() {
            return None;
        }
        let id = call.get(Param::pointer).pointer()?.object;
        let &(stamp, api) = self.last_uses.get(&id)?;
        // Through atomics, a kernel can tell the host that it is done with the memory.
        if self.clocks.host.has(stamp) || subject.state.mem(id)?.flags & CL_MEM_SVM_ATOMICS != 0 {
            return None;
        }
        let object = subject.state.describe(id);
        let message = format!(
            "{object} is freed, but nothing has waited for {} at call {}, which uses it",
            api.name(),
            stamp.call
        );
        let hint = "call clFinish first, or free it with clEnqueueSVMFree or clMemBlockingFreeINTEL";
        Some(Finding::new("freed-while-in-use", message).hint(hint).at(call, subject.state))
    }

    /// The specification leaves any release undefined here. Only that of a memory object's last reference is told.
    fn released_before_user_event(&self, subject: &Subject) -> Option<Finding> {
        let call = subject.call;
        let id = call.id(Param::mem);
        if call.api() != Api::clReleaseMemObject || subject.state.object(id)?.references != 1 {
            return None;
        }
        let (&event, &(waiter, _)) = self.unset_events.iter().find(|(_, (_, api))| api.is_command())?;
        let message = format!(
            "{} is released while the command of call {waiter} waits for user {}, which is undefined",
            subject.state.describe(id),
            subject.state.describe(event),
        );
        let hint = "call clSetUserEventStatus before releasing anything but events";
        Some(Finding::new("released-before-user-event", message).hint(hint).at(call, subject.state))
    }

    /// `before` is what is over before the command starts.
    fn add_access(&mut self, subject: &Subject, touch: &Touch, stamp: Stamp, before: &Clock) {
        // Memory that host and device share may be made for use from several sides at once.
        if subject.state.mem(touch.access.root).is_none_or(|mem| mem.is_shared()) {
            return;
        }
        let Some(new) = PendingAccess::of(subject, touch, stamp) else { return };
        let pending = self.accesses.entry(touch.access.root).or_default();

        let is_unordered = |old: &&PendingAccess| old.stamp.call != stamp.call && !before.has(old.stamp);
        let rivals = || pending.iter().rev().filter(is_unordered).filter(|old| old.may_conflict_with(&new));
        let sure_rival = rivals().find(|old| old.surely_conflicts_with(&new));
        if let Some(old) = sure_rival.or(rivals().next())
            && self.conflicts.len() < MAX_CONFLICTS
        {
            let is_sure = sure_rival.is_some();
            self.conflicts.push(Conflict {
                commands: [old.stamp, stamp],
                rank: if is_sure { Rank::Fault } else { Rank::Note },
                finding: unordered(subject, touch, old, &new, is_sure),
            });
        }

        pending.retain(|old| {
            let is_over = self.clocks.host.has(old.stamp);
            let is_superseded = before.has(old.stamp) && new.stands_for(old);
            !is_over && !is_superseded
        });
        if pending.len() == MAX_ACCESSES {
            pending.remove(0);
        }
        pending.push(new);
    }

    pub fn forget_dead(&mut self, state: &State) {
        self.clocks.forget_dead(state);
        self.accesses.retain(|&id, _| state.is_alive(id));
        self.last_uses.retain(|&id, _| state.is_alive(id));
    }

    pub fn finish(self, state: &State, ended_well: bool, report: &mut Report) {
        if let Some((&event, &(call, api))) = self.unset_events.first_key_value() {
            let message = format!("this call waits for user {}, which is never set", state.describe(event));
            let hint = "call clSetUserEventStatus before any wait that depends on it";
            let rank = if self.is_stuck { Rank::Fault } else { Rank::Note };
            report.add(rank, Finding::new("user-event-never-set", message).hint(hint).at_number(call, api));
        }
        if !ended_well {
            return;
        }
        for (lane, NonBlockingRead { call, api, mem }) in self.reads {
            if !self.clocks.host.has(Stamp { lane, call }) {
                let message = format!("nothing ever waits for this non-blocking read of {}", state.describe(mem));
                let hint = "make it blocking, or wait for its event before using the data; clFlush does not wait";
                report.add(Rank::Note, Finding::new("read-never-awaited", message).hint(hint).at_number(call, api));
            }
        }
    }
}

impl PendingAccess {
    fn of(subject: &Subject, touch: &Touch, stamp: Stamp) -> Option<Self> {
        let access = &touch.access;
        let (direction, is_sure) = if access.writes {
            (Direction::Write, touch.surely_writes)
        } else if access.reads {
            (Direction::Read, touch.surely_reads || touch.parameter.is_some())
        } else {
            return None;
        };
        Some(Self {
            stamp,
            queue: queue_of(subject.call, subject.state).non_null()?,
            api: subject.call.api(),
            kernel: subject.kernel.map(|kernel| kernel.name.clone()),
            range: access.range.clone(),
            cover: touch.cover,
            direction,
            is_sure,
        })
    }

    fn writes(&self) -> bool {
        self.direction == Direction::Write
    }

    /// Whether whatever conflicts with an older access conflicts with this one too.
    fn stands_for(&self, old: &Self) -> bool {
        let is_as_strong = (self.writes() || !old.writes()) && (self.is_sure || !old.is_sure);
        self.range == old.range && self.cover == old.cover && is_as_strong
    }

    fn may_conflict_with(&self, other: &Self) -> bool {
        let overlaps = self.range.start < other.range.end && other.range.start < self.range.end;
        overlaps && (self.writes() || other.writes())
    }

    /// For two accesses that may conflict.
    fn surely_conflicts_with(&self, other: &Self) -> bool {
        // Launches of one kernel, or rectangles of one function, are how work on a buffer is split.
        let is_split = self.cover == Cover::Somewhere && other.cover == Cover::Somewhere && self.kernel == other.kernel;
        let meets = self.surely_reaches(&other.range) && other.surely_reaches(&self.range);
        meets && !is_split && self.is_sure && other.is_sure
    }

    /// For a range that overlaps its own.
    fn surely_reaches(&self, other: &Range<u64>) -> bool {
        match self.cover {
            Cover::All => true,
            Cover::FromStart => other.start <= self.range.start,
            Cover::Somewhere => other.start <= self.range.start && self.range.end <= other.end,
        }
    }
}

fn unordered(subject: &Subject, touch: &Touch, old: &PendingAccess, new: &PendingAccess, is_sure: bool) -> Finding {
    let other = old.kernel.as_ref().map_or(old.api.name().into(), |name| format!("kernel `{name}`"));
    let verb = old.direction.verb(is_sure);
    let queue = subject.state.describe(new.queue);
    let (queues, remedy) = if new.queue == old.queue {
        (format!("both are on out-of-order {queue}"), "put a barrier between them")
    } else {
        let queues = format!("they are on {queue} and {}", subject.state.describe(old.queue));
        (queues, "call clFinish on its queue first; clFlush does not order")
    };
    let what = describe(subject, touch, new.direction);
    let call = old.stamp.call;
    let message = format!("{what}, which {other} at call {call} {verb}; {queues}, and no event orders them");
    let hint = format!("put the event of call {call} in this call's wait list, or {remedy}");
    place(Finding::new("unordered-commands", message).hint(hint), subject, touch, new.direction)
}
