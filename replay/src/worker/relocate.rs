//! Pointers into SVM, USM and buffers with fixed addresses that are stored in data. They look like numbers, so every aligned word
//! that lies in a live allocation is taken for one.

use std::collections::BTreeMap;

use cltrace_proto::Id;

/// Allocations by their address in one run.
type Ranges = BTreeMap<u64, Counterpart>;

/// An allocation as the other run has it.
struct Counterpart {
    address: u64,
    size: u64,
}

#[derive(Default)]
pub struct Addresses {
    recorded: Ranges,
    replayed: Ranges,
    /// The recorded and the replayed address of each allocation.
    by_id: BTreeMap<Id, (u64, u64)>,
}

/// The bytes with their pointers moved; `None` where they hold none.
fn translate(ranges: &Ranges, bytes: &[u8]) -> Option<Vec<u8>> {
    let (&lowest, _) = ranges.first_key_value()?;
    let (&last_start, last) = ranges.last_key_value()?;
    let highest = last_start.saturating_add(last.size);
    let mut moved: Option<Vec<u8>> = None;
    for (index, word) in bytes.as_chunks().0.iter().enumerate() {
        let word = u64::from_ne_bytes(*word);
        // Nearly all words are ruled out here, without a search.
        if word < lowest || word > highest {
            continue;
        }
        let Some((&start, counterpart)) = ranges.range(..=word).next_back() else { continue };
        // A pointer to just past the end counts, as it does in C.
        let offset = word - start;
        if offset > counterpart.size {
            continue;
        }
        let pointer = counterpart.address.wrapping_add(offset);
        let copy = moved.get_or_insert_with(|| bytes.into());
        copy[index * 8..][..8].copy_from_slice(&pointer.to_ne_bytes());
    }
    moved
}

impl Addresses {
    pub fn insert(&mut self, id: Id, recorded: u64, replayed: u64, size: u64) {
        // Small numbers are never addresses.
        if recorded >= 1 << 20 {
            self.recorded.insert(recorded, Counterpart { address: replayed, size });
            self.replayed.insert(replayed, Counterpart { address: recorded, size });
            self.by_id.insert(id, (recorded, replayed));
        }
    }

    pub fn remove(&mut self, id: Id) {
        if let Some((recorded, replayed)) = self.by_id.remove(&id) {
            self.recorded.remove(&recorded);
            self.replayed.remove(&replayed);
        }
    }

    /// Where an allocation, or a buffer with a fixed address, is in this replay.
    pub fn replayed(&self, id: Id) -> Option<u64> {
        self.by_id.get(&id).map(|(_, replayed)| *replayed)
    }

    #[inline]
    pub fn to_replay(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        translate(&self.recorded, bytes)
    }

    /// Results are recorded with the recording's addresses, so that they compare equal.
    pub fn to_recording(&self, bytes: &[u8]) -> Option<Vec<u8>> {
        translate(&self.replayed, bytes)
    }
}
