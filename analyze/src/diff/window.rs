//! Pairs the calls of two separate captures, a window of each at a time.

use std::collections::VecDeque;

use cltrace_proto::file::{Calls, Trace};
use cltrace_proto::state::State;
use cltrace_proto::{Call, Message};
use imara_diff::{Algorithm, Diff, InternedInput};
use rustc_hash::FxHashMap;

use super::token::{self, History};

/// A run of extra calls that is longer than a window can throw the pairing off.
const WINDOW_CALLS: usize = 16_384;
const WINDOW_BYTES: usize = 8 << 20;

pub struct Entry {
    pub call: Call,
    /// The call's number, which stays when the call is taken out.
    pub number: u64,
    /// `None` for noise.
    pub coarse: Option<u64>,
    pub fine: u64,
    /// Its place in the other window.
    pub twin: Option<usize>,
    bytes: usize,
}

pub struct Window {
    calls: Calls,
    pub entries: Vec<Entry>,
    /// That after the window's last call.
    state: State,
    history: History,
    pub is_at_end: bool,
    /// The place after its last paired call.
    pub paired_end: usize,
}

impl Window {
    fn new(trace: &Trace) -> Self {
        let (entries, state, history) = Default::default();
        Self { calls: trace.calls(), entries, state, history, is_at_end: false, paired_end: 0 }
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
            self.entries.push(Entry { number: call.number, call, coarse, fine, twin: None, bytes });
        }
    }

    fn half(&self) -> usize {
        if self.is_at_end { self.entries.len() } else { self.entries.len().div_ceil(2) }
    }

    fn pairs(&self) -> impl DoubleEndedIterator<Item = [usize; 2]> + '_ {
        self.entries.iter().enumerate().filter_map(|(place, entry)| Some([place, entry.twin?]))
    }
}

pub struct Windows {
    pub sides: [Window; 2],
    /// The order of calls then means little.
    pub is_threaded: bool,
}

impl Windows {
    pub fn new(traces: [&Trace; 2]) -> Self {
        Self { sides: traces.map(Window::new), is_threaded: traces.iter().any(|trace| trace.summary().threads > 1) }
    }

    /// Drops the calls at the places that the last round gave, reads on, and returns the places of the
    /// calls whose pairing is now settled, in order. `None` at the end of both traces.
    pub fn advance(&mut self, done: &[Vec<usize>; 2]) -> Option<[Vec<usize>; 2]> {
        for (window, done) in self.sides.iter_mut().zip(done) {
            let mut places = 0..;
            window.entries.retain(|_| places.next().is_some_and(|place| done.binary_search(&place).is_err()));
            window.fill();
        }
        if self.sides.iter().all(|window| window.entries.is_empty()) {
            return None;
        }
        self.link_all();
        for window in &mut self.sides {
            let last = window.pairs().next_back();
            window.paired_end = last.map_or(0, |pair| pair[0] + 1);
        }
        let counts = self.settled();
        // Threads pair calls out of order; a settled call's twin must not be paired again.
        Some([0, 1].map(|side| {
            let strays = self.sides[side].pairs().filter(|pair| pair[0] >= counts[side] && pair[1] < counts[1 - side]);
            (0..counts[side]).chain(strays.map(|pair| pair[0])).collect()
        }))
    }

    fn unpaired(&self, from: [usize; 2], to: [usize; 2]) -> [Vec<usize>; 2] {
        let is_open = |entry: &Entry| entry.coarse.is_some() && entry.twin.is_none();
        [0, 1].map(|side| (from[side]..to[side]).filter(|&place| is_open(&self.sides[side].entries[place])).collect())
    }

    fn link(&mut self, a: usize, b: usize) {
        (self.sides[0].entries[a].twin, self.sides[1].entries[b].twin) = (Some(b), Some(a));
    }

    /// Pairs the longest common subsequence of the calls at these places.
    fn link_in_order(&mut self, places: [Vec<usize>; 2], token: fn(&Entry) -> Option<u64>) {
        let mut input = InternedInput::default();
        input.update_before(places[0].iter().map(|&place| token(&self.sides[0].entries[place])));
        input.update_after(places[1].iter().map(|&place| token(&self.sides[1].entries[place])));
        let diff = Diff::compute(Algorithm::Myers, &input);
        let kept_a = places[0].iter().zip(0..).filter(|&(_, index)| !diff.is_removed(index));
        let kept_b = places[1].iter().zip(0..).filter(|&(_, index)| !diff.is_added(index));
        kept_a.zip(kept_b).for_each(|((&a, _), (&b, _))| self.link(a, b));
    }

    /// First the calls that are the same in all their history, then those that play the same part.
    fn link_all(&mut self) {
        let ends = self.sides.each_ref().map(|window| window.entries.len());
        let [all_a, all_b] = self.unpaired([0; 2], ends);
        if self.is_threaded {
            let mut places = FxHashMap::<u64, VecDeque<usize>>::default();
            all_b.into_iter().for_each(|b| places.entry(self.sides[1].entries[b].fine).or_default().push_back(b));
            for a in all_a {
                if let Some(b) = places.get_mut(&self.sides[0].entries[a].fine).and_then(VecDeque::pop_front) {
                    self.link(a, b);
                }
            }
            return self.link_in_order(self.unpaired([0; 2], ends), |entry| entry.coarse);
        }
        self.link_in_order([all_a, all_b], |entry| Some(entry.fine));
        let mut from = [0; 2];
        for to in self.sides[0].pairs().chain([ends]).collect::<Vec<_>>() {
            if from[0] < to[0] && from[1] < to[1] {
                self.link_in_order(self.unpaired(from, to), |entry| entry.coarse);
            }
            from = to.map(|place| place + 1);
        }
    }

    /// How many calls of each window are settled: what comes next cannot pair them better.
    fn settled(&self) -> [usize; 2] {
        let [a, b] = &self.sides;
        if (a.is_at_end && b.is_at_end) || a.entries.is_empty() || b.entries.is_empty() {
            return [a.entries.len(), b.entries.len()];
        }
        let early = || a.pairs().filter(|pair| pair[0] < a.half());
        match early().rfind(|pair| pair[1] < b.half()).or(early().next()) {
            Some(pair) => pair.map(|place| place + 1),
            None if a.is_at_end => [0, b.half()],
            None if b.is_at_end => [a.half(), 0],
            None => [a.half(), b.half()],
        }
    }
}
