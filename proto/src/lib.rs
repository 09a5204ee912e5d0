//! What a trace is: its schema, the table of the OpenCL API, the file that holds it, the spool that
//! feeds that file, and the state of objects at any point of it.

mod adapt;
pub mod api;
mod call;
mod device;
#[cfg(feature = "file")]
pub mod file;
mod id;
pub mod image;
pub mod include;
pub mod options;
pub mod payload;
pub mod prefetch;
pub mod rect;
pub mod spool;
pub mod state;
pub mod system;
pub mod text;
pub mod transfer;
mod value;

/// The messages of `cltrace.proto`.
#[allow(clippy::all)]
pub mod schema {
    include!(concat!(env!("OUT_DIR"), "/cltrace.rs"));
}

pub use api::{Api, Param};
pub use device::Version;
pub use id::{Id, Kind};
/// OpenCL's constants.
pub use opencl_sys as cl;
pub use prost::Message;
pub use schema::{Call, Data, Device, Value};
pub use value::Pointer;

/// The format version that this build writes, and the newest that it reads.
pub const FORMAT_VERSION: u16 = 1;

/// The largest encoded call, sources and binaries included. Buffer contents do not count.
pub const MAX_RECORD_BYTES: usize = 48 << 20;

impl schema::Header {
    /// A header for a trace that starts now, on this system.
    pub fn new(command: &[u8]) -> Self {
        Self {
            format_version: FORMAT_VERSION.into(),
            cltrace_version: env!("CARGO_PKG_VERSION").into(),
            command: command.into(),
            started: std::time::UNIX_EPOCH.elapsed().map_or(0, |age| age.as_secs()),
            system: format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
            word_size: size_of::<usize>() as u32,
            ..Self::default()
        }
    }
}
