//! Finds commands on the same memory that no queue, event or wait puts in order.

use std::collections::BTreeMap;
use std::ops::Range;

use cltrace_proto::state::State;
use cltrace_proto::{Api, Id, Param};
use rustc_hash::FxHashMap;

use super::access::{describe, place};
use super::clocks::{Clocks, Stamp, queue_of};
use super::report::Report;
use super::subject::Subject;
use super::touch::{Cover, Touch};
use crate::Finding;

/// How many unfinished accesses of one buffer are remembered, and how many conflicts are held back.
const MAX_ACCESSES: usize = 16;
const MAX_HELD: usize = 256;

struct Earlier {
    stamp: Stamp,
    queue: Id,
    api: Api,
    kernel: Option<String>,
    range: Range<u64>,
    cover: Cover,
    writes: bool,
    is_sure: bool,
}

#[derive(Default)]
pub struct Order {
    clocks: Clocks,
    accesses: FxHashMap<Id, Vec<Earlier>>,
    /// User events that are waited for and not yet set, with the first call that waits.
    gates: BTreeMap<Id, (u64, Api)>,
    /// Conflicts found meanwhile: the host may order them by waiting before it sets the event.
    held: Vec<([Stamp; 2], Finding, bool)>,
    /// The last non-blocking read of each lane.
    reads: BTreeMap<usize, (u64, Api, Id)>,
    /// A call that waits for the device never returned.
    is_stuck: bool,
}

impl Order {
    pub fn call(&mut self, s: &Subject, touches: &[Touch], report: &mut Report) {
        let call = s.call;
        let state = s.state;
        self.is_stuck |= call.in_flight() && call.blocks();
        let is_unset =
            |id: &Id| state.event(*id).is_some_and(|event| event.queue.is_null() && event.user_status.is_none());
        for gate in call.get(Param::wait_list).objects().filter(is_unset).filter(|_| call.status.is_none_or(|s| s == 0))
        {
            self.gates.entry(gate).or_insert((call.number, call.api()));
        }
        if call.api() == Api::clSetUserEventStatus {
            self.gates.remove(&call.id(Param::event));
        }
        if let Some((stamp, before)) = call.succeeded().then(|| self.clocks.advance(call, state)).flatten() {
            if call.api().is_read() && !call.blocks() {
                self.reads.insert(stamp.lane, (call.number, call.api(), call.id(Param::mem)));
            }
            // Memory that host and device share may be made for use from several sides at once.
            for touch in touches.iter().filter(|touch| state.mem(touch.access.root).is_some_and(|m| !m.is_shared())) {
                let new = Earlier::of(s, touch, stamp).filter(|_| touch.access.reads || touch.access.writes);
                let (Some(new), list) = (new, self.accesses.entry(touch.access.root).or_default()) else { continue };
                let open = list.iter().rev().filter(|old| old.stamp.call != stamp.call && !before.has(old.stamp));
                let conflicts = open.filter_map(|old| Some((old.conflicts_with(&new)?, old)));
                if let Some((is_sure, old)) =
                    conflicts.min_by_key(|(is_sure, _)| !is_sure).filter(|_| self.held.len() < MAX_HELD)
                {
                    self.held.push(([old.stamp, stamp], unordered(s, touch, old, &new, is_sure), is_sure));
                }
                list.retain(|old| !(self.clocks.host.has(old.stamp) || before.has(old.stamp) && new.stands_for(old)));
                list.drain(..(list.len() + 1).saturating_sub(MAX_ACCESSES));
                list.push(new);
            }
        }
        if self.gates.is_empty() {
            let was_gated = call.api() == Api::clSetUserEventStatus;
            let is_open = |stamps: &[Stamp; 2]| !was_gated || !stamps.iter().any(|&stamp| self.clocks.host.has(stamp));
            self.held.drain(..).filter(|held| is_open(&held.0)).for_each(|(_, found, sure)| report.add(found, sure));
        }
    }

