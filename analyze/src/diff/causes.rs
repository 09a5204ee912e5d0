//! The root causes found so far, and what is folded under each.

use std::rc::Rc;

use super::{Difference, What};
use crate::Finding;

/// More are only counted.
const MAX_CAUSES: usize = 50;

/// What a difference follows from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Found(usize),
    /// A call that could not be replayed. What follows from it says nothing about the driver.
    LeftOut,
    /// An append has left its values in another order, as it may.
    Reordered,
}

pub struct Root {
    pub finding: Finding,
    pub difference: Difference,
    /// The same for repeats of it.
    pub identity: String,
    /// For data: the launches that it was computed by.
    pub lineage: Rc<[u64]>,
}

impl Root {
    pub fn new(finding: Finding, function: Option<cltrace_proto::Api>, what: What, identity: String) -> Self {
        let difference = Difference { call: finding.call.unwrap_or(0), function, kernel: finding.kernel.clone(), what };
        Self { finding, difference, identity, lineage: Rc::default() }
    }

    fn launch(&self) -> Option<u64> {
        self.difference.data()?.launch
    }

    /// Where the runs parted: data differs from the launch on, not only from the read.
    fn position(&self) -> u64 {
        self.launch().or(self.finding.call).unwrap_or(u64::MAX)
    }
}

#[derive(Default)]
pub struct Causes {
    pub roots: Vec<Root>,
    /// The differences that there was no room for.
    pub dropped: u64,
}

impl Causes {
    pub fn repeated(&self, identity: &str) -> Option<Cause> {
        self.roots.iter().position(|root| root.identity == identity).map(Cause::Found)
    }

    /// The difference in the output of one of these launches.
    pub fn among(&self, lineage: &[u64]) -> Option<Cause> {
        self.roots.iter().position(|root| root.launch().is_some_and(|call| lineage.contains(&call))).map(Cause::Found)
    }

    pub fn add(&mut self, root: Root) -> Cause {
        if self.roots.len() >= MAX_CAUSES && !matches!(root.difference.what, What::Crash(_) | What::Hang) {
            self.dropped += 1;
            return Cause::LeftOut;
        }
        self.roots.push(root);
        Cause::Found(self.roots.len() - 1)
    }

    pub fn finding(&mut self, cause: Cause) -> Option<&mut Finding> {
        let Cause::Found(index) = cause else { return None };
        Some(&mut self.roots.get_mut(index)?.finding)
    }

    pub fn fold(&mut self, cause: Cause) -> Cause {
        if let Some(finding) = self.finding(cause) {
            finding.folded += 1;
        }
        cause
    }

    /// In the order in which the runs parted. A program may read a result before what it was computed
    /// from, so some are folded only now.
    pub fn finish(mut self) -> (Vec<Finding>, Vec<Difference>) {
        self.roots.sort_by_key(Root::position);
        let mut kept = Self::default();
        for root in self.roots {
            match kept.among(&root.lineage).and_then(|cause| kept.finding(cause)) {
                Some(finding) => finding.folded += 1 + root.finding.folded,
                None => kept.roots.push(root),
            }
        }
        kept.roots.into_iter().map(|root| (root.finding, root.difference)).unzip()
    }
}
