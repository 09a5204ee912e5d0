//! A timeline in the JSON form that Perfetto and chrome://tracing open.
//!
//! Host calls have the recording's times. A command's wait and duration come from a replay, and are
//! laid on the recording's clock from the call that enqueued it.

use std::collections::BTreeMap;
use std::io::Write;

use cltrace_proto::api::status_name;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::DeviceTimes;
use cltrace_proto::state::State;
use cltrace_proto::{Call, Id, Kind, Param, text};
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::{Value as Json, json};

use super::walk;
use crate::Result;

const HOST: u32 = 1;
const DEVICE: u32 = 2;

/// Overlapping commands of an out-of-order queue need a track each.
const MAX_LANES: usize = 16;

struct Timeline<W> {
    out: W,
    separator: &'static str,
    threads: FxHashSet<u32>,
    /// Each queue's tracks.
    lanes: BTreeMap<Id, Vec<Lane>>,
    last_track: u64,
}

struct Lane {
    track: u64,
    /// When its last command ends.
    end: u64,
}

fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1000.0
}

/// `profiled` is a replay of the trace with profiling. Returns how many commands have device times.
pub fn write(trace: &Trace, profiled: &Trace, out: impl Write) -> Result<u64> {
    let mut times = FxHashMap::default();
    let is_timed_by_host = profiled.header().replay.as_ref().is_some_and(|settings| settings.synchronous);
    for call in profiled.calls() {
        for command in call.facts().times.iter().filter(|_| !is_timed_by_host) {
            times.insert(command.origin, *command);
        }
        if is_timed_by_host && call.api().is_command() {
            times.insert(
                call.origin,
                DeviceTimes { origin: call.origin, ended: call.duration, ..DeviceTimes::default() },
            );
        }
    }
    // Viewers take a thread id to be unique over all processes.
    let last_track = u64::from(trace.summary().threads);
    let mut timeline =
        Timeline { out, separator: "", threads: FxHashSet::default(), lanes: BTreeMap::new(), last_track };
    write!(timeline.out, "{{\"displayTimeUnit\":\"ns\",\"traceEvents\":[")?;
    let device = profiled.device().map_or("device".into(), |device| device.label());
    timeline.name("process_name", HOST, 0, format!("{} (recorded)", text::line(&trace.header().command)))?;
    timeline.name("process_name", DEVICE, 0, format!("{device} (replayed)"))?;
    let mut timed = 0;
    walk(trace, |state, call| {
        timeline.host_call(trace, state, call)?;
        if let Some(times) = times.remove(&call.number) {
            timeline.command(state, call, times)?;
            timed += 1;
        }
        Ok(())
    })?;
    writeln!(timeline.out, "\n]}}")?;
    timeline.out.flush()?;
    Ok(timed)
}

impl<W: Write> Timeline<W> {
    fn event(&mut self, event: Json) -> Result<()> {
        write!(self.out, "{}\n{event}", self.separator)?;
        self.separator = ",";
        Ok(())
    }

    fn name(&mut self, what: &str, process: u32, track: u64, name: String) -> Result<()> {
        self.event(json!({"ph": "M", "name": what, "pid": process, "tid": track, "args": {"name": name}}))
    }

    fn host_call(&mut self, trace: &Trace, state: &State, call: &Call) -> Result<()> {
        let track = u64::from(call.thread) + 1;
        if self.threads.insert(call.thread) {
            self.name("thread_name", HOST, track, format!("thread {}", call.thread))?;
        }
        let mut details = json!({"call": call.number, "status": call.status.map_or("in flight".into(), status_name)});
        if let Some(kernel) = state.kernel_of(call) {
            details["kernel"] = json!(kernel.name);
        }
        self.event(json!({
            "ph": "X", "cat": "host", "name": trace.function_name(call.function), "pid": HOST, "tid": track,
            "ts": microseconds(call.start), "dur": microseconds(call.duration), "args": details,
        }))
    }

    fn command(&mut self, state: &State, call: &Call, times: DeviceTimes) -> Result<()> {
        let queue = call.uses().find(|id| id.is(Kind::Queue)).unwrap_or_default();
        let wait = times.started.saturating_sub(times.queued);
        let duration = times.ended.saturating_sub(times.started);
        // Some drivers leave the time of queueing at zero.
        let earliest = call.start.saturating_add(if times.queued == 0 { 0 } else { wait });
        let most = if state.queue(queue).is_none_or(|queue| queue.is_in_order()) { 1 } else { MAX_LANES };
        let lanes = self.lanes.entry(queue).or_default();
        if lanes.len() < most && lanes.iter().all(|lane| lane.end > earliest) {
            self.last_track += 1;
            lanes.push(Lane { track: self.last_track, end: 0 });
            self.name("thread_name", DEVICE, self.last_track, state.describe(queue))?;
        }
        let lanes = self.lanes.entry(queue).or_default();
        let Some(lane) = lanes.iter_mut().min_by_key(|lane| lane.end.max(earliest)) else { return Ok(()) };
        let track = lane.track;
        let start = earliest.max(lane.end);
        lane.end = start.saturating_add(duration);

        let mut details = json!({"call": call.number, "waited_ns": wait});
        for parameter in [Param::global_size, Param::local_size, Param::region] {
            let sizes = call.get(parameter);
            if !sizes.is_null() {
                details[parameter.name()] = json!(format!("{:?}", sizes.numbers()));
            }
        }
        if !call.get(Param::size).is_null() {
            details["bytes"] = json!(call.int(Param::size));
        }
        let name =
            state.kernel_of(call).map_or(call.api().name().trim_start_matches("clEnqueue"), |kernel| &kernel.name);
        self.event(json!({
            "ph": "X", "cat": "device", "name": name, "pid": DEVICE, "tid": track,
            "ts": microseconds(start), "dur": microseconds(duration), "args": details,
        }))?;
        // An arrow from the call to its command.
        let ends = [("s", HOST, u64::from(call.thread) + 1, call.start), ("f", DEVICE, track, start)];
        for (phase, process, track, time) in ends {
            self.event(json!({
                "ph": phase, "bp": "e", "cat": "enqueue", "name": "enqueue", "id": call.number,
                "pid": process, "tid": track, "ts": microseconds(time),
            }))?;
        }
        Ok(())
    }
}
