//! The names of OpenCL's constants, and which queries answer with handles.

use opencl_sys::*;

use super::constants;
use crate::Kind;

/// A group of constants whose values are distinct.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Names {
    Bool,
    /// Queries, properties, image types and formats, sampler modes: all from 0x900 up.
    Constant,
    DeviceType,
    QueueFlags,
    MemFlags,
    MapFlags,
    MigrationFlags,
}

impl Names {
    fn entries(self) -> &'static [(i64, &'static str)] {
        match self {
            Self::Bool => constants::BOOL,
            Self::Constant => constants::CONSTANT,
            Self::DeviceType => constants::DEVICE_TYPE,
            Self::QueueFlags => constants::QUEUE_FLAGS,
            Self::MemFlags => constants::MEM_FLAGS,
            Self::MapFlags => constants::MAP_FLAGS,
            Self::MigrationFlags => constants::MIGRATION_FLAGS,
        }
    }

    pub fn name(self, value: u64) -> Option<&'static str> {
        self.entries().iter().find(|entry| entry.0 as u64 == value).map(|entry| entry.1)
    }

    /// The value as C would spell it: its name, or a hexadecimal number.
    pub fn spell(self, value: u64) -> String {
        match self.name(value) {
            Some(name) => name.into(),
            None if value < 10 => value.to_string(),
            None => format!("{value:#x}"),
        }
    }

    /// A bit field as C would spell it: `CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR`.
    pub fn spell_flags(self, value: u64) -> String {
        if value == 0 || self.name(value).is_some() {
            return self.spell(value);
        }
        let mut words = Vec::new();
        let mut unnamed = 0;
        for position in 0..u64::BITS {
            let bit = value & (1 << position);
            if bit == 0 {
                continue;
            }
            match self.name(bit) {
                Some(name) => words.push(name.to_owned()),
                None => unnamed |= bit,
            }
        }
        if unnamed != 0 {
            words.push(self.spell(unnamed));
        }
        words.join(" | ")
    }
}

/// `CL_OUT_OF_RESOURCES`, or the number where it has no name.
pub fn status_name(status: i32) -> String {
    let entry = constants::STATUS.iter().find(|entry| entry.0 == i64::from(status));
    entry.map_or_else(|| status.to_string(), |entry| entry.1.into())
}

impl Kind {
    /// The kind of the handles that a `clGet…Info` query answers with.
    pub fn answering(query: u32) -> Option<Self> {
        match query {
            CL_DEVICE_PLATFORM => Some(Self::Platform),
            CL_DEVICE_PARENT_DEVICE | CL_CONTEXT_DEVICES | CL_QUEUE_DEVICE | CL_PROGRAM_DEVICES => Some(Self::Device),
            CL_QUEUE_CONTEXT | CL_MEM_CONTEXT | CL_SAMPLER_CONTEXT | CL_PROGRAM_CONTEXT | CL_KERNEL_CONTEXT
            | CL_EVENT_CONTEXT => Some(Self::Context),
            CL_QUEUE_DEVICE_DEFAULT | CL_EVENT_COMMAND_QUEUE => Some(Self::Queue),
            CL_MEM_ASSOCIATED_MEMOBJECT | CL_IMAGE_BUFFER => Some(Self::Mem),
            CL_KERNEL_PROGRAM => Some(Self::Program),
            _ => None,
        }
    }

    /// The status with which a loader refuses a bad handle of this kind.
    pub fn invalid_status(self) -> i32 {
        match self {
            Self::Platform => CL_INVALID_PLATFORM,
            Self::Device => CL_INVALID_DEVICE,
            Self::Context => CL_INVALID_CONTEXT,
            Self::Queue => CL_INVALID_COMMAND_QUEUE,
            Self::Mem => CL_INVALID_MEM_OBJECT,
            Self::Sampler => CL_INVALID_SAMPLER,
            Self::Program => CL_INVALID_PROGRAM,
            Self::Kernel => CL_INVALID_KERNEL,
            Self::Event => CL_INVALID_EVENT,
            Self::CommandBuffer => CL_INVALID_COMMAND_BUFFER_KHR,
            Self::Allocation | Self::Mapping | Self::Transfer => CL_INVALID_VALUE,
        }
    }
}
