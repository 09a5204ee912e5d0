//! Which element type a memory object's bytes have, as far as kernels' declarations tell.

use cltrace_proto::state::State;
use cltrace_proto::{Call, Id};
use rustc_hash::FxHashMap;

use crate::show::Element;

/// By the object that owns the memory.
#[derive(Clone, Default)]
pub struct Types(FxHashMap<Id, Option<Element>>);

impl Types {
    /// The kernel that last wrote an object decides, and a copy takes the type along. `state` is that before the call.
    pub fn learn(&mut self, state: &State, call: &Call) {
        let (kernel, accesses) = (state.kernel_of(call), state.accesses(call));
        let copied = accesses.iter().find(|access| access.reads).and_then(|access| self.of(state, access.object));
        for access in accesses.iter().filter(|_| call.api().is_command()) {
            match kernel.zip(access.argument).and_then(|(kernel, index)| kernel.parameter(index)) {
                Some(declared) if access.writes => _ = self.0.insert(access.root, Element::of_parameter(declared)),
                Some(declared) => _ = self.0.entry(access.root).or_insert(Element::of_parameter(declared)),
                None if kernel.is_none() && access.writes && copied.is_some() => _ = self.0.insert(access.root, copied),
                None => {}
            }
        }
    }

    fn of(&self, state: &State, id: Id) -> Option<Element> {
        let mem = state.mem(state.mapping(id).map_or(id, |mapping| mapping.mem));
        match mem.and_then(|mem| mem.image) {
            Some(image) => Element::of_image(image.format),
            None => *self.0.get(&mem.map_or(id, |mem| mem.root))?,
        }
    }

    /// The type of some of an object's bytes, where they hold whole values of it.
    pub fn of_part(&self, state: &State, id: Id, offset: u64, size: u64) -> Option<Element> {
        let element = self.of(state, id)?;
        let fits = |element: &Element| [offset, size].iter().all(|bytes| bytes.is_multiple_of(element.size() as u64));
        [element, Element::of(element.scalar)].into_iter().find(fits)
    }
}
