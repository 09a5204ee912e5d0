//! Extension functions reach the program as addresses, past the loader and the dispatch table.

use std::sync::{Mutex, OnceLock};

use cltrace_driver::Functions;
use cltrace_proto::api::Origin;
use cltrace_proto::{Api, Call, Param, Value, text};

use super::drivers::Adopted;
use super::record::Passage;
use super::{Layer, lock, shims, thread};

/// A function whose signature is not the table's, or that the table lacks.
struct Untyped {
    driver: &'static Adopted,
    name: Vec<u8>,
    address: usize,
}

static UNTYPED: [OnceLock<Untyped>; 64] = [const { OnceLock::new() }; 64];

/// The address to give the program for the one that the driver returned.
pub fn wrap(passage: &Passage<'_>, name: &[u8]) -> u64 {
    let driver = passage.driver;
    let address = passage.returned as usize;
    let known = Api::from_name(name).filter(|api| api.function().origin != Origin::Marker);
    if address == 0 || (known.is_none() && (name.starts_with(b"clGet") || name.starts_with(b"clIcd"))) {
        return passage.returned;
    }
    if let Some(api) = known {
        // A library with no loader answers with its exports, which may be the layer's.
        if !driver.functions.has(api) {
            driver.functions.set(api, address);
        }
        if api.records_command() {
            let given = Some(passage.word(Param::platform)).filter(|&platform| platform != 0);
            if let Some(platform) = given.or_else(|| driver.functions.platforms().ok()?.first().copied()) {
                // SAFETY: the driver has just answered for this platform.
                unsafe { driver.functions.learn_command_buffer_revision(platform) };
            }
        }
        if !driver.functions.lacks_properties(api) {
            return shims::address(driver.index, api) as u64;
        }
    }
    thunk_for(Untyped { driver, name: name.into(), address }).unwrap_or_else(|| {
        passage.layer.remark(format!("the program got {}, whose calls are not recorded", text::line(name)), true);
        address
    }) as u64
}

/// On 64-bit systems one function can pass on the arguments of any other.
fn thunk_for(function: Untyped) -> Option<usize> {
    macro_rules! thunks {
        ($($high:literal)*) => { [$(thunk::<{ $high * 4 }>, thunk::<{ $high * 4 + 1 }>, thunk::<{ $high * 4 + 2 }>, thunk::<{ $high * 4 + 3 }>),*] };
    }
    static CLAIMING: Mutex<()> = Mutex::new(());
    let _alone = lock(&CLAIMING);
    let fits = |place: &OnceLock<Untyped>| place.get().is_none_or(|held| held.address == function.address);
    let index = UNTYPED.iter().position(fits).filter(|_| usize::BITS == 64)?;
    UNTYPED[index].get_or_init(|| function);
    Some(thunks!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15)[index] as usize)
}

type U = usize;

#[rustfmt::skip]
unsafe extern "C-unwind" fn thunk<const INDEX: usize>(
    a: U, b: U, c: U, d: U, e: U, f: U, g: U, h: U, i: U, j: U, k: U, l: U, m: U, n: U, o: U, p: U,
) -> U {
    // SAFETY: the program made this call.
    UNTYPED[INDEX].get().map_or(0, |function| unsafe { function.call([a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p]) })
}

impl Untyped {
    /// # Safety
    /// The arguments are those of a call that the program made, and junk after them.
    #[inline(never)]
    unsafe fn call(&self, arguments: [usize; 16]) -> usize {
        if let Some(api) = Api::from_name(&self.name) {
            // An early command buffer function: the table's third parameter is missing.
            let mut words = cltrace_driver::Words::default();
            for (index, parameter) in api.parameters().iter().enumerate().filter(|(index, _)| *index != 2) {
                let word = arguments[index - usize::from(index > 2)] as u64;
                words[index] = if parameter.name == "sync_count" { word & 0xffff_ffff } else { word };
            }
            // SAFETY: the caller's promise.
            return unsafe { super::record::intercept(self.driver, api, &words) } as usize;
        }
        let thread = thread::current();
        let recorded = Layer::active().filter(|_| !thread.is_inside()).map(|layer| {
            layer.remark(
                format!("{} cannot be replayed: cltrace does not know this function", text::line(&self.name)),
                true,
            );
            (
                layer,
                layer
                    .enter_marker(thread, Call::new(Api::unknownFunction, [("name", Value::of_bytes(&self.name[..]))])),
            )
        });
        let _inside = thread.set_inside(true);
        // SAFETY: the caller's promise; no OpenCL function takes a float or a struct by value.
        let returned = unsafe { Functions::call_untyped(self.address, arguments) };
        if let Some((layer, number)) = recorded {
            layer.spool.leave_with_status(number, 0);
        }
        returned
    }
}
