//! Records what all memory holds at a checkpoint.

use std::collections::{BTreeMap, BTreeSet};

use cltrace_driver::host::HostRows;
use cltrace_driver::{Object, Target};
use cltrace_proto::api::status_name;
use cltrace_proto::cl::{CL_MEM_HOST_PTR, CL_MEM_SIZE, CL_MEM_USE_HOST_PTR};
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::schema::{Payload, Remark};
use cltrace_proto::state::Mem;
use cltrace_proto::{Api, Data, Id, Kind};

use super::{Checkpoints, Queues};
use crate::layer::objects::Objects;
use crate::layer::{Layer, lock};

/// No more objects than this are named as lacking.
const MAX_GAPS: usize = 8;

/// What a checkpoint is to read, and what it cannot have.
#[derive(Default)]
struct Survey {
    /// By context.
    targets: BTreeMap<Id, Vec<(Id, Target)>>,
    gaps: BTreeSet<String>,
}

impl Survey {
    fn of(objects: &Objects) -> Self {
        let mut survey = Self::default();
        let state = &objects.state;
        let mut alive: Vec<(Id, &Mem)> = state.objects().filter_map(|(id, _)| Some((id, state.mem(id)?))).collect();
        alive.retain(|&(id, mem)| state.is_alive(id) && objects.may_be_written(mem.root));
        alive.sort_by_key(|&(id, _)| id);
        let mut read_roots = BTreeSet::new();
        for &(id, mem) in &alive {
            // Where the program has released a buffer, what it can still reach is read through the sub-buffers.
            let is_read_through_root = id != mem.root && objects.handles.contains_key(&mem.root);
            let is_foreign = mem.made_with.function().unreplayable.is_some();
            let Some(&handle) = objects.handles.get(&id).filter(|_| !is_read_through_root) else { continue };
            read_roots.insert(mem.root);
            if mem.made_with == Api::clCreatePipe {
                survey.gaps.insert(format!("the packets in {}", state.describe(id)));
            } else if !is_foreign {
                survey.targets.entry(mem.context).or_default().push((id, Target { mem: mem.clone(), handle }));
            }
            if mem.image.is_some_and(|image| image.desc.mip_levels > 1) {
                survey.gaps.insert(format!("the further mip levels of {}", state.describe(id)));
            }
        }
        for &(id, mem) in &alive {
            if id == mem.root && mem.mappings.is_empty() && !read_roots.contains(&id) {
                survey.gaps.insert(format!("the contents of {}, which the program had released", state.describe(id)));
            }
        }
        survey
    }
}

impl Objects {
    /// Memory that nothing has written stays without contents, so that checks still find reads of it.
    fn may_be_written(&self, root: Id) -> bool {
        let sets = [&self.device_written, &self.host_defined, &self.host_written];
        root.is(Kind::Allocation) || sets.iter().any(|set| set.contains(&root))
    }
}

impl Checkpoints {
    /// The gate must be closed. Returns remarks on what the checkpoint lacks.
    pub(super) fn record_contents(&self, layer: &Layer, queues: &Queues) -> Vec<Remark> {
        let objects = lock(&layer.objects);
        let Survey { targets, mut gaps } = Survey::of(&objects);
        let mut programs = lock(&self.programs_with_variables);
        programs.retain(|&program| objects.state.is_alive(program));
        for &program in programs.iter() {
            gaps.insert(format!("the values of the program-scope variables of {}", objects.state.describe(program)));
        }
        drop(programs);
        let queue_of_context: BTreeMap<Id, Object> =
            queues.0.iter().filter_map(|&(id, queue)| Some((objects.state.queue(id)?.context, queue))).collect();
        drop(objects);

        for (context, targets) in targets {
            let known = queue_of_context.get(&context).copied();
            let context = lock(&self.owners).get(&context).copied();
            let own = if known.is_none() { context.and_then(Object::new_queue) } else { None };
            for (id, target) in targets {
                let payload = read(layer, known.or(own), &target).unwrap_or_else(|why| {
                    gaps.insert(format!("the contents of {} {} ({why})", target.mem.noun(), id.index()));
                    Payload { size: target.mem.size, ..Payload::default() }
                });
                layer.spool.checkpoint_contents(&Data::new(DataKind::Input, id, 0, payload));
            }
            if let Some(queue) = own {
                // SAFETY: the queue was made above.
                unsafe { queue.release() };
            }
        }
        let remark = |gap| Remark { text: format!("the start of the trace lacks {gap}"), incomplete: true };
        gaps.into_iter().take(MAX_GAPS).map(remark).collect()
    }
}

/// Whether it is a `CL_MEM_USE_HOST_PTR` object whose memory is gone. A read of it would end the program.
fn has_lost_storage(queue: Object<'_>, target: &Target) -> bool {
    if target.mem.flags & CL_MEM_USE_HOST_PTR == 0 {
        return false;
    }
    // SAFETY: the program holds the target, which is of the queue's driver.
    let mem = unsafe { queue.sibling(Kind::Mem, target.handle) };
    let storage = mem.number(CL_MEM_HOST_PTR).filter(|&address| address != 0).zip(mem.number(CL_MEM_SIZE));
    storage.is_some_and(|(address, size)| !HostRows::linear(address, size).is_readable())
}

fn read(layer: &Layer, queue: Option<Object<'_>>, target: &Target) -> Result<Payload, String> {
    if !layer.takes_contents() {
        return Ok(Payload { size: target.mem.size, ..Payload::default() });
    }
    let queue = queue.ok_or("there is no queue to read it with")?;
    if has_lost_storage(queue, target) {
        return Err("the program has freed or protected its host memory".into());
    }
    // SAFETY: the program holds the target, and the closed gate keeps it from releasing that.
    unsafe { layer.read_payload(queue, target, false) }.map_err(status_name)
}
