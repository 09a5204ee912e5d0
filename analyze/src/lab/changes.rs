//! Compares the results of two replays of one trace, bit for bit. Experiments change one thing on one
//! device, so there is nothing to tolerate.

use cltrace_proto::file::Trace;
use cltrace_proto::payload::CHUNK_BYTES;
use cltrace_proto::schema::Payload;
use cltrace_proto::schema::data::Kind;

use cltrace_proto::{Call, Id};
use rustc_hash::FxHashMap;

use crate::Result;
pub use crate::trace::ending::ran_to_end;

/// Which result: the call whose command gave it, in the replayed trace's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Place {
    pub call: u64,
    pub object: Id,
    pub offset: u64,
    /// The argument, for a snapshot.
    pub argument: Option<usize>,
}

#[derive(Clone)]
pub struct Change {
    pub place: Place,
    pub payloads: [Payload; 2],
}

/// A replay's results, in order.
fn results(replay: &Trace) -> impl Iterator<Item = (Place, Payload)> {
    let mut watched = FxHashMap::default();
    let is_replay = replay.is_replay();
    replay.calls().flat_map(move |call| {
        let own = if is_replay { call.origin } else { call.number };
        watched.extend(call.watched.then_some((call.number, own)));
        let results = call.data.iter().filter(|data| data.is_result()).map(|data| {
            let argument = (data.kind() == Kind::Snapshot).then_some(data.argument as usize);
            let call = watched.get(&data.call).copied().unwrap_or(own);
            (Place { call, object: Id(data.object), offset: data.offset, argument }, data.payload().clone())
        });
        results.collect::<Vec<_>>()
    })
}

/// What a recording read back, in order.
pub fn outputs(recording: &Trace) -> Vec<(Place, Payload)> {
    results(recording).filter(|(place, _)| place.argument.is_none()).collect()
}

/// The results that both replays have and that differ, in order.
pub fn changes(a: &Trace, b: &Trace) -> Vec<Change> {
    let mut others: FxHashMap<_, _> = results(b).collect();
    let change = |(place, first): (Place, Payload)| {
        let second =
            others.remove(&place).filter(|second| second.size == first.size && second.hashes != first.hashes)?;
        Some(Change { place, payloads: [first, second] })
    };
    results(a).filter_map(change).collect()
}

impl Change {
    /// Calls `visit` with the offset and both versions of each chunk that differs.
    pub fn for_each_chunk(&self, replays: [&Trace; 2], mut visit: impl FnMut(u64, &[u8], &[u8])) -> Result<()> {
        let [first, second] = &self.payloads;
        let [mut a, mut b] = replays.map(Trace::contents);
        for (index, _) in (0..).zip(first.hashes.iter().zip(&second.hashes)).filter(|(_, (x, y))| x != y) {
            let range = index * CHUNK_BYTES as u64..(index + 1) * CHUNK_BYTES as u64;
            visit(range.start, &a.read_range(first, range.clone())?, &b.read_range(second, range)?);
        }
        Ok(())
    }

    /// How many bytes differ, leaving out those that hold one of the `kept` pairs of fill patterns.
    pub fn count(&self, replays: [&Trace; 2], kept: &[(u8, u8)]) -> Result<u64> {
        let mut count = 0;
        self.for_each_chunk(replays, |_, a, b| {
            count += a.iter().zip(b).filter(|&(&x, &y)| x != y && !kept.contains(&(x, y))).count() as u64;
        })?;
        Ok(count)
    }
}

/// The first call that worked in `trace`, matters to its results, and did not work in its replay.
pub fn first_refusal(trace: &Trace, replay: &Trace) -> Option<u64> {
    let matters = |call: &Call| {
        let api = call.api();
        api.is_command()
            || api.is_build()
            || ["clCreate", "clSetKernelArg", "clSVMAlloc"].iter().any(|start| api.name().starts_with(start))
    };
    let is_failure = |call: &Call| {
        let facts = call.facts();
        !call.succeeded() || facts.missing != 0 || facts.execution_status < 0 || !facts.unreplayable.is_empty()
    };
    let failures = replay.calls().filter(|call| matters(call) && is_failure(call));
    let mut recorded = trace.calls().peekable();
    failures.map(|call| call.origin).find(|&origin| {
        while recorded.next_if(|call| call.number < origin).is_some() {}
        recorded.peek().is_some_and(|call| call.number == origin && call.status.is_none_or(|status| status == 0))
    })
}

/// Whether the replay did all that the recording did, so that its results can be compared.
pub fn is_usable(trace: &Trace, replay: &Trace) -> bool {
    ran_to_end(replay) && first_refusal(trace, replay).is_none()
}
