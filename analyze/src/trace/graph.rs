//! Which earlier calls each call needs: for its objects, its arguments and the memory that it reads.
//!
//! One pass builds it, and it holds four bytes for each call and each edge, whatever the data.

use cltrace_proto::api::Role;
use cltrace_proto::file::Trace;
use cltrace_proto::state::{Access, State};
use cltrace_proto::{Api, Call, Id, Kind, Param};
use rustc_hash::FxHashMap;

use super::walk;
use super::writers::Writers;
use crate::{Error, Result};

/// With more memory objects than this, those that are gone are forgotten, once in so many calls.
const SWEPT_OBJECTS: usize = 1 << 16;
const SWEEP_INTERVAL: u64 = 1 << 12;

#[derive(Default)]
pub struct Graph {
    /// The edges of call `n` end at `ends[n - 1]`.
    ends: Vec<u32>,
    edges: Vec<u32>,
    /// From this call on, what earlier calls wrote is an input and no longer an edge.
    cut: u64,
    /// The calls that read such inputs, and where.
    inputs: Vec<(u64, Id)>,
    /// The objects at the cut, and who had written them.
    pub at_cut: State,
    written_at_cut: Writers,
    written: Writers,
    /// The last call that changed an object in another way, such as a build.
    changed: FxHashMap<Id, u64>,
    last_launch: u64,
}

/// A set of call numbers.
pub struct Selection(Vec<bool>);

impl Selection {
    pub fn has(&self, number: u64) -> bool {
        self.0.get(number as usize) == Some(&true)
    }

    pub fn last(&self) -> u64 {
        self.0.iter().rposition(|&kept| kept).unwrap_or(0) as u64
    }
}

impl Graph {
    /// The graph of the calls up to `last`. A `cut` of 0 is none.
    pub fn of(trace: &Trace, cut: u64, last: u64) -> Result<Self> {
        Self::build(trace, cut, last, true)
    }

    /// The graph in which a call needs only its objects and arguments, and no contents.
    pub fn of_objects(trace: &Trace) -> Result<Self> {
        Self::build(trace, 0, u64::MAX, false)
    }

    fn build(trace: &Trace, cut: u64, last: u64, with_work: bool) -> Result<Self> {
        let mut graph = Self { cut, ..Self::default() };
        let mut needs = Vec::new();
        walk(trace, last, |state, call| {
            if call.number == cut {
                graph.at_cut = state.clone();
                graph.written_at_cut = graph.written.clone();
            }
            graph.follow_objects(state, call, &mut needs);
            if with_work {
                graph.follow_work(state, call, &mut needs);
            }
            needs.sort_unstable();
            needs.dedup();
            graph.edges.extend(needs.drain(..).filter(|need| (1..call.number).contains(need)).map(|need| need as u32));
            if call.number.max(graph.edges.len() as u64) >= u64::from(u32::MAX) {
                return Err(Error::Cannot("the trace has too many calls to slice".into()));
            }
            graph.ends.push(graph.edges.len() as u32);
            Ok(())
        })?;
        Ok(graph)
    }

    fn follow_objects(&mut self, state: &State, call: &Call, needs: &mut Vec<u64>) {
        let api = call.api();
        // A slice runs its commands one after the other, and so does without their events.
        for id in call.uses().filter(|id| !id.is(Kind::Event) || !api.is_command()) {
            needs.extend(state.object(id).map(|object| object.created_by));
            needs.extend(self.changed.get(&id));
            if id.is(Kind::Transfer) {
                needs.push(id.index());
            }
        }
        let takes_arguments = api.is_launch() || matches!(api, Api::clCloneKernel | Api::clCommandNDRangeKernelKHR);
        if takes_arguments && let Some(kernel) = state.kernel(call.id(Param::kernel)) {
            needs.extend(kernel.set_arguments().map(|(_, argument)| argument.set_by));
        }
        let listed = call.parameters().filter(|(parameter, _)| matches!(parameter.role, Role::OutHandles(_)));
        for id in listed.flat_map(|(_, value)| value.objects()) {
            self.changed.entry(id).or_insert(call.number);
        }
        let changed = match api {
            Api::clBuildProgram | Api::clCompileProgram | Api::clSetProgramSpecializationConstant => {
                call.id(Param::program)
            }
            Api::clSetKernelExecInfo => call.id(Param::kernel),
            Api::clSetCommandQueueProperty => call.id(Param::queue),
            Api::clSetUserEventStatus => call.id(Param::event),
            Api::clSetDefaultDeviceCommandQueue => call.id(Param::context),
            Api::clFinalizeCommandBufferKHR => call.id(Param::commands),
            _ if api.records_command() || api.updates_command() => call.id(Param::commands),
            Api::clEnqueueUnmapMemObject | Api::clEnqueueSVMUnmap => {
                self.changed.remove(&call.get(Param::mapping).pointer().unwrap_or_default().object);
                Id::NULL
            }
            // A read into a mapping.
            _ => call.uses().find(|id| id.is(Kind::Mapping)).unwrap_or_default(),
        };
        if !changed.is_null() {
            self.changed.insert(changed, call.number);
        }
    }

