//! Follows memory contents between host and device.
//!
//! - `transfers` takes the bytes that a call names.
//! - `regions` finds the stores that the host makes with no call. `region` is one piece of such memory, `index` finds
//!   those pieces, and `watch` tells which pages of a large one were written.
//! - `pending` keeps the commands that go on after their call, until the program can know that they are over.
//! - `coarse_svm` finds stores that lack their map.

mod coarse_svm;
mod index;
mod pending;
mod region;
mod regions;
mod shadow;
mod transfers;
mod watch;

use std::sync::atomic::{AtomicBool, Ordering};

use cltrace_driver::host::HostRows;
use cltrace_proto::cl::*;
use cltrace_proto::{Api, Call, Id, Param};

use super::record::{DecodedCall, InterceptedCall};
use super::{Layer, lock};
pub use pending::Told;
use pending::{Pending, Work};

#[derive(Default)]
pub struct MemoryTracker {
    regions: index::Regions,
    pending: Vec<Pending>,
    unused_svm: coarse_svm::UnusedSvm,
}

/// What the fast path needs to know of [`MemoryTracker`], without its lock.
#[derive(Default)]
pub struct TrackerFlags {
    regions: AtomicBool,
    pending: AtomicBool,
    unused_svm: AtomicBool,
}

impl TrackerFlags {
    #[inline]
    pub fn has_regions(&self) -> bool {
        self.regions.load(Ordering::Acquire)
    }

    #[inline]
    pub fn has_pending(&self) -> bool {
        self.pending.load(Ordering::Acquire)
    }

    fn has_unused_svm(&self) -> bool {
        self.unused_svm.load(Ordering::Acquire)
    }

    fn update(&self, memory: &MemoryTracker) {
        self.regions.store(memory.regions.any_takes_stores() || memory.unused_svm.awaits_launch(), Ordering::Release);
        self.unused_svm.store(!memory.unused_svm.is_empty(), Ordering::Release);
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
const COLLECT_EVERY: usize = 512;

impl Layer {
    pub(super) fn has_pending_commands(&self) -> bool {
        self.memory_flags.has_pending()
    }

    /// For a recording that starts late, before which no region was looked at.
    pub(super) fn begin_following_regions(&self) {
        let regions = &mut lock(&self.memory).regions;
        for id in regions.ids() {
            if let Some(region) = regions.get_mut(id) {
                region.start_anew(self);
            }
        }
    }
}

impl InterceptedCall<'_> {
    pub fn plan_memory(&self, call: &mut Call) -> Plan {
        let mut plan = Plan::default();
        if call.blocks() || self.api == Api::clSetUserEventStatus {
            self.layer.check_pending_writes(call, None);
        }
        self.look_at_unused_svm(call);
        self.plan_transfer(call, &mut plan);
        if !call.leaves_freeing_to_callback() {
            self.plan_regions(call, &mut plan);
        }
        let is_map = matches!(self.api, Api::clEnqueueMapBuffer | Api::clEnqueueMapImage | Api::clEnqueueSVMMap);
        let outlives_call = is_map || plan.source.is_some() || plan.destination.is_some() || !plan.busy.is_empty();
        plan.needs_event = self.api.is_command() && (self.takes_snapshots() || (outlives_call && !call.blocks()));
        plan
    }

    pub fn follow_memory(&self, DecodedCall { call, rest, memory: plan }: &mut DecodedCall) {
        let mut work = self.follow_transfer(call, plan, rest);
        self.follow_objects(call, plan, rest, &mut work);
        self.sample_new_svm(call);
        if !plan.busy.is_empty() {
            work.push(Work::Regions(std::mem::take(&mut plan.busy)));
        }
        let event = if plan.needs_event && call.succeeded() { self.own_event() } else { None };
        let Some(event) = event else {
            // Earlier commands first: this one may have to be the last on a region.
            if self.tells_of_completion(call) {
                let has_waited = call.blocks() && call.succeeded();
                let told = if has_waited { Told::Waited(call.thread, call.id(Param::queue)) } else { Told::Nothing };
                self.layer.collect_finished(rest, told);
            }
            self.layer.complete_now(work, call.succeeded(), rest);
            return;
        };
        if self.takes_snapshots() {
            self.take_snapshots(call, event.object(), rest);
        }
        rest.watched = !work.is_empty();
        if rest.watched {
            let pending_count = self.watch(call, event, work);
            if pending_count.is_multiple_of(COLLECT_EVERY) {
                self.layer.collect_finished(rest, Told::Nothing);
            }
        }
    }

    fn takes_snapshots(&self) -> bool {
        self.layer.settings.snapshots && self.api.is_launch() && !self.layer.is_waiting()
    }

    /// A reference of the layer's own to the command's event.
    fn own_event(&self) -> Option<pending::Event> {
        let event = self.event()?;
        let is_programs = self.private.event == 0;
        if is_programs {
            // The program may release its event at once.
            event.retain().ok()?;
        }
        Some(pending::Event::own(event))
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
            thread: call.thread,
            in_order_queue: if in_order { Some(queue) } else { None },
            event: event.into(),
            work,
        });
        self.layer.memory_flags.update(&memory);
        memory.pending.len()
    }
}

/// The rows, if the operating system says that they can be read. Memory that is looked at after its call
/// has returned may be gone, because the program freed it too early.
///
/// # Safety
/// The program passed these rows to OpenCL, and does not unmap them while the slices are in use.
unsafe fn readable_rows<'a>(rows: HostRows) -> Option<impl Iterator<Item = &'a [u8]>> {
    if !rows.is_readable() {
        return None;
    }
    // SAFETY: the range is mapped and readable, and the caller vouches that it stays so.
    Some(unsafe { rows.rows() })
}
