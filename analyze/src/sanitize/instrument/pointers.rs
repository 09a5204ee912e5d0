//! Where the pointers to each object go, and what is done through them. It takes no account of order, so
//! it may see more than happens, but never less.

use rustc_hash::{FxHashMap, FxHashSet};

/// Something that can hold a pointer.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    /// A pointer variable, by its unit and its index there.
    Variable(usize, usize),
    /// The address of a variable.
    AddressOf(usize, usize),
    /// By the function's name, and the position.
    Parameter(String, usize),
    Result(String),
    /// Memory, and integers: a pointer that comes from there is looked up by its address.
    Anywhere,
}

#[derive(Default)]
pub struct Pointers {
    flows: FxHashMap<Holder, FxHashSet<Holder>>,
    /// The size of the smallest store through each.
    stores: FxHashMap<Holder, usize>,
    /// Those that are given to a function whose stores are not followed.
    escapes: FxHashSet<Holder>,
    /// How many facts there are.
    pub count: usize,
}

/// What may be done with one object.
#[derive(Clone, Copy, Debug, Default)]
pub struct Fate {
    pub smallest_store: Option<usize>,
    pub escapes: bool,
    pub goes_anywhere: bool,
    /// A variable or a function's result holds a pointer to it.
    pub is_held: bool,
}

impl Pointers {
    pub fn flow(&mut self, from: &[Holder], to: &Holder) {
        for holder in from {
            self.count += usize::from(self.flows.entry(holder.clone()).or_default().insert(to.clone()));
        }
    }

    pub fn store(&mut self, through: &[Holder], size: usize) {
        for holder in through {
            let smallest = self.stores.entry(holder.clone()).or_insert(usize::MAX);
            self.count += usize::from(size < *smallest);
            *smallest = size.min(*smallest);
        }
    }

    pub fn escape(&mut self, holders: &[Holder]) {
        for holder in holders {
            self.count += usize::from(self.escapes.insert(holder.clone()));
        }
    }

    pub fn fate(&self, start: Holder) -> Fate {
        let mut fate = Fate::default();
        let mut seen = FxHashSet::from_iter([&start]);
        let mut pending = vec![&start];
        while let Some(holder) = pending.pop() {
            fate.smallest_store = fate.smallest_store.into_iter().chain(self.stores.get(holder).copied()).min();
            fate.escapes |= self.escapes.contains(holder);
            fate.goes_anywhere |= *holder == Holder::Anywhere;
            pending.extend(self.flows.get(holder).into_iter().flatten().filter(|next| seen.insert(next)));
        }
        let mut next = self.flows.get(&start).into_iter().flatten();
        Fate { is_held: next.any(|holder| matches!(holder, Holder::Variable(..))), ..fate }
    }
}

impl Fate {
    /// No store is smaller than a granule of 1 << this many bytes, so no two work-items may share one.
    pub fn shift(self) -> u32 {
        self.smallest_store.unwrap_or(4).min(4).ilog2()
    }
}
