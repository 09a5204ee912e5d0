//! Objects are named by kind and order of creation, never by address.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Kind {
    Platform = 1,
    Device,
    Context,
    Queue,
    /// A buffer, an image or a pipe.
    Mem,
    Sampler,
    Program,
    Kernel,
    Event,
    /// An SVM or USM allocation.
    Allocation,
    Mapping,
    CommandBuffer,
    /// The host memory of an unfinished transfer. Its index is the transfer's call number.
    Transfer,
}

impl Kind {
    const ALL: [(Self, &str); 13] = [
        (Self::Platform, "platform"),
        (Self::Device, "device"),
        (Self::Context, "context"),
        (Self::Queue, "queue"),
        (Self::Mem, "mem"),
        (Self::Sampler, "sampler"),
        (Self::Program, "program"),
        (Self::Kernel, "kernel"),
        (Self::Event, "event"),
        (Self::Allocation, "svm"),
        (Self::Mapping, "mapping"),
        (Self::CommandBuffer, "commands"),
        (Self::Transfer, "transfer"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize - 1].1
    }
}

/// An object of a trace. It prints as `kernel3`.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Id(pub u64);

impl Id {
    pub const NULL: Self = Self(0);

    pub const fn new(kind: Kind, index: u64) -> Self {
        Self(index << 4 | kind as u64)
    }

    pub fn kind(self) -> Option<Kind> {
        Kind::ALL.get(((self.0 & 15) as usize).wrapping_sub(1)).map(|entry| entry.0)
    }

    pub fn is(self, kind: Kind) -> bool {
        self.0 & 15 == kind as u64
    }

    /// Counts from 1. Index 0 is a handle that no call had returned.
    pub const fn index(self) -> u64 {
        self.0 >> 4
    }

    pub fn is_null(self) -> bool {
        self == Self::NULL
    }

    /// `None` for NULL.
    pub fn non_null(self) -> Option<Self> {
        if self.is_null() { None } else { Some(self) }
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.kind(), self.index()) {
            (None, _) => f.write_str("NULL"),
            (Some(kind), 0) => write!(f, "invalid_{}", kind.name()),
            (Some(kind), index) => write!(f, "{}{index}", kind.name()),
        }
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
