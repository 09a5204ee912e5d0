//! Loading a driver's library as a loader would, and reading its dispatch table.

use std::ffi::{CStr, OsStr, c_char};

use cltrace_proto::api::Origin;
use cltrace_proto::cl::*;
use cltrace_proto::{Api, Kind, Version};

use crate::{Functions, address, out, system};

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
        let library = unsafe { libloading::Library::new(name) }.map_err(|error| {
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
        let offered = match self.export("clGetExtensionFunctionAddress") {
            0 => 0,
            // SAFETY: cl_khr_icd gives this export its signature.
            get => unsafe { std::mem::transmute::<usize, GetAddress>(get)(name.as_ptr()) },
        };
        if offered == 0 { self.export(&name.to_string_lossy()) } else { offered }
    }

    /// The platforms of an installable driver.
    pub fn platforms(self) -> Result<Vec<u64>, LoadError> {
        let functions = Functions::new();
        functions.set(Api::clGetPlatformIDs, self.loader_function(c"clIcdGetPlatformIDsKHR"));
        if !functions.has(Api::clGetPlatformIDs) {
            return Err(LoadError::NotADriver("clIcdGetPlatformIDsKHR"));
        }
        functions.platforms().map_err(LoadError::NoPlatform)
    }

    /// The functions of a library that exports the API itself.
    pub fn fill_from_exports(self, functions: &Functions) {
        Api::ALL.iter().filter(|api| api.slot().is_some()).for_each(|&api| functions.set(api, self.export(api.name())));
    }
}

impl Functions {
    pub fn platforms(&self) -> Result<Vec<u64>, i32> {
        // SAFETY: the list has room for `capacity` handles.
        list(|capacity, list, count| unsafe { self.try_call(Api::clGetPlatformIDs, &[capacity, list, count]) })
    }

    /// Asks the platform for every extension function of the table.
    ///
    /// # Safety
    /// `platform` is one of this driver's.
    pub unsafe fn find_extensions(&self, platform: u64) {
        let lookup = Api::clGetExtensionFunctionAddressForPlatform;
        let is_extension = |api: &&Api| matches!(api.function().origin, Origin::Extension(_));
        for &api in Api::ALL.iter().filter(is_extension).filter(|_| self.has(lookup)) {
            let name = format!("{}\0", api.name());
            // SAFETY: the name is terminated.
            self.set(api, unsafe { self.call(lookup, &[platform, address(name.as_ptr())]) } as usize);
        }
        // SAFETY: the caller's promise.
        unsafe { self.learn_command_buffer_revision(platform) };
    }

    /// The signatures of `cl_khr_command_buffer` changed at its revision 0.9.5.
    ///
    /// # Safety
    /// `platform` is one of this driver's.
    pub unsafe fn learn_command_buffer_revision(&self, platform: u64) {
        // SAFETY: the caller's promise.
        let devices = unsafe { self.object(Kind::Platform, platform) }.devices().unwrap_or_default();
        let lists: Vec<_> = devices.iter().filter_map(|d| d.info(CL_DEVICE_EXTENSIONS_WITH_VERSION).ok()).collect();
        let mut entries = lists.iter().flat_map(|list| list.as_chunks::<68>().0).filter_map(|e| e.split_first_chunk());
        let entry = entries.find(|(_, name)| name.starts_with(b"cl_khr_command_buffer\0"));
        self.set_early_command_buffers(entry.is_some_and(|(version, _)| u32::from_ne_bytes(*version) < (9 << 12 | 5)));
    }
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

    /// What the slot holds. An older driver's table may end before it.
    pub fn entry(self, api: Api) -> Option<usize> {
        // SAFETY: the word was found to be readable.
        let read = |slot: *mut usize| system::is_readable(slot as usize, size_of::<usize>()).then(|| unsafe { *slot });
        match self.slot(api)? {
            slot if api <= Api::clGetExtensionFunctionAddress || slot as usize / 4096 == self.0 / 4096 => {
                // SAFETY: every table has the slots of OpenCL 1.0, and the rest of its first page is readable.
                Some(unsafe { *slot })
            }
            slot => read(slot),
        }
        .filter(|&entry| entry != Self::MANAGED_TAG)
    }

    pub fn is_managed_by_loader(self) -> bool {
        self.entry(Api::clGetPlatformIDs).is_none()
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
        let (table, object) = unsafe { (Self::of(platform), functions.object(Kind::Platform, platform)) };
        let lookup = Functions::new();
        let offered = driver.filter(|_| table.is_managed_by_loader());
        let by_name = Api::clGetExtensionFunctionAddressForPlatform;
        lookup
            .set(by_name, offered.map_or(0, |driver| driver.loader_function(c"clIcdGetFunctionAddressForPlatformKHR")));
        let entry = |api: Api| match format!("{}\0", api.name()) {
            // SAFETY: both functions take a platform and a terminated name.
            name if lookup.has(by_name) => unsafe {
                lookup.call(by_name, &[platform, address(name.as_ptr())]) as usize
            },
            _ => table.entry(api).unwrap_or(0),
        };
        functions.set(Api::clGetPlatformInfo, entry(Api::clGetPlatformInfo));
        let version =
            Version::find(&String::from_utf8_lossy(&object.text(CL_PLATFORM_VERSION))).unwrap_or(Version(1, 2));
        Api::ALL.iter().filter(|&&api| Self::covers(version, api)).for_each(|&api| functions.set(api, entry(api)));
        version
    }
}
