//! Follows data through memory: which kernel wrote it, from what, and whether it is known to differ.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use cltrace_proto::schema::KernelInfo;
use cltrace_proto::state::{Access, Kernel, State};
use cltrace_proto::{Api, Call, Id, Kind, Param};
use rustc_hash::FxHashMap;

use super::causes::Cause;

/// How many launches of a value's past are remembered, and how many written ranges of one object.
const MAX_LINEAGE: usize = 24;
const MAX_WRITES: usize = 16;

#[derive(Clone)]
pub struct Writer {
    pub launch: u64,
    pub rows: u64,
    pub program: Id,
    pub kernel: Arc<KernelInfo>,
    pub argument: Option<usize>,
}

/// Where some bytes came from.
#[derive(Clone, Default)]
pub struct Provenance {
    pub writer: Option<Writer>,
    /// The latest launches that had a part in them, in order.
    pub lineage: Rc<[u64]>,
    pub taint: Option<Cause>,
    /// No call has given the object any contents.
    pub is_untouched: bool,
}

#[derive(Default)]
struct Memory {
    /// The latest last.
    writes: Vec<(Range<u64>, Provenance)>,
    is_untouched: bool,
}

#[derive(Default)]
pub struct Flow {
    memory: FxHashMap<Id, Memory>,
    /// Objects that exist in one run only, or are otherwise not the same in both.
    broken: FxHashMap<Id, Cause>,
    /// How large the tables may grow before dead objects are swept out.
    sweep_at: usize,
    launches: Vec<u64>,
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

fn earliest(a: Option<Cause>, b: Option<Cause>) -> Option<Cause> {
    a.into_iter().chain(b).min()
}

impl Flow {
    pub fn provenance(&self, root: Id, range: &Range<u64>) -> Provenance {
        let Some(memory) = self.memory.get(&root) else { return Provenance::default() };
        let writes = || memory.writes.iter().rev().filter(|write| overlap(&write.0, range)).map(|write| &write.1);
        let latest = writes().next().cloned().unwrap_or_default();
        Provenance {
            taint: writes().filter_map(|write| write.taint).min(),
            is_untouched: memory.is_untouched,
            ..latest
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
        let kernel = state.kernel_of(call).filter(|_| call.api().is_launch());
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
        let writes = self.memory.get_mut(&root).into_iter().flat_map(|memory| &mut memory.writes);
        for (written, provenance) in writes.filter(|write| write.1.writer.as_ref().is_some_and(|w| w.launch == launch))
        {
            if taint.is_some() && overlap(written, range) {
                provenance.taint = earliest(provenance.taint, taint);
            } else if range.start <= written.start && written.end <= range.end {
                (provenance.taint, provenance.lineage) = (None, Rc::default());
            }
        }
    }

    /// `None` stands for the host's data, which is the same in both runs.
    fn write(&mut self, root: Id, range: Range<u64>, provenance: Option<Provenance>) {
        let memory = self.memory.entry(root).or_default();
        memory.is_untouched = false;
        memory.writes.retain(|(old, _)| old.start < range.start || range.end < old.end);
        if memory.writes.len() == MAX_WRITES {
            // The two oldest become one, so that no taint is lost.
            let (oldest, forgotten) = memory.writes.remove(0);
            let (next, kept) = &mut memory.writes[0];
            (*next, kept.taint) =
                (next.start.min(oldest.start)..next.end.max(oldest.end), earliest(kept.taint, forgotten.taint));
        }
        memory.writes.extend(provenance.map(|provenance| (range, provenance)));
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
            if let Some(memory) = self.memory.get_mut(&access.root).filter(|_| kernel.is_some() || access.writes) {
                memory.is_untouched = false;
            }
            if !access.writes {
                continue;
            }
            let provenance = match (kernel, &source) {
                (Some(kernel), _) if access.reads || access.argument.is_some() => {
                    let program = kernel.program;
                    let argument = access.argument;
                    let [_, rows, layers] = call.get(Param::global_size).triple();
                    let rows = rows.saturating_mul(layers.max(1));
                    let writer =
                        Some(Writer { launch: number, rows, program, kernel: Arc::clone(&kernel.info), argument });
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
        let id = Id(call.result);
        // The host reaches other allocations with no call, so no call shows whether they have contents.
        let is_coarse_svm = call.api() == Api::clSVMAlloc && state.mem(id).is_some_and(|mem| !mem.is_shared());
        let is_fresh_object = id.is(Kind::Mem) && call.get(Param::host).is_null();
        if (is_fresh_object || is_coarse_svm) && state.mem(id).is_some_and(|mem| mem.root == id) {
            self.memory
                .insert(id, Memory { writes: Vec::new(), is_untouched: call.api().function().unreplayable.is_none() });
        }
        if self.memory.len() + self.broken.len() > self.sweep_at {
            self.memory.retain(|id, _| state.object(*id).is_some());
            self.broken.retain(|id, _| state.object(*id).is_some());
            self.sweep_at = 2 * (self.memory.len() + self.broken.len()) + 8192;
        }
    }
}
