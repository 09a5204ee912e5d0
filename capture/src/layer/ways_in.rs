//! The three ways in which the layer gets between a program and its drivers.
//!
//! 1. As a **stand-in driver**: the only one that a loader finds. It loads the real ones and hands
//!    out their platforms. This works under every loader, and is there when a driver crashes on loading.
//! 2. As a **loader layer**, for programs that choose their drivers themselves. It hooks the
//!    platforms that the loader found, and then declines to stay in the chain.
//! 3. As the **library itself**, preloaded or installed as `libOpenCL.so`, where there is no loader.

use std::cmp::Reverse;
use std::ffi::{CStr, OsString};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use cltrace_driver::registry::{self, Entry, Source};
use cltrace_driver::{Driver, Functions, Object, Table, system};
use cltrace_proto::api::Role;
use cltrace_proto::cl::*;
use cltrace_proto::system::ThreadGuard;
use cltrace_proto::{Api, Call, Id, Kind, Param, Value};

use super::drivers::{self, HookedDriver, Identity};
use super::{Layer, lock, shims, thread, warn};
use crate::settings;

/// ocl-icd reads other variables than the Khronos loader, and only it asks for `clGetPlatformInfo`.
static LOADER_IS_OCL_ICD: AtomicBool = AtomicBool::new(false);
static STOOD_IN: AtomicBool = AtomicBool::new(false);
/// The platforms that the stand-in has offered: to the Khronos loader, and to ocl-icd.
static PLATFORMS: [OnceLock<Vec<u64>>; 2] = [const { OnceLock::new() }; 2];

/// A call on one of the library's exports.
///
/// # Safety
/// The arguments are those of a call that the program or a loader made.
pub unsafe fn exported<const N: usize>(api: Api, arguments: [u64; N]) -> u64 {
    if api == Api::clGetExtensionFunctionAddress
        && let Some(&name) = arguments.first()
        && name != 0
    {
        // SAFETY: that function's argument is a C string.
        let name = unsafe { CStr::from_ptr(name as *const _) };
        if let Some(offered) = offer(name) {
            return offered as u64;
        }
        if forwarded().is_none()
            && let Some(driver) = driver_for_extension(name)
        {
            // SAFETY: the caller's promise.
            return unsafe { shims::pass(driver.index, api, arguments) };
        }
    }
    if let Some(driver) = forwarded()
        && driver.functions.has(api)
    {
        // SAFETY: the caller's promise.
        return unsafe { shims::pass(driver.index, api, arguments) };
    }

    // There is no library that could take the call.
    let status = if api == Api::clGetPlatformIDs { CL_PLATFORM_NOT_FOUND_KHR } else { CL_INVALID_OPERATION };
    if let Some(index) = api.position(Param::errcode)
        && let Some(&errcode) = arguments.get(index)
        && errcode != 0
    {
        // SAFETY: the program passed this as the place for a status.
        unsafe { (errcode as *mut i32).write_unaligned(status) };
    }
    if api.function().returns == Role::Status { status as u64 } else { 0 }
}

/// The library that the exports lead to.
fn forwarded() -> Option<&'static HookedDriver> {
    static FORWARDED: OnceLock<Option<&'static HookedDriver>> = OnceLock::new();
    let load = || {
        let _guard = ThreadGuard::begin();
        let name = OsString::from(settings::forward()?);
        // SAFETY: the program would have loaded this library itself.
        let library = match unsafe { Driver::load(&name) } {
            Ok(library) => library,
            Err(error) => {
                warn(&format!("cannot load {}: {error}", name.display()));
                return None;
            }
        };
        Layer::start();
        let name = Entry::of_library(name, Source::Variable(settings::FORWARD)).name;
        let driver = drivers::claim(Identity { name, library: Some(library), table: None })?;
        library.fill_from_exports(&driver.functions);
        Some(driver)
    };
    *FORWARDED.get_or_init(load)
}

