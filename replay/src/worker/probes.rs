//! Looks at memory between the recorded calls, and launches other kernels in place of the recorded ones.

use std::collections::VecDeque;

use cltrace_driver::Target;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::schema::{self, Look, StandIn};
use cltrace_proto::{Api, Call, Data, Id, Kind, Param, Value};
use rustc_hash::FxHashMap;

use super::player::{Player, Step};

#[derive(Default)]
pub struct Probes {
    looks: VecDeque<Look>,
    /// By program. A stand-in's `set_up` is empty once it has been made.
    stand_ins: FxHashMap<Id, Vec<StandIn>>,
    /// By recorded kernel: the calls that have configured it.
    exec_infos: FxHashMap<Id, Vec<Call>>,
    /// The snapshots from before the call that is being played.
    seen: Vec<Data>,
    ends_at_first_mark: bool,
    pub has_ended: bool,
}

impl Probes {
    pub fn new(asked: schema::Probes) -> Self {
        let mut stand_ins = FxHashMap::<Id, Vec<StandIn>>::default();
        for stand_in in asked.stand_ins {
            stand_ins.entry(Id(stand_in.program)).or_default().push(stand_in);
        }
        Self { looks: asked.looks.into(), stand_ins, ends_at_first_mark: asked.ends_at_first_mark, ..Self::default() }
    }

    pub fn are_any_left(&self) -> bool {
        !self.looks.is_empty() || !self.stand_ins.is_empty() || !self.seen.is_empty()
    }
}

impl Player {
    /// Takes a recorded call that is about to be played.
    pub fn stand_in(&mut self, call: &mut Call) {
        let recorded = call.id(Param::kernel);
        if call.api() == Api::clSetKernelExecInfo {
            let known = self.probes.exec_infos.entry(recorded).or_default();
            known.retain(|earlier| earlier.int(Param::name) != call.int(Param::name));
            known.push(call.clone());
        }
        let Some(kernel) = self.state.kernel(recorded).filter(|_| call.api().is_launch() && !call.failed()) else {
            return;
        };
        let takes_over = |one: &&mut StandIn| {
            one.name == kernel.info.name && (one.first_call..=one.last_call).contains(&call.number)
        };
        let Some(stand_in) = self.probes.stand_ins.get_mut(&kernel.program).into_iter().flatten().find(takes_over)
        else {
            return;
        };
        let id = Id(stand_in.kernel);
        let mut calls = std::mem::take(&mut stand_in.set_up);
        calls.extend(self.state.argument_calls(id, Some(kernel)));
        calls.extend(self.probes.exec_infos.get(&recorded).into_iter().flatten().map(|setting| {
            let mut setting = setting.clone();
            setting.set(Param::kernel, Value::of_object(id));
            setting
        }));
        calls.push(stand_in.last_argument(call.number));
        for added in calls {
            self.add(added, call.number);
        }
        // Where it does not build, the later calls still need the recorded kernel's results.
        if self.state.is_alive(id) {
            call.set(Param::kernel, Value::of_object(id));
        }
    }

    /// After the host's stores that come with the call, and before the call.
    pub fn look_before(&mut self, number: u64) {
        self.probes.seen = self.look(number, false);
    }

    pub fn look_after(&mut self, step: &mut Step) {
        let after = self.look(step.call.number, true);
        step.exit.data.extend(std::mem::take(&mut self.probes.seen).into_iter().chain(after));
    }

    fn look(&mut self, number: u64, is_after: bool) -> Vec<Data> {
        let mut seen = Vec::new();
        while self.probes.looks.front().is_some_and(|look| (look.call, look.is_after) <= (number, is_after)) {
            let look = self.probes.looks.pop_front().unwrap_or_default();
            // Behind a user event, waiting could be for ever.
            if (look.call, look.is_after) == (number, is_after) && self.unset_user_events.is_empty() {
                seen.extend(look.objects.iter().filter_map(|&object| self.snapshot(Id(object), is_after)));
            }
        }
        seen
    }

    fn snapshot(&mut self, object: Id, is_after: bool) -> Option<Data> {
        let mem = self.state.mem(object).filter(|_| self.state.is_alive(object))?;
        let is_usable = |id: &Id| {
            let queue = self.state.queue(*id);
            id.is(Kind::Queue) && queue.is_some_and(|one| one.context == mem.context && one.is_on_host())
        };
        let ids = self.state.objects().map(|(id, _)| id).filter(is_usable);
        let mut queues = Vec::new();
        for id in ids {
            let Some(queue) = self.live_object(id) else { continue };
            self.prepare_to_finish(id);
            // SAFETY: the queue is alive.
            unsafe { self.device.functions.try_call(Api::clFinish, &[queue.handle()]) }.ok();
            queues.push(queue);
        }
        let target = Target { mem: mem.clone(), handle: *self.handles.get(&object)? };
        let mut payload = schema::Payload::default();
        let record = |piece: &[u8]| {
            self.probes.has_ended |= self.probes.ends_at_first_mark && piece.iter().any(|&byte| byte != 0);
            payload.append(&self.spool.payload([piece], |_, _| true));
        };
        // SAFETY: the object is alive, and of the queue's context.
        unsafe { queues.first()?.read_in_pieces(&target, record) }.ok()?;
        Some(Data { argument: is_after.into(), ..Data::new(DataKind::Snapshot, object, 0, payload) })
    }
}
