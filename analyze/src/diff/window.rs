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
/// While the runs agree, this many are enough, and stay in the cache.
const AGREEING_CALLS: usize = 256;
const WINDOW_BYTES: usize = 8 << 20;
const MAX_SURPLUS: usize = 1_500_000;

pub struct Entry {
    pub call: Call,
    /// The call's number, which stays when the call is taken out.
    pub number: u64,
    /// The tokens of [`token::coarse`] and [`History::fine`]. Noise has none.
    pub coarse: Option<u64>,
    pub fine: u64,
    /// Its place in the other window.
    pub twin: Option<usize>,
    /// The other trace has such a call too, though maybe far outside its window.
    pub is_matched: bool,
    bytes: usize,
}

impl Entry {
    fn identity(&self) -> u64 {
        self.fine.wrapping_add(self.call.status.unwrap_or(1) as u64)
    }
}

/// How many more calls of each identity the first trace has than the second, where not 0.
type Surplus = FxHashMap<u64, i64>;

/// One thread can be any distance ahead of another, so what the traces have in common is counted first.
fn surplus(traces: [&Trace; 2]) -> Option<Surplus> {
    let mut windows = traces.map(Window::new);
    let mut surplus = Surplus::default();
    while windows.iter().any(|window| !window.is_at_end) {
        for (window, change) in windows.iter_mut().zip([1, -1]) {
            let Some(entry) = window.read() else { continue };
            if entry.coarse.is_none() {
                continue;
            }
            let count = surplus.remove(&entry.identity()).unwrap_or(0) + change;
            if count != 0 {
                surplus.insert(entry.identity(), count);
            }
        }
        if surplus.len() > MAX_SURPLUS {
            return None;
        }
    }
    Some(surplus)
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
        Self {
            calls: trace.calls(),
            entries: Vec::new(),
            state: State::default(),
            history: History::default(),
            is_at_end: false,
            paired_end: 0,
        }
    }

    fn read(&mut self) -> Option<Entry> {
        // A program may poll any number of times, so polls must not use up the window.
        let is_idle = |call: &Call| call.api().is_query() && call.data.is_empty() && call.completed.is_empty();
        let call = self.calls.find(|call| !is_idle(call) || call.in_flight());
        self.is_at_end = call.is_none();
        let call = call?;
        let coarse = if token::is_noise(&call) { None } else { Some(token::coarse(&call, &self.state)) };
        let fine = if coarse.is_some() { self.history.fine(&call, &self.state) } else { 0 };
        self.state.apply(&call);
        Some(Entry {
            number: call.number,
            bytes: call.encoded_len(),
            call,
            coarse,
            fine,
            twin: None,
            is_matched: false,
        })
    }

    fn fill(&mut self, calls: usize, surplus: Option<&Surplus>) {
        let mut held: usize = self.entries.iter().map(|entry| entry.bytes).sum();
        for entry in &mut self.entries {
            entry.twin = None;
        }
        while self.entries.len() < calls && held < WINDOW_BYTES {
            let Some(entry) = self.read() else { break };
            held += entry.bytes;
            let is_matched = surplus.is_some_and(|surplus| !surplus.contains_key(&entry.identity()));
            self.entries.push(Entry { is_matched, ..entry });
        }
    }

    fn half(&self) -> usize {
        if self.is_at_end { self.entries.len() } else { self.entries.len().div_ceil(2) }
    }

    /// The place of each paired call, and that of its twin in the other window.
    fn pairs(&self) -> impl DoubleEndedIterator<Item = [usize; 2]> + '_ {
        self.entries.iter().enumerate().filter_map(|(place, entry)| Some([place, entry.twin?]))
    }
}

pub struct Windows {
    pub sides: [Window; 2],
    /// The order of calls then means little.
    pub is_threaded: bool,
    surplus: Option<Surplus>,
}

impl Windows {
    pub fn new(traces: [&Trace; 2]) -> Self {
        let is_threaded = traces.iter().any(|trace| trace.summary().threads > 1);
        let surplus = if is_threaded { surplus(traces) } else { None };
        Self { sides: traces.map(Window::new), is_threaded, surplus }
    }

    /// What the results of a call are known by in both traces.
    pub fn key(&self, side: usize, place: usize) -> u64 {
        let entry = &self.sides[side].entries[place];
        let first = if side == 0 { Some(entry) } else { entry.twin.map(|twin| &self.sides[0].entries[twin]) };
        match first {
            Some(first) if self.is_threaded => first.fine,
            Some(first) => first.number,
            None if entry.is_matched && !entry.call.in_flight() => entry.fine,
            None => u64::MAX,
        }
    }

