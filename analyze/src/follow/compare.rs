//! Reads the two stories of one work-item side by side, and traces each value that differs back to where it began.
//!
//! An operation hands on the difference of its operands. A variable or memory hands on that of the earlier value
//! which had the same bits on each device. Any other difference is an origin.

use rustc_hash::FxHashMap;

use super::limits::{Rules, Verdict};
use super::sites::{Effect, Operation, Sites};
use super::story::{Story, Value};
use crate::diff::tolerance;

/// One evaluation of a site, as its event in each story.
pub type Pair = [usize; 2];

/// An evaluation with those of its operands.
#[derive(Clone)]
pub struct Moment {
    pub events: Pair,
    pub operands: Vec<Pair>,
}

#[derive(Clone)]
pub enum Kind {
    /// It gives two results for the same operands, or one that is wrong for its own.
    Operation(Verdict),
    /// It loads what this work-item has not stored.
    Load,
    /// The compilers' macros give the devices other code. The events are the first assignments that only one has.
    OtherCode([Option<usize>; 2]),
    /// After it the devices go on with these events, though no condition differed. `None` is the story's end.
    OtherPath([Option<usize>; 2]),
}

#[derive(Clone)]
pub struct Origin {
    pub moment: Moment,
    pub kind: Kind,
    /// How far apart the values are, as a share of the larger. It is infinite for integers.
    distance: f64,
    is_slight: bool,
}

/// Why a value differs: an index among the origins, and one among the turns.
#[derive(Clone, Copy)]
struct Cause {
    origin: usize,
    turn: Option<usize>,
}

pub struct Traced {
    pub origin: Origin,
    /// Where a difference within the tolerance first became a larger one.
    pub turn: Option<Moment>,
    /// The condition at which the devices went other ways.
    pub branch: Option<Moment>,
    /// The first difference that is only rounding, where the origin is none.
    pub earlier_rounding: Option<Pair>,
}

pub struct Comparison {
    /// `None` where the last events agree.
    pub traced: Option<Traced>,
    /// The last evaluation that was compared.
    pub last: Option<Moment>,
}

struct Reader<'a> {
    stories: [&'a Story; 2],
    sites: &'a Sites,
    rules: &'a Rules,
    origins: Vec<Origin>,
    turns: Vec<Moment>,
    /// By site: its latest evaluation, and why that differed.
    latest: FxHashMap<usize, (Pair, Option<Cause>)>,
    /// By the bits on each device.
    by_bits: FxHashMap<[u64; 2], Cause>,
    /// The origin that stands for the latest run of code which only one device has.
    other_code: Option<usize>,
}

impl Origin {
    /// Whether it is more than what the specification is known to allow.
    fn is_real(&self) -> bool {
        match &self.kind {
            Kind::Operation(Verdict::Rounding(_) | Verdict::Open(_)) => false,
            Kind::Operation(Verdict::Unknown(_)) | Kind::Load => !self.is_slight,
            _ => true,
        }
    }
}

/// How far apart two values are, and whether that is within the tolerance of `diff`.
fn distance([a, b]: [Value; 2]) -> (f64, bool) {
    let mut largest = 0f64;
    let mut is_slight = true;
    for lane in a.differing_lanes(&b) {
        let scalar = a.scalars[lane];
        let [x, y] = [a, b].map(|value| scalar.value(value.words[lane]));
        if !scalar.is_float() || !x.is_finite() || !y.is_finite() {
            return (f64::INFINITY, false);
        }
        largest = largest.max((x - y).abs() / x.abs().max(y.abs()).max(f64::MIN_POSITIVE));
        is_slight &= tolerance::agree(scalar, x, y);
    }
    (largest, is_slight)
}

