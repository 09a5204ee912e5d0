//! What a trace is: its schema, the table of the OpenCL API, the file that holds it, the spool that
//! feeds that file, and the state of objects at any point of it.
//!
//! # Reading a trace
//!
//! Open it, go through its calls, and keep a [`State`](state::State) to learn about their objects:
//!
//! ```
//! use cltrace_proto::file::Trace;
//! use cltrace_proto::state::State;
//! use cltrace_proto::Param;
//! # use cltrace_proto::file::{Effort, Writer};
//! # use cltrace_proto::schema::{Ending, Header, data};
//! # use cltrace_proto::{Api, Call, Data, Id, Kind, Value};
//! # let folder = tempfile::tempdir()?;
//! # let path = folder.path().join("app.cltrace");
//! # let mut writer = Writer::new(std::fs::File::create(&path)?, Header::new(b"app"), Effort::Quick);
//! # let buffer = Id::new(Kind::Mem, 1);
//! # let size = (Param::size, Value::of_number(4));
//! # writer.call(&Call { result: buffer.0, ..Call::with(Api::clCreateBuffer, [size.clone()]) })?;
//! # let mut write = Call::with(Api::clEnqueueWriteBuffer, [(Param::mem, Value::of_object(buffer)), size]);
//! # write.data.push(Data::new(data::Kind::Input, buffer, 0, writer.payload(&[1, 2, 3, 4])?));
//! # writer.call(&write)?;
//! # writer.finish(Ending::default())?;
//!
//! // This trace creates a buffer and writes four bytes to it.
//! let trace = Trace::open(&path)?;
//! let mut contents = trace.contents();
//! let mut state = State::default();
//! let mut writes = Vec::new();
//! for call in trace.calls() {
//!     if call.api().is_write()
//!         && let Some(input) = call.input()
//!     {
//!         let target = state.describe(call.id(Param::mem));
//!         let bytes = contents.read(input.payload())?;
//!         writes.push(format!("call {} writes {bytes:?} to {target}", call.number));
//!     }
//!     state.apply(&call);
//! }
//! assert_eq!(writes, ["call 2 writes [1, 2, 3, 4] to buffer 1"]);
//!
//! // The calls end early where a file is damaged, so ask whether they were all.
//! assert_eq!(trace.shortfall(), None);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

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
#[cfg(feature = "file")]
pub mod window;
mod wire;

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

/// The constants of extensions that [`cl`] lacks.
pub mod extension {
    pub const CL_MEM_DEVICE_PRIVATE_ADDRESS_EXT: u32 = 0x5000;
    pub const CL_MEM_DEVICE_ADDRESS_EXT: u32 = 0x5001;
    pub const CL_KERNEL_EXEC_INFO_DEVICE_PTRS_EXT: u32 = 0x5002;
}
pub use prost::Message;
pub use schema::{Call, Data, Device, Value};
pub use value::Pointer;

/// The format version that this build writes, and the newest that it reads.
pub const FORMAT_VERSION: u16 = 1;

/// The largest encoded call, sources and binaries included. Buffer contents do not count.
pub const MAX_RECORD_BYTES: usize = 48 << 20;

/// The reason in the `STOPPED` ending of a trace that was saved while its program went on. Such a trace is whole.
pub const SAVED_REASON: &str = "the trace was saved on a signal";

/// How much a replay keeps of what one call prints.
pub const MAX_PRINTED_BYTES: usize = 256 << 10;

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
