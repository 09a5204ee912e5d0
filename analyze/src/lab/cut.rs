//! Replaces all work before a call by the data that it left.

use std::collections::BTreeSet;

use cltrace_proto::cl::*;
use cltrace_proto::file::Trace;
use cltrace_proto::image::ImageDesc;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::schema::{Contents, Payload, Settings};
use cltrace_proto::{Call, Data, Id, Kind, Param, Value, text};
use rustc_hash::FxHashMap;

use super::good::{self, Good};
use super::outcome::passes;
use crate::trace::ending::{is_refused, ran_to_end};
use crate::trace::graph::Graph;
use crate::trace::results::{with_results, without_results};
use crate::trace::slice::{self, Slice};
use crate::trace::tidy::tidy;
use crate::trace::walk;
use crate::{Error, Result, Runner};

const MAX_NAMED_KERNELS: usize = 20;

/// One launch alone, with the inputs that `device` gives it, and reads of all that it may write.
/// Object ids are those of `trace`. The results are those of `device`, where it can run the launch.
pub fn extract(runner: &dyn Runner, trace: &Trace, device: usize, call: u64) -> Result<Trace> {
    let alone = launch_alone(runner, trace, device, call)?;
    let replay = runner.run(&alone, device, &Settings::default())?;
    if ran_to_end(&replay) { with_results(&alone, &replay) } else { Ok(alone) }
}

/// [`extract`] for a user: the inputs and results are those of `good`, or else of the recorded
/// device, or else of `device`. Returns a remark that says which.
pub fn cut_out(
    runner: &dyn Runner,
    trace: &Trace,
    device: usize,
    good: Option<&Good>,
    call: u64,
) -> Result<(Trace, String)> {
    let source = match good {
        Some(Good::Device(good)) => *good,
        Some(Good::Trace(good)) => good::device_of(runner, good).unwrap_or(device),
        // A launch that fails on the named device should go on failing there, against the recorded one.
        None => good::device_of(runner, trace).unwrap_or(device),
    };
    let alone = launch_alone(runner, trace, source, call)?;
    let label = runner.devices()[source].label();
    let replay = runner.run(&alone, source, &Settings { fill: Some(0), ..Settings::default() })?;
    if !passes(&alone, &replay) || alone.calls().any(|call| is_refused(&call)) {
        let remark = format!("the launch fails on {label}, so the trace holds no results");
        return Ok((tidy(&without_results(&alone)?)?, remark));
    }
    Ok((tidy(&with_results(&alone, &replay)?)?, format!("the inputs and the results are those of {label}")))
}

/// The number of the first launch of the kernel with this name.
pub fn find_launch(trace: &Trace, kernel: &str) -> Result<u64> {
    let mut found = None;
    let mut names = BTreeSet::new();
    walk(trace, u64::MAX, |state, call| {
        if found.is_none()
            && call.api().is_launch()
            && let Some(launched) = state.kernel_of(call)
        {
            if launched.name == kernel {
                found = Some(call.number);
            } else if names.len() < MAX_NAMED_KERNELS {
                names.insert(launched.name.clone());
            }
        }
        Ok(())
    })?;
    found.ok_or_else(|| no_such_kernel(kernel, names))
}

/// The error for a kernel that is not among those that the trace launches.
pub fn no_such_kernel(kernel: &str, launched: BTreeSet<String>) -> Error {
    let names: Vec<_> = launched.into_iter().take(MAX_NAMED_KERNELS).collect();
    let names = if names.is_empty() { "none".into() } else { names.join(", ") };
    Error::Cannot(format!("the trace launches no kernel `{}`; it launches {names}", text::line(kernel.as_bytes())))
}

/// As [`extract`], but the reads have no results yet.
pub fn launch_alone(runner: &dyn Runner, trace: &Trace, device: usize, number: u64) -> Result<Trace> {
    let launch = match trace.calls_from(number).next().filter(|call| call.number == number) {
        Some(call) if call.api().is_launch() => call,
        Some(call) => Err(Error::Cannot(format!("call {number} is {}, which launches no kernel", call.api().name())))?,
        None => Err(Error::Cannot(format!("the trace has no call {number}: it has {}", trace.call_count())))?,
    };
    let graph = Graph::of(trace, number, number)?;
    let mut slice = cut(runner, trace, device, &graph, number, &[number])?;
    let mut written: Vec<_> = graph.at_cut.accesses(&launch).iter().filter(|a| a.writes).map(|a| a.object).collect();
    written.sort_unstable();
    written.dedup();
    for object in written {
        slice.transfer(object, None)?;
    }
    slice.finish()
}

