//! Collects findings, folds repeats, and puts the root cause first.

use std::collections::BTreeMap;

use cltrace_proto::text;

use crate::{Finding, Findings};

/// Different findings beyond this many are only counted, and so are notes.
const MAX_KEPT: usize = 100;
const MAX_QUOTED: u64 = 2000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Fault,
    /// A fault that the device was seen to put up with, so not the cause of what went wrong there.
    Tolerated,
    Note,
    /// A note on what the specification does not guarantee. One of each kind is enough.
    Portability,
}

type Key = (&'static str, Option<String>, Option<String>, Option<usize>);

#[derive(Default)]
pub struct Report {
    /// The first of each kind at each function, kernel and argument, and how often it came again.
    findings: BTreeMap<Key, (Rank, Finding, u64)>,
    notes: BTreeMap<Key, (Rank, Finding, u64)>,
    left_out: u64,
    quoted: u64,
}

impl Report {
    pub fn add(&mut self, found: Finding, is_fault: bool) {
        self.add_ranked(if is_fault { Rank::Fault } else { Rank::Note }, found);
    }

    /// Looking up a line of source takes time, which a fault in a long loop would multiply.
    pub fn wants_lines(&self) -> bool {
        self.quoted < MAX_QUOTED
    }

    /// Takes over the findings of another, as faults or as notes.
    pub fn absorb(&mut self, other: &mut Self, is_fault: bool) {
        for (_, found, repeats) in std::mem::take(&mut other.findings).into_values() {
            self.insert(if is_fault { Rank::Fault } else { Rank::Note }, found, repeats);
        }
    }

    pub fn add_ranked(&mut self, rank: Rank, found: Finding) {
        self.insert(rank, found, 0);
    }

    fn insert(&mut self, rank: Rank, found: Finding, more: u64) {
        self.quoted += u64::from(found.source.is_some());
        let list = if rank >= Rank::Note { &mut self.notes } else { &mut self.findings };
        let key = (found.kind, found.function.clone(), found.kernel.clone(), found.argument);
        let is_full = list.len() >= MAX_KEPT;
        let key = if rank == Rank::Portability { (found.kind, None, None, None) } else { key };
        match list.get_mut(&key) {
            Some((_, first, repeats)) => *repeats += more + u64::from(first.call != found.call),
            None if is_full => self.left_out += 1,
            None => _ = list.insert(key, (rank, found, more)),
        }
    }

    pub fn finish(mut self) -> Findings {
        self.notes.retain(|key, _| !self.findings.contains_key(key));
        let [findings, mut notes] = [self.findings, self.notes].map(|list| {
            let mut list: Vec<_> = list.into_values().collect();
            list.sort_by_key(|(rank, found, _)| (*rank, found.call.unwrap_or(u64::MAX)));
            let with_repeats = |(_, found, repeats): (Rank, Finding, u64)| match repeats {
                0 => found,
                _ => found.detail(format!("the same at {}", text::count(repeats, "later call"))),
            };
            list.into_iter().map(with_repeats).collect::<Vec<_>>()
        });
        if self.left_out > 0 {
            notes.push(Finding::new("left-out", format!("{} more are not shown", self.left_out)));
        }
        Findings { findings, notes, incomplete: Vec::new() }
    }
}
