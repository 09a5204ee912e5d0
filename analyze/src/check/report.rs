//! Collects findings, folds repeats, and puts the root cause first.

use std::collections::BTreeMap;

use cltrace_proto::text;

use crate::{Finding, Findings};

/// Different findings beyond this many are only counted, and so are notes.
const MAX_KEPT: usize = 100;
/// Findings beyond this many quote no line of source.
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

/// Findings that agree in all of this are repeats of one another.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct Key {
    kind: &'static str,
    function: Option<String>,
    kernel: Option<String>,
    argument: Option<usize>,
}

struct Entry {
    rank: Rank,
    first: Finding,
    repeats: u64,
}

#[derive(Default)]
pub struct Report {
    findings: BTreeMap<Key, Entry>,
    notes: BTreeMap<Key, Entry>,
    left_out: u64,
    quoted: u64,
}

impl Report {
    pub fn add(&mut self, rank: Rank, finding: Finding) {
        self.insert(Entry { rank, first: finding, repeats: 0 });
    }

    /// Looking up a line of source takes time, which a fault in a long loop would multiply.
    pub fn wants_lines(&self) -> bool {
        self.quoted < MAX_QUOTED
    }

    /// Takes over the findings of another report, and gives them this rank.
    pub fn absorb(&mut self, other: &mut Self, rank: Rank) {
        for entry in std::mem::take(&mut other.findings).into_values() {
            self.insert(Entry { rank, ..entry });
        }
    }

    fn insert(&mut self, entry: Entry) {
        let finding = &entry.first;
        if finding.source.is_some() {
            self.quoted += 1;
        }
        let mut key = Key { kind: finding.kind, ..Key::default() };
        if entry.rank != Rank::Portability {
            key.function = finding.function.clone();
            key.kernel = finding.kernel.clone();
            key.argument = finding.argument;
        }
        let entries = if entry.rank >= Rank::Note { &mut self.notes } else { &mut self.findings };
        if let Some(known) = entries.get_mut(&key) {
            known.repeats += entry.repeats;
            if known.first.call != finding.call {
                known.repeats += 1;
            }
        } else if entries.len() < MAX_KEPT {
            entries.insert(key, entry);
        } else {
            self.left_out += 1;
        }
    }

    pub fn finish(mut self) -> Findings {
        self.notes.retain(|key, _| !self.findings.contains_key(key));
        let findings = in_order(self.findings);
        let mut notes = in_order(self.notes);
        if self.left_out > 0 {
            notes.push(Finding::new("left-out", format!("{} more are not shown", self.left_out)));
        }
        Findings { findings, notes, incomplete: Vec::new() }
    }
}

/// By rank, and within a rank by call.
fn in_order(entries: BTreeMap<Key, Entry>) -> Vec<Finding> {
    let mut entries: Vec<_> = entries.into_values().collect();
    entries.sort_by_key(|entry| (entry.rank, entry.first.call.unwrap_or(u64::MAX)));
    let mut findings = Vec::new();
    for Entry { mut first, repeats, .. } in entries {
        if repeats > 0 {
            first.details.push(format!("the same at {}", text::count(repeats, "later call")));
        }
        findings.push(first);
    }
    findings
}
