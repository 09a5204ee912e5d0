//! What the host knows of a launch's arguments, and its checks cannot see for themselves.

use cltrace_proto::cl::*;
use cltrace_proto::schema::KernelParameter;
use cltrace_proto::state::{Argument, Kernel, State};
use cltrace_proto::{Api, Call, Device, Id, Kind, Param};
use rustc_hash::{FxHashMap, FxHashSet};

use super::instrument::{KernelPlan, ParameterPlan};
use super::layout::{CELLS_A_VARIABLE, NONE};
use super::table::{Demand, Row};
use super::unwritten::Shadows;
use crate::source::Signatures;

/// Each access through a pointer from memory searches the allocations, so only this many are listed.
const MAX_ALLOCATIONS: usize = 256;

/// The log, the table, the cells and the launch's number.
const ADDED_PARAMETERS: usize = 4;

#[derive(Default)]
pub struct Host {
    /// As `clt_host_sampler` reads them.
    samplers: FxHashMap<Id, u64>,
    /// As they were in the recording. A replay moves them with their allocations.
    addresses: FxHashMap<Id, u64>,
    /// By kernel: the latest `clSetKernelExecInfo` of each name.
    settings: FxHashMap<Id, FxHashMap<u64, Call>>,
    signatures: Signatures,
}

impl Host {
    pub fn follow(&mut self, call: &Call) {
        let created = Id(call.result);
        if created.is(Kind::Sampler) {
            let plain = if call.api() == Api::clCreateSampler { Some(call.clone()) } else { call.fallback() };
            self.samplers.extend(plain.map(|plain| (created, sampler_word(&plain))));
        } else if created.is(Kind::Allocation) || call.facts().address != 0 {
            self.addresses.insert(created, call.facts().address);
        } else if call.api() == Api::clSetKernelExecInfo && call.succeeded() {
            self.settings.entry(call.id(Param::kernel)).or_default().insert(call.int(Param::name), call.clone());
        } else if call.api() == Api::clCloneKernel
            && let Some(settings) = self.settings.get(&call.id(Param::kernel))
        {
            self.settings.insert(created, settings.clone());
        }
    }

    pub fn settings_of(&self, kernel: Id) -> Vec<Call> {
        self.settings.get(&kernel).map(|settings| settings.values().cloned().collect()).unwrap_or_default()
    }

    /// The kernel's own have their types, by which results are compared.
    pub fn parameters_with_checks(
        &mut self,
        state: &State,
        kernel: &Kernel,
        plan: &KernelPlan,
    ) -> Vec<KernelParameter> {
        let mut parameters = self.signatures.parameters(state, kernel.program, &kernel.info);
        let buffers = plan.parameters.iter().filter(|parameter| matches!(parameter, ParameterPlan::Buffer { .. }));
        parameters.resize(plan.parameters.len() + ADDED_PARAMETERS + buffers.count(), KernelParameter::default());
        parameters
    }

