//! A first pass over the trace, for what the C of a call needs to know of later calls.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Id, Kind, Param};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Result;
use crate::export::names::Names;
use crate::export::walk;
use crate::types::Types;

#[derive(Default)]
pub struct Survey {
    names: Names,
    /// As they are at the end.
    pub types: Types,
    /// Watched calls whose end the program saw by waiting for their whole queue.
    pub finished_by_queue: FxHashSet<u64>,
    /// For a watched call: the last call that holds a result of it.
    pub holders: FxHashMap<u64, u64>,
    /// Calls whose host memory a later call uses or changes.
    pub shared_transfers: FxHashSet<u64>,
    /// Programs that `clBuildProgram` or `clCompileProgram` is called on.
    pub built: FxHashSet<Id>,
    pub launches: bool,
    pub has_commands: bool,
}

impl Survey {
    pub fn of(trace: &Trace) -> Result<Self> {
        let mut survey = Self { types: Types::new(&[trace]), ..Self::default() };
        let mut watched = FxHashMap::default();
        walk(trace, |state, call| {
            survey.names.learn(state, call);
            survey.types.learn(state, call, &state.accesses(call));
            survey.note_transfers(state, call, &mut watched);
            if call.api().is_build() {
                survey.built.insert(call.id(Param::program));
            }
            survey.has_commands |= call.api().is_command();
            survey.launches |= call.api().is_launch() || call.api() == Api::clCommandNDRangeKernelKHR;
            Ok(())
        })?;
        Ok(survey)
    }

    fn note_transfers(&mut self, state: &State, call: &Call, watched: &mut FxHashMap<u64, Id>) {
        let queue = call.id(Param::queue);
        let waits_for_queue = call.api() == Api::clFinish || state.queue(queue).is_some_and(|q| q.is_in_order());
        let sources = call.data.iter().filter(|data| data.is_result() && data.call != 0).map(|data| data.call);
        self.holders.extend(sources.clone().map(|source| (source, call.number)));
        for earlier in call.completed.iter().copied().chain(sources) {
            let is_of_queue = watched.remove(&earlier) == Some(queue);
            if is_of_queue && waits_for_queue && call.blocks() && call.succeeded() && call.overlap == 0 {
                self.finished_by_queue.insert(earlier);
            }
        }
        if call.watched {
            watched.insert(call.number, queue);
        }
        self.shared_transfers.extend(call.uses().filter(|id| id.is(Kind::Transfer)).map(Id::index));
        let changed = call.data.iter().filter(|data| data.kind() == DataKind::Changed);
        self.shared_transfers.extend(changed.map(|data| data.call));
    }

    pub fn name(&self, id: Id) -> String {
        self.names.of(id)
    }
}
