//! Follows data through memory: which kernel wrote it, from what, and whether it is known to differ.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use cltrace_proto::schema::KernelInfo;
use cltrace_proto::state::{Access, Kernel, State};
use cltrace_proto::{Api, Call, Id, Kind, Param};
use rustc_hash::FxHashMap;

use super::causes::Cause;
use crate::trace::fresh;
use crate::trace::writers::{Writes, overlap};

/// How many launches of a value's past are remembered.
const MAX_LINEAGE: usize = 24;
/// How many written ranges of one object are told apart.
const MAX_WRITES: usize = 16;

/// The launch that wrote some bytes.
#[derive(Clone)]
pub struct Writer {
    pub launch: u64,
    /// The launch's work-items in all dimensions but the first.
    pub rows: u64,
    pub program: Id,
    pub kernel: Arc<KernelInfo>,
    pub argument: Option<usize>,
    /// The other arguments through which it may have written the same memory.
    pub aliases: Vec<usize>,
}

impl Writer {
    fn new(call: &Call, launch: u64, kernel: &Kernel, access: &Access, accesses: &[Access]) -> Self {
        let [_, rows, layers] = call.get(Param::global_size).triple();
        let is_alias = |other: &&Access| other.writes && other.argument != access.argument && other.overlaps(access);
        Self {
            launch,
            rows: rows.saturating_mul(layers.max(1)),
            program: kernel.program,
            kernel: Arc::clone(&kernel.info),
            argument: access.argument,
            aliases: accesses.iter().filter(is_alias).filter_map(|other| other.argument).collect(),
        }
    }
}

/// Where some bytes came from.
#[derive(Clone, Default)]
pub struct Provenance {
    pub writer: Option<Writer>,
    /// The latest launches that had a part in them, in order.
    pub lineage: Rc<[u64]>,
    /// Why they are known not to be the same in both runs.
    pub taint: Option<Cause>,
    /// No call has given the object any contents.
    pub is_untouched: bool,
}

/// What has been written to one memory object.
#[derive(Default)]
struct History {
    writes: Writes<Provenance>,
    is_untouched: bool,
}

#[derive(Default)]
pub struct Flow {
    /// By the object that owns the memory.
    histories: FxHashMap<Id, History>,
    /// Objects that exist in one run only, or are otherwise not the same in both.
    broken: FxHashMap<Id, Cause>,
    /// How large the tables may grow before dead objects are swept out.
    sweep_at: usize,
    /// Scratch space for a lineage, kept to save an allocation at each call.
    launches: Vec<u64>,
}

fn earliest(a: Option<Cause>, b: Option<Cause>) -> Option<Cause> {
    a.into_iter().chain(b).min()
}

impl Flow {
    pub fn provenance(&self, root: Id, range: &Range<u64>) -> Provenance {
        let Some(history) = self.histories.get(&root) else { return Provenance::default() };
        let overlapping = || history.writes.overlapping(range.clone());
        let latest = overlapping().next_back().cloned();
        Provenance {
            taint: overlapping().filter_map(|write| write.taint).min(),
            is_untouched: history.is_untouched,
            ..latest.unwrap_or_default()
        }
    }

    pub fn break_object(&mut self, id: Id, cause: Cause) {
        self.broken.entry(id).or_insert(cause);
    }

    pub fn why_broken(&self, id: Id) -> Option<Cause> {
        self.broken.get(&id).copied()
    }

    /// The cause that has broken one of the call's objects, or of its kernel's arguments.
    pub fn broken_input(&self, call: &Call, state: &State) -> Option<Cause> {
        if self.broken.is_empty() {
            return None;
        }
        let kernel = if call.api().is_launch() { state.kernel_of(call) } else { None };
        let arguments = kernel.into_iter().flat_map(Kernel::set_arguments).map(|(_, argument)| argument.value.object());
        call.uses().chain(arguments).filter_map(|id| self.why_broken(id)).min()
    }