    /// Drops the calls at the places that the last round gave, reads on, and returns the places of the
    /// calls whose pairing is now settled, in order. `None` at the end of both traces.
    pub fn advance(&mut self, done: &[Vec<usize>; 2]) -> Option<[Vec<usize>; 2]> {
        for (window, done) in self.sides.iter_mut().zip(done) {
            let mut places = 0..;
            window.entries.retain(|_| places.next().is_some_and(|place| done.binary_search(&place).is_err()));
            window.fill(AGREEING_CALLS, self.surplus.as_ref());
        }
        if let Some(count) = self.link_common_start() {
            return Some([(0..count).collect(), (0..count).collect()]);
        }
        for window in &mut self.sides {
            window.fill(WINDOW_CALLS, self.surplus.as_ref());
        }
        if self.sides.iter().all(|window| window.entries.is_empty()) {
            return None;
        }
        self.link_all();
        for window in &mut self.sides {
            let last = window.pairs().next_back();
            window.paired_end = last.map_or(0, |[place, _]| place + 1);
        }
        let counts = self.settled();
        let mut settled = counts.map(|count| Vec::from_iter(0..count));
        // Threads pair calls out of order; a settled call's twin must not be paired again.
        for (side, window) in self.sides.iter().enumerate() {
            for [place, twin] in window.pairs() {
                if place >= counts[side] && twin < counts[1 - side] {
                    settled[side].push(place);
                }
            }
        }
        Some(settled)
    }

    fn unpaired(&self, from: [usize; 2], to: [usize; 2]) -> [Vec<usize>; 2] {
        let is_open = |entry: &Entry| entry.coarse.is_some() && entry.twin.is_none();
        [0, 1].map(|side| (from[side]..to[side]).filter(|&place| is_open(&self.sides[side].entries[place])).collect())
    }

    fn link(&mut self, a: usize, b: usize) {
        self.sides[0].entries[a].twin = Some(b);
        self.sides[1].entries[b].twin = Some(a);
    }

    /// Pairs the calls with which both windows begin, and returns how many they are, if that is enough.
    fn link_common_start(&mut self) -> Option<usize> {
        let pairs = self.sides[0].entries.iter().zip(&self.sides[1].entries);
        let count = pairs.take_while(|(a, b)| (a.coarse, a.fine) == (b.coarse, b.fine)).count();
        if self.is_threaded || count < AGREEING_CALLS {
            return None;
        }
        for place in 0..count {
            if self.sides[0].entries[place].coarse.is_some() {
                self.link(place, place);
            }
        }
        Some(count)
    }

    /// Pairs the longest common subsequence of the calls at these places.
    fn link_in_order(&mut self, places: [Vec<usize>; 2], token: fn(&Entry) -> Option<u64>) {
        let mut input = InternedInput::default();
        input.update_before(places[0].iter().map(|&place| token(&self.sides[0].entries[place])));
        input.update_after(places[1].iter().map(|&place| token(&self.sides[1].entries[place])));
        let diff = Diff::compute(Algorithm::Myers, &input);
        let kept_a = places[0].iter().zip(0..).filter(|&(_, index)| !diff.is_removed(index));
        let kept_b = places[1].iter().zip(0..).filter(|&(_, index)| !diff.is_added(index));
        for ((&a, _), (&b, _)) in kept_a.zip(kept_b) {
            self.link(a, b);
        }
    }

    /// Pairs each of the first window's calls at these places with the second's earliest of the same history.
    fn link_in_any_order(&mut self, [first, second]: [Vec<usize>; 2]) {
        let mut by_token = FxHashMap::<u64, VecDeque<usize>>::default();
        for place in second {
            by_token.entry(self.sides[1].entries[place].fine).or_default().push_back(place);
        }
        for place in first {
            if let Some(candidates) = by_token.get_mut(&self.sides[0].entries[place].fine)
                && let Some(twin) = candidates.pop_front()
            {
                self.link(place, twin);
            }
        }
    }

    /// First the calls that are the same in all their history, then those that play the same part.
    fn link_all(&mut self) {
        let ends = self.sides.each_ref().map(|window| window.entries.len());
        let all = self.unpaired([0; 2], ends);
        if self.is_threaded {
            self.link_in_any_order(all);
            let mut rest = self.unpaired([0; 2], ends);
            for (places, window) in rest.iter_mut().zip(&self.sides) {
                places.retain(|&place| !window.entries[place].is_matched);
            }
            self.link_in_order(rest, |entry| entry.coarse);
            return;
        }
        self.link_in_order(all, |entry| Some(entry.fine));
        // Then within each gap between two pairs.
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
        if self.is_threaded {
            return [a.half(), b.half()];
        }
        let early = || a.pairs().filter(|&[place, _]| place < a.half());
        match early().rfind(|&[_, twin]| twin < b.half()).or(early().next()) {
            Some(pair) => pair.map(|place| place + 1),
            None if a.is_at_end => [0, b.half()],
            None if b.is_at_end => [a.half(), 0],
            None => [a.half(), b.half()],
        }
    }
}