/// The functions that a loader asks a driver for.
fn offer(name: &CStr) -> Option<*const ()> {
    match name.to_bytes() {
        b"clIcdGetPlatformIDsKHR" => {
            LOADER_IS_OCL_ICD.store(false, Ordering::Relaxed);
            Some(list_platforms as _)
        }
        b"clGetPlatformInfo" => {
            LOADER_IS_OCL_ICD.store(true, Ordering::Relaxed);
            Some(platform_info as _)
        }
        b"clIcdGetFunctionAddressForPlatformKHR" => Some(function_for_loader as _),
        b"clIcdSetPlatformDispatchDataKHR" => Some(set_dispatch_data as _),
        _ => None,
    }
}

/// The driver that the loader would have asked for this extension function.
///
/// A loader passes `clGetExtensionFunctionAddress` to the export of the first driver whose suffix, such as
/// `INTEL`, ends the name. Under capture that export is the stand-in's, whichever driver was meant.
fn driver_for_extension(name: &CStr) -> Option<&'static HookedDriver> {
    let _inside = thread::current().set_inside(true);
    let ocl_icd = LOADER_IS_OCL_ICD.load(Ordering::Relaxed);
    let mut candidates = Vec::new();
    for &handle in PLATFORMS[usize::from(ocl_icd)].get()? {
        // SAFETY: a driver returned the platform, and is never unloaded.
        let Some(driver) = (unsafe { drivers::of_platform(handle) }) else { continue };
        // SAFETY: as above.
        let platform = unsafe { driver.functions.object(Kind::Platform, handle) };
        let suffix = platform.text(CL_PLATFORM_ICD_SUFFIX_KHR);
        if !suffix.is_empty() && name.to_bytes().ends_with(&suffix) {
            candidates.push((driver, platform));
        }
    }
    if ocl_icd && candidates.len() > 1 {
        // Intel's drivers for processors and for GPUs have the same suffix, and ocl-icd puts GPUs first.
        candidates.sort_by_cached_key(|(_, platform)| Reverse(count_gpus(*platform)));
    }
    let (driver, _) = *candidates.first()?;
    let api = Api::clGetExtensionFunctionAddress;
    let export = driver.identity.get()?.library?.export(api.name());
    if export == 0 {
        return None;
    }
    // No loader uses this function's slot in the dispatch table, so drivers may leave it empty.
    driver.functions.set(api, export);
    Some(driver)
}

fn count_gpus(platform: Object<'_>) -> usize {
    let devices = platform.devices().unwrap_or_default();
    devices.iter().filter(|device| device.number(CL_DEVICE_TYPE).unwrap_or(0) & CL_DEVICE_TYPE_GPU != 0).count()
}

/// A driver that the calling loader would load without capture.
struct Wanted {
    entry: Entry,
    /// The loader gets its platforms from the stand-in. Otherwise the loader finds the driver by itself.
    is_behind_stand_in: bool,
}

fn wanted_drivers(ocl_icd: bool) -> Vec<Wanted> {
    if let Some(library) = settings::path(settings::ONLY_DRIVER) {
        let registered = registry::all().into_iter().find(|entry| entry.library == library);
        let entry = registered.unwrap_or_else(|| Entry::of_library(library.into(), Source::Unregistered));
        return vec![Wanted { entry, is_behind_stand_in: true }];
    }
    let mut wanted = Vec::new();
    if !ocl_icd {
        for entry in registry::from_filenames() {
            wanted.push(Wanted { entry, is_behind_stand_in: registry::names_stand_in(registry::FILENAMES) });
        }
    }
    let has_vendors_variable = registry::own_value(registry::VENDORS).is_some();
    let default_folder = if has_vendors_variable { None } else { system::loader_vendors_folder() };
    for entry in registry::from_vendors(ocl_icd, default_folder) {
        wanted.push(Wanted { entry, is_behind_stand_in: registry::names_stand_in(registry::VENDORS) });
    }
    wanted
}

