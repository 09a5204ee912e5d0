//! What a parameter means, and the words that the table uses to say so.

use super::Names;
use crate::Kind;

/// The signature of a callback.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Callback {
    /// `(message, private_info, size, user_data)`
    ContextError,
    /// `(event, status, user_data)`
    Event,
    /// `(object, user_data)`
    Object(Kind),
    /// `(queue, count, pointers, user_data)`
    SvmFree,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A `cl_uint`, `cl_ulong` or `size_t`.
    Number,
    /// A `cl_int`, held sign-extended.
    Signed,
    /// One of a group of constants.
    Enum(Names),
    /// A bit field of them.
    Flags(Names),
    Handle(Kind),
    Handles(Kind),
    /// An array of `size_t`: three, where no parameter gives the length.
    Sizes,
    /// An array of `cl_uint`.
    Uints,
    Bytes,
    /// A C string.
    Text,
    /// An array of strings or binaries. The function's `Lengths`, if any, gives their lengths.
    Texts,
    Lengths,
    /// Pairs of `cl_ulong`, ended by 0.
    Properties,
    /// Pairs of `intptr_t`, ended by 0. A platform among them is held as its id.
    ContextProperties,
    /// `intptr_t` items, ended by 0.
    PartitionProperties,
    /// Channel order and channel type.
    ImageFormat,
    /// The numbers of [`crate::image::ImageDesc`].
    ImageDesc,
    /// Origin and size.
    BufferRegion,
    /// 16 bytes, or 4 for a depth image.
    FillColor,
    /// The value of `clSetKernelArg`: bytes, an object, or NULL.
    KernelArgument,
    /// The value of `clSetKernelExecInfo`: pointers or bytes.
    ExecInfo,
    /// Host memory that is read or written, or a pointer into an allocation or mapping.
    Pointer,
    Pointers,
    Callback(Callback),
    /// A pointer that is never followed.
    Opaque,

    NewEvent,
    /// Objects that the call creates, and those that it only lists.
    NewHandles(Kind),
    OutHandles(Kind),
    OutUint,
    OutSize,
    OutUlong,
    OutSizes,
    /// An array of `cl_int`.
    OutStatuses,
    /// An array of image formats.
    OutFormats,
    /// The answer of a `clGet…Info`: bytes, or objects where it holds handles.
    OutInfo,
    /// `errcode_ret`.
    OutStatus,

    /// Return values only; a function may also return a `Handle`.
    Status,
    Void,
    Address,
}

impl Role {
    pub const fn is_number(self) -> bool {
        matches!(self, Self::Number | Self::Signed | Self::Enum(_) | Self::Flags(_))
    }

    pub const fn is_output(self) -> bool {
        use Role::*;
        matches!(
            self,
            NewEvent
                | NewHandles(_)
                | OutHandles(_)
                | OutUint
                | OutSize
                | OutUlong
                | OutSizes
                | OutStatuses
                | OutFormats
                | OutInfo
                | OutStatus
        )
    }
}

/// A C value as one 64-bit word, and back.
pub trait Word: Copy {
    fn to_word(self) -> u64;
    fn from_word(word: u64) -> Self;
}

macro_rules! words {
    ($($type:ty),*) => {$(
        impl Word for $type {
            fn to_word(self) -> u64 { self as u64 }
            fn from_word(word: u64) -> Self { word as Self }
        }
    )*};
}
words!(u32, i32, u64, usize);

impl Word for () {
    fn to_word(self) -> u64 {
        0
    }
    fn from_word(_: u64) {}
}

/// A word of the table: a role, and the C type that it is passed as. Pointers are `usize`.
pub trait Typed {
    type C: Word;
    const ROLE: Role;
}

macro_rules! vocabulary {
    ($($word:ident: $c:ty = $role:expr;)*) => {$(
        pub enum $word {}
        impl Typed for $word {
            type C = $c;
            const ROLE: Role = $role;
        }
    )*};
}

