//! Keeps a shadow for each buffer that has bytes which nothing has written. Checked kernels keep it up to date
//! themselves; this does so for the host's commands.
//!
//! Whatever cannot be followed counts as written, so a doubt never becomes a finding.

use cltrace_proto::cl::{CL_MEM_READ_WRITE, CL_MEM_USE_HOST_PTR};
use cltrace_proto::state::{Access, Mem, State};
use cltrace_proto::{Call, Id, Kind};
use rustc_hash::FxHashMap;

use crate::Result;
use crate::trace::fresh;
use crate::trace::script::Script;

/// Dead buffers are looked for when one is released, but among very many only now and then.
const SWEPT_AT_ONCE: usize = 256;

/// By the object that owns the memory: its shadow, or `None` while none of it is written.
#[derive(Default)]
pub struct Shadows(FxHashMap<Id, Option<Id>>);

/// The host's stores into memory that it shares are recorded only where they change it.
fn can_be_followed(mem: &Mem) -> bool {
    !mem.is_shared() && mem.flags & CL_MEM_USE_HOST_PTR == 0 && matches!(mem.noun(), "buffer" | "allocation")
}

fn filled(script: &mut Script, mem: &Mem, queue: Id, byte: u8) -> Result<Id> {
    let shadow = script.buffer(mem.context, CL_MEM_READ_WRITE, mem.size)?;
    script.fill(queue, shadow, 0..mem.size, byte)?;
    Ok(shadow)
}

impl Shadows {
    /// Takes a call that has just been kept. `state` is that before it.
    pub fn follow_creation(&mut self, script: &mut Script, call: &Call) -> Result<()> {
        let state = script.editor.state();
        if let Some(id) = fresh::created_by(call)
            && let Some(mem) = state.mem(id)
            && mem.root == id
            && can_be_followed(mem)
        {
            self.0.insert(id, None);
        }
        let may_free = call.api().reference_change() < 0 || call.api().frees_allocations();
        if may_free && (self.0.len() <= SWEPT_AT_ONCE || call.number.is_multiple_of(SWEPT_AT_ONCE as u64)) {
            let dead: Vec<Id> = self.0.keys().copied().filter(|&root| !state.is_alive(root)).collect();
            for root in dead {
                self.forget(script, root)?;
            }
        }
        Ok(())
    }

    /// Takes the accesses of a command that has no checks. Without a queue, no part can be marked.
    pub fn follow_writes(
        &mut self,
        script: &mut Script,
        state: &State,
        accesses: &[Access],
        queue: Option<Id>,
    ) -> Result<()> {
        if let (Some(queue), [first, second]) = (queue, accesses)
            && self.follow_copy(script, state, if first.writes { [second, first] } else { [first, second] }, queue)?
        {
            return Ok(());
        }
        for access in accesses.iter().filter(|access| access.writes) {
            let Some(root) = state.mem(access.root) else { continue };
            let is_part = access.range != (0..root.size);
            match queue {
                Some(queue) if is_part && queue.is(Kind::Queue) => {
                    if let Some(shadow) = self.shadow(script, state, access.root, queue)? {
                        script.fill(queue, shadow, access.range.clone(), 0)?;
                    }
                }
                _ => self.forget(script, access.root)?,
            }
        }
        Ok(())
    }

    /// A copy from memory that has unwritten bytes takes those along. Returns whether it is one.
    fn follow_copy(&mut self, script: &mut Script, state: &State, [from, to]: [&Access; 2], queue: Id) -> Result<bool> {
        let size = from.range.end - from.range.start;
        let is_copy = !from.writes && to.writes && from.exact && to.exact && size == to.range.end - to.range.start;
        let Some(mem) = state.mem(to.root).filter(|mem| can_be_followed(mem)) else { return Ok(false) };
        if !is_copy || from.overlaps(to) || !self.has(from.root) {
            return Ok(false);
        }
        if !self.has(to.root) {
            self.0.insert(to.root, Some(filled(script, mem, queue, 0)?));
        }
        let source = self.shadow(script, state, from.root, queue)?;
        let destination = self.shadow(script, state, to.root, queue)?;
        let (Some(source), Some(destination)) = (source, destination) else { return Ok(false) };
        script.copy(queue, (source, from.range.start), (destination, to.range.start), size)?;
        Ok(true)
    }

    pub fn has(&self, root: Id) -> bool {
        self.0.contains_key(&root)
    }

    /// `None` where all of the memory counts as written.
    pub fn shadow(&mut self, script: &mut Script, state: &State, root: Id, queue: Id) -> Result<Option<Id>> {
        let (Some(shadow), Some(mem)) = (self.0.get_mut(&root), state.mem(root)) else { return Ok(None) };
        if shadow.is_none() {
            *shadow = Some(filled(script, mem, queue, 1)?);
        }
        Ok(*shadow)
    }

    pub fn forget(&mut self, script: &mut Script, root: Id) -> Result<()> {
        match self.0.remove(&root) {
            Some(Some(shadow)) => script.release(shadow),
            _ => Ok(()),
        }
    }
}
