//! Compares how two runs ended, and what their kernels printed.

use std::collections::BTreeMap;
use std::sync::Arc;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::ending::How;
use cltrace_proto::schema::{Ending, KernelInfo};
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, text};

use super::What;
use super::causes::Root;
use super::walk::Walk;
use crate::trace::crash::{self, Culprit, Frame};
use crate::trace::ending::{Fatal, fatal};
use crate::{Finding, show};

/// A call of the first trace.
#[derive(Clone)]
struct Place {
    key: u64,
    number: u64,
    api: Api,
    kernel: Option<Arc<KernelInfo>>,
}

impl Place {
    fn kernel_name(&self) -> Option<String> {
        self.kernel.as_ref().map(|kernel| text::line(&kernel.name))
    }
}

/// How far one run has come.
#[derive(Default)]
pub struct Progress {
    latest: Option<Place>,
    launch: Option<Place>,
    /// The latest call that never returned.
    in_flight: Option<Place>,
}

impl Progress {
    /// The run's next call is the twin of this one of the first trace.
    pub fn stands_for(&mut self, key: u64, number: u64, call: &Call, state: &State) {
        let api = call.api();
        let mut place = Place { key, number, api, kernel: None };
        if api.is_launch() {
            place.kernel = state.kernel_of(call).map(|kernel| Arc::clone(&kernel.info));
            self.launch = Some(place.clone());
        }
        self.latest = Some(place);
    }

    /// Takes the run's next call. For the first trace, `number` is what findings call it.
    pub fn pass(&mut self, call: &Call, key: u64, number: Option<u64>, state: &State) {
        if !call.facts().added
            && let Some(number) = number
        {
            self.stands_for(key, number, call, state);
        }
        if call.in_flight() {
            let known = [&self.latest, &self.launch].into_iter().flatten().find(|place| place.key == key);
            let number = if key == u64::MAX { 0 } else { key };
            self.in_flight = Some(known.cloned().unwrap_or(Place { key, number, api: call.api(), kernel: None }));
        }
    }
}

/// How the run went wrong, if it did.
fn failure(trace: &Trace) -> Option<(&Ending, What)> {
    let ending = trace.ending()?;
    let what = match fatal(trace)? {
        Fatal::Hang => What::Hang,
        Fatal::Crash(signal) => What::Crash(signal),
    };
    Some((ending, what))
}

fn lines(bytes: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    bytes.split(|&byte| byte == b'\n').filter(|line| !line.trim_ascii().is_empty())
}

fn cut(line: &[u8]) -> String {
    text::line(&line[..line.len().min(200)])
}

fn describe_crash(replay: &Trace, frames: &[Frame]) -> Vec<String> {
    const MAX_FRAMES: usize = 10;
    let culprit = match crash::culprit(replay) {
        Some(Culprit::Compiler) => "it is the compiler that crashed, and no kernel",
        Some(Culprit::Kernel) => "it is a kernel that crashed, and not the compiler",
        None if frames.is_empty() => "there is no backtrace to tell whether the compiler or a kernel crashed",
        None => "the backtrace shows neither the compiler nor a kernel",
    };
    let frames = frames.iter().take(MAX_FRAMES).enumerate();
    let frames = frames.map(|(number, frame)| format!("  #{number} {}", frame.describe()));
    std::iter::once(culprit.into()).chain(frames).collect()
}