    /// It gets no `shadows` where other launches may use them at the same time.
    pub fn describe(
        &mut self,
        state: &State,
        call: &Call,
        kernel: &Kernel,
        plan: &KernelPlan,
        device: &Device,
        shadows: Option<&Shadows>,
    ) -> (Vec<Row>, Demand) {
        let unfollowed = unfollowed_memory(state, kernel, plan);
        let mut rows = Vec::new();
        let mut local_bytes = kernel.info.local_memory;
        if let Some((_, signature)) = self.signatures.find(state, kernel.program, &kernel.info) {
            local_bytes = local_bytes.max(signature.local_bytes);
        }
        for (parameter, (_, argument)) in plan.parameters.iter().zip(kernel.set_arguments()) {
            rows.push(match *parameter {
                ParameterPlan::Buffer { is_written, .. } => memory_row(state, argument, |root| match shadows {
                    Some(shadows) if !unfollowed.contains(&root) => (is_written, shadows.has(root)),
                    _ => (false, false),
                }),
                ParameterPlan::Local => {
                    local_bytes = local_bytes.saturating_add(argument.size);
                    Row::Local(argument.size)
                }
                ParameterPlan::Sampler => {
                    Row::Sampler(self.samplers.get(&argument.value.object()).copied().unwrap_or(NONE))
                }
                ParameterPlan::Image { is_written: true } if shadows.is_some() => image_row(state, argument, plan),
                ParameterPlan::Image { .. } | ParameterPlan::Other => Row::Other,
            });
        }
        self.addresses.retain(|&id, _| state.is_alive(id));
        // A pointer in memory is relocated whichever allocation it points into, named or not.
        let mut allocations: Vec<_> = self.addresses.iter().take(MAX_ALLOCATIONS + 1).collect();
        allocations.sort_unstable();
        let reached: FxHashSet<Id> = state.kernel_accesses(kernel).iter().map(|access| access.root).collect();
        let mut allocation_rows = Vec::new();
        for &(&root, &address) in &allocations {
            let Some(mem) = state.mem(root) else { continue };
            let has_cells =
                plan.stores_anywhere && shadows.is_some() && (kernel.reaches_all || reached.contains(&root));
            let row = Row::Memory {
                root,
                range: 0..mem.size,
                bytes_before: 0,
                flags: mem.flags,
                has_cells,
                has_unwritten: false,
            };
            allocation_rows.push((address, row));
        }

        let sides = call.get(Param::global_size).triple().map(|side| side.max(1));
        let group = call.get(Param::local_size).triple();
        let groups = (0..3).map(|axis| sides[axis].div_ceil(group[axis].max(1))).fold(1, u64::saturating_mul);
        let limit = |query| device.limit(query).unwrap_or(u64::MAX);
        let demand = Demand {
            global_shift: plan.global_shift,
            local_cells: plan.local_shift.map_or(0, |shift| (local_bytes >> shift) + 1),
            has_barrier: plan.has_barrier,
            groups: if call.get(Param::local_size).is_null() { None } else { Some(groups) },
            work_items: sides.into_iter().fold(1, u64::saturating_mul),
            knows_all_memory: !plan.has_global_variables && allocations.len() <= MAX_ALLOCATIONS && !kernel.reaches_all,
            allocations: allocation_rows,
            variable_cells: if shadows.is_some() { plan.shared_variables * CELLS_A_VARIABLE } else { 0 },
            max_bytes: limit("CL_DEVICE_MAX_MEM_ALLOC_SIZE").min(limit("CL_DEVICE_GLOBAL_MEM_SIZE") / 4),
        };
        (rows, demand)
    }
}

fn sampler_word(call: &Call) -> u64 {
    let addressing = call.int(Param::addressing).wrapping_sub(CL_ADDRESS_NONE.into()) & 7;
    let is_normalised = call.int(Param::normalized) != 0;
    let is_linear = call.int(Param::filter) == u64::from(CL_FILTER_LINEAR);
    addressing | u64::from(is_normalised) << 3 | u64::from(is_linear) << 4
}

/// The memory that the launch may write in a way that its checks do not follow.
fn unfollowed_memory(state: &State, kernel: &Kernel, plan: &KernelPlan) -> FxHashSet<Id> {
    let mut roots = FxHashSet::default();
    for access in state.kernel_accesses(kernel) {
        let is_followed = match access.argument.and_then(|index| plan.parameters.get(index)) {
            Some(&ParameterPlan::Buffer { is_written, is_followed }) => {
                is_followed && !(is_written && plan.orders_by_atomics)
            }
            _ => false,
        };
        if !is_followed {
            roots.insert(access.root);
        }
    }
    roots
}

/// A granule for each pixel.
fn image_row(state: &State, argument: &Argument, plan: &KernelPlan) -> Row {
    let Some((id, mem)) = argument.memory().and_then(|id| Some((id, state.mem(id)?))) else { return Row::Other };
    let Some(pixel_size) = mem.image.as_ref().map(|image| image.pixel_size).filter(|&size| size > 0) else {
        return Row::Other;
    };
    let range = 0..(mem.size / pixel_size).saturating_mul(1 << plan.global_shift);
    Row::Memory { root: id, range, bytes_before: 0, flags: 0, has_cells: true, has_unwritten: false }
}

/// `shadows` says whether the memory of an object has cells, and whether it has unwritten bytes.
fn memory_row(state: &State, argument: &Argument, shadows: impl Fn(Id) -> (bool, bool)) -> Row {
    let Some(mem) = argument.memory().and_then(|id| state.mem(id)) else {
        // A null pointer.
        return Row::Other;
    };
    let (has_cells, has_unwritten) = shadows(mem.root);
    Row::Memory {
        root: mem.root,
        range: mem.root_offset..mem.root_offset.saturating_add(mem.size),
        bytes_before: argument.value.pointer().map_or(0, |pointer| pointer.offset),
        flags: mem.flags,
        has_cells,
        has_unwritten,
    }
}
