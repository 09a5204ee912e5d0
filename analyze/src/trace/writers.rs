//! Who wrote which bytes of memory. All that follows data through a trace builds on this.

use std::ops::Range;

use cltrace_proto::Id;
use cltrace_proto::state::Access;
use rustc_hash::FxHashMap;

/// With more writers than this of one memory object, the next one is taken to need them all.
const MAX_WRITERS: usize = 64;

/// The writes to one memory object whose bytes may still be there, the latest last. `T` tells of each one.
#[derive(Clone)]
pub struct Writes<T>(Vec<(Range<u64>, T)>);

impl<T> Default for Writes<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

impl<T> Writes<T> {
    pub fn count(&self) -> usize {
        self.0.len()
    }

    pub fn overlapping(&self, range: Range<u64>) -> impl DoubleEndedIterator<Item = &T> {
        self.0.iter().filter(move |(written, _)| overlap(written, &range)).map(|(_, write)| write)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (&Range<u64>, &mut T)> {
        self.0.iter_mut().map(|(range, write)| (&*range, write))
    }

    /// Forgets the writes that lie wholly within this range.
    pub fn cover(&mut self, range: &Range<u64>) {
        self.0.retain(|(old, _)| old.start < range.start || range.end < old.end);
    }

    pub fn push(&mut self, range: Range<u64>, write: T) {
        self.0.push((range, write));
    }

    /// Makes one write of the two oldest. `merge` gets the older, and the one that stays.
    pub fn merge_oldest(&mut self, merge: impl FnOnce(T, &mut T)) {
        let (old_range, oldest) = self.0.remove(0);
        let (range, next) = &mut self.0[0];
        *range = range.start.min(old_range.start)..range.end.max(old_range.end);
        merge(oldest, next);
    }
}

/// For each memory object, the calls whose bytes may still be in it.
#[derive(Clone, Default)]
pub struct Writers(FxHashMap<Id, Writes<u64>>);

impl Writers {
    pub fn of(&self, root: Id) -> Vec<u64> {
        self.within(root, 0..u64::MAX)
    }

    fn within(&self, root: Id, range: Range<u64>) -> Vec<u64> {
        self.0.get(&root).map_or_else(Vec::new, |writes| writes.overlapping(range).copied().collect())
    }

    fn is_crowded(&self, root: Id) -> bool {
        self.0.get(&root).is_some_and(|writes| writes.count() >= MAX_WRITERS)
    }

    /// The calls whose bytes this access may read. One that may leave some bytes as they are, as a kernel may,
    /// hands them on, and so needs their writers too.
    pub fn needed_by(&self, access: &Access) -> Vec<u64> {
        if access.writes && self.is_crowded(access.root) {
            self.of(access.root)
        } else if access.reads || !access.exact {
            self.within(access.root, access.range.clone())
        } else {
            Vec::new()
        }
    }

    /// Takes the accesses of a call, once [`Self::needed_by`] has been asked about them.
    pub fn record(&mut self, call: u64, accesses: &[Access]) {
        for access in accesses.iter().filter(|access| access.writes) {
            let range = if self.is_crowded(access.root) { 0..u64::MAX } else { access.range.clone() };
            let writes = self.0.entry(access.root).or_default();
            writes.cover(&range);
            writes.push(range, call);
        }
    }

    pub fn object_count(&self) -> usize {
        self.0.len()
    }

    pub fn retain(&mut self, keep: impl Fn(Id) -> bool) {
        self.0.retain(|&root, _| keep(root));
    }
}

#[cfg(test)]
mod tests {
    use cltrace_proto::Kind;

    use super::*;

    const BUFFER: Id = Id::new(Kind::Mem, 1);

    fn transfer(range: Range<u64>, writes: bool) -> Access {
        Access { object: BUFFER, root: BUFFER, range, reads: !writes, writes, exact: true, argument: None }
    }

    #[test]
    fn a_read_needs_only_the_writers_whose_bytes_are_still_there() {
        let mut writers = Writers::default();
        writers.record(1, &[transfer(0..8, true)]);
        writers.record(2, &[transfer(8..16, true)]);
        writers.record(3, &[transfer(0..8, true)]);
        assert_eq!(writers.needed_by(&transfer(0..4, false)), [3]);
        assert_eq!(writers.needed_by(&transfer(0..16, false)), [2, 3]);
        assert!(writers.needed_by(&transfer(0..16, true)).is_empty());
        assert_eq!(writers.needed_by(&Access { exact: false, ..transfer(0..16, true) }), [2, 3]);
    }
}
