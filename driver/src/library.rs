//! Loading a driver's library as a loader would, and reading its dispatch table.

use std::ffi::{CStr, OsStr, c_char};

use cltrace_proto::api::Origin;
use cltrace_proto::cl::*;
use cltrace_proto::{Api, Kind, Version};

use crate::object::names_with_versions;
use crate::{Functions, Object, address, out, system};

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("{0}")]
    Library(String),
    #[error("it is no OpenCL driver: it lacks {0}")]
    NotADriver(&'static str),
    #[error("it offers no platform ({})", cltrace_proto::api::status_name(*.0))]
    NoPlatform(i32),
}

type GetAddress = unsafe extern "system-unwind" fn(*const c_char) -> usize;

/// A loaded library. It is never unloaded: drivers do not survive that.
#[derive(Clone, Copy)]
pub struct Driver(&'static libloading::Library);

impl Driver {
    /// # Safety
    /// This runs the library's code.
    pub unsafe fn load(name: &OsStr) -> Result<Self, LoadError> {
        // SAFETY: the caller's promise.
        let library = unsafe { system::load_library(name) }.map_err(|error| {
            LoadError::Library(std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string))
        })?;
        Ok(Self(Box::leak(Box::new(library))))
    }

    /// The address of an exported function, or 0.
    pub fn export(self, name: &str) -> usize {
        // SAFETY: the symbol is only taken as an address.
        unsafe { self.0.get::<*const ()>(name) }.map_or(0, |symbol| *symbol as usize)
    }

    /// The address of a function that a driver offers to loaders, or 0.
    pub fn loader_function(self, name: &CStr) -> usize {
        let get_address = self.export("clGetExtensionFunctionAddress");
        if get_address != 0 {
            // SAFETY: cl_khr_icd gives this export its signature.
            let offered = unsafe { std::mem::transmute::<usize, GetAddress>(get_address)(name.as_ptr()) };
            if offered != 0 {
                return offered;
            }
        }
        self.export(&name.to_string_lossy())
    }

    /// The platforms of an installable driver.
    pub fn platforms(self) -> Result<Vec<u64>, LoadError> {
        let functions = Functions::new();
        functions.set(Api::clGetPlatformIDs, self.loader_function(c"clIcdGetPlatformIDsKHR"));
        if !functions.has(Api::clGetPlatformIDs) {
            return Err(LoadError::NotADriver("clIcdGetPlatformIDsKHR"));
        }
        // SAFETY: cl_khr_icd gives that function the signature of `clGetPlatformIDs`.
        unsafe { functions.list_platforms() }.map_err(LoadError::NoPlatform)
    }

    /// The functions of a library that exports the API itself.
    pub fn fill_from_exports(self, functions: &Functions) {
        for &api in Api::ALL.iter().filter(|api| api.slot().is_some()) {
            functions.set(api, self.export(api.name()));
        }
    }
}

impl Functions {
    #[deprecated(note = "it calls whatever address was set; use the unsafe `list_platforms`")]
    pub fn platforms(&self) -> Result<Vec<u64>, i32> {
        // SAFETY: not ensured, which is why this function is deprecated.
        unsafe { self.list_platforms() }
    }

    /// # Safety
    /// The address that was set for `clGetPlatformIDs`, if any, is that of such a function.
    pub unsafe fn list_platforms(&self) -> Result<Vec<u64>, i32> {
        // SAFETY: the caller vouches for the function, and the list has room for `capacity` handles.
        list(|capacity, list, count| unsafe { self.try_call(Api::clGetPlatformIDs, &[capacity, list, count]) })
    }

    /// Asks the platform for every extension function of the table.
    ///
    /// # Safety
    /// `platform` is one of this driver's.
    pub unsafe fn find_extensions(&self, platform: u64) {
        let lookup = Api::clGetExtensionFunctionAddressForPlatform;
        if self.has(lookup) {
            for &api in Api::ALL.iter().filter(|api| matches!(api.function().origin, Origin::Extension(_))) {
                let name = format!("{}\0", api.name());
                // SAFETY: the caller vouches for the platform, and the name is terminated.
                let function = unsafe { self.call(lookup, &[platform, address(name.as_ptr())]) };
                self.set(api, function as usize);
            }
        }
        // SAFETY: the caller's promise.
        unsafe { self.learn_command_buffer_revision(platform) };
        // SAFETY: the caller's promise.
        if unsafe { self.has_early_updates(platform) } {
            self.set(Api::clUpdateMutableCommandsKHR, 0);
        }
    }

    /// Whether `clUpdateMutableCommandsKHR` has its signature of before revision 0.9.2, which is not the table's.
    ///
    /// # Safety
    /// `platform` is one of this driver's.
    pub unsafe fn has_early_updates(&self, platform: u64) -> bool {
        const REVISION_0_9_2: u32 = 9 << 12 | 2;
        // SAFETY: the caller's promise.
        let platform = unsafe { self.object(Kind::Platform, platform) };
        revision_of(platform, "cl_khr_command_buffer_mutable_dispatch").is_none_or(|revision| revision < REVISION_0_9_2)
    }

    /// The signatures of `cl_khr_command_buffer` changed at its revision 0.9.5.
    ///
    /// # Safety
    /// `platform` is one of this driver's.
    pub unsafe fn learn_command_buffer_revision(&self, platform: u64) {
        const REVISION_0_9_5: u32 = 9 << 12 | 5;
        // SAFETY: the caller's promise.
        let platform = unsafe { self.object(Kind::Platform, platform) };
        let revision = revision_of(platform, "cl_khr_command_buffer");
        self.set_early_command_buffers(revision.is_some_and(|revision| revision < REVISION_0_9_5));
    }
}

