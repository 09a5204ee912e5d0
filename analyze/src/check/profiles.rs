//! Devices to check against without having them, and the least that the specification guarantees.

use std::io::Write;

use cltrace_proto::cl::*;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::{ImageFormats, Property};
use cltrace_proto::{Device, Value};

macro_rules! shipped {
    ($($name:literal)*) => { &[$(($name, include_bytes!(concat!("../../profiles/", $name, ".cltrace")))),*] };
}

/// Each is a capture of samples/profile.c on the real device.
const SHIPPED: &[(&str, &[u8])] = shipped!("intel" "nvidia" "oclgrind" "pocl" "rusticl");

pub fn names() -> impl Iterator<Item = &'static str> {
    SHIPPED.iter().map(|(name, _)| *name)
}

pub fn find(name: &str) -> Option<Device> {
    let (name, bytes) = SHIPPED.iter().find(|(shipped, _)| shipped.eq_ignore_ascii_case(name))?;
    let mut file = tempfile::tempfile().ok()?;
    file.write_all(bytes).ok()?;
    let trace = Trace::from_file(file).ok()?;
    Some(Device { driver: (*name).into(), ..trace.device()?.clone() })
}

/// No driver's `.icd` file can have this stem.
const MINIMUM: &str = "/minimum";

pub(super) fn is_minimum(device: &Device) -> bool {
    device.driver == MINIMUM
}

/// The weakest full-profile OpenCL 1.2 device with images.
pub(super) fn minimum() -> Device {
    let numbers = [
        ("CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE", 64 << 10),
        ("CL_DEVICE_MAX_CONSTANT_ARGS", 8),
        ("CL_DEVICE_LOCAL_MEM_SIZE", 32 << 10),
        ("CL_DEVICE_MAX_MEM_ALLOC_SIZE", 128 << 20),
        ("CL_DEVICE_MAX_PARAMETER_SIZE", 1024),
        // The guarantee is 1, which nearly every program exceeds. This is the limit of many GPUs.
        ("CL_DEVICE_MAX_WORK_GROUP_SIZE", 256),
        ("CL_DEVICE_QUEUE_PROPERTIES", CL_QUEUE_PROFILING_ENABLE),
        ("CL_DEVICE_IMAGE2D_MAX_WIDTH", 8192),
        ("CL_DEVICE_IMAGE2D_MAX_HEIGHT", 8192),
        ("CL_DEVICE_IMAGE3D_MAX_WIDTH", 2048),
        ("CL_DEVICE_IMAGE3D_MAX_HEIGHT", 2048),
        ("CL_DEVICE_IMAGE3D_MAX_DEPTH", 2048),
        ("CL_DEVICE_IMAGE_MAX_BUFFER_SIZE", 65536),
        ("CL_DEVICE_IMAGE_MAX_ARRAY_SIZE", 2048),
    ];
    let values = numbers.map(|(name, number)| (name, Value::of_number(number)));
    let values = values.into_iter().chain([("CL_DEVICE_VERSION", Value::of_bytes("OpenCL 1.2"))]);
    let types = [CL_UNORM_INT8, CL_UNORM_INT16, CL_HALF_FLOAT, CL_FLOAT].into_iter();
    let rgba = types.chain(CL_SIGNED_INT8..=CL_UNSIGNED_INT32).flat_map(|channel_type| [CL_RGBA, channel_type]);
    let formats: Vec<_> = rgba.chain([CL_BGRA, CL_UNORM_INT8]).collect();
    let list = |image_type| ImageFormats { flags: CL_MEM_READ_WRITE, image_type, formats: formats.clone() };
    Device {
        driver: MINIMUM.into(),
        properties: values.map(|(name, value)| Property { name: name.into(), value: Some(value) }).collect(),
        image_formats: (CL_MEM_OBJECT_IMAGE2D..=CL_MEM_OBJECT_IMAGE1D_BUFFER).map(list).collect(),
        ..Device::default()
    }
}
