//! Compares the results of two replays of one trace, bit for bit. Experiments change one thing on one
//! device, so there is nothing to tolerate.

use cltrace_proto::Id;
use cltrace_proto::file::Trace;
use cltrace_proto::payload::CHUNK_BYTES;
use cltrace_proto::schema::Payload;
use cltrace_proto::schema::data::Kind;
use rustc_hash::FxHashMap;

use crate::Result;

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
        if call.watched {
            watched.insert(call.number, own);
        }
        let results = call.data.iter().filter(|data| data.is_result()).map(|data| {
            let argument = if data.kind() == Kind::Snapshot { Some(data.argument as usize) } else { None };
            let call = watched.get(&data.call).copied().unwrap_or(own);
            (Place { call, object: Id(data.object), offset: data.offset, argument }, data.payload().clone())
        });
        results.collect::<Vec<_>>()
    })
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

/// The first of these calls whose results differ.
pub fn first_among(a: &Trace, b: &Trace, calls: &[u64]) -> Option<u64> {
    changes(a, b).iter().map(|change| change.place.call).find(|call| calls.contains(call))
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
