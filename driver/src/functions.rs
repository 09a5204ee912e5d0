//! One driver's function pointers, and calling them with arguments held as words.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use cltrace_proto::Api;
use cltrace_proto::api::MAX_PARAMETERS;
use cltrace_proto::api::roles::{self, Typed, Word};

/// The arguments of a call: numbers, handles and addresses, each widened to 64 bits.
pub type Words = [u64; MAX_PARAMETERS];

pub struct Functions {
    /// By function id; 0 where the driver has none.
    addresses: [AtomicUsize; 256],
    early_command_buffers: AtomicBool,
}

macro_rules! invoker {
    ($($id:literal $name:ident $since:literal ($($parameter:ident: $role:ident $([$length:ident])?),*)
       -> $returns:ident $(, $unreplayable:literal)?;)*) => {
        /// # Safety
        /// `address` is that function, and `words` are arguments that it may be given.
        #[inline]
        unsafe fn invoke(api: Api, address: usize, words: &[u64]) -> u64 {
            let mut words = words.iter().copied();
            match api {
                // SAFETY: the table gives the function's signature; the caller vouches for the rest.
                $(Api::$name => unsafe {
                    type Function = unsafe extern "system-unwind" fn($(<roles::$role as Typed>::C),*) -> <roles::$returns as Typed>::C;
                    std::mem::transmute::<usize, Function>(address)($(<roles::$role as Typed>::C::from_word(words.next().unwrap_or(0))),*).to_word()
                },)*
            }
        }
    };
}
cltrace_proto::api_table!(invoker);

impl Functions {
    pub const fn new() -> Self {
        Self { addresses: [const { AtomicUsize::new(0) }; 256], early_command_buffers: AtomicBool::new(false) }
    }

    #[inline]
    pub fn address(&self, api: Api) -> usize {
        self.addresses.get(api as usize).map_or(0, |address| address.load(Ordering::Acquire))
    }

    pub fn has(&self, api: Api) -> bool {
        self.address(api) != 0
    }

    pub fn set(&self, api: Api, address: usize) {
        if let Some(slot) = self.addresses.get(api as usize) {
            slot.store(address, Ordering::Release);
        }
    }

    /// Says that the driver's `cl_khr_command_buffer` is older than revision 0.9.5.
    pub fn set_early_command_buffers(&self, early: bool) {
        self.early_command_buffers.store(early, Ordering::Relaxed);
    }

    /// Whether the driver's function has no third parameter, `properties`, where the table has one.
    #[inline]
    pub fn lacks_properties(&self, api: Api) -> bool {
        (Api::clCommandBarrierWithWaitListKHR..=Api::clCommandSVMMemFillKHR).contains(&api)
            && self.early_command_buffers.load(Ordering::Relaxed)
    }

    /// Calls the function, even a null one: under capture, the program must crash as it would alone.
    ///
    /// # Safety
    /// `words` are arguments that the function may be given.
    #[inline]
    pub unsafe fn call(&self, api: Api, words: &[u64]) -> u64 {
        if self.lacks_properties(api) {
            let without_properties = words.iter().take(2).chain(words.iter().skip(3));
            let mut arguments = [0; 16];
            for (argument, &word) in arguments.iter_mut().zip(without_properties) {
                *argument = word as usize;
            }
            // SAFETY: every parameter of these functions is an integer or a pointer.
            return unsafe { Self::call_untyped(self.address(api), arguments) } as i32 as u64;
        }
        // SAFETY: the address is the driver's own for this function.
        unsafe { invoke(api, std::hint::black_box(self.address(api)), words) }
    }

    /// Calls a function that returns a status, if the driver has it.
    ///
    /// # Safety
    /// As for [`Self::call`].
    pub unsafe fn try_call(&self, api: Api, words: &[u64]) -> Result<(), i32> {
        if !self.has(api) {
            return Err(cltrace_proto::cl::CL_INVALID_OPERATION);
        }
        // SAFETY: the caller's promise.
        match unsafe { self.call(api, words) } as i32 {
            0 => Ok(()),
            status => Err(status),
        }
    }

    /// Calls a function of unknown signature. On 64-bit systems, surplus arguments do no harm.
    ///
    /// # Safety
    /// The function has at most 16 parameters, all integers or pointers, and may be given these.
    pub unsafe fn call_untyped(address: usize, arguments: [usize; 16]) -> usize {
        type U = usize;
        type Untyped = unsafe extern "C-unwind" fn(U, U, U, U, U, U, U, U, U, U, U, U, U, U, U, U) -> U;
        let [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p] = arguments;
        // SAFETY: the caller's promise.
        unsafe { std::mem::transmute::<usize, Untyped>(address)(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p) }
    }
}

impl Default for Functions {
    fn default() -> Self {
        Self::new()
    }
}
