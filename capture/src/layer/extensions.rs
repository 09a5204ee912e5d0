//! Extension functions reach the program as addresses, past the loader and the dispatch table.

use std::sync::{Mutex, OnceLock};

use cltrace_driver::Functions;
use cltrace_proto::api::Origin;
use cltrace_proto::{Api, Call, Kind, Param, Value, text};

use super::drivers::HookedDriver;
use super::record::InterceptedCall;
use super::{Layer, lock, shims, thread};

/// A function whose signature is not the table's, or that the table lacks.
struct Untyped {
    driver: &'static HookedDriver,
    name: Vec<u8>,
    address: usize,
}

static UNTYPED: [OnceLock<Untyped>; 64] = [const { OnceLock::new() }; 64];

/// The address to give the program for the one that the driver returned.
pub fn wrap(intercepted: &InterceptedCall<'_>, name: &[u8]) -> u64 {
    let driver = intercepted.driver;
    let address = intercepted.returned as usize;
    let known = Api::from_name(name).filter(|api| api.function().origin != Origin::Marker);
    let known =
        known.filter(|&api| address == 0 || api != Api::clUpdateMutableCommandsKHR || !has_early_updates(intercepted));
    // A replay misses nothing if an unknown query, or a function that is meant for loaders, goes unrecorded.
    let is_harmless = known.is_none() && (name.starts_with(b"clGet") || name.starts_with(b"clIcd"));
    if address == 0 || is_harmless {
        return intercepted.returned;
    }
    if let Some(api) = known {
        // A library with no loader answers with its exports, which may be the layer's.
        if !driver.functions.has(api) {
            driver.functions.set(api, address);
        }
        if api.creates(Kind::Allocation) {
            find_usm_copy(intercepted);
        }
        if api.records_command() {
            learn_command_buffer_revision(intercepted);
        }
        if !driver.functions.lacks_properties(api) {
            return shims::address(driver.index, api) as u64;
        }
    }
    if let Some(thunk) = thunk_for(Untyped { driver, name: name.into(), address }) {
        return thunk as u64;
    }
    intercepted.layer.remark(format!("the program got {}, whose calls are not recorded", text::line(name)), true);
    intercepted.returned
}

/// The platform that a function was asked of.
fn platform_of(lookup: &InterceptedCall<'_>) -> Option<u64> {
    match lookup.word(Param::platform) {
        // SAFETY: the addresses are the driver's own.
        0 => unsafe { lookup.functions().list_platforms() }.ok()?.first().copied(),
        platform => Some(platform),
    }
}

/// Snapshots and checkpoints read USM with a function that the program may never ask for.
fn find_usm_copy(lookup: &InterceptedCall<'_>) {
    let functions = lookup.functions();
    if !functions.has(Api::clEnqueueMemcpyINTEL)
        && functions.has(Api::clGetExtensionFunctionAddressForPlatform)
        && let Some(platform) = platform_of(lookup)
    {
        let words = [platform, cltrace_driver::address(c"clEnqueueMemcpyINTEL".as_ptr())];
        // SAFETY: the driver has just answered for this platform, and the name is terminated.
        let address = unsafe { functions.call(Api::clGetExtensionFunctionAddressForPlatform, &words) };
        functions.set(Api::clEnqueueMemcpyINTEL, address as usize);
    }
}

/// The signatures of the `clCommand…` functions depend on the revision of their extension.
fn learn_command_buffer_revision(lookup: &InterceptedCall<'_>) {
    if let Some(platform) = platform_of(lookup) {
        // SAFETY: the driver has just answered for this platform.
        unsafe { lookup.functions().learn_command_buffer_revision(platform) };
    }
}

fn has_early_updates(lookup: &InterceptedCall<'_>) -> bool {
    // SAFETY: the driver has just answered for this platform.
    platform_of(lookup).is_none_or(|platform| unsafe { lookup.functions().has_early_updates(platform) })
}

/// On 64-bit systems one function can pass on the arguments of any other.
fn thunk_for(function: Untyped) -> Option<usize> {
    macro_rules! thunks {
        ($($high:literal)*) => { [$(thunk::<{ $high * 4 }>, thunk::<{ $high * 4 + 1 }>, thunk::<{ $high * 4 + 2 }>, thunk::<{ $high * 4 + 3 }>),*] };
    }
    static CLAIMING: Mutex<()> = Mutex::new(());
    if usize::BITS != 64 {
        return None;
    }
    let _alone = lock(&CLAIMING);
    let fits = |place: &OnceLock<Untyped>| place.get().is_none_or(|held| held.address == function.address);
    let index = UNTYPED.iter().position(fits)?;
    UNTYPED[index].get_or_init(|| function);
    Some(thunks!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)[index] as usize)
}

type U = usize;

/// # Safety
/// The program calls this in place of the function at that index of [`UNTYPED`].
#[rustfmt::skip]
unsafe extern "C-unwind" fn thunk<const INDEX: usize>(
    a: U, b: U, c: U, d: U, e: U, f: U, g: U, h: U, i: U, j: U, k: U, l: U, m: U, n: U, o: U, p: U,
) -> U {
    let Some(function) = UNTYPED[INDEX].get() else { return 0 };
    // SAFETY: the program made this call.
    unsafe { function.call([a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p]) }
}

impl Untyped {
    /// # Safety
    /// The arguments are those of a call that the program made, and junk after them.
    #[inline(never)]
    unsafe fn call(&self, arguments: [usize; 16]) -> usize {
        if let Some(api) = Api::from_name(&self.name).filter(|api| api.records_command()) {
            // An early command buffer function: the table's third parameter is missing.
            let mut words = cltrace_driver::Words::default();
            for (index, &param) in api.params().iter().enumerate() {
                let word = match index {
                    0 | 1 => arguments[index] as u64,
                    2 => 0,
                    _ => arguments[index - 1] as u64,
                };
                // The count has 32 bits, and the rest of its register or stack slot is junk.
                words[index] = if param == Param::sync_count { word & 0xffff_ffff } else { word };
            }
            // SAFETY: the caller's promise.
            return unsafe { super::record::intercept(self.driver, api, &words) } as usize;
        }
        let thread = thread::current();
        let mut recorded = None;
        if let Some(layer) = Layer::active()
            && !thread.is_inside()
        {
            let name = text::line(&self.name);
            layer.remark(format!("{name} cannot be replayed: cltrace does not know this function"), true);
            let marker = Call::with(Api::unknownFunction, [(Param::name, Value::of_bytes(&self.name[..]))]);
            recorded = Some((layer, layer.enter_marker(thread, marker)));
        }
        let _inside = thread.set_inside(true);
        // SAFETY: the caller's promise; no OpenCL function takes a float or a struct by value.
        let returned = unsafe { Functions::call_untyped(self.address, arguments) };
        if let Some((layer, number)) = recorded {
            layer.spool.leave_with_status(number, 0);
        }
        returned
    }
}
