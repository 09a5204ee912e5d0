//! Pairs the calls of two separate captures, a window at a time, and reports those that differ.

use std::collections::VecDeque;

use cltrace_proto::file::{Calls, Trace};
use cltrace_proto::state::State;
use cltrace_proto::{Call, Id, Message};
use imara_diff::{Algorithm, Diff, InternedInput};
use rustc_hash::FxHashMap;

use super::What;
use super::causes::{Cause, Root};
use super::payloads::Held;
use super::token::{self, History};
use super::walk::Walk;
use crate::{Finding, Result, show};

/// A window's limits. A run of extra calls that is longer than half of it throws the pairing off.
const WINDOW_CALLS: usize = 16_384;
const WINDOW_BYTES: usize = 8 << 20;
const MAX_DETAILS: usize = 5;

struct Entry {
    call: Call,
    /// `None` for noise.
    coarse: Option<u64>,
    fine: u64,
    bytes: usize,
    /// Its place in the other window.
    twin: Option<usize>,
}

struct Window {
    calls: Calls,
    entries: VecDeque<Entry>,
    /// That after the window's last call.
    state: State,
    history: History,
    is_at_end: bool,
}

impl Window {
    fn new(trace: &Trace) -> Self {
        let (state, history) = Default::default();
        Self { calls: trace.calls(), entries: VecDeque::new(), state, history, is_at_end: false }
    }

    fn fill(&mut self) {
        let mut held: usize = self.entries.iter().map(|entry| entry.bytes).sum();
        self.entries.iter_mut().for_each(|entry| entry.twin = None);
        while !self.is_at_end && self.entries.len() < WINDOW_CALLS && held < WINDOW_BYTES {
            let Some(call) = self.calls.next() else { return self.is_at_end = true };
            // A program may poll any number of times, so polls must not use up the window.
            if call.api().is_query() && call.data.is_empty() && call.completed.is_empty() && !call.in_flight() {
                continue;
            }
            let coarse = (!token::is_noise(&call)).then(|| token::coarse(&call, &self.state));
            let fine = if coarse.is_some() { self.history.fine(&call, &self.state) } else { 0 };
            self.state.apply(&call);
            let bytes = call.encoded_len();
            held += bytes;
            self.entries.push_back(Entry { call, coarse, fine, bytes, twin: None });
        }
    }

    fn unpaired(&self, range: std::ops::Range<usize>) -> Vec<usize> {
        range.filter(|&index| self.entries[index].coarse.is_some() && self.entries[index].twin.is_none()).collect()
    }
}

struct Aligner {
    windows: [Window; 2],
    is_threaded: bool,
    /// The second trace's state before the call that is being fed, and its objects' ids in the first.
    state: State,
    ids: FxHashMap<Id, Id>,
    sweep_at: usize,
    /// The finding that calls which differ go under.
    cause: Option<Cause>,
}

impl Aligner {
    fn link(&mut self, a: usize, b: usize) {
        (self.windows[0].entries[a].twin, self.windows[1].entries[b].twin) = (Some(b), Some(a));
    }

    /// Pairs the longest common subsequence of the calls at these places.
    fn link_in_order(&mut self, places: [Vec<usize>; 2], token: fn(&Entry) -> u64) {
        let mut input = InternedInput::default();
        input.update_before(places[0].iter().map(|&index| token(&self.windows[0].entries[index])));
        input.update_after(places[1].iter().map(|&index| token(&self.windows[1].entries[index])));
        let diff = Diff::compute(Algorithm::Myers, &input);
        let kept_a = places[0].iter().zip(0..).filter(|&(_, index)| !diff.is_removed(index));
        let kept_b = places[1].iter().zip(0..).filter(|&(_, index)| !diff.is_added(index));
        kept_a.zip(kept_b).for_each(|((&a, _), (&b, _))| self.link(a, b));
    }

    /// First the calls that are the same in all their history, then those that play the same part.
    fn link_windows(&mut self) {
        let ends = self.windows.each_ref().map(|window| window.entries.len());
        let unpaired = |aligner: &Self, from: [usize; 2], to: [usize; 2]| {
            [0, 1].map(|s| aligner.windows[s].unpaired(from[s]..to[s]))
        };
        let coarse = |entry: &Entry| entry.coarse.unwrap_or(0);
        let [all_a, all_b] = unpaired(self, [0; 2], ends);
        if self.is_threaded {
            let mut places = FxHashMap::<u64, VecDeque<usize>>::default();
            all_b.into_iter().for_each(|b| places.entry(self.windows[1].entries[b].fine).or_default().push_back(b));
            for a in all_a {
                if let Some(b) = places.get_mut(&self.windows[0].entries[a].fine).and_then(VecDeque::pop_front) {
                    self.link(a, b);
                }
            }
            return self.link_in_order(unpaired(self, [0; 2], ends), coarse);
        }
        self.link_in_order([all_a, all_b], |entry| entry.fine);
        let anchors = self.windows[0].entries.iter().enumerate().filter_map(|(a, entry)| Some([a, entry.twin?]));
        let mut from = [0; 2];
        for to in anchors.chain([ends]).collect::<Vec<_>>() {
            if from[0] < to[0] && from[1] < to[1] {
                self.link_in_order(unpaired(self, from, to), coarse);
            }
            from = to.map(|index| index + 1);
        }
    }

