//! Which device here stands for each recorded one.
//!
//! All are the chosen device, except those that share a context: they get the other devices of its platform,
//! as far as there are any.

use cltrace_proto::api::Role;
use cltrace_proto::file::Trace;
use cltrace_proto::{Api, Call, Id, Kind, Param, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::player::{Player, Step};

#[derive(Default)]
pub struct Devices {
    /// The handles of those that are not the chosen one.
    others: FxHashMap<Id, u64>,
}

impl Devices {
    /// `available` are the platform's devices besides the chosen one.
    pub fn of(trace: &Trace, available: &[u64]) -> Self {
        if trace.devices().iter().filter(|device| device.usage > 0).count() < 2 {
            return Self::default();
        }
        Self::of_calls(trace.calls(), trace.device().map_or(Id::NULL, |first| Id(first.id)), available)
    }

    fn of_calls(calls: impl Iterator<Item = Call>, main: Id, available: &[u64]) -> Self {
        let mut sub_devices = FxHashSet::default();
        let mut sharing = Vec::new();
        for call in calls {
            if call.parameters().any(|(parameter, _)| parameter.role == Role::NewHandles(Kind::Device)) {
                sub_devices.extend(call.get(Param::devices).objects());
            }
            let mut devices: Vec<Id> = call.facts().devices.iter().map(|&id| Id(id)).collect();
            devices.retain(|id| !sub_devices.contains(id));
            if devices.len() > 1 {
                devices.retain(|id| !sharing.contains(id));
                sharing.extend(devices);
            }
        }
        sharing.sort_by_key(|&id| id != main);
        Self { others: sharing.into_iter().skip(1).zip(available.iter().copied()).collect() }
    }

    /// `None` for the chosen device.
    pub fn other(&self, id: Id) -> Option<u64> {
        self.others.get(&id).copied()
    }

    /// The positions of the first recorded device for each one here.
    fn distinct(&self, ids: &[Id]) -> Vec<usize> {
        let is_first =
            |&position: &usize| ids[..position].iter().all(|&earlier| self.other(earlier) != self.other(ids[position]));
        (0..ids.len()).filter(is_first).collect()
    }

    pub fn are_the_same_here(&self, first: &Value, second: &Value) -> bool {
        first.objects().map(|id| self.other(id)).eq(second.objects().map(|id| self.other(id)))
    }
}

impl Player {
    /// Leaves each device here in the call's list only once.
    pub fn adapt_devices(&self, step: &mut Step) {
        let call = &mut step.call;
        if call.api() == Api::clCreateContextFromType {
            let found: Vec<_> = call.facts().devices.iter().map(|&id| Id(id)).collect();
            *call = call.with_explicit_device();
            if found.len() > 1 {
                call.set(Param::device_count, Value::of_number(found.len() as u64));
                call.set(Param::devices, Value::of_objects(found));
            }
        }
        let ids: Vec<Id> = call.get(Param::devices).objects().collect();
        if call.int(Param::device_count) <= 1 || ids.is_empty() {
            return;
        }
        let kept = self.devices.distinct(&ids);
        if kept.len() == ids.len() {
            return;
        }
        call.set(Param::devices, Value::of_objects(kept.iter().map(|&position| ids[position])));
        call.set(Param::device_count, Value::of_number(kept.len() as u64));
        let binaries = call.get(Param::binaries).strings();
        if !binaries.is_empty() {
            let binaries = kept.iter().filter_map(|&position| binaries.get(position).cloned()).collect();
            call.set(Param::binaries, Value::of_strings(binaries));
        }
        if call.api() != Api::clCreateContext {
            return;
        }
        step.note(match kept.len() {
            1 => "a context of several devices is replayed on one".into(),
            count => format!("a context of {} devices is replayed on {count}", ids.len()),
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(index: u64) -> Id {
        Id::new(Kind::Device, index)
    }

    fn context(indexes: &[u64]) -> Call {
        let mut call = Call::new(Api::clCreateContext, []);
        call.facts_mut().devices = indexes.iter().map(|&index| device(index).0).collect();
        call
    }

    #[test]
    fn only_devices_that_share_a_context_are_spread_and_the_main_one_is_the_chosen_one() {
        let devices = Devices::of_calls([context(&[4]), context(&[1, 2, 3])].into_iter(), device(2), &[77]);
        assert_eq!([1, 2, 3, 4].map(|index| devices.other(device(index))), [Some(77), None, None, None]);
        assert_eq!(devices.distinct(&[1, 2, 3].map(device)), [0, 1]);
    }
}