    /// Marks bytes as differing, whoever wrote them.
    pub fn taint(&mut self, root: Id, range: Range<u64>, cause: Cause) {
        let provenance = Provenance { taint: Some(cause), ..self.provenance(root, &range) };
        self.write(root, range, Some(provenance));
    }

    /// A comparison has shown whether what `launch` left in this range differs.
    pub fn settle(&mut self, root: Id, range: &Range<u64>, launch: u64, taint: Option<Cause>) {
        let Some(history) = self.histories.get_mut(&root) else { return };
        for (written, provenance) in history.writes.iter_mut() {
            if provenance.writer.as_ref().is_none_or(|writer| writer.launch != launch) {
                continue;
            }
            if taint.is_some() && overlap(written, range) {
                provenance.taint = earliest(provenance.taint, taint);
            } else if range.start <= written.start && written.end <= range.end {
                provenance.taint = None;
                provenance.lineage = Rc::default();
            }
        }
    }

    /// `None` stands for the host's data, which is the same in both runs.
    fn write(&mut self, root: Id, range: Range<u64>, provenance: Option<Provenance>) {
        let history = self.histories.entry(root).or_default();
        history.is_untouched = false;
        history.writes.cover(&range);
        if history.writes.count() == MAX_WRITES {
            history.writes.merge_oldest(|oldest, next| next.taint = earliest(next.taint, oldest.taint));
        }
        if let Some(provenance) = provenance {
            history.writes.push(range, provenance);
        }
    }

    /// Follows what a call does to memory. `number` is the call's in findings; `cause` is why it did
    /// not do the same in both runs.
    pub fn follow(&mut self, call: &Call, number: u64, state: &State, accesses: &[Access], cause: Option<Cause>) {
        let kernel = state.kernel_of(call);
        let mut source = None;
        let mut taint = cause;
        self.launches.clear();
        for access in accesses.iter().filter(|access| access.reads) {
            let provenance = self.provenance(access.root, &access.range);
            self.launches.extend(provenance.lineage.iter());
            taint = earliest(taint, provenance.taint);
            source = Some(provenance);
        }
        if kernel.is_some() {
            self.launches.push(number);
            self.launches.sort_unstable();
            self.launches.dedup();
        }
        let lineage: Rc<[u64]> = self.launches[self.launches.len().saturating_sub(MAX_LINEAGE)..].into();
        for access in accesses {
            // Declarations are not kept to: whatever a kernel is given, it may have written.
            if (kernel.is_some() || access.writes)
                && let Some(history) = self.histories.get_mut(&access.root)
            {
                history.is_untouched = false;
            }
            if !access.writes {
                continue;
            }
            let provenance = match (kernel, &source) {
                (Some(kernel), _) if access.reads || access.argument.is_some() => {
                    let writer = Some(Writer::new(call, number, kernel, access, accesses));
                    Some(Provenance { writer, lineage: Rc::clone(&lineage), taint, is_untouched: false })
                }
                (None, Some(source)) => Some(Provenance { taint, ..source.clone() }),
                _ if cause.is_some() => Some(Provenance { taint: cause, ..Provenance::default() }),
                _ if access.exact => None,
                _ => continue,
            };
            self.write(access.root, access.range.clone(), provenance);
        }
    }

    /// Takes note of the memory that a call has created. `state` is that after the call.
    pub fn created(&mut self, call: &Call, state: &State) {
        if let Some(id) = fresh::created_by(call)
            && let Some(mem) = state.mem(id)
            && mem.root == id
        {
            // The host reaches other allocations with no call, so no call shows whether they have contents.
            let is_coarse_svm = call.api() == Api::clSVMAlloc && !mem.is_shared();
            if id.is(Kind::Mem) || is_coarse_svm {
                let is_untouched = call.api().function().unreplayable.is_none();
                self.histories.insert(id, History { writes: Writes::default(), is_untouched });
            }
        }
        if self.histories.len() + self.broken.len() > self.sweep_at {
            self.histories.retain(|id, _| state.object(*id).is_some());
            self.broken.retain(|id, _| state.object(*id).is_some());
            self.sweep_at = 2 * (self.histories.len() + self.broken.len()) + 8192;
        }
    }
}