/// Loads the drivers. The trace shows this as the `clGetPlatformIDs` that the loader answers itself.
fn load_platforms(ocl_icd: bool) -> Vec<u64> {
    let _guard = ThreadGuard::begin();
    let layer = Layer::start();
    let thread = thread::current();
    let _inside = thread.set_inside(true);
    STOOD_IN.store(true, Ordering::Relaxed);
    let no_arguments: [(Param, Value); 0] = [];
    let call = layer.map(|layer| layer.enter_marker(thread, Call::with(Api::clGetPlatformIDs, no_arguments)));
    let mut seen = Vec::new();
    let mut offered = Vec::new();
    for Wanted { entry, is_behind_stand_in } in wanted_drivers(ocl_icd) {
        // SAFETY: the loader would have loaded this library itself.
        let Ok(library) = (unsafe { Driver::load(&entry.library) }) else { continue };
        for platform in library.platforms().unwrap_or_default() {
            // SAFETY: the driver has just returned this platform.
            let has_table = unsafe { Table::of(platform) }.0 != 0;
            if !has_table || seen.contains(&platform) {
                continue;
            }
            // SAFETY: as above.
            unsafe { drivers::hook(platform, Some(&entry.name), Some(library)) };
            seen.push(platform);
            if is_behind_stand_in {
                offered.push(platform);
            }
        }
    }
    if let Some((layer, call)) = layer.zip(call) {
        let ids: Vec<Id> =
            seen.iter().map(|&platform| lock(&layer.objects).find_or_create(Kind::Platform, platform)).collect();
        let status = if ids.is_empty() { CL_PLATFORM_NOT_FOUND_KHR } else { CL_SUCCESS };
        thread.with_encoder(|encoder| {
            encoder.begin_return(status, Id::NULL);
            encoder.output(0, Value::of_number(ids.len() as u64));
            encoder.output(2, Value::of_number(ids.len() as u64));
            encoder.output(1, Value::of_objects(ids));
            layer.spool.leave(call, status != CL_SUCCESS, encoder.as_bytes());
        });
    }
    offered
}

/// # Safety
/// The arguments are those of `clIcdGetPlatformIDsKHR`.
unsafe extern "system-unwind" fn list_platforms(capacity: u32, list: *mut usize, count: *mut u32) -> i32 {
    let ocl_icd = LOADER_IS_OCL_ICD.load(Ordering::Relaxed);
    let platforms = PLATFORMS[usize::from(ocl_icd)].get_or_init(|| load_platforms(ocl_icd));
    if !list.is_null() {
        for (index, &platform) in platforms.iter().take(capacity as usize).enumerate() {
            // SAFETY: the loader passes room for `capacity` platforms.
            unsafe { list.add(index).write(platform as usize) };
        }
    }
    if !count.is_null() {
        // SAFETY: the loader passes room for a count.
        unsafe { count.write(platforms.len() as u32) };
    }
    if platforms.is_empty() { CL_PLATFORM_NOT_FOUND_KHR } else { CL_SUCCESS }
}

/// # Safety
/// The arguments are those of `clGetPlatformInfo`, for a platform that [`list_platforms`] gave.
unsafe extern "system-unwind" fn platform_info(
    platform: usize,
    name: u32,
    capacity: usize,
    value: usize,
    size: usize,
) -> i32 {
    let _inside = thread::current().set_inside(true);
    let api = Api::clGetPlatformInfo;
    let platform = platform as u64;
    let from_table = Functions::new();
    // SAFETY: the caller's promise.
    let functions = match unsafe { drivers::of_platform(platform) } {
        Some(driver) => &driver.functions,
        None => {
            // SAFETY: the platform is alive, and so is its table.
            from_table.set(api, unsafe { Table::of(platform).read_entry(api) }.unwrap_or(0));
            &from_table
        }
    };
    let words = [platform, name.into(), capacity as u64, value as u64, size as u64];
    // SAFETY: the caller's promise.
    unsafe { functions.try_call(api, &words) }.err().unwrap_or(CL_SUCCESS)
}