    /// How many calls of each window are settled: what comes next cannot pair them better.
    fn settled(&self) -> [usize; 2] {
        let [a, b] = &self.windows;
        if (a.is_at_end && b.is_at_end) || a.entries.is_empty() || b.entries.is_empty() {
            return [a.entries.len(), b.entries.len()];
        }
        let half =
            |window: &Window| if window.is_at_end { window.entries.len() } else { window.entries.len().div_ceil(2) };
        let pairs = a.entries.iter().take(half(a)).enumerate().filter_map(|(index, entry)| Some((index, entry.twin?)));
        match pairs.clone().rfind(|pair| pair.1 < half(b)).or(pairs.clone().next()) {
            Some((a, b)) => [a + 1, b + 1],
            None if a.is_at_end => [0, half(b)],
            None if b.is_at_end => [half(a), 0],
            None => [half(a), half(b)],
        }
    }

    /// Reports a call that differs. A program that has seen another status or result may well go another way.
    fn report(
        &mut self,
        walk: &mut Walk,
        call: Option<&Call>,
        message: String,
        lines: impl FnOnce(&Walk, &Self) -> Vec<String>,
    ) -> Cause {
        let earlier = walk.causes.roots.len().checked_sub(1).map(Cause::Found);
        if let Some(cause) = self.cause.or(earlier) {
            let finding = walk.causes.finding(cause).filter(|finding| finding.details.len() < MAX_DETAILS);
            finding
                .filter(|_| self.cause.is_some())
                .into_iter()
                .for_each(|finding| finding.details.push(format!("then {message}")));
            return walk.causes.fold(cause);
        }
        let finding = Finding { details: lines(walk, self), ..Finding::new("calls-differ", message) };
        let finding = call.map_or(finding.clone(), |call| walk.at(finding, call));
        *self.cause.insert(walk.causes.add(Root::new(finding, call.map(Call::api), What::Calls, String::new())))
    }

    /// The first thing in which two paired calls differ.
    fn mismatch(&self, walk: &mut Walk, a: &Call, b: &Call) -> Option<String> {
        let is_other = |(x, y): (Id, Id)| token::is_telling(x) && self.ids.get(&y).is_some_and(|id| *id != x);
        for ((parameter, x), y) in a.parameters().zip(&b.arguments).filter(|((p, _), _)| !p.role.is_output()) {
            let other_object = !self.is_threaded && x.objects().zip(y.objects()).any(is_other);
            if other_object || token::plain_value(a, parameter, x) != token::plain_value(b, parameter, y) {
                return Some(format!("another `{}`", parameter.name));
            }
        }
        // The host may be sending back results that differ within the tolerance.
        let inputs = |call: &Call| {
            let data = call.data.iter().enumerate().filter(|(_, data)| !data.is_result() && data.payload().is_hashed());
            data.map(|(index, data)| Held { data: data.clone(), holder: call.number, index, place: 0 })
                .collect::<Vec<_>>()
        };
        let mut pairs =
            inputs(a).into_iter().zip(inputs(b)).filter(|(x, y)| x.data.payload().hashes != y.data.payload().hashes);
        let differs = |(x, y): (Held, Held)| {
            x.data.payload().size != y.data.payload().size || walk.payloads.compare([&x, &y], None).differs()
        };
        pairs.any(differs).then(|| "other data from the host".into())
    }

    fn feed_first(&mut self, walk: &mut Walk, index: usize) -> Result<()> {
        let entry = &mut self.windows[0].entries[index];
        let (mut call, twin, fine, matters) =
            (std::mem::take(&mut entry.call), entry.twin, entry.fine, entry.coarse.is_some());
        let same_history = twin.is_some_and(|twin| self.windows[1].entries[twin].fine == fine);
        let twin = twin.map(|twin| self.windows[1].entries[twin].call.clone());
        let (name, number) = (call.api().name(), call.number);
        let line = |walk: &Walk| format!("first:  {}", show::call(walk.traces[0], &walk.state, &call));
        if let Some(twin) = &twin {
            self.ids.extend(twin.creates().zip(call.creates()).filter(|(id, _)| token::is_telling(*id)));
            if let Some(what) = (!same_history).then(|| self.mismatch(walk, &call, twin)).flatten() {
                let other = |walk: &Walk, aligner: &Self| {
                    format!("second: {}", show::call(walk.traces[1], &aligner.state, twin))
                };
                let message =
                    format!("{name} at call {number} is given {what} in the second run (call {})", twin.number);
                walk.next_cause = Some(
                    self.report(walk, Some(&call), message, |walk, aligner| vec![line(walk), other(walk, aligner)]),
                );
            }
        } else if matters && !self.has_ended(walk, 1, index) {
            let message = format!("only the first run calls {name}, at call {number}");
            walk.next_cause = Some(self.report(walk, Some(&call), message, |walk, _| vec![line(walk)]));
        }
        if let Some(cause) = walk.next_cause {
            walk.break_objects(&call, cause);
        }
        walk.first(&mut call, twin.as_ref())?;
        self.windows[0].entries[index].call.number = number;
        Ok(())
    }