impl Walk<'_> {
    /// Whether the trace ends before its program would have.
    pub fn is_cut_off(&self, side: usize) -> bool {
        let trace = self.traces[side];
        trace.known_damage().is_some()
            || trace.ending().is_none_or(|ending| !matches!(ending.how(), How::Exited | How::Unknown))
    }

    fn failure_finding(&self, side: usize, ending: &Ending) -> (Finding, Option<Api>) {
        let Progress { latest, launch, in_flight } = &self.progress[side];
        let trace = self.traces[side];
        let place = in_flight.as_ref().or(latest.as_ref());
        let kernel = in_flight.as_ref().and_then(Place::kernel_name);
        let is_hang = ending.how() == How::Hung;
        let (kind, verb) = if is_hang { ("hang", "hangs") } else { ("crash", "crashes") };
        let subject = match (&kernel, in_flight) {
            (Some(kernel), _) if !is_hang && crash::culprit(trace) == Some(Culprit::Compiler) => {
                format!("the compiler, at kernel `{kernel}`,")
            }
            (Some(kernel), _) => format!("kernel `{kernel}`"),
            (None, Some(place)) => place.api.name().into(),
            (None, None) => format!("the {} run", self.sides()[side]),
        };
        let message = format!("{subject} {verb} on {}: the process {}", self.device_name(side), show::ending(ending));
        let mut details = Vec::new();
        if in_flight.is_none() {
            details.push("no call was in flight; this one was the last to return".into());
        }
        if kernel.is_none()
            && let Some(launch) = launch
            && let Some(name) = launch.kernel_name()
        {
            details.push(format!("the last kernel launched was `{name}`, at call {}", launch.number));
        }
        let (printed, frames) = crash::printed_and_backtrace(ending);
        let said: Vec<_> = lines(printed).rev().take(3).collect();
        details.extend(said.iter().rev().map(|line| format!("the driver said: {}", cut(line))));
        if !is_hang && trace.is_replay() {
            details.extend(describe_crash(trace, &frames));
        }
        let hint = if is_hang {
            "if the device is only slow, raise --timeout; otherwise `cltrace explain` looks for the cause"
        } else {
            "`cltrace explain` looks for the cause"
        };
        let call = place.map(|place| place.number).filter(|&number| number != 0);
        let function = place.map(|place| place.api.name().into());
        let device = trace.device().map(|device| device.label());
        let finding = Finding { call, function, kernel, details, device, ..Finding::new(kind, message) };
        (finding.hint(hint), place.map(|place| place.api))
    }

    /// Adds crashes and hangs, and returns why the traces could not be compared to the end.
    pub fn compare_endings(&mut self) -> Vec<String> {
        let sides = self.sides();
        let failures = self.traces.map(failure);
        let mut incomplete = Vec::new();
        for side in [1, 0] {
            let trace = self.traces[side];
            let other = self.traces[1 - side];
            incomplete.extend(trace.shortfall().map(|shortfall| format!("{} run: {shortfall}", sides[side])));
            let lacking = trace.remarks().iter().filter(|remark| remark.incomplete).take(5);
            incomplete.extend(lacking.map(|remark| text::line(remark.text.as_bytes())));
            let Some((ending, what)) = failures[side].clone() else {
                let was_to_stop = trace.header().replay.as_ref().is_some_and(|settings| settings.last_call != 0);
                if self.unpaired[1 - side] > 0 && !was_to_stop && trace.shortfall().is_none() {
                    let calls = text::count(self.unpaired[1 - side], "call");
                    incomplete.push(format!("the {} run ends {calls} before the other", sides[side]));
                }
                continue;
            };
            let (finding, function) = self.failure_finding(side, ending);
            if side == 0 && failures[1].is_some() {
                if let Some(root) = self.causes.roots.last_mut() {
                    root.finding.details.push(format!("the {} run too {}", sides[0], show::ending(ending)));
                }
            } else if !trace.is_replay() && other.is_replay() && !self.is_separate {
                // The program may have died of its own fault, which no replay would show.
                let message = format!("the recorded program {}; the replay did not crash", show::ending(ending));
                self.notes.push(Finding { kind: "recording-crashed", message, hint: None, ..finding });
            } else {
                self.causes.add(Root::new(finding, function, what, String::new()));
            }
        }
        incomplete.dedup();
        incomplete
    }

    /// Work-items print in no set order, so the lines are compared as a multiset. Only replays have them.
    pub fn compare_printed(&mut self) {
        let is_whole = |trace: &Trace| trace.is_replay() && failure(trace).is_none();
        if !self.traces.into_iter().all(is_whole) {
            return;
        }
        let [Some(first), Some(second)] = self.traces.map(Trace::ending) else { return };
        // How many more times the first run prints each line than the second.
        let mut balance = BTreeMap::<&[u8], i64>::new();
        for line in lines(&first.stdout) {
            *balance.entry(line).or_default() += 1;
        }
        for line in lines(&second.stdout) {
            *balance.entry(line).or_default() -= 1;
        }
        let count: u64 = balance.values().map(|count| count.unsigned_abs()).sum();
        if count == 0 || self.unpaired != [0, 0] {
            return;
        }
        let is_refusal = |root: &&mut Root| matches!(root.difference.what, What::Status(_) | What::Build(_));
        if let Some(root) = self.causes.roots.iter_mut().find(is_refusal) {
            root.finding.folded += 1;
            return;
        }
        let message = format!("the kernels print other text: {} in one run only", text::count(count, "line"));
        let mut finding = Finding::new("printf-differs", message);
        for (run, sign) in self.sides().into_iter().zip([1, -1]) {
            for (line, _) in balance.iter().filter(|(_, surplus)| surplus.signum() == sign).take(3) {
                finding.details.push(format!("only {run}: {}", cut(line)));
            }
        }
        self.causes.add(Root::new(finding, None, What::Printf, String::new()));
    }
}