    pub fn forget_dead(&mut self, state: &State) {
        self.clocks.forget_dead(state);
        self.accesses.retain(|&id, _| state.is_alive(id));
    }

    pub fn finish(self, state: &State, has_exited: bool, report: &mut Report) {
        let at =
            |found: Finding, call, api: Api| Finding { call: Some(call), function: Some(api.name().into()), ..found };
        for (gate, (call, api)) in self.gates.into_iter().take(1) {
            let message = format!("this call waits for user {}, which is never set", state.describe(gate));
            let found = Finding::new("user-event-never-set", message)
                .hint("call clSetUserEventStatus before any wait that depends on it");
            report.add(at(found, call, api), self.is_stuck);
        }
        for (lane, (call, api, mem)) in self.reads.into_iter().filter(|_| has_exited) {
            if !self.clocks.host.has(Stamp { lane, call }) {
                let message = format!("nothing ever waits for this non-blocking read of {}", state.describe(mem));
                let hint = "make it blocking, or wait for its event before using the data; clFlush does not wait";
                report.add(at(Finding::new("read-never-awaited", message).hint(hint), call, api), false);
            }
        }
    }
}

impl Earlier {
    fn of(s: &Subject, touch: &Touch, stamp: Stamp) -> Option<Self> {
        let access = &touch.access;
        Some(Self {
            stamp,
            queue: queue_of(s.call, s.state).non_null()?,
            api: s.call.api(),
            kernel: s.kernel.map(|kernel| kernel.name.clone()),
            range: access.range.clone(),
            cover: touch.cover,
            writes: access.writes,
            is_sure: if access.writes { touch.surely_writes } else { touch.surely_reads || touch.parameter.is_some() },
        })
    }

    /// Whether whatever conflicts with an older access conflicts with this one too.
    fn stands_for(&self, old: &Self) -> bool {
        self.range == old.range && self.cover == old.cover && self.writes >= old.writes && self.is_sure >= old.is_sure
    }

    fn surely_reaches(&self, other: &Range<u64>) -> bool {
        match self.cover {
            Cover::All => true,
            Cover::FromStart => other.start <= self.range.start,
            Cover::Somewhere => other.start <= self.range.start && self.range.end <= other.end,
        }
    }

    /// Whether the two surely meet, if they may.
    fn conflicts_with(&self, new: &Self) -> Option<bool> {
        let overlaps = self.range.start < new.range.end && new.range.start < self.range.end;
        // Launches of one kernel, or rectangles of one function, are how work on a buffer is split.
        let is_split = self.cover == Cover::Somewhere && new.cover == Cover::Somewhere && self.kernel == new.kernel;
        let meets = self.surely_reaches(&new.range) && new.surely_reaches(&self.range) && !is_split;
        (overlaps && (self.writes || new.writes)).then_some(meets && self.is_sure && new.is_sure)
    }
}

fn unordered(s: &Subject, touch: &Touch, old: &Earlier, new: &Earlier, is_sure: bool) -> Finding {
    let other = old.kernel.as_ref().map_or(old.api.name().into(), |name| format!("kernel `{name}`"));
    let does = ["may read", "reads", "may write", "writes"][2 * usize::from(old.writes) + usize::from(is_sure)];
    let [queue, other_queue] = [new.queue, old.queue].map(|id| s.state.describe(id));
    let (queues, hint) = match new.queue == old.queue {
        true => (format!("both are on out-of-order {queue}"), "or put a barrier between them"),
        false => (
            format!("they are on {queue} and {other_queue}"),
            "or call clFinish on its queue first; clFlush does not order",
        ),
    };
    let what = describe(s, touch, new.writes);
    let call = old.stamp.call;
    let message = format!("{what}, which {other} at call {call} {does}; {queues}, and no event orders them");
    let hint = format!("put the event of call {call} in this call's wait list, {hint}");
    place(Finding::new("unordered-commands", message).hint(hint), s, touch, new.writes)
}
