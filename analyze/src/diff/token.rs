//! What makes a call of one capture the same as a call of another, whose objects have other ids.

use std::hash::{Hash, Hasher};

use cltrace_proto::api::{Parameter, Role};
use cltrace_proto::image::ImageDesc;
use cltrace_proto::schema::value::Kind as ValueKind;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Id, Kind, Param, Value, options};
use rustc_hash::{FxHashMap, FxHasher};

fn hash(value: impl Hash) -> u64 {
    let mut hasher = FxHasher::default();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Whether two runs may well differ in making this call: it asks, counts references, or follows timing.
pub fn is_noise(call: &Call) -> bool {
    let api = call.api();
    api.is_query() || api.reference_change() != 0 || matches!(api, Api::clFlush | Api::callback) || call.facts().added
}

/// An argument's value without what belongs to the machine or the run; `None` where nothing is left.
pub fn plain_value(call: &Call, parameter: &Parameter, value: &Value) -> Option<u64> {
    let is_binary = call.api() == Api::clCreateProgramWithBinary;
    let depends_on_machine = matches!(parameter.name, "device_count" | "device_type" | "wait_count" | "mutable_handle");
    if parameter.role.is_output() || is_binary || depends_on_machine {
        return None;
    }
    Some(match (value.kind.as_ref(), parameter.role) {
        (_, Role::ContextProperties | Role::Lengths | Role::Handle(_) | Role::Handles(_)) => return None,
        (Some(ValueKind::Number(number)), _) => *number,
        (Some(ValueKind::Numbers(list)), Role::ImageDesc) => hash(ImageDesc::from_numbers(&list.items).region()),
        (Some(ValueKind::Numbers(list)), _) => hash(&list.items),
        // Include folders are often temporary ones.
        (Some(ValueKind::Bytes(text)), _) if parameter.name == "options" => {
            hash(options::parse(text).iter().filter(|option| !option.starts_with(b"-I")).collect::<Vec<_>>())
        }
        (Some(ValueKind::Bytes(bytes)), _) => hash(bytes),
        (Some(ValueKind::Strings(list)), _) => hash(&list.items),
        _ => return None,
    })
}

/// Whether it matters which object of this kind a call is given.
pub fn identity_matters(id: Id) -> bool {
    [Kind::Mem, Kind::Allocation, Kind::Kernel, Kind::Program, Kind::Sampler].into_iter().any(|kind| id.is(kind))
}

/// A program that keeps a cache makes one of these calls in its first run, and the other in later ones.
pub fn makes_program(call: &Call) -> bool {
    matches!(call.api(), Api::clCreateProgramWithSource | Api::clCreateProgramWithBinary)
}

/// The same for calls that play the same part, whatever their values: the function, its kernel and argument.
pub fn coarse(call: &Call, state: &State) -> u64 {
    let name = state.kernel(call.id(Param::kernel)).map_or(call.get(Param::name).bytes(), |kernel| &kernel.info.name);
    let function = if makes_program(call) { Api::clCreateProgramWithSource as u32 } else { call.function };
    hash((function, name, call.int(Param::index)))
}

/// Names each object by all that went into it. Threads interleave differently in each run, but calls
/// with the same token do the same to the same data.
#[derive(Default)]
pub struct History {
    objects: FxHashMap<Id, u64>,
    sweep_at: usize,
}

impl History {
    fn of(&self, id: Id, state: &State) -> u64 {
        self.objects.get(&state.mem(id).map_or(id, |mem| mem.root)).copied().unwrap_or(0)
    }

    /// The same for calls that do the same to the same data. `state` is that before the call.
    pub fn fine(&mut self, call: &Call, state: &State) -> u64 {
        let values: Vec<_> = call.parameters().map(|(parameter, value)| plain_value(call, parameter, value)).collect();
        let inputs: Vec<_> =
            call.data.iter().filter(|data| !data.is_result()).map(|data| &data.payload().hashes).collect();
        let mut objects: Vec<_> = call.uses().filter(|&id| identity_matters(id)).map(|id| self.of(id, state)).collect();
        if call.api().is_launch()
            && let Some(kernel) = state.kernel_of(call)
        {
            for (_, argument) in kernel.set_arguments() {
                objects.push(match argument.value.objects().next() {
                    Some(id) => self.of(id, state),
                    None => hash((argument.size, argument.value.bytes())),
                });
            }
        }
        let token = hash((coarse(call, state), values, inputs, objects));
        for access in state.accesses(call) {
            if access.writes {
                let before = if access.exact { 0 } else { self.of(access.root, state) };
                self.objects.insert(access.root, hash((token, before)));
            }
        }
        for id in call.creates() {
            // Programs have no history: a kernel is the same one whether it came from source or from a cache.
            if identity_matters(id) && !id.is(Kind::Program) {
                self.objects.insert(id, token);
            }
        }
        if self.objects.len() > self.sweep_at {
            self.objects.retain(|id, known| *known == token || state.object(*id).is_some());
            self.sweep_at = 2 * self.objects.len() + 8192;
        }
        token
    }
}