/// The seeds and what they need, with memory as `device` has it before call `at`, the graph's cut.
pub(crate) fn cut(
    runner: &dyn Runner,
    trace: &Trace,
    device: usize,
    graph: &Graph,
    at: u64,
    seeds: &[u64],
) -> Result<Slice> {
    let selection = graph.closure(seeds.iter().copied());
    let mut inputs = Inputs::probe(runner, trace, device, graph, &graph.inputs(&selection))?;
    let mut slice = Slice::new(trace, Vec::new())?;
    let mut allocations = Vec::new();
    slice.take(trace, &selection, |slice, mut call| {
        let id = Id(call.result);
        let mut own = Vec::new();
        slice::open_to_host(&mut call);
        call.data.retain(|data| data.kind() != DataKind::Snapshot);
        if let Some((replay, payload)) = inputs.replay.as_ref().zip(inputs.contents.remove(&id)) {
            let payload = slice.editor.copy(&mut replay.contents(), &payload)?;
            if id.is(Kind::Allocation) {
                allocations.push((id, payload));
            } else {
                start_from_host(&mut call);
                own.push(Data::new(DataKind::Input, id, 0, payload));
            }
        }
        if call.number >= at {
            for (id, payload) in allocations.drain(..) {
                slice.transfer(id, Some(payload))?;
            }
        } else if call.api().is_launch() {
            return slice.editor.skip(&call);
        }
        slice.keep(call, own)
    })?;
    Ok(slice)
}

/// Makes a call that creates a buffer or image take packed contents from the host.
pub(crate) fn start_from_host(call: &mut Call) {
    call.data.clear();
    if call.int(Param::flags) & CL_MEM_USE_HOST_PTR == 0 {
        call.set(Param::flags, Value::of_number(call.int(Param::flags) | CL_MEM_COPY_HOST_PTR));
        call.set(Param::host, slice::host_memory());
    }
    let desc = ImageDesc { row_pitch: 0, slice_pitch: 0, ..ImageDesc::from_numbers(call.get(Param::desc).numbers()) };
    call.set(Param::desc, Value::of_numbers(desc.to_numbers()));
    call.set(Param::row_pitch, Value::of_number(0));
    call.set(Param::slice_pitch, Value::of_number(0));
}

/// What some memory objects hold at the cut.
#[derive(Default)]
struct Inputs {
    replay: Option<Trace>,
    contents: FxHashMap<Id, Payload>,
}

impl Inputs {
    /// Runs only the calls that made these contents, and reads them.
    fn probe(runner: &dyn Runner, trace: &Trace, device: usize, graph: &Graph, roots: &[Id]) -> Result<Self> {
        if roots.is_empty() {
            return Ok(Self::default());
        }
        runner.progress("running the calls that make a launch's inputs");
        let state = &graph.at_cut;
        let objects = roots.iter().flat_map(|&root| [Some(root), slice::queue_for(state, root, None)]).flatten();
        let creators = objects.filter_map(|id| Some(state.object(id)?.created_by));
        let selection = graph.closure(creators.chain(roots.iter().flat_map(|&root| graph.writers_at_cut(root))));
        let mut slice = Slice::new(trace, Vec::new())?;
        slice.take(trace, &selection, |slice, mut call| {
            slice::open_to_host(&mut call);
            call.data.retain(|data| data.kind() != DataKind::Snapshot);
            slice.keep(call, Vec::new())
        })?;
        let mut reads = FxHashMap::default();
        for &root in roots {
            reads.extend(slice.transfer(root, None)?.map(|number| (number, root)));
        }
        // Bytes that nothing wrote would be whatever the process held, which is no part of the trace.
        let settings = Settings { contents: Contents::Differences.into(), fill: Some(0), ..Settings::default() };
        let replay = runner.run(&slice.finish()?, device, &settings)?;
        let mut contents = FxHashMap::default();
        for call in replay.calls() {
            let Some(&root) = reads.get(&call.origin) else { continue };
            let output = call.data.iter().find(|data| data.call == 0 && data.is_result() && data.payload().is_kept());
            contents.extend(output.map(|data| (root, data.payload().clone())));
        }
        if contents.len() < reads.len() {
            let label = runner.devices().get(device).map(|device| device.label()).unwrap_or_default();
            return Err(Error::Cannot(format!("{label} cannot run the calls that make the launch's inputs")));
        }
        Ok(Self { replay: Some(replay), contents })
    }
}