    /// Whether the run of `side` was cut off before the other one's call at `index`, which is then no difference.
    fn has_ended(&self, walk: &mut Walk, side: usize, index: usize) -> bool {
        let is_last = || self.windows[1 - side].entries.range(index..).all(|entry| entry.twin.is_none());
        let has_ended = self.windows[side].is_at_end && walk.is_cut_off(side) && is_last();
        walk.unpaired[1 - side] += u64::from(has_ended);
        has_ended
    }

    fn feed_second(&mut self, walk: &mut Walk, index: usize, next: Option<u64>) -> Result<()> {
        let entry = &self.windows[1].entries[index];
        let key = entry.twin.map_or(u64::MAX, |twin| self.windows[0].entries[twin].call.number);
        if entry.twin.is_none() && entry.coarse.is_some() && !self.has_ended(walk, 0, index) {
            let call = entry.call.clone();
            let message = format!("only the second run calls {}, at its call {}", call.api().name(), call.number);
            let line = |walk: &Walk, aligner: &Self| {
                vec![format!("second: {}", show::call(walk.traces[1], &aligner.state, &call))]
            };
            let cause = self.report(walk, None, message, line);
            if let Some(finding) = walk.causes.finding(cause).filter(|finding| finding.function.is_none()) {
                *finding = Finding { call: next, ..finding.clone().at(&call, &self.state) };
            }
            for access in self.state.accesses(&call).into_iter().filter(|access| access.writes) {
                self.ids
                    .get(&access.root)
                    .into_iter()
                    .for_each(|&root| walk.flow.taint(root, access.range.clone(), cause));
            }
        }
        let call = &self.windows[1].entries[index].call;
        self.state.apply(call);
        walk.second(call, key)
    }

    fn feed(&mut self, walk: &mut Walk) -> Result<()> {
        let ([count_a, count_b], mut fed) = (self.settled(), 0);
        // Threads pair calls out of order; a settled call's twin must not be paired again.
        let twins_settled = |side: usize, count: usize| {
            self.windows[side].entries.range(..count).filter_map(|e| e.twin).collect::<Vec<_>>()
        };
        let (mut of_a, mut of_b) = (twins_settled(1, count_b), twins_settled(0, count_a));
        of_a.retain(|&index| index >= count_a);
        of_b.retain(|&index| index >= count_b);
        of_a.sort_unstable();
        of_b.sort_unstable();
        let (order_a, order_b): (Vec<_>, Vec<_>) =
            ((0..count_a).chain(of_a).collect(), (0..count_b).chain(of_b).collect());
        for &index in &order_a {
            let (twin, number) = (self.windows[0].entries[index].twin, self.windows[0].entries[index].call.number);
            while let Some(&next) = order_b.get(fed).filter(|&&next| twin.is_some_and(|twin| next < twin)) {
                self.feed_second(walk, next, Some(number))?;
                fed += 1;
            }
            self.feed_first(walk, index)?;
            if let Some(&next) = order_b.get(fed).filter(|&&next| twin == Some(next)) {
                self.feed_second(walk, next, None)?;
                fed += 1;
            }
        }
        order_b[fed..].iter().try_for_each(|&next| self.feed_second(walk, next, None))?;
        for (window, order) in self.windows.iter_mut().zip([order_a, order_b]) {
            let mut places = 0..;
            window.entries.retain(|_| places.next().is_some_and(|place| order.binary_search(&place).is_err()));
        }
        if self.ids.len() > self.sweep_at {
            self.ids.retain(|id, _| self.state.object(*id).is_some());
            self.sweep_at = 2 * self.ids.len() + 8192;
        }
        Ok(())
    }
}

pub fn pair(walk: &mut Walk) -> Result<()> {
    walk.is_separate = true;
    let is_threaded = walk.traces.iter().any(|trace| trace.summary().threads > 1);
    let (state, ids) = Default::default();
    let mut aligner =
        Aligner { windows: walk.traces.map(Window::new), is_threaded, state, ids, sweep_at: 0, cause: None };
    loop {
        aligner.windows.iter_mut().for_each(Window::fill);
        if aligner.windows.iter().all(|window| window.entries.is_empty()) {
            return Ok(());
        }
        aligner.link_windows();
        aligner.feed(walk)?;
    }
}