/// The revision of an extension on the first of the platform's devices that has it.
fn revision_of(platform: Object<'_>, extension: &str) -> Option<u32> {
    for device in platform.devices().ok()? {
        let extensions = device.info(CL_DEVICE_EXTENSIONS_WITH_VERSION).unwrap_or_default();
        for (revision, name) in names_with_versions(&extensions) {
            if name == extension.as_bytes() {
                return Some(revision);
            }
        }
    }
    None
}

/// Asks for a count, then for that many handles.
pub(crate) fn list(ask: impl Fn(u64, u64, u64) -> Result<(), i32>) -> Result<Vec<u64>, i32> {
    let mut count = 0u32;
    ask(0, 0, out(&mut count))?;
    let mut handles = vec![0usize; count.min(1024) as usize];
    ask(handles.len() as u64, out(&mut handles[..]), 0)?;
    Ok(handles.into_iter().filter(|&handle| handle != 0).map(|handle| handle as u64).collect())
}

/// The dispatch table that a driver's objects point to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Table(pub usize);

impl Table {
    /// What `cl_khr_icd` 2.0 puts in two slots, to ask the loader for a table of its own.
    const MANAGED_TAG: usize = if usize::BITS == 64 { 0x4F50_454E_434C_3331u64 as usize } else { 0x434C_3331 };

    /// # Safety
    /// `object` is a live object of an installable driver.
    pub unsafe fn of(object: u64) -> Self {
        // SAFETY: cl_khr_icd makes the table's address the first word of every object.
        Self(unsafe { *(object as *const usize) })
    }

    pub fn slot(self, api: Api) -> Option<*mut usize> {
        Some((self.0 as *mut usize).wrapping_add(api.slot()?))
    }

    /// What the function's slot holds. An older driver's table may end before that slot.
    ///
    /// # Safety
    /// This is the address of a loaded driver's dispatch table.
    pub unsafe fn read_entry(self, api: Api) -> Option<usize> {
        let slot = self.slot(api)?;
        let is_in_every_table = api <= Api::clGetExtensionFunctionAddress;
        let is_on_first_page = slot as usize / 4096 == self.0 / 4096;
        if !is_in_every_table && !is_on_first_page && !system::is_readable(slot as usize, size_of::<usize>()) {
            return None;
        }
        // SAFETY: the slot is one of OpenCL 1.0, shares a page with the table's start, or was found readable.
        let entry = unsafe { *slot };
        if entry == Self::MANAGED_TAG { None } else { Some(entry) }
    }

    /// Whether the driver leaves it to the loader to build the table, as `cl_khr_icd` 2.0 allows.
    ///
    /// # Safety
    /// As for [`Self::read_entry`].
    pub unsafe fn is_left_to_loader(self) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.read_entry(Api::clGetPlatformIDs) }.is_none()
    }

    #[deprecated(note = "it reads from whatever address the table holds; use the unsafe `read_entry`")]
    pub fn entry(self, api: Api) -> Option<usize> {
        // SAFETY: not ensured, which is why this function is deprecated.
        unsafe { self.read_entry(api) }
    }

    #[deprecated(note = "it reads from whatever address the table holds; use the unsafe `is_left_to_loader`")]
    pub fn is_managed_by_loader(self) -> bool {
        // SAFETY: not ensured, which is why this function is deprecated.
        unsafe { self.is_left_to_loader() }
    }

    /// Whether a table of that OpenCL version has the function's slot.
    pub fn covers(version: Version, api: Api) -> bool {
        let slots = match version {
            Version(..=1, 0) => 75,
            Version(..=1, 1) => 93,
            Version(..=1, _) => 109,
            Version(2, 0) => 137,
            Version(2, 1) => 144,
            Version(2, _) => 146,
            Version(3, 0) => 149,
            _ => 150,
        };
        api.slot().is_some_and(|slot| slot < slots)
    }

    /// Copies the slots that the platform's version promises, and returns that version.
    ///
    /// # Safety
    /// `platform` is a live platform of `driver`, or of a driver whose table needs no loader.
    pub unsafe fn fill(driver: Option<Driver>, platform: u64, functions: &Functions) -> Version {
        // SAFETY: the caller's promise.
        let table = unsafe { Self::of(platform) };
        // A driver that leaves its table to the loader gives out its functions by name instead.
        let lookup = Functions::new();
        let by_name = Api::clGetExtensionFunctionAddressForPlatform;
        if let Some(driver) = driver
            // SAFETY: the table is that of a live platform.
            && unsafe { table.is_left_to_loader() }
        {
            lookup.set(by_name, driver.loader_function(c"clIcdGetFunctionAddressForPlatformKHR"));
        }
        let entry = |api: Api| {
            if lookup.has(by_name) {
                let name = format!("{}\0", api.name());
                // SAFETY: both functions take a platform and a terminated name.
                return unsafe { lookup.call(by_name, &[platform, address(name.as_ptr())]) } as usize;
            }
            // SAFETY: the table is that of a live platform.
            unsafe { table.read_entry(api) }.unwrap_or(0)
        };

        functions.set(Api::clGetPlatformInfo, entry(Api::clGetPlatformInfo));
        // SAFETY: the caller's promise.
        let version = unsafe { functions.object(Kind::Platform, platform) }.text(CL_PLATFORM_VERSION);
        let version = Version::find(&String::from_utf8_lossy(&version)).unwrap_or(Version(1, 2));
        for &api in Api::ALL {
            if Self::covers(version, api) {
                functions.set(api, entry(api));
            }
        }
        version
    }
}
