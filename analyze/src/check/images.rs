//! Rules on the sizes and formats of images.

use cltrace_proto::Param;
use cltrace_proto::api::Names;
use cltrace_proto::cl::*;
use cltrace_proto::image::Image;

use super::subject::{Subject, shape};
use crate::Finding;

const WIDTH_2D: &str = "CL_DEVICE_IMAGE2D_MAX_WIDTH";
const HEIGHT_2D: &str = "CL_DEVICE_IMAGE2D_MAX_HEIGHT";
const ARRAY_SIZE: &str = "CL_DEVICE_IMAGE_MAX_ARRAY_SIZE";

pub fn size(subject: &Subject) -> Option<Finding> {
    let desc = Image::of_call(subject.call)?.desc;
    // The query for the limit on each side.
    let queries: &[&str] = match desc.image_type {
        CL_MEM_OBJECT_IMAGE1D => &[WIDTH_2D],
        CL_MEM_OBJECT_IMAGE1D_BUFFER => &["CL_DEVICE_IMAGE_MAX_BUFFER_SIZE"],
        CL_MEM_OBJECT_IMAGE1D_ARRAY => &[WIDTH_2D, ARRAY_SIZE],
        CL_MEM_OBJECT_IMAGE2D => &[WIDTH_2D, HEIGHT_2D],
        CL_MEM_OBJECT_IMAGE2D_ARRAY => &[WIDTH_2D, HEIGHT_2D, ARRAY_SIZE],
        CL_MEM_OBJECT_IMAGE3D => {
            &["CL_DEVICE_IMAGE3D_MAX_WIDTH", "CL_DEVICE_IMAGE3D_MAX_HEIGHT", "CL_DEVICE_IMAGE3D_MAX_DEPTH"]
        }
        _ => return None,
    };
    let sides = &desc.region()[..queries.len()];
    for (query, &side) in queries.iter().zip(sides) {
        if let Some(limit) = subject.exceeded(query, side) {
            let allows = subject.allows(limit);
            let message = format!("an image of {} pixels is asked for; {allows} ({query})", shape(sides));
            return Some(Finding::new("image-too-large", message).hint("split it into tiles, or use a buffer"));
        }
    }
    None
}

pub fn format(subject: &Subject) -> Option<Finding> {
    let Image { format, desc, .. } = Image::of_call(subject.call)?;
    let access = subject.call.int(Param::flags) & (CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY);
    let of_type = subject.device.image_formats.iter().filter(|list| list.image_type == desc.image_type);
    let lists = of_type.filter(|list| list.flags == CL_MEM_READ_WRITE || list.flags == access);
    let listed: Vec<_> = lists.flat_map(|list| list.formats.chunks_exact(2)).collect();
    let is_listed = |order: u32| listed.contains(&[order, format.channel_type].as_slice());
    let seems_supported = listed.is_empty() || is_listed(format.order);
    if seems_supported && subject.refusal != Some(CL_IMAGE_FORMAT_NOT_SUPPORTED) {
        return None;
    }
    let name = |constant: u32| Names::Constant.spell(constant.into());
    let order = name(format.order);
    let channel_type = name(format.channel_type);
    let message = format!("an image has the format {order}, {channel_type}, {}", subject.lacks());
    let fallback = if format.order != CL_R && format.channels() == Some(1) && is_listed(CL_R) {
        format!("CL_R, {channel_type}")
    } else if format.order != CL_RGBA && is_listed(CL_RGBA) {
        format!("CL_RGBA, {channel_type}")
    } else {
        "CL_RGBA".into()
    };
    let hint = format!("ask clGetSupportedImageFormats first, and fall back on {fallback}");
    Some(Finding::new("image-format-unsupported", message).hint(hint))
}
