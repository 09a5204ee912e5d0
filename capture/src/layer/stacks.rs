//! `--stacks`: numbers the host's call stacks, and records each new one. The collector finds the names.

use std::sync::Mutex;

use cltrace_driver::system::{module_of, unloaded_modules};
use cltrace_proto::schema::{Place, Stack, Trace};
use cltrace_proto::system::ThreadGuard;
use rustc_hash::FxHashMap;

use super::{Layer, lock};

/// These keep a trace within what a reader will hold in memory.
const MAX_DEPTH: usize = 40;
const MAX_STACKS: usize = 16_000;
const MAX_PLACES: usize = 5_000;

#[derive(Default)]
pub struct Stacks(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// The ids of stacks by their return addresses, which hold only until a library is unloaded.
    by_addresses: FxHashMap<Vec<usize>, u32>,
    unloaded_modules: u64,
    /// The ids of what has been recorded: places by module and offset, and stacks by their places.
    places: FxHashMap<(Vec<u8>, u64), u32>,
    stacks: FxHashMap<Vec<u32>, u32>,
}

impl Stacks {
    /// The id of this thread's stack; 0 once there are too many.
    pub fn current(&self, layer: &Layer) -> u32 {
        let mut addresses = Vec::with_capacity(MAX_DEPTH);
        backtrace::trace(|frame| {
            addresses.push(frame.ip() as usize);
            addresses.len() < MAX_DEPTH
        });
        let unloaded = unloaded_modules();
        let mut known = lock(&self.0);
        if std::mem::replace(&mut known.unloaded_modules, unloaded) != unloaded {
            known.by_addresses.clear();
        }
        if let Some(&id) = known.by_addresses.get(&addresses) {
            return id;
        }
        if known.stacks.len() >= MAX_STACKS || known.places.len() >= MAX_PLACES {
            layer.remark("the program has too many different call stacks, so later ones are missing".into(), false);
            return 0;
        }
        // Finding a module takes the dynamic linker's lock, whose holder may be calling OpenCL.
        drop(known);
        let _guard = ThreadGuard::begin();
        let places = addresses.iter().filter_map(|&address| place_of(address)).collect();
        let mut known = lock(&self.0);
        let id = known.record(layer, places);
        if known.by_addresses.len() >= MAX_STACKS {
            known.by_addresses.clear();
        }
        known.by_addresses.insert(addresses, id);
        id
    }
}

impl Known {
    /// Records what is new of a stack, and returns its id.
    fn record(&mut self, layer: &Layer, places: Vec<Place>) -> u32 {
        let mut new = Trace::default();
        let mut ids = Vec::new();
        for place in places {
            let next = self.places.len() as u32 + 1;
            ids.push(*self.places.entry((place.module.clone(), place.offset)).or_insert_with(|| {
                new.places.push(Place { id: next, ..place });
                next
            }));
        }
        let next = self.stacks.len() as u32 + 1;
        *self.stacks.entry(ids.clone()).or_insert_with(|| {
            new.stacks.push(Stack { id: next, places: ids });
            layer.spool.meta(&new);
            next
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
