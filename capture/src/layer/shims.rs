//! The functions that stand in for a driver's: one for each entry of the table and each driver, so
//! that a call knows its driver without following a handle.

pub use cltrace_proto::api::roles::{self, Typed, Word};
pub use cltrace_proto::{Api, api_table};

use super::drivers;

/// Pads the arguments, and records the call.
///
/// # Safety
/// The arguments are those of a call that the program made.
#[inline(always)]
pub unsafe fn pass<const N: usize>(driver: usize, api: Api, arguments: [u64; N]) -> u64 {
    let mut words = cltrace_driver::Words::default();
    words[..N].copy_from_slice(&arguments);
    // SAFETY: the caller's promise.
    unsafe { super::record::intercept(drivers::get(driver), api, &words) }
}

macro_rules! shims {
    ($($id:literal $name:ident $since:literal ($($parameter:ident: $role:ident $([$length:ident])?),*)
       -> $returns:ident $(, $unreplayable:literal)?;)*) => {
        fn of_driver<const DRIVER: usize>(api: Api) -> usize {
            match api {
                $(Api::$name => {
                    /// # Safety
                    /// The program calls this in place of the driver's function.
                    unsafe extern "system-unwind" fn shim<const DRIVER: usize>(
                        $($parameter: <roles::$role as Typed>::C),*
                    ) -> <roles::$returns as Typed>::C {
                        // SAFETY: the program made this call.
                        Word::from_word(unsafe { pass(DRIVER, Api::$name, [$($parameter.to_word()),*]) })
                    }
                    shim::<DRIVER> as *const () as usize
                })*
            }
        }
    };
}
api_table!(shims);

/// The address of the shim of `api` for the driver with that index.
pub(super) fn address(driver: usize, api: Api) -> usize {
    const OF_DRIVER: [fn(Api) -> usize; drivers::MAX] = [
        of_driver::<0>,
        of_driver::<1>,
        of_driver::<2>,
        of_driver::<3>,
        of_driver::<4>,
        of_driver::<5>,
        of_driver::<6>,
        of_driver::<7>,
        of_driver::<8>,
        of_driver::<9>,
        of_driver::<10>,
        of_driver::<11>,
    ];
    OF_DRIVER[driver](api)
}

/// Defines what the layer's library exports: the whole API, and the entries that loaders look for.
/// Only the library's own crate uses it, so that cltrace's binary exports no OpenCL symbol.
#[macro_export]
macro_rules! export_layer {
    () => {
        use $crate::export_layer;
        $crate::layer::shims::api_table!(export_layer);

        #[unsafe(no_mangle)]
        unsafe extern "system" fn clGetLayerInfo(name: u32, capacity: usize, value: *mut u32, size: *mut usize) -> i32 {
            // SAFETY: a loader made this call.
            unsafe { $crate::layer::ways_in::layer_info(name, capacity, value, size) }
        }

        #[unsafe(no_mangle)]
        unsafe extern "system" fn clInitLayer(_entries: u32, below: *const usize) -> i32 {
            // SAFETY: a loader made this call.
            unsafe { $crate::layer::ways_in::init_layer(below) }
        }

        #[unsafe(no_mangle)]
        unsafe extern "system" fn clInitLayerWithProperties(_entries: u32, below: *const usize) -> i32 {
            // SAFETY: a loader made this call.
            unsafe { $crate::layer::ways_in::init_layer(below) }
        }

        #[unsafe(no_mangle)]
        extern "system" fn clDeinitLayer() -> i32 {
            0
        }
    };
    ($($id:literal $name:ident $since:literal ($($parameter:ident: $role:ident $([$length:ident])?),*)
       -> $returns:ident $(, $unreplayable:literal)?;)+) => {$(
        $crate::export_layer! { @function $id $name ($($parameter: $role),*) -> $returns }
    )+};
    (@function $id:literal callback $($rest:tt)*) => {};
    (@function $id:literal updateArgument $($rest:tt)*) => {};
    (@function $id:literal updatePointer $($rest:tt)*) => {};
    (@function $id:literal updateRange $($rest:tt)*) => {};
    (@function $id:literal unknownFunction $($rest:tt)*) => {};
    (@function $id:literal $name:ident ($($parameter:ident: $role:ident),*) -> $returns:ident) => {
        #[unsafe(no_mangle)]
        unsafe extern "system-unwind" fn $name(
            $($parameter: <$crate::layer::shims::roles::$role as $crate::layer::shims::Typed>::C),*
        ) -> <$crate::layer::shims::roles::$returns as $crate::layer::shims::Typed>::C {
            use $crate::layer::shims::{Api, Word};
            // SAFETY: the program or a loader made this call.
            Word::from_word(unsafe { $crate::layer::ways_in::exported(Api::$name, [$($parameter.to_word()),*]) })
        }
    };
}
