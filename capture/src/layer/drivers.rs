//! The drivers of this process, and putting the shims into their dispatch tables.
//!
//! Tables are changed in place. Objects and their addresses stay the driver's own, so a function
//! that the layer does not know still gets what it expects.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock};

use cltrace_driver::registry::{Entry, Source};
use cltrace_driver::{Driver, Functions, Table, system};
use cltrace_proto::Api;

use super::{Layer, lock, shims};

/// Each driver has a set of shims of its own, so their number is fixed.
pub const MAX: usize = 12;

pub struct HookedDriver {
    pub index: usize,
    /// The driver's own functions.
    pub functions: Functions,
    pub identity: OnceLock<Identity>,
}

pub struct Identity {
    pub name: String,
    pub library: Option<Driver>,
    /// `None` for a library that is called through its exports.
    pub table: Option<Table>,
}

static DRIVERS: [HookedDriver; MAX] = {
    let mut all = [const { HookedDriver { index: 0, functions: Functions::new(), identity: OnceLock::new() } }; MAX];
    let mut index = 0;
    while index < MAX {
        all[index].index = index;
        index += 1;
    }
    all
};

#[inline]
pub fn get(index: usize) -> &'static HookedDriver {
    &DRIVERS[index]
}

/// A free place for one more driver.
pub fn claim(identity: Identity) -> Option<&'static HookedDriver> {
    static CLAIMED: AtomicUsize = AtomicUsize::new(0);
    let driver = DRIVERS.get(CLAIMED.fetch_add(1, Ordering::Relaxed))?;
    driver.identity.get_or_init(|| identity);
    Some(driver)
}

/// # Safety
/// `platform` is a live platform.
pub unsafe fn of_platform(platform: u64) -> Option<&'static HookedDriver> {
    // SAFETY: the caller's promise.
    let table = Some(unsafe { Table::of(platform) });
    DRIVERS.iter().find(|driver| driver.identity.get().is_some_and(|identity| identity.table == table))
}

/// Makes the calls on this platform's objects come to the layer. Without a name, the driver is
/// called after its library.
///
/// # Safety
/// `platform` is a live platform, of `library` if that is given.
pub unsafe fn hook(platform: u64, name: Option<&str>, library: Option<Driver>) {
    static HOOKING: Mutex<()> = Mutex::new(());
    let _alone = lock(&HOOKING);
    // SAFETY: the caller's promise.
    if unsafe { of_platform(platform) }.is_some() {
        return;
    }
    // SAFETY: the caller's promise.
    let table = unsafe { Table::of(platform) };
    let name = match name {
        Some(name) => name.to_owned(),
        None => {
            // SAFETY: the table is that of a live platform.
            let function = unsafe { table.read_entry(Api::clGetPlatformInfo) };
            let (path, _) = function.and_then(system::locate).unwrap_or_default();
            Entry::of_library(path.into(), Source::Unregistered).name
        }
    };
    let failed = |why: &str| {
        if let Some(layer) = Layer::active() {
            layer.remark(format!("calls to the driver {name} are not recorded: {why}"), true);
        }
    };
    let Some(driver) = claim(Identity { name: name.clone(), library, table: Some(table) }) else {
        return failed("the process has too many drivers");
    };
    // SAFETY: the caller's promise.
    let version = unsafe { Table::fill(library, platform, &driver.functions) };
    if Layer::active().is_none() {
        return;
    }
    // SAFETY: the table is that of a live platform.
    if library.is_none() && unsafe { table.is_left_to_loader() } {
        return failed("the loader keeps its dispatch table, and the program changed OCL_ICD_VENDORS");
    }
    let mut words = Vec::new();
    for &api in Api::ALL {
        let Some(slot) = table.slot(api) else { continue };
        // SAFETY: the table is that of a live platform.
        let Some(entry) = (unsafe { table.read_entry(api) }) else { continue };
        // The Khronos loader answers a call through an empty slot with an error, which a shim would turn into a crash.
        // ocl-icd crashes, and with the shim the trace shows in which call.
        if entry == 0 && !super::ways_in::is_loader_ocl_icd() {
            continue;
        }
        if !Table::covers(version, api) {
            // Past what the version promises, only a symbol of the right name shows that this is a slot.
            if !is_exported_as(entry, api) {
                continue;
            }
            driver.functions.set(api, entry);
        }
        words.push((slot, shims::address(driver.index, api)));
    }
    words.sort();
    // SAFETY: each word is a slot of the table, and gets a function of that slot's signature.
    if let Err(error) = unsafe { system::overwrite(&words) } {
        failed(&format!("its dispatch table cannot be changed: {error}"));
    }
}

fn is_exported_as(address: usize, api: Api) -> bool {
    let Some((_, Some(symbol))) = system::locate(address) else { return false };
    symbol.trim_start_matches('_') == api.name()
}

impl HookedDriver {
    pub fn name(&self) -> &str {
        self.identity.get().map_or("", |identity| &identity.name)
    }

    /// Some drivers' slots lead back to the loader, which loops for ever. Through a shim that would
    /// overflow the stack instead, so the slot gets its own value back.
    #[cold]
    pub fn restore_slot_if_circular(&self, api: Api) {
        let Some(slot) = self.identity.get().and_then(|identity| identity.table?.slot(api)) else { return };
        let own = self.functions.address(api);
        if own != 0
            && let Some((library, _)) = system::locate(own)
            && library.to_string_lossy().contains("libOpenCL")
        {
            // SAFETY: the slot gets the value that it had.
            unsafe { system::overwrite(&[(slot, own)]) }.ok();
        }
    }
}