/// Calls one of the two functions of `cl_khr_icd` 2.0 on the platform's real driver.
///
/// # Safety
/// The loader made this call.
unsafe fn pass_to_driver(name: &CStr, platform: usize, argument: usize) -> Option<(&'static HookedDriver, usize)> {
    type Function = unsafe extern "system-unwind" fn(usize, usize) -> usize;
    // SAFETY: the platform came from `list_platforms`.
    let driver = unsafe { drivers::of_platform(platform as u64) }?;
    let function = driver.identity.get()?.library?.loader_function(name);
    if function == 0 {
        return None;
    }
    // SAFETY: both functions take the platform and one pointer.
    let returned = unsafe { std::mem::transmute::<usize, Function>(function)(platform, argument) };
    Some((driver, returned))
}

/// With `cl_khr_icd` 2.0 the loader builds the table, from the addresses that it is given here.
///
/// # Safety
/// The arguments are those of `clIcdGetFunctionAddressForPlatformKHR`.
unsafe extern "system-unwind" fn function_for_loader(platform: usize, name: usize) -> usize {
    // SAFETY: the loader made this call.
    let passed = unsafe { pass_to_driver(c"clIcdGetFunctionAddressForPlatformKHR", platform, name) };
    let Some((driver, address)) = passed else { return 0 };
    // SAFETY: the loader passes a C string.
    let name = unsafe { CStr::from_ptr(name as *const _) };
    if address != 0
        && let Some(api) = Api::from_name(name.to_bytes())
    {
        driver.functions.set(api, address);
        return shims::address(driver.index, api);
    }
    address
}

/// # Safety
/// The arguments are those of `clIcdSetPlatformDispatchDataKHR`.
unsafe extern "system-unwind" fn set_dispatch_data(platform: usize, data: usize) -> i32 {
    // SAFETY: the loader made this call.
    let passed = unsafe { pass_to_driver(c"clIcdSetPlatformDispatchDataKHR", platform, data) };
    passed.map_or(CL_INVALID_PLATFORM, |(_, status)| status as i32)
}

/// # Safety
/// The arguments are those of `clGetLayerInfo`.
pub unsafe fn layer_info(name: u32, capacity: usize, value: *mut u32, size: *mut usize) -> i32 {
    const CL_LAYER_API_VERSION: u32 = 0x4240;
    const CL_LAYER_API_VERSION_100: u32 = 100;
    if name != CL_LAYER_API_VERSION || (!value.is_null() && capacity < size_of::<u32>()) {
        return CL_INVALID_VALUE;
    }
    if !value.is_null() {
        // SAFETY: the loader passes room for `capacity` bytes, which was checked to be enough.
        unsafe { value.write(CL_LAYER_API_VERSION_100) };
    }
    if !size.is_null() {
        // SAFETY: the loader passes room for a size.
        unsafe { size.write(size_of::<u32>()) };
    }
    CL_SUCCESS
}

/// Hooks the loader's platforms. It always returns an error, so that the loader drops the layer from its chain.
///
/// # Safety
/// `below` is the dispatch table that the loader passed to `clInitLayer`.
pub unsafe fn init_layer(below: *const usize) -> i32 {
    let _guard = ThreadGuard::begin();
    // The user's own layers are below, and should see no call that the program did not make.
    let has_other_layers = registry::own_value("OPENCL_LAYERS").is_some();
    if has_other_layers && STOOD_IN.load(Ordering::Relaxed) {
        return CL_INVALID_OPERATION;
    }
    if Layer::start().is_none() {
        return CL_INVALID_OPERATION;
    }
    let _inside = thread::current().set_inside(true);
    let loader = Functions::new();
    // SAFETY: the caller's promise.
    loader.set(Api::clGetPlatformIDs, unsafe { *below });
    // SAFETY: a dispatch table starts with `clGetPlatformIDs`.
    for platform in unsafe { loader.list_platforms() }.unwrap_or_default() {
        // SAFETY: the loader has just listed the platform.
        unsafe { drivers::hook(platform, None, None) };
    }
    CL_INVALID_OPERATION
}

pub(super) fn is_loader_ocl_icd() -> bool {
    LOADER_IS_OCL_ICD.load(Ordering::Relaxed)
}
