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
    fn advance(&mut self) {
        self.has_call = self.calls.read_into(&mut self.call);
    }

    fn key(&self) -> u64 {
        if self.has_call { self.key.of(&self.call) } else { u64::MAX }
    }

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
    a.function != b.function
        || ["kernel", "index", "global_size"].iter().any(|name| a.get(name) != b.get(name))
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
    while let Some((x, y)) =
        a.calls.peek().filter(|x| is_routine(Api::from_id(x.function))).and_then(|x| Some((x, b.calls.peek()?)))
    {
        if (key(a, x), x.function) != (key(b, y), y.function) {
            break;
        }
        a.calls.pass_over(x);
        b.calls.pass_over(y);
        pairs += 1;
    }
    pairs
}

/// Feeds both traces to the walk. With `verify`, gives up where they do not go back to one recording;
/// a walk that skims is given up at the first difference.
pub fn pair(walk: &mut Walk, keys: [Key; 2], verify: bool) -> bool {
    let [mut a, mut b] = [0, 1].map(|index| {
        let mut side =
            Side { calls: walk.traces[index].calls(), key: keys[index], call: Call::default(), has_call: true };
        side.advance();
        side
    });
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
            walk.unpaired[1] += u64::from(!a.has_call && !b.is_added());
            walk.second(&b.call, key_b);
            b.advance();
        } else {
            walk.unpaired[0] += u64::from(!b.has_call && !a.is_added());
            walk.first(&mut a.call, key_a, None, None);
            a.advance();
        }
    }
    !(walk.is_skimming && walk.has_parted)
}
