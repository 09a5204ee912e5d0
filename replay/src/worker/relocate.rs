//! Pointers into SVM and USM that are stored in data. They look like numbers, so every aligned word
//! that lies in a live allocation is taken for one.

use std::collections::BTreeMap;

use cltrace_proto::Id;

/// From an allocation's address on one side to its size and its address on the other.
type Ranges = BTreeMap<u64, (u64, u64)>;

#[derive(Default)]
pub struct Addresses {
    recorded: Ranges,
    replayed: Ranges,
    of: BTreeMap<Id, (u64, u64)>,
}

/// The bytes with their pointers moved; `None` where they hold none.
fn translate(ranges: &Ranges, bytes: &[u8]) -> Option<Vec<u8>> {
    let (&low, _) = ranges.first_key_value()?;
    let (&last, &(size, _)) = ranges.last_key_value()?;
    let mut moved: Option<Vec<u8>> = None;
    for (index, word) in bytes.as_chunks().0.iter().map(|word| u64::from_ne_bytes(*word)).enumerate() {
        let around =
            (low..=last.saturating_add(size)).contains(&word).then(|| ranges.range(..=word).next_back()).flatten();
        if let Some((&base, &(_, other))) = around.filter(|(base, (size, _))| word - *base <= *size) {
            moved.get_or_insert_with(|| bytes.into())[index * 8..][..8]
                .copy_from_slice(&other.wrapping_add(word - base).to_ne_bytes());
        }
    }
    moved
}

impl Addresses {
    pub fn insert(&mut self, id: Id, recorded: u64, replayed: u64, size: u64) {
        // Small numbers are never addresses.
        if recorded >= 1 << 20 {
            self.recorded.insert(recorded, (size, replayed));
            self.replayed.insert(replayed, (size, recorded));
            self.of.insert(id, (recorded, replayed));
        }
    }

    pub fn remove(&mut self, id: Id) {
        if let Some((recorded, replayed)) = self.of.remove(&id) {
            self.recorded.remove(&recorded);
            self.replayed.remove(&replayed);
        }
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
