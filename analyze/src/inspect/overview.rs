//! A stranger's trace at a glance: its kernels, its memory objects, and its commands with their loops folded.

use cltrace_proto::api::Action;
use cltrace_proto::file::Trace;
use cltrace_proto::state::{Kernel, Mem, State};
use cltrace_proto::{Api, Call, Id, Param, text};
use rustc_hash::FxHashMap;
use serde::Serialize;

use super::folding::{Folder, Node};
use super::layout::{Layout, describe_memory};
use crate::Result;
use crate::source::Signatures;
use crate::source::symbol::demangled;
use crate::trace::outline::launches_of;
use crate::trace::walk;
use crate::types::Types;

/// Of kernels, of kinds of objects and of sizes of one kernel, only so many get a place of their own.
const MAX_KERNELS: usize = 10_000;
const MAX_OBJECT_ROWS: usize = 1000;
const MAX_SIZES: usize = 3;

#[derive(Default, Serialize)]
#[non_exhaustive]
pub struct Overview {
    pub calls: u64,
    pub launches: u64,
    pub kernels: Vec<KernelRow>,
    pub objects: Vec<ObjectRow>,
    /// Those that have no row.
    pub more_objects: u64,
    pub steps: Vec<Step>,
    pub outline: Vec<Node>,
    /// The commands after the outline's end.
    pub more_commands: u64,
}

#[derive(Serialize)]
#[non_exhaustive]
pub struct KernelRow {
    pub kernel: String,
    /// As the driver knows it.
    pub symbol: String,
    pub launches: u64,
    pub first_call: u64,
    /// The first few that differ.
    pub global_sizes: Vec<Vec<u64>>,
    pub has_more_sizes: bool,
}

/// Objects that are alike share a row.
#[derive(Clone, Default, Serialize)]
#[non_exhaustive]
pub struct ObjectRow {
    /// The first of them.
    pub object: String,
    pub count: u64,
    pub created_by: u64,
    pub description: String,
    pub bytes: u64,
    /// The parameter that it is first passed as, and its type there.
    pub name: String,
    pub r#type: String,
    /// The commands that may read it, and those that may write it.
    pub reads: u64,
    pub writes: u64,
}

/// What commands have in common that fold into one.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Step {
    pub kind: StepKind,
    pub name: String,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum StepKind {
    Launch,
    Transfer,
    Build,
    /// These are not in the outline.
    Wait,
}

#[derive(Default)]
struct Reader {
    overview: Overview,
    folder: Folder,
    types: Types,
    signatures: Signatures,
    /// By a kernel's symbol: its row and its step.
    kernels: FxHashMap<String, (usize, usize)>,
    functions: FxHashMap<Api, usize>,
    /// By program and symbol: the parameters that are only read, and those that are only written.
    one_way: FxHashMap<Id, FxHashMap<String, [Vec<usize>; 2]>>,
    /// The objects that may be alive.
    open: FxHashMap<Id, ObjectRow>,
    sweep_at: usize,
    rows: FxHashMap<[String; 3], usize>,
}

impl Overview {
    pub fn of(trace: &Trace) -> Result<Self> {
        Self::with_each_step(trace, |_, _| {})
    }

    /// `each` gets every call that is a step, with that step's index.
    pub fn with_each_step(trace: &Trace, mut each: impl FnMut(&Call, usize)) -> Result<Self> {
        let mut reader = Reader { types: Types::new(&[trace]), ..Reader::default() };
        let mut created = (Id::NULL, 0);
        let state = walk(trace, u64::MAX, |state, call| {
            reader.open(state, created);
            created = (Id(call.result), call.number);
            if let Some(step) = reader.read(state, call) {
                each(call, step);
            }
            Ok(())
        })?;
        reader.open(&state, created);
        reader.close(|_| true);
        let Reader { mut overview, folder, .. } = reader;
        overview.objects.sort_by_key(|row| row.created_by);
        Ok(Self { calls: trace.call_count(), outline: folder.nodes, more_commands: folder.left_out, ..overview })
    }
}

impl Reader {
    /// Returns the call's step, if it is one.
    fn read(&mut self, state: &State, call: &Call) -> Option<usize> {
        let api = call.api();
        let kind = match api.action() {
            Action::Launch => StepKind::Launch,
            _ if api == Api::clEnqueueCommandBufferKHR => StepKind::Launch,
            Action::Transfer | Action::Fill | Action::Map | Action::Unmap => StepKind::Transfer,
            Action::Build => StepKind::Build,
            _ if matches!(api, Api::clFinish | Api::clWaitForEvents) => StepKind::Wait,
            _ => return None,
        };
        let mut step = None;
        if kind == StepKind::Launch {
            for (command, kernel) in launches_of(state, call) {
                step = self.add_launch(state, call, command, kernel).filter(|_| api.is_launch());
            }
        } else if kind == StepKind::Transfer {
            for access in state.accesses(call) {
                self.count(access.object, access.reads, access.writes);
            }
        }
        let steps = &mut self.overview.steps;
        let step = step.unwrap_or_else(|| {
            *self.functions.entry(api).or_insert_with(|| {
                steps.push(Step { kind, name: api.name().into() });
                steps.len() - 1
            })
        });
        if kind != StepKind::Wait {
            self.folder.push(step, call.number);
        }
        Some(step)
    }

