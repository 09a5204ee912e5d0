//! The boundary to OpenCL drivers, shared by the layer and the replayer: finding them, loading them,
//! calling any function of the table, and asking them about devices, kernels and memory.

mod functions;
pub mod host;
mod library;
pub mod mutable;
mod object;
mod profile;
pub mod registry;
mod snapshot;
pub mod system;
pub mod trial;
pub mod variables;

pub use functions::{Functions, Words};
pub use library::{Driver, LoadError, Table};
pub use object::Object;
pub use snapshot::{PIECE_BYTES, Target};

/// A pointer as an argument word.
pub fn address<T: ?Sized>(pointer: *const T) -> u64 {
    pointer.cast::<u8>() as usize as u64
}

/// A place for a driver to write to, as an argument word.
pub fn out<T: ?Sized>(place: &mut T) -> u64 {
    address(std::ptr::from_mut(place))
}
