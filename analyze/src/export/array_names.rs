//! Names for the arrays of an `npy` export.
//!
//! One buffer is often the `out` of one kernel and the `in` of the next. So an input is named after the parameter of
//! the next launch that gets it, and a result after that of the last launch that may have written it.

use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::state::State;
use cltrace_proto::{Call, Data, Id};
use rustc_hash::FxHashMap;

use super::names::{Names, identifier};

/// A call's number, and the index of one of its data.
type Place = (u64, usize);

#[derive(Default)]
pub struct ArrayNames {
    given: FxHashMap<Place, String>,
    /// For data that no launch names.
    objects: Names,
    /// The first object that had a name. Others get their number added.
    owners: FxHashMap<String, Id>,
    /// Inputs that no launch has got yet.
    waiting: FxHashMap<Id, Vec<Place>>,
    /// The name of what each object holds now.
    current: FxHashMap<Id, String>,
    /// The same as it was when a read was enqueued whose data comes with a later call.
    at_read: FxHashMap<(u64, Id), String>,
}

impl ArrayNames {
    /// `state` is that before the call.
    pub fn learn(&mut self, state: &State, call: &Call) {
        self.objects.learn(state, call);
        for (index, data) in call.data.iter().enumerate() {
            if !data.is_result() {
                let object = object_of(state, data);
                self.waiting.entry(object).or_default().push((call.number, index));
                self.current.remove(&object);
            }
        }
        let passed = self.learn_launch(state, call);
        if call.watched {
            for object in call.uses() {
                if let Some(name) = self.current.get(&object) {
                    self.at_read.insert((call.number, object), name.clone());
                }
            }
        }
        for (index, data) in call.data.iter().enumerate() {
            let object = object_of(state, data);
            let name = match data.kind() {
                DataKind::Snapshot => passed.get(&object),
                DataKind::Output => self.at_read.get(&(data.call, object)).or(self.current.get(&object)),
                _ => None,
            };
            if let Some(name) = name {
                self.given.insert((call.number, index), name.clone());
            }
        }
    }

    pub fn of(&self, call: u64, index: usize, object: Id) -> String {
        self.given.get(&(call, index)).cloned().unwrap_or_else(|| self.objects.of(object))
    }

    /// Returns the names under which the call passes objects to a kernel.
    fn learn_launch(&mut self, state: &State, call: &Call) -> FxHashMap<Id, String> {
        let mut passed = FxHashMap::default();
        if !call.api().is_launch() {
            return passed;
        }
        let Some(kernel) = state.kernel_of(call) else { return passed };
        for access in state.kernel_accesses(kernel) {
            let Some(parameter) = access.argument.and_then(|index| kernel.parameter(index)) else { continue };
            let Some(word) = identifier(parameter.name.as_bytes()) else { continue };
            let Some(mem) = state.mem(access.object) else { continue };
            let mut name = format!("{word}_{}", mem.noun());
            if *self.owners.entry(name.clone()).or_insert(access.object) != access.object {
                name += &access.object.index().to_string();
            }
            for place in self.waiting.remove(&access.object).unwrap_or_default() {
                self.given.insert(place, name.clone());
            }
            if access.writes || !self.current.contains_key(&access.object) {
                self.current.insert(access.object, name.clone());
            }
            passed.insert(access.object, name);
        }
        passed
    }
}

/// Stores into a mapping are of the object that is mapped.
pub fn object_of(state: &State, data: &Data) -> Id {
    state.mapping(Id(data.object)).map_or(Id(data.object), |mapping| mapping.mem)
}
