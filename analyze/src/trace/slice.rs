//! Writes some calls and what they need as a trace whose commands run one after the other.

use cltrace_proto::cl::*;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::Payload;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Data, Id, Kind, Param, Pointer, Value};

use super::edit::{self, Editor};
use super::graph::{Graph, Selection};
use crate::Result;

const HOST_ACCESS_FLAGS: u64 = CL_MEM_HOST_NO_ACCESS | CL_MEM_HOST_READ_ONLY | CL_MEM_HOST_WRITE_ONLY;

pub struct Slice {
    pub editor: Editor,
    /// The queue of the last command, unless that is known to be over.
    busy: Option<Id>,
    /// The events that kept calls ask about.
    events: Vec<Id>,
}

/// Call `number` and all that it needs. Its results stay right.
pub fn around(trace: &Trace, number: u64) -> Result<Trace> {
    let asking = trace.calls_from(number).next().filter(|call| !call.api().is_command());
    let events = asking.iter().flat_map(Call::uses).filter(|id| id.is(Kind::Event)).collect();
    let selection = Graph::of(trace, 0, number)?.closure([number]);
    let mut slice = Slice::new(trace, events)?;
    slice.take(trace, &selection, |slice, call| slice.keep(call, Vec::new()))?;
    slice.finish()
}

impl Slice {
    pub fn new(trace: &Trace, events: Vec<Id>) -> Result<Self> {
        Ok(Self { editor: Editor::new(trace)?, busy: None, events })
    }

    /// Passes on the calls up to the last selected one. `keep` gets those, to give to [`Self::keep`].
    pub fn take(
        &mut self,
        trace: &Trace,
        selection: &Selection,
        mut keep: impl FnMut(&mut Self, Call) -> Result<()>,
    ) -> Result<()> {
        let last = selection.last();
        for call in trace.calls() {
            // Without its releases, a slice could need more memory than the program ever held.
            let tidies = matches!(
                call.api(),
                Api::clRetainMemObject
                    | Api::clReleaseMemObject
                    | Api::clEnqueueUnmapMemObject
                    | Api::clEnqueueSVMUnmap
            );
            match call.number {
                number if selection.has(number) => keep(self, call)?,
                number if number < last && tidies => self.keep(call, Vec::new())?,
                number if number < last || self.editor.is_waiting() => self.editor.skip(&call)?,
                _ => break,
            }
        }
        Ok(())
    }

    pub fn keep(&mut self, mut call: Call, own: Vec<Data>) -> Result<()> {
        let queue = if call.api().is_command() { call.uses().find(|id| id.is(Kind::Queue)) } else { None };
        if let Some(queue) = queue {
            call.set(Param::wait_count, Value::of_number(0));
            call.set(Param::wait_list, Value::NULL);
            if !self.events.contains(&call.id(Param::event)) {
                call.set(Param::event, Value::NULL);
            }
            self.make_way(queue)?;
        }
        let blocks = call.blocks();
        if self.editor.keep_with(Call { thread: 0, overlap: 0, ..call }, own)?.is_some() && queue.is_some() {
            self.busy = if blocks { None } else { queue };
        }
        Ok(())
    }

    fn make_way(&mut self, next: Id) -> Result<()> {
        let in_order = self.editor.state().queue(next).is_some_and(|queue| queue.is_in_order());
        if self.busy == Some(next) && in_order { Ok(()) } else { self.wait() }
    }

    /// Waits for the last command.
    pub fn wait(&mut self) -> Result<()> {
        self.busy.take().map_or(Ok(()), |queue| self.editor.add(edit::finish(queue)).map(drop))
    }

    /// Adds a [`transfer`]. Returns its number, or `None` where no call can do that.
    pub fn transfer(&mut self, object: Id, contents: Option<Payload>) -> Result<Option<u64>> {
        let Some(call) = transfer(self.editor.state(), object, self.busy, contents) else { return Ok(None) };
        self.make_way(call.id(Param::queue))?;
        self.busy = None;
        self.editor.add(call).map(Some)
    }

    pub fn finish(mut self) -> Result<Trace> {
        self.wait()?;
        self.editor.finish()
    }
}

/// A queue of the context that a memory object is in: `preferred`, or else the oldest.
pub fn queue_for(state: &State, object: Id, preferred: Option<Id>) -> Option<Id> {
    let context = state.mem(object)?.context;
    let fits = |id: &Id| state.queue(*id).is_some_and(|queue| queue.context == context && queue.is_on_host());
    preferred.filter(fits).or_else(|| state.objects().map(|(id, _)| id).filter(fits).min())
}

/// Lets the host read the memory object that the call creates.
pub fn open_to_host(call: &mut Call) {
    if Id(call.result).is(Kind::Mem) {
        call.set(Param::flags, Value::of_number(call.int(Param::flags) & !HOST_ACCESS_FLAGS));
    }
}

pub fn host_memory() -> Value {
    Value::of_pointers([Pointer::default()])
}

/// A blocking read of a whole memory object, or with `contents` a write.
pub fn transfer(state: &State, object: Id, preferred: Option<Id>, contents: Option<Payload>) -> Option<Call> {
    state.mem(object).filter(|mem| mem.size > 0 && state.is_alive(object))?;
    state.whole_transfer(object, queue_for(state, object, preferred)?, contents)
}