vocabulary! {
    Uint: u32 = Role::Number;
    Size: usize = Role::Number;
    Ulong: u64 = Role::Number;
    Int: i32 = Role::Signed;
    Bool: u32 = Role::Enum(Names::Bool);
    Enum: u32 = Role::Enum(Names::Constant);
    DeviceType: u64 = Role::Flags(Names::DeviceType);
    QueueFlags: u64 = Role::Flags(Names::QueueFlags);
    MemFlags: u64 = Role::Flags(Names::MemFlags);
    MapFlags: u64 = Role::Flags(Names::MapFlags);
    MigrationFlags: u64 = Role::Flags(Names::MigrationFlags);

    Platform: usize = Role::Handle(Kind::Platform);
    Device: usize = Role::Handle(Kind::Device);
    Context: usize = Role::Handle(Kind::Context);
    Queue: usize = Role::Handle(Kind::Queue);
    Mem: usize = Role::Handle(Kind::Mem);
    Sampler: usize = Role::Handle(Kind::Sampler);
    Program: usize = Role::Handle(Kind::Program);
    Kernel: usize = Role::Handle(Kind::Kernel);
    Event: usize = Role::Handle(Kind::Event);
    CommandBuffer: usize = Role::Handle(Kind::CommandBuffer);
    Allocation: usize = Role::Handle(Kind::Allocation);
    Mapping: usize = Role::Handle(Kind::Mapping);
    Devices: usize = Role::Handles(Kind::Device);
    Queues: usize = Role::Handles(Kind::Queue);
    Mems: usize = Role::Handles(Kind::Mem);
    Programs: usize = Role::Handles(Kind::Program);
    Events: usize = Role::Handles(Kind::Event);

    Sizes: usize = Role::Sizes;
    Uints: usize = Role::Uints;
    Bytes: usize = Role::Bytes;
    Text: usize = Role::Text;
    Texts: usize = Role::Texts;
    Lengths: usize = Role::Lengths;
    Properties: usize = Role::Properties;
    ContextProperties: usize = Role::ContextProperties;
    PartitionProperties: usize = Role::PartitionProperties;
    ImageFormat: usize = Role::ImageFormat;
    ImageDesc: usize = Role::ImageDesc;
    BufferRegion: usize = Role::BufferRegion;
    FillColor: usize = Role::FillColor;
    KernelArgument: usize = Role::KernelArgument;
    ExecInfo: usize = Role::ExecInfo;
    Pointer: usize = Role::Pointer;
    DeviceAddress: u64 = Role::Pointer;
    Pointers: usize = Role::Pointers;
    Opaque: usize = Role::Opaque;

    OnError: usize = Role::Callback(Callback::ContextError);
    OnEvent: usize = Role::Callback(Callback::Event);
    OnContext: usize = Role::Callback(Callback::Object(Kind::Context));
    OnMem: usize = Role::Callback(Callback::Object(Kind::Mem));
    OnProgram: usize = Role::Callback(Callback::Object(Kind::Program));
    OnSvmFree: usize = Role::Callback(Callback::SvmFree);

    NewEvent: usize = Role::NewEvent;
    NewDevices: usize = Role::NewHandles(Kind::Device);
    NewKernels: usize = Role::NewHandles(Kind::Kernel);
    OutPlatforms: usize = Role::OutHandles(Kind::Platform);
    OutDevices: usize = Role::OutHandles(Kind::Device);
    OutUint: usize = Role::OutUint;
    OutSize: usize = Role::OutSize;
    OutUlong: usize = Role::OutUlong;
    OutSizes: usize = Role::OutSizes;
    OutStatuses: usize = Role::OutStatuses;
    OutFormats: usize = Role::OutFormats;
    OutInfo: usize = Role::OutInfo;
    OutStatus: usize = Role::OutStatus;

    Status: i32 = Role::Status;
    Void: () = Role::Void;
    Address: usize = Role::Address;
}
