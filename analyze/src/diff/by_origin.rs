//! Pairs a replay's calls with those that they stand for.

use cltrace_proto::file::{Calls, Outline};
use cltrace_proto::{Api, Call, Param};

use super::walk::Walk;

/// Which of a call's numbers the other trace knows it by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key {
    Number,
    Origin,
}

impl Key {
    pub fn of(self, call: &Call) -> u64 {
        if self == Self::Origin { call.origin } else { call.number }
    }
}

struct Side {
    calls: Calls,
    key: Key,
    call: Call,
    has_call: bool,
}

impl Side {
    fn new(calls: Calls, key: Key) -> Self {
        let mut side = Self { calls, key, call: Call::default(), has_call: true };
        side.advance();
        side
    }

    fn advance(&mut self) {
        self.has_call = self.calls.read_into(&mut self.call);
    }

    fn key(&self) -> u64 {
        if self.has_call { self.key.of(&self.call) } else { u64::MAX }
    }

    /// Whether the replay made the current call of its own accord.
    fn is_added(&self) -> bool {
        self.has_call && self.key == Key::Origin && self.call.facts.as_ref().is_some_and(|facts| facts.added)
    }
}

/// Whether no replay could have made one of these calls for the other.
fn contradict(a: &Call, b: &Call) -> bool {
    let is_kept =
        |call: &Call| call.api().is_launch() || matches!(call.api(), Api::clSetKernelArg | Api::clCreateBuffer);
    if !(is_kept(a) || is_kept(b)) || [a, b].iter().any(|call| !call.facts().adaptations.is_empty()) {
        return false;
    }
    let other_input = || a.input().zip(b.input()).is_some_and(|(a, b)| a.payload().size != b.payload().size);
    let other_value = || {
        a.get(Param::value).object().is_null() && a.int(Param::size) < 8 && a.get(Param::value) != b.get(Param::value)
    };
    let other_argument = |parameter| a.get(parameter) != b.get(parameter);
    a.function != b.function
        || [Param::kernel, Param::index, Param::global_size].into_iter().any(other_argument)
        || other_input()
        || other_value()
}

/// Goes past the calls that succeeded in both runs and matter only once a difference is to be traced
/// back. Returns how many pairs that were.
fn pass_over_routine(a: &mut Side, b: &mut Side) -> u64 {
    use Api::*;
    let key = |side: &Side, call: Outline| if side.key == Key::Origin { call.origin } else { call.number };
    let is_routine = |api: Api| {
        matches!(api, clSetKernelArg | clFlush | clFinish | clWaitForEvents | clRetainEvent | clReleaseEvent)
            || api.is_launch()
            || api.is_query()
    };
    let mut pairs = 0;
    while let Some(next_a) = a.calls.peek()
        && is_routine(Api::from_id(next_a.function))
        && let Some(next_b) = b.calls.peek()
        && next_a.function == next_b.function
        && key(a, next_a) == key(b, next_b)
    {
        a.calls.pass_over(next_a);
        b.calls.pass_over(next_b);
        pairs += 1;
    }
    pairs
}

/// Feeds both traces to the walk. With `verify`, gives up where they do not go back to one recording;
/// a walk that skims is given up at the first difference.
pub fn pair(walk: &mut Walk, keys: [Key; 2], verify: bool) -> bool {
    let mut a = Side::new(walk.traces[0].calls(), keys[0]);
    let mut b = Side::new(walk.traces[1].calls(), keys[1]);
    while a.has_call || b.has_call {
        if walk.is_skimming && walk.has_parted {
            return false;
        }
        let key_a = a.key();
        let key_b = b.key();
        // A call that was added for another may come before it; the walk is to see them in order.
        let is_paired = a.has_call && b.has_call && key_a == key_b && !a.is_added() && !b.is_added();
        if is_paired {
            if verify && contradict(&a.call, &b.call) {
                return false;
            }
            walk.first(&mut a.call, key_a, Some(&b.call), None);
            walk.second(&b.call, key_b);
            if walk.is_skimming {
                walk.paired += pass_over_routine(&mut a, &mut b);
            }
            a.advance();
            b.advance();
        } else if b.is_added() || !a.has_call || (key_b < key_a && !a.is_added()) {
            if !a.has_call && !b.is_added() {
                walk.unpaired[1] += 1;
            }
            walk.second(&b.call, key_b);
            b.advance();
        } else {
            if !b.has_call && !a.is_added() {
                walk.unpaired[0] += 1;
            }
            walk.first(&mut a.call, key_a, None, None);
            a.advance();
        }
    }
    !(walk.is_skimming && walk.has_parted)
}
