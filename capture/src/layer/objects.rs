//! From the driver's handles and addresses to the trace's ids.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;

use cltrace_proto::cl::CL_DEVICE_TYPE_CPU;
use cltrace_proto::state::{Detail, State};
use cltrace_proto::{Device, Id, Kind, Pointer};
use rustc_hash::{FxHashMap, FxHashSet};

use super::declarations::ConstParameters;

#[derive(Default)]
pub struct Objects {
    /// A released object stays until its address is used again, so that a later use names it.
    ids: FxHashMap<u64, Id>,
    last_index: [u64; 16],
    /// The state of all objects but events. It lacks the values of kernel arguments that cannot be memory.
    pub state: State,
    /// The handle of each memory object and the address of each allocation, while the program has it.
    pub handles: FxHashMap<Id, u64>,
    /// Allocations by address, with their sizes.
    pub allocations: BTreeMap<u64, (Id, u64)>,
    /// The same for buffers with a fixed address on the device. On a processor, a mapping may have that address too.
    pub device_addresses: BTreeMap<u64, (Id, u64)>,
    /// Memory that a kernel or a copy may have written.
    pub device_written: FxHashSet<Id>,
    /// Memory of which the host has written every byte.
    pub host_defined: FxHashSet<Id>,
    /// Memory of which the host has written any.
    pub host_written: FxHashSet<Id>,
    pub profiles: FxHashMap<Id, Device>,
    pub unset_user_events: FxHashSet<Id>,
    pub const_parameters: ConstParameters,
}

impl Objects {
    /// The object that a call was given. The handle is never followed: it may be anything.
    #[inline]
    pub fn id(&self, kind: Kind, handle: u64) -> Id {
        match self.ids.get(&handle) {
            Some(&id) => id,
            None if handle == 0 => Id::NULL,
            None => Id::new(kind, 0),
        }
    }

    #[inline]
    pub fn find(&self, handle: u64) -> Option<Id> {
        self.ids.get(&handle).copied()
    }

    pub fn next(&mut self, kind: Kind) -> Id {
        self.last_index[kind as usize] += 1;
        Id::new(kind, self.last_index[kind as usize])
    }

    /// A new object, whatever had its address before.
    #[inline]
    pub fn create(&mut self, kind: Kind, handle: u64) -> Id {
        if handle == 0 {
            return Id::NULL;
        }
        let id = self.next(kind);
        if !matches!(kind, Kind::Allocation | Kind::Mapping) {
            self.ids.insert(handle, id);
        }
        if matches!(kind, Kind::Mem | Kind::Allocation) {
            self.handles.insert(id, handle);
        }
        id
    }

    /// An object that a query gave, which may be new to the trace.
    pub fn find_or_create(&mut self, kind: Kind, handle: u64) -> Id {
        match self.ids.entry(handle) {
            Entry::Occupied(known) if known.get().is(kind) => *known.get(),
            _ => self.create(kind, handle),
        }
    }

    /// The allocation that an address lies in or ends, or else plain host memory.
    pub fn pointer(&self, address: u64) -> Pointer {
        place_in(&self.allocations, address)
    }

    /// The same for an address on the device.
    pub fn device_pointer(&self, address: u64) -> Pointer {
        place_in(&self.device_addresses, address)
    }

    pub fn is_cpu(&self, device: Id) -> bool {
        let device_type = self.profiles.get(&device).and_then(|device| device.limit("CL_DEVICE_TYPE"));
        device_type.is_some_and(|bits| bits & CL_DEVICE_TYPE_CPU != 0)
    }

    pub fn has_only_cpus(&self, context: Id) -> bool {
        let Some(Detail::Context(devices)) = self.state.object(context).map(|object| &object.detail) else {
            return false;
        };
        !devices.is_empty() && devices.iter().all(|&device| self.is_cpu(device))
    }

    /// Notes what a launch may write. This is on the fast path, so it allocates nothing.
    #[inline]
    pub fn note_launch(&mut self, kernel: Id) {
        let Some(kernel) = self.state.kernel(kernel) else { return };
        for (_, argument) in kernel.set_arguments() {
            if let Some(mem) = argument.memory().and_then(|id| self.state.mem(id)) {
                self.device_written.insert(mem.root);
            }
        }
    }

    /// Forgets memory that the program has let go of.
    pub fn forget(&mut self, id: Id) {
        if let Some(address) = self.handles.remove(&id)
            && id.is(Kind::Allocation)
        {
            self.allocations.remove(&address);
        }
        if !self.state.is_alive(id) {
            self.device_written.remove(&id);
            self.host_defined.remove(&id);
            self.host_written.remove(&id);
            self.device_addresses.retain(|_, (buffer, _)| *buffer != id);
        }
    }
}

fn place_in(objects: &BTreeMap<u64, (Id, u64)>, address: u64) -> Pointer {
    match objects.range(..=address).next_back() {
        Some((&base, &(object, size))) if address - base <= size => Pointer { object, offset: address - base },
        _ => Pointer { object: Id::NULL, offset: address % 4096 },
    }
}