/// Compares the stories up to the events before `ends`, or else up to the first branch that they take otherwise.
pub fn compare(stories: [&Story; 2], ends: Pair, sites: &Sites, rules: &Rules) -> Comparison {
    let mut reader = Reader {
        stories,
        sites,
        rules,
        origins: Vec::new(),
        turns: Vec::new(),
        latest: FxHashMap::default(),
        by_bits: FxHashMap::default(),
        other_code: None,
    };
    let mut at = [0, 0];
    let mut last: Option<Moment> = None;
    let mut cause = None;
    while at[0] < ends[0] || at[1] < ends[1] {
        if reader.skip_other_code(&mut at) {
            cause = reader.other_code.map(|origin| Cause { origin, turn: None });
            continue;
        }
        let next = [0, 1].map(|side| stories[side].events.get(at[side]).map(|event| event.site));
        if (0..2).any(|side| next[side].is_none() && !stories[side].is_whole) {
            return Comparison { traced: None, last };
        }
        if next[0] != next[1] {
            let cause = reader.other_path(last.clone(), [0, 1].map(|side| next[side].map(|_| at[side])));
            return Comparison { traced: cause.map(|cause| reader.traced(cause, None)), last };
        }
        let site = &sites[stories[0].events[at[0]].site];
        let moment = reader.moment(at, &site.operands);
        cause = reader.take(&moment);
        if site.operation == Operation::Branch && cause.is_some() {
            return Comparison {
                traced: cause.map(|cause| reader.traced(cause, Some(moment.clone()))),
                last: Some(moment),
            };
        }
        // The same value may be stored in another place.
        cause = cause.or_else(|| reader.inherited(&reader.moment(at, &site.indexes).operands));
        last = Some(moment);
        at = at.map(|event| event + 1);
    }
    Comparison { traced: cause.map(|cause| reader.traced(cause, None)), last }
}

impl<'a> Reader<'a> {
    fn values(&self, events: Pair) -> [Value<'a>; 2] {
        [0, 1].map(|side| self.stories[side].value(events[side], self.sites))
    }

    fn site_of(&self, events: Pair) -> usize {
        self.stories[0].events[events[0]].site
    }

    /// An operand that a condition has skipped is left out.
    fn moment(&self, events: Pair, operand_sites: &[usize]) -> Moment {
        let before = self.latest.get(&self.site_of(events)).map(|(pair, _)| *pair).filter(|pair| *pair != events);
        let latest = operand_sites.iter().filter_map(|site| Some(self.latest.get(site)?.0));
        Moment { events, operands: latest.filter(|pair| before.is_none_or(|before| pair[0] > before[0])).collect() }
    }

    /// Passes over the events of sites that only one device has. Returns whether there were any.
    fn skip_other_code(&mut self, at: &mut Pair) -> bool {
        let start = *at;
        let mut firsts = [None; 2];
        for side in 0..2 {
            let events = &self.stories[side].events;
            while events.get(at[side]).is_some_and(|event| !self.sites.is_on_both(event.site)) {
                at[side] += 1;
            }
            let assigns = |&event: &usize| self.sites[events[event].site].effect != Effect::None;
            firsts[side] = (start[side]..at[side]).find(assigns).or((start[side]..at[side]).next_back());
        }
        if *at == start {
            return false;
        }
        // What differs after a second such run may well be due to the first.
        if self.other_code.is_none() {
            self.other_code =
                Some(self.add_origin(Moment { events: start, operands: Vec::new() }, Kind::OtherCode(firsts)));
        }
        true
    }

    fn add_origin(&mut self, moment: Moment, kind: Kind) -> usize {
        let (distance, is_slight) = match kind {
            Kind::Operation(_) | Kind::Load => distance(self.values(moment.events)),
            Kind::OtherCode(_) | Kind::OtherPath(_) => (f64::INFINITY, false),
        };
        self.origins.push(Origin { moment, kind, distance, is_slight });
        self.origins.len() - 1
    }

    fn other_path(&mut self, last: Option<Moment>, next: [Option<usize>; 2]) -> Option<Cause> {
        let origin = match self.other_code {
            Some(origin) => origin,
            None => self.add_origin(last?, Kind::OtherPath(next)),
        };
        Some(Cause { origin, turn: None })
    }

    /// The first real difference, or else the largest of those that are allowed.
    fn weightiest(&self, causes: impl Iterator<Item = Cause>) -> Option<Cause> {
        let weight = |cause: &Cause| {
            let origin = &self.origins[cause.origin];
            (
                origin.is_real(),
                if origin.is_real() { 0 } else { origin.distance.to_bits() },
                std::cmp::Reverse(cause.origin),
            )
        };
        causes.max_by_key(weight)
    }

    fn inherited(&self, operands: &[Pair]) -> Option<Cause> {
        self.weightiest(operands.iter().filter_map(|&operand| self.latest[&self.site_of(operand)].1))
    }