    fn add_launch(&mut self, state: &State, call: &Call, command: &Call, kernel: &Kernel) -> Option<usize> {
        self.overview.launches += 1;
        self.count_arguments(state, kernel);
        let Overview { kernels, steps, .. } = &mut self.overview;
        if !self.kernels.contains_key(&kernel.name) && kernels.len() < MAX_KERNELS {
            self.kernels.insert(kernel.name.clone(), (kernels.len(), steps.len()));
            steps.push(Step { kind: StepKind::Launch, name: demangled(&kernel.name) });
            kernels.push(KernelRow {
                kernel: demangled(&kernel.name),
                symbol: kernel.name.clone(),
                launches: 0,
                first_call: call.number,
                global_sizes: Vec::new(),
                has_more_sizes: false,
            });
        }
        let &(row, step) = self.kernels.get(&kernel.name)?;
        let row = &mut kernels[row];
        row.launches += 1;
        let size = command.get(Param::global_size).numbers();
        if row.global_sizes.iter().all(|known| known != size) {
            if row.global_sizes.len() < MAX_SIZES {
                row.global_sizes.push(size.iter().copied().take(3).collect());
            } else {
                row.has_more_sizes = true;
            }
        }
        Some(step)
    }

    fn count_arguments(&mut self, state: &State, kernel: &Kernel) {
        let known = self.one_way.entry(kernel.program).or_default();
        if !known.contains_key(&kernel.name) {
            known.insert(
                kernel.name.clone(),
                [self.signatures.inputs(state, kernel), self.signatures.outputs(state, kernel)],
            );
        }
        for access in state.kernel_accesses(kernel) {
            let lists = self.one_way[&kernel.program][&kernel.name].each_ref();
            let [is_input, is_output] = lists.map(|list| access.argument.is_some_and(|index| list.contains(&index)));
            self.count(access.object, access.reads && !is_output, access.writes && !is_input);
            if let (Some(row), Some(index)) = (self.open.get_mut(&access.object), access.argument)
                && row.name.is_empty()
            {
                let name = kernel.parameter(index).map(|parameter| text::line(parameter.name.as_bytes()));
                row.name = name.filter(|name| !name.is_empty()).unwrap_or(format!("argument {index}"));
                row.r#type = Layout::of_argument(&mut self.types, state, kernel, index).name;
            }
        }
    }

    fn count(&mut self, object: Id, reads: bool, writes: bool) {
        if let Some(row) = self.open.get_mut(&object) {
            row.reads += u64::from(reads);
            row.writes += u64::from(writes);
        }
    }

    /// Takes what a call has created, with the state after that call.
    fn open(&mut self, state: &State, (object, created_by): (Id, u64)) {
        let Some(mem @ &Mem { size: bytes, .. }) = state.mem(object) else { return };
        let description = describe_memory(object, mem);
        self.open.insert(
            object,
            ObjectRow { object: object.to_string(), count: 1, created_by, description, bytes, ..ObjectRow::default() },
        );
        if self.open.len() > self.sweep_at {
            self.close(|object| !state.is_alive(object));
            self.one_way.retain(|&program, _| state.is_alive(program));
            self.sweep_at = 2 * self.open.len() + MAX_OBJECT_ROWS / 10;
        }
    }

    /// A trace with few objects has a row for each.
    fn close(&mut self, is_over: impl Fn(Id) -> bool) {
        const MAX_SINGLE_ROWS: usize = 60;
        let mut closed: Vec<_> = self.open.extract_if(|&object, _| is_over(object)).map(|(_, row)| row).collect();
        closed.sort_by_key(|row| row.created_by);
        let objects = &mut self.overview.objects;
        let are_few = objects.len() + closed.len() + self.open.len() <= MAX_SINGLE_ROWS;
        for row in closed {
            let key = [format!("{} {}", row.description, row.bytes), row.name.clone(), row.r#type.clone()];
            match self.rows.get(&key) {
                Some(&index) if !are_few => {
                    objects[index].count += 1;
                    objects[index].reads += row.reads;
                    objects[index].writes += row.writes;
                }
                _ if objects.len() == MAX_OBJECT_ROWS => self.overview.more_objects += 1,
                _ => {
                    self.rows.insert(key, objects.len());
                    objects.push(row);
                }
            }
        }
    }
}
