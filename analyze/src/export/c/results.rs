//! Waits for commands where the program knew them to be over, and compares what they gave.

use std::collections::BTreeMap;

use cltrace_proto::cl::*;
use cltrace_proto::payload::ranges;
use cltrace_proto::rect::Rect;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::{Api, Call, Data, Id, Kind, Param, Value};

use super::memory::Place;
use super::{Exporter, cannot, comparing, literal};
use crate::Result;
use crate::types;

/// A command whose host memory or end the test has yet to look at.
#[derive(Default)]
pub struct Pending {
    pub place: Option<Place>,
    /// The test's own reference to its event.
    pub event: Option<String>,
    /// The place was allocated for this command alone.
    pub frees: bool,
}

/// A command that some call saw to be over.
pub struct Due {
    command: u64,
    /// The last call that was entered before that one returned.
    deadline: u64,
    /// Each with the spans that nothing wrote.
    results: Vec<(Data, Vec<u64>)>,
}

impl Exporter<'_> {
    /// Whether the call may be waiting for a user event that another thread set meanwhile.
    pub(super) fn must_not_block(&self, call: &Call) -> bool {
        call.blocks() && call.succeeded() && call.overlap > 0 && !self.unset_events.is_empty()
    }

    /// A marker stands for the wait, and is waited for when the other threads' calls are made.
    pub(super) fn postpone_wait(&mut self, call: &Call) -> Result<()> {
        let done = self.code.variable("cl_event", format!("done{}", call.number));
        let events: Vec<_> = call.get(Param::wait_list).objects().collect();
        if call.api() == Api::clFinish {
            self.emit(&call.through(Api::clEnqueueMarkerWithWaitList), vec![(Param::event, format!("&{done}"))])?;
        } else if let [event] = events[..] {
            self.code.statement(format!("{done} = hold({});", self.object(event, Kind::Event)?));
        } else {
            let mut marker = call.through(Api::clEnqueueMarkerWithWaitList);
            let mut queues = events.iter().filter_map(|&event| self.state.event(event)?.queue.non_null());
            let Some(queue) = queues.next() else { return cannot("it waits for several user events of other threads") };
            marker.set(Param::queue, Value::of_object(queue));
            self.emit(&marker, vec![(Param::event, format!("&{done}"))])?;
        }
        self.pending.insert(call.number, Pending { event: Some(done), ..Pending::default() });
        Ok(())
    }

    /// A marker stands for a `clEnqueueSVMFree` that frees nothing itself.
    pub(super) fn await_freeing_callback(&mut self, call: &Call) -> Result<()> {
        let mut marker = call.through(Api::clEnqueueMarkerWithWaitList);
        let held = self.code.variable("cl_event", format!("callback{}", call.number));
        if call.id(Param::event).is_null() {
            marker.set(Param::event, Value::NULL);
            return self.emit(&marker, vec![(Param::event, format!("&{held}"))]);
        }
        self.emit(&marker, Vec::new())?;
        self.code.statement(format!("{held} = hold({});", self.survey.name(call.id(Param::event))));
        Ok(())
    }

    /// The calls that a callback made follow its record. They may count on its event being over.
    pub(super) fn callback(&mut self, call: &Call) -> Result<()> {
        let registration = if call.api() == Api::callback { call.int(Param::registered_by) } else { call.number };
        let held = format!("callback{registration}");
        let status = call.int(Param::execution_status) as i32;
        if call.api() == Api::clSetEventCallback && call.succeeded() && status == CL_COMPLETE {
            let held = self.code.variable("cl_event", held);
            self.code.statement(format!("{held} = hold({});", self.object(call.id(Param::event), Kind::Event)?));
        } else if call.api() == Api::callback && self.code.is_declared(&held) {
            self.code.statement(format!("{}({held});", if status == CL_COMPLETE { "WAIT" } else { "WAIT_UNCHECKED" }));
        }
        Ok(())
    }

    pub(super) fn wait_for(&mut self, command: u64) {
        if let Some(event) = self.pending.get_mut(&command).and_then(|pending| pending.event.take()) {
            let wait = if self.has_failed_event { "WAIT_UNCHECKED" } else { "WAIT" };
            self.code.statement(format!("{wait}({event});"));
        }
    }

    /// Looks at what the call saw finish. The state is that after the call.
    pub(super) fn settle(&mut self, call: &Call) -> Result<()> {
        if call.api() == Api::clSetUserEventStatus && (call.int(Param::execution_status) as i32) < 0 {
            self.has_failed_event = true;
        }
        if call.api() == Api::clEnqueueReadBufferRect
            && let Some(rows) = types::rectangle(&self.state, call)
        {
            let of_rows = self.types.of(&self.state, call.id(Param::mem), 0..rows.end()).rows(rows);
            self.rectangles.insert(call.number, of_rows);
        }
        self.note_due(call);
        for due in self.take_ready(call.number) {
            self.compare_results(due, call.number)?;
        }
        for (index, data) in call.data.iter().enumerate() {
            if data.kind() == DataKind::Snapshot {
                self.compare_snapshot(call, index, data)?;
            }
        }
        if call.succeeded()
            && let Some(mapping) = call.get(Param::mapping).pointer()
        {
            self.regions.remove(&mapping.object);
        }
        Ok(())
    }

    /// Lists the commands that the call saw to be over, each with the results that the call holds of it.
    fn note_due(&mut self, call: &Call) {
        let mut results: BTreeMap<u64, Vec<(Data, Vec<u64>)>> = BTreeMap::new();
        for &command in &call.completed {
            results.entry(command).or_default();
        }
        if !call.watched && self.pending.contains_key(&call.number) {
            results.entry(call.number).or_default();
        }
        for (index, data) in call.data.iter().enumerate() {
            if data.kind() == DataKind::Output {
                let unwritten = self.trace.unwritten(call.number, index).flatten().copied().collect();
                results.entry(data.source(call)).or_default().push((data.clone(), unwritten));
            }
        }
        // The call's own result is in temporary memory, so it comes first.
        let own = results.remove_entry(&call.number);
        for (command, results) in own.into_iter().chain(results) {
            self.due.push(Due { command, deadline: call.returns_after(), results });
        }
    }

    /// The commands that can be waited for after call `now`. That is done as early as is safe, since another
    /// thread may be about to unmap or free the memory.
    fn take_ready(&mut self, now: u64) -> Vec<Due> {
        let has_unset_event = !self.unset_events.is_empty();
        let is_ready = |due: &mut Due| {
            let is_over = due.command == now && self.pending.get(&now).is_none_or(|pending| pending.event.is_none());
            let may_wait = !has_unset_event || due.deadline <= now || is_over;
            due.command <= now && may_wait
        };
        self.due.extract_if(.., is_ready).collect()
    }

    fn compare_results(&mut self, due: Due, now: u64) -> Result<()> {
        self.wait_for(due.command);
        if due.results.is_empty() && self.survey.holders.get(&due.command).is_some_and(|&holder| holder > now) {
            return Ok(());
        }
        let pending = self.pending.remove(&due.command).unwrap_or_default();
        for (data, unwritten) in &due.results {
            let object = Id(data.object);
            let size = data.payload().size;
            let own = pending.place.clone().filter(|place| place.rect.packed_size() == size);
            // A command that writes shared memory leaves all of it as a result.
            let shared = self
                .regions
                .get(&object)
                .filter(|p| object.is(Kind::Allocation) && p.rect == Rect::linear(data.offset, size));
            let Some(place) = shared.cloned().or(own) else {
                return cannot(format!("it holds a result of call {} that has no place", due.command));
            };
            let actual = place.contiguous().unwrap_or_else(|| format!("gather({})", place.rows()));
            self.compare(due.command, actual, data, unwritten)?;
        }
        if pending.frees
            && let Some(place) = pending.place
        {
            self.code.statement(format!("free({});", place.base));
        }
        if !due.results.is_empty() {
            self.code.blank_line();
        }
        Ok(())
    }

    fn compare_snapshot(&mut self, call: &Call, index: usize, data: &Data) -> Result<()> {
        let id = Id(data.object);
        let size = data.payload().size;
        let Some(mem) = self.state.mem(id).filter(|mem| mem.size == size).cloned() else {
            return cannot("its snapshot does not fit the memory that it is of");
        };
        let queue = self.object(call.id(Param::queue), Kind::Queue)?;
        let name = self.survey.name(id);
        let actual = if id.is(Kind::Mem) {
            let region = mem.image.map_or("NULL".into(), |image| literal::sizes(&image.desc.region()));
            format!("CONTENTS({queue}, {name}, {size}, {region})")
        } else {
            let result = self.code.variable("char *", "result".into());
            self.code.statement(format!("CHECK(clFinish({queue}));"));
            self.code.statement(format!("{result} = temporary({size});"));
            self.copy_allocation(id, &queue, &result, &name);
            result
        };
        let unwritten: Vec<_> = self.trace.unwritten(call.number, index).flatten().copied().collect();
        self.compare(call.number, actual, data, &unwritten)
    }

    fn compare(&mut self, command: u64, actual: String, data: &Data, unwritten: &[u64]) -> Result<()> {
        if !data.spans.is_empty() {
            return cannot("it holds a result in pieces");
        }
        if !data.payload().is_kept() {
            return cannot("the trace does not hold the bytes of its result; --good DEVICE makes them again");
        }
        let id = Id(data.object);
        let size = data.payload().size;
        let bytes = self.contents.read(data.payload())?;
        let element = self.types.element_of(&self.state, id, data.offset, size);
        let mut skipped: Vec<_> = ranges(unwritten).map(|range| range.start.min(size)..range.end.min(size)).collect();
        // Addresses differ from run to run.
        skipped.extend(self.stored_pointers(&bytes).iter().map(|pointer| pointer.offset..pointer.offset + 8));
        let types = match self.rectangles.remove(&command) {
            Some(types) => types,
            None => self.types.of(&self.state, id, data.offset..data.offset.saturating_add(size)),
        };
        let name = self.survey.name(id);
        let expected = self.constant_data(&bytes, element, &format!("{name}_expected"))?;
        let label = if data.offset == 0 { name } else { format!("{name} from byte {}", data.offset) };
        let common = format!("\"{label}\", {}, {actual}, {expected}, {size}", comparing::pattern(&types, size));
        let statement = if skipped.is_empty() {
            format!("COMPARE({common});")
        } else {
            format!("COMPARE_EXCEPT({common}, {});", self.spans(&skipped)?)
        };
        self.code.statement(statement);
        self.written.comparisons += 1;
        Ok(())
    }

    /// A kernel may crash after its launch has returned, and the test must not end before that.
    pub(super) fn finish_queue(&mut self, queue: Id) -> Result<()> {
        let is_held = self.state.object(queue).is_some_and(|queue| queue.references > 0);
        if self.unset_events.is_empty() && self.busy_queues.remove(&queue) && is_held {
            let finish = format!("clFinish({})", self.object(queue, Kind::Queue)?);
            let is_checked = !self.has_failed_event;
            self.code.statement(if is_checked { format!("CHECK({finish});") } else { finish + ";" });
        }
        Ok(())
    }

    pub(super) fn end_commands(&mut self) -> Result<()> {
        if self.unset_events.iter().any(|&event| self.state.is_alive(event)) {
            // Commands that wait for one never ran in the recording either.
            return Ok(());
        }
        self.unset_events.clear();
        self.busy_queues.clone().into_iter().try_for_each(|queue| self.finish_queue(queue))
    }
}
