//! Follows memory contents between host and device.
//!
//! `transfers` takes the bytes that a call names. `regions` finds the stores that the host makes with
//! no call. `pending` keeps the commands that go on after their call, until the program can know
//! that they are over.

mod pending;
mod regions;
mod shadow;
mod transfers;

use std::sync::atomic::{AtomicBool, Ordering};

use cltrace_driver::host::HostRows;
use cltrace_proto::cl::*;
use cltrace_proto::{Api, Call, Id, Kind, Param};

use super::lock;
use super::record::{Detail, Passage};
use pending::{Pending, Work};

#[derive(Default)]
pub struct Memory {
    regions: Vec<regions::Region>,
    pending: Vec<Pending>,
}

/// What the plain path needs to know of [`Memory`], without its lock.
#[derive(Default)]
pub struct Hints {
    regions: AtomicBool,
    pending: AtomicBool,
}

impl Hints {
    #[inline]
    pub fn has_regions(&self) -> bool {
        self.regions.load(Ordering::Acquire)
    }

    #[inline]
    pub fn has_pending(&self) -> bool {
        self.pending.load(Ordering::Acquire)
    }

    fn update(&self, memory: &Memory) {
        self.regions.store(memory.regions.iter().any(regions::Region::takes_stores), Ordering::Release);
        self.pending.store(!memory.pending.is_empty(), Ordering::Release);
    }
}

/// What was decided at a call's entry, to be done at its return.
#[derive(Default)]
pub struct Plan {
    pub needs_event: bool,
    /// Host memory that the command reads, and host memory that it fills.
    source: Option<transfers::Side>,
    destination: Option<transfers::Side>,
    /// The regions that it may change.
    busy: Vec<Id>,
    /// Memory that the program lets go of.
    released: Vec<Id>,
}

/// With this many commands pending, finished ones are looked for without waiting for the program to.
const SWEEP_AT: usize = 512;

impl Passage<'_> {
    pub fn plan_memory(&self, call: &mut Call) -> Plan {
        let mut plan = Plan::default();
        if call.blocks() || self.api == Api::clSetUserEventStatus {
            self.layer.check_pending_writes(call, None);
        }
        self.plan_transfer(call, &mut plan);
        if !call.leaves_freeing_to_callback() {
            self.plan_regions(call, &mut plan);
        }
        let is_map = matches!(self.api, Api::clEnqueueMapBuffer | Api::clEnqueueMapImage | Api::clEnqueueSVMMap);
        let outlives_call = is_map || plan.source.is_some() || plan.destination.is_some() || !plan.busy.is_empty();
        let snapshots = self.layer.settings.snapshots && self.api.is_launch();
        plan.needs_event = self.api.is_command() && (snapshots || (outlives_call && !call.blocks()));
        plan
    }

    pub fn follow_memory(&self, Detail { call, rest, memory: plan }: &mut Detail) {
        let mut work = self.follow_transfer(call, plan, rest);
        self.follow_objects(call, plan, rest, &mut work);
        work.push(Work::Regions(std::mem::take(&mut plan.busy)));
        let event =
            self.event().filter(|_| plan.needs_event && call.succeeded()).map(|event| self.object(Kind::Event, event));
        let is_private = self.private.event != 0;
        // A program may release its own event at once, so the layer takes a reference too.
        match event.filter(|event| is_private || event.retain().is_ok()).map(pending::Event::own) {
            Some(event) => {
                if self.layer.settings.snapshots && self.api.is_launch() {
                    self.take_snapshots(call, event.object(), rest);
                }
                work.retain(|work| !matches!(work, Work::Regions(regions) if regions.is_empty()));
                rest.watched = !work.is_empty();
                if rest.watched && self.watch(call, event, work).is_multiple_of(SWEEP_AT) {
                    self.layer.sweep(rest, None);
                }
            }
            None => {
                // Earlier commands first: this one may have to be the last on a region.
                if self.tells_of_completion(call) {
                    self.layer.sweep(rest, None);
                }
                self.layer.complete_now(work, call.succeeded(), rest);
            }
        }
    }

    /// Whether the program may conclude from this call's return that some command is over.
    fn tells_of_completion(&self, call: &Call) -> bool {
        call.blocks()
            || matches!(self.api, Api::clMemBlockingFreeINTEL | Api::clReleaseCommandQueue)
            || (self.api == Api::clGetEventInfo && call.int(Param::name) as u32 == CL_EVENT_COMMAND_EXECUTION_STATUS)
    }

    /// Returns how many commands are pending now.
    fn watch(&self, call: &Call, event: pending::Event, work: Vec<Work>) -> usize {
        let mut memory = lock(&self.layer.memory);
        let queue = call.id(Param::queue);
        let in_order = lock(&self.layer.objects).state.queue(queue).is_some_and(|queue| queue.is_in_order());
        memory.pending.push(Pending {
            call: self.number,
            in_order_queue: in_order.then_some(queue),
            event: event.into(),
            work,
        });
        self.layer.hints.update(&memory);
        memory.pending.len()
    }
}

/// The rows, where the kernel says that they can be read. Memory that is looked at after its call has
/// returned may be gone, if the program freed it too early.
fn rows_if_there<'a>(rows: HostRows) -> Option<impl Iterator<Item = &'a [u8]>> {
    // SAFETY: the range is mapped and readable.
    rows.is_readable().then(|| unsafe { rows.rows() })
}
