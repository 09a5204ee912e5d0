//! `--stacks`: numbers the host's call stacks, and records each new one. The collector finds the names.

use std::sync::Mutex;

use cltrace_driver::system::module_of;
use cltrace_proto::schema::{Place, Stack, Trace};
use cltrace_proto::system::ThreadGuard;
use rustc_hash::FxHashMap;

use super::{Layer, lock};

/// These keep a trace within what a reader will hold in memory.
const MAX_DEPTH: usize = 40;
const MAX_STACKS: usize = 16_000;
const MAX_PLACES: usize = 5_000;

#[derive(Default)]
pub struct Stacks {
    /// By their return addresses.
    stacks: Mutex<FxHashMap<Vec<usize>, u32>>,
    /// By return address. An address that is not the program's has the id 0.
    places: Mutex<FxHashMap<usize, u32>>,
}

impl Stacks {
    /// The id of this thread's stack; 0 once there are too many.
    pub fn current(&self, layer: &Layer) -> u32 {
        let mut addresses = Vec::with_capacity(MAX_DEPTH);
        backtrace::trace(|frame| {
            addresses.push(frame.ip() as usize);
            addresses.len() < MAX_DEPTH
        });
        let stacks = lock(&self.stacks);
        if let Some(&id) = stacks.get(&addresses) {
            return id;
        }
        if stacks.len() >= MAX_STACKS || lock(&self.places).len() >= MAX_PLACES {
            layer.remark("the program has too many different call stacks, so later ones are missing".into(), false);
            return 0;
        }
        // Finding a module takes the dynamic linker's lock, whose holder may be calling OpenCL.
        drop(stacks);
        let _guard = ThreadGuard::begin();
        let places = addresses.iter().map(|&address| self.place(layer, address)).filter(|&id| id != 0).collect();
        let mut stacks = lock(&self.stacks);
        let next = stacks.len() as u32 + 1;
        *stacks.entry(addresses).or_insert_with(|| {
            layer.spool.meta(&Trace { stacks: vec![Stack { id: next, places }], ..Trace::default() });
            next
        })
    }

    fn place(&self, layer: &Layer, return_address: usize) -> u32 {
        if let Some(&id) = lock(&self.places).get(&return_address) {
            return id;
        }
        let place = place_of(return_address);
        let mut places = lock(&self.places);
        let id = places.len() as u32 + 1;
        *places.entry(return_address).or_insert_with(|| {
            let Some(place) = place else { return 0 };
            layer.spool.meta(&Trace { places: vec![Place { id, ..place }], ..Trace::default() });
            id
        })
    }
}

/// The call before a return address. `None` in the layer, in the loader, and in code that was made at run time.
fn place_of(return_address: usize) -> Option<Place> {
    let address = return_address.checked_sub(1)?;
    let (path, base) = module_of(address)?;
    let is_layer = module_of(place_of as *const () as usize).is_some_and(|(_, own_base)| own_base == base);
    let name = path.file_name()?.to_string_lossy().to_lowercase();
    let is_loader = ["libopencl.", "libopencl-", "opencl.dll"].iter().any(|start| name.starts_with(start));
    if is_layer || is_loader {
        return None;
    }
    let module = path.into_os_string().into_encoded_bytes();
    Some(Place { module, offset: (address - base) as u64, ..Place::default() })
}
