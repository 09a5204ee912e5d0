//! Protobuf's keys and the schema's field numbers, for the paths that are too hot to go through prost.

/// The number of each field of each message, such as `field::call::STATUS`. The build script makes them.
#[allow(dead_code)]
pub mod field {
    include!(concat!(env!("OUT_DIR"), "/field_numbers.rs"));
}

/// The low three bits of a key say how the field is encoded.
const LENGTH_DELIMITED: u8 = 2;

/// The one-byte key of a field that holds a varint.
#[inline(always)]
pub const fn varint_key(field: u64) -> u8 {
    assert!(field < 16, "the key of this field takes two bytes");
    (field as u8) << 3
}

/// The one-byte key of a field that holds bytes or a message.
#[inline(always)]
pub const fn bytes_key(field: u64) -> u8 {
    varint_key(field) | LENGTH_DELIMITED
}
