//! The profiles of the two runs' devices, side by side.

use std::collections::BTreeSet;

use cltrace_proto::schema::value::Kind;
use cltrace_proto::{Device, text};
use serde::Serialize;

use super::Page;

/// Shown at once, in this order; the others are folded away.
const MAIN: [&str; 10] = [
    "CL_DEVICE_NAME",
    "CL_PLATFORM_NAME",
    "CL_DRIVER_VERSION",
    "CL_DEVICE_VERSION",
    "CL_DEVICE_OPENCL_C_VERSION",
    "CL_DEVICE_MAX_WORK_GROUP_SIZE",
    "CL_DEVICE_LOCAL_MEM_SIZE",
    "CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE",
    "CL_DEVICE_MAX_MEM_ALLOC_SIZE",
    "CL_DEVICE_MEM_BASE_ADDR_ALIGN",
];
const MAX_PROPERTIES: usize = 300;

#[derive(Serialize)]
struct Row {
    name: String,
    values: Vec<String>,
    differs: bool,
}

#[derive(Serialize)]
pub struct Devices {
    labels: Vec<String>,
    main: Vec<Row>,
    others: Vec<Row>,
}

fn value(device: &Device, name: &str) -> String {
    let is_bytes = name.ends_with("MEM_SIZE") || name.ends_with("BUFFER_SIZE") || name.ends_with("ALLOC_SIZE");
    match device.get(name).and_then(|value| value.kind.as_ref()) {
        Some(Kind::Number(number)) if is_bytes && !name.contains("IMAGE") => text::size(*number),
        Some(Kind::Number(number)) => number.to_string(),
        Some(Kind::Numbers(list)) => format!("{:?}", &list.items[..list.items.len().min(32)]),
        Some(Kind::Bytes(bytes)) => text::line(bytes[..bytes.len().min(8192)].trim_ascii()),
        _ => String::new(),
    }
}

pub fn side_by_side(page: &Page) -> Devices {
    let devices: Vec<_> =
        [Some(page.first), page.second].into_iter().flatten().filter_map(|trace| trace.device()).collect();
    let row = |name: &str| {
        let values: Vec<_> = devices.iter().map(|device| value(device, name)).collect();
        Row { name: text::line(name.as_bytes()), differs: values.first() != values.last(), values }
    };
    let names = devices.iter().flat_map(|device| &device.properties).map(|property| &property.name[..]);
    let names: BTreeSet<_> = names.filter(|name| !MAIN.contains(name)).collect();
    Devices {
        labels: devices.iter().map(|device| device.label()).collect(),
        main: MAIN.into_iter().map(row).collect(),
        others: names.into_iter().take(MAX_PROPERTIES).map(row).collect(),
    }
}
