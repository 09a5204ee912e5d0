//! Finds regions by id, by the memory that they are part of, and by address. A program may have tens of thousands.

use std::collections::BTreeSet;

use cltrace_proto::Id;
use rustc_hash::FxHashMap;

use super::region::Region;

const LAST_ID: Id = Id(u64::MAX);

#[derive(Default)]
pub struct Regions {
    /// Each with its place in the order of their making.
    by_id: FxHashMap<Id, (u64, Region)>,
    /// Root, then id.
    by_root: BTreeSet<(Id, Id)>,
    /// Class, start and id. A region of class `n` is shorter than `2^n` bytes, which bounds the search for an address.
    by_address: BTreeSet<(u32, u64, Id)>,
    /// A bit for each class that has been used.
    classes: u128,
    made: u64,
    taking_stores: usize,
}

fn address_key(region: &Region) -> (u32, u64, Id) {
    let extent = region.side.rows.extent();
    (u64::BITS - (extent.end - extent.start).leading_zeros(), extent.start, region.id)
}

impl Regions {
    pub fn insert(&mut self, region: Region) {
        let key = address_key(&region);
        self.classes |= 1 << key.0;
        self.by_address.insert(key);
        self.by_root.insert((region.root, region.id));
        self.taking_stores += usize::from(region.takes_stores());
        self.made += 1;
        self.by_id.insert(region.id, (self.made, region));
    }

    pub fn remove(&mut self, id: Id) {
        let Some((_, region)) = self.by_id.remove(&id) else { return };
        self.by_address.remove(&address_key(&region));
        self.by_root.remove(&(region.root, id));
        self.taking_stores -= usize::from(region.takes_stores());
    }

    pub fn any_takes_stores(&self) -> bool {
        self.taking_stores > 0
    }

    pub fn get(&self, id: Id) -> Option<&Region> {
        self.by_id.get(&id).map(|(_, region)| region)
    }

    pub fn get_mut(&mut self, id: Id) -> Option<&mut Region> {
        self.by_id.get_mut(&id).map(|(_, region)| region)
    }

    pub fn ids(&self) -> Vec<Id> {
        self.by_id.keys().copied().collect()
    }

    pub fn of_root(&self, root: Id) -> impl Iterator<Item = Id> + '_ {
        self.by_root.range((root, Id::NULL)..=(root, LAST_ID)).map(|&(_, id)| id)
    }

    /// Puts the ids in the order in which their regions were made, each once.
    pub fn sort(&self, ids: &mut Vec<Id>) {
        ids.sort_unstable_by_key(|id| self.by_id.get(id).map(|(made, _)| *made));
        ids.dedup();
    }

    /// The latest region that `fits`, which must hold only for those that start at the address or reach it.
    pub fn latest_at(&self, address: u64, fits: impl Fn(&Region) -> bool) -> Option<&Region> {
        let classes = (0..u128::BITS - self.classes.leading_zeros()).filter(|class| self.classes >> class & 1 == 1);
        let near = classes.flat_map(|class| {
            let lowest = address.saturating_sub(1u64.checked_shl(class).unwrap_or(u64::MAX));
            self.by_address.range((class, lowest, Id::NULL)..=(class, address, LAST_ID))
        });
        let fitting = near.filter_map(|(_, _, id)| self.by_id.get(id)).filter(|(_, region)| fits(region));
        fitting.max_by_key(|(made, _)| made).map(|(_, region)| region)
    }
}