    fn follow_work(&mut self, state: &State, call: &Call, needs: &mut Vec<u64>) {
        match call.api() {
            Api::clFinish | Api::clWaitForEvents | Api::clFlush => needs.push(self.last_launch),
            api if api.is_launch() => self.last_launch = call.number,
            _ => {}
        }
        let mut accesses = state.accesses(call);
        // The host's end of a transfer may lie in memory that the device shares.
        let shared =
            call.get(Param::host).pointer().and_then(|pointer| Some((pointer.object, state.mem(pointer.object)?)));
        accesses.extend(shared.map(|(object, mem)| {
            let root = mem.root;
            let range = 0..u64::MAX;
            Access { object, root, range, reads: true, writes: true, exact: false, argument: None }
        }));
        for access in &accesses {
            needs.extend(state.object(access.object).map(|object| object.created_by));
            let mappings = state.mem(access.object).into_iter().flat_map(|mem| &mem.mappings);
            needs.extend(mappings.filter_map(|&id| Some(state.object(id)?.created_by)).filter(|&map| map >= self.cut));
            let mut writers = self.written.needed_by(access);
            if call.number >= self.cut {
                writers.retain(|&writer| writer >= self.cut);
                if !self.written_at_cut.of(access.root).is_empty() {
                    self.inputs.push((call.number, access.root));
                }
            }
            needs.extend(writers);
        }
        if call.succeeded() {
            self.written.record(call.number, &accesses);
        }
        let is_large = self.written.object_count() > SWEPT_OBJECTS;
        if is_large && call.api() == Api::clReleaseMemObject && call.number.is_multiple_of(SWEEP_INTERVAL) {
            self.written.retain(|root| state.object(root).is_some());
        }
    }

    /// The calls, and all that they need.
    pub fn closure(&self, seeds: impl IntoIterator<Item = u64>) -> Selection {
        let mut kept = vec![false; self.ends.len() + 1];
        for seed in seeds.into_iter().filter(|&seed| seed > 0) {
            if let Some(is_kept) = kept.get_mut(seed as usize) {
                *is_kept = true;
            }
        }
        for number in (1..kept.len()).rev() {
            if kept[number] {
                let start = if number == 1 { 0 } else { self.ends[number - 2] };
                let needs = &self.edges[start as usize..self.ends[number - 1] as usize];
                for &need in needs {
                    kept[need as usize] = true;
                }
            }
        }
        Selection(kept)
    }

    /// The calls that some other call needs.
    pub fn needed(&self) -> Selection {
        let mut needed = vec![false; self.ends.len() + 1];
        for &need in &self.edges {
            needed[need as usize] = true;
        }
        Selection(needed)
    }

    /// The memory that was written before the cut, and that the calls use after it.
    pub fn inputs(&self, calls: &Selection) -> Vec<Id> {
        let mut roots: Vec<_> = self.inputs.iter().filter(|(call, _)| calls.has(*call)).map(|input| input.1).collect();
        roots.sort_unstable();
        roots.dedup();
        roots
    }

    /// The calls that gave a memory object the contents that it has at the cut.
    pub fn writers_at_cut(&self, root: Id) -> Vec<u64> {
        self.written_at_cut.of(root)
    }
}