    /// Takes the next evaluation. Returns why its values differ, if they do.
    fn take(&mut self, moment: &Moment) -> Option<Cause> {
        let values = self.values(moment.events);
        let pairs: Vec<_> =
            values[0].differing_lanes(&values[1]).map(|lane| values.map(|value| value.words[lane])).collect();
        let cause = if pairs.is_empty() { None } else { Some(self.cause_of(moment, &pairs)) };
        self.latest.insert(self.site_of(moment.events), (moment.events, cause));
        cause
    }

    /// `pairs` has the bits of each lane that differs.
    fn cause_of(&mut self, moment: &Moment, pairs: &[[u64; 2]]) -> Cause {
        let site = &self.sites[self.site_of(moment.events)];
        let is_copy = matches!(site.operation, Operation::Read | Operation::Load);
        let by_index = self.inherited(&self.moment(moment.events, &site.indexes).operands);
        let cause = match self.inherited(&moment.operands) {
            Some(cause) => self.handed_on(moment, cause),
            None if is_copy && let Some(cause) = by_index => cause,
            None if is_copy => return self.copied(moment, pairs),
            None => {
                let operands: Vec<_> = moment.operands.iter().map(|&operand| self.values(operand)[0]).collect();
                let verdict = self.rules.judge(&site.operation, &operands, self.values(moment.events));
                Cause { origin: self.add_origin(moment.clone(), Kind::Operation(verdict)), turn: None }
            }
        };
        // A copy of a vector or a struct leaves each of its numbers the cause that it had.
        let keeps_bits = moment.operands.len() == 1
            && self.values(moment.operands[0])[0].words == self.values(moment.events)[0].words;
        for &pair in pairs {
            if !keeps_bits || !self.by_bits.contains_key(&pair) {
                self.by_bits.insert(pair, cause);
            }
        }
        cause
    }

    fn copied(&mut self, moment: &Moment, pairs: &[[u64; 2]]) -> Cause {
        if pairs.iter().any(|pair| !self.by_bits.contains_key(pair)) {
            let operation = &self.sites[self.site_of(moment.events)].operation;
            let origin = match self.other_code {
                Some(origin) => origin,
                None if *operation == Operation::Load => self.add_origin(moment.clone(), Kind::Load),
                None => {
                    let verdict = self.rules.judge(operation, &[], self.values(moment.events));
                    self.add_origin(moment.clone(), Kind::Operation(verdict))
                }
            };
            for &pair in pairs {
                self.by_bits.entry(pair).or_insert(Cause { origin, turn: None });
            }
        }
        self.weightiest(pairs.iter().map(|pair| self.by_bits[pair])).expect("some lane differs")
    }

    /// For an operation whose operands differ. It may add an error of its own, or make a small one large.
    fn handed_on(&mut self, moment: &Moment, cause: Cause) -> Cause {
        if self.origins[cause.origin].is_real() {
            return cause;
        }
        let operation = &self.sites[self.site_of(moment.events)].operation;
        let results = self.values(moment.events);
        for (side, result) in results.into_iter().enumerate() {
            let operands: Vec<_> = moment.operands.iter().map(|&operand| self.values(operand)[side]).collect();
            if let Some(breach) = self.rules.breach(operation, &operands, result) {
                let origin = self.add_origin(moment.clone(), Kind::Operation(Verdict::Forbidden(breach)));
                return Cause { origin, turn: None };
            }
        }
        if cause.turn.is_none() && self.origins[cause.origin].is_slight && !distance(results).1 {
            self.turns.push(moment.clone());
            return Cause { turn: Some(self.turns.len() - 1), ..cause };
        }
        cause
    }

    fn traced(&self, cause: Cause, branch: Option<Moment>) -> Traced {
        let origin = self.origins[cause.origin].clone();
        let is_rounding = |origin: &&Origin| matches!(origin.kind, Kind::Operation(Verdict::Rounding(_)));
        let rounding = self.origins[..cause.origin].iter().find(is_rounding).filter(|_| !is_rounding(&&origin));
        Traced {
            turn: cause.turn.map(|turn| self.turns[turn].clone()),
            earlier_rounding: rounding.map(|rounding| rounding.moment.events),
            origin,
            branch,
        }
    }
}
