//! Rules on the sizes and formats of images.

use cltrace_proto::Param;
use cltrace_proto::api::Names;
use cltrace_proto::cl::*;
use cltrace_proto::image::Image;

use super::subject::{Subject, shape};
use crate::Finding;

pub fn size(s: &Subject) -> Option<Finding> {
    let desc = Image::of_call(s.call)?.desc;
    let queries: &[&str] = match desc.image_type {
        CL_MEM_OBJECT_IMAGE1D => &["2D_MAX_WIDTH"],
        CL_MEM_OBJECT_IMAGE1D_BUFFER => &["_MAX_BUFFER_SIZE"],
        CL_MEM_OBJECT_IMAGE1D_ARRAY => &["2D_MAX_WIDTH", "_MAX_ARRAY_SIZE"],
        CL_MEM_OBJECT_IMAGE2D => &["2D_MAX_WIDTH", "2D_MAX_HEIGHT"],
        CL_MEM_OBJECT_IMAGE2D_ARRAY => &["2D_MAX_WIDTH", "2D_MAX_HEIGHT", "_MAX_ARRAY_SIZE"],
        CL_MEM_OBJECT_IMAGE3D => &["3D_MAX_WIDTH", "3D_MAX_HEIGHT", "3D_MAX_DEPTH"],
        _ => return None,
    };
    let sides = &desc.region()[..queries.len()];
    let mut named = queries.iter().map(|query| format!("CL_DEVICE_IMAGE{query}")).zip(sides);
    let (limit, query) = named.find_map(|(query, &side)| Some((s.exceeded(&query, side)?, query)))?;
    let message = format!("an image of {} pixels is asked for; {} ({query})", shape(sides), s.allows(limit));
    Some(Finding::new("image-too-large", message).hint("split it into tiles, or use a buffer"))
}

pub fn format(s: &Subject) -> Option<Finding> {
    let Image { format, desc, .. } = Image::of_call(s.call)?;
    let access = s.call.int(Param::flags) & (CL_MEM_READ_ONLY | CL_MEM_WRITE_ONLY);
    let of_type = s.device.image_formats.iter().filter(|list| list.image_type == desc.image_type);
    let lists = of_type.filter(|list| list.flags == CL_MEM_READ_WRITE || list.flags == access);
    let listed: Vec<_> = lists.flat_map(|list| list.formats.chunks_exact(2)).collect();
    let is_listed = listed.is_empty() || listed.contains(&&[format.order, format.channel_type][..]);
    if is_listed && s.refusal != Some(CL_IMAGE_FORMAT_NOT_SUPPORTED) {
        return None;
    }
    let name = |constant: u32| Names::Constant.spell(constant.into());
    let order = name(format.order);
    let channel_type = name(format.channel_type);
    let message = format!("an image has the format {order}, {channel_type}, {}", s.lacks());
    let fits = |order: &u32| (*order != CL_R || format.channels() == Some(1)) && *order != format.order;
    let other = [CL_R, CL_RGBA].into_iter().filter(fits).find(|&o| listed.contains(&&[o, format.channel_type][..]));
    let other = other.map_or("CL_RGBA".into(), |order| format!("{}, {channel_type}", name(order)));
    let hint = format!("ask clGetSupportedImageFormats first, and fall back on {other}");
    Some(Finding::new("image-format-unsupported", message).hint(hint))
}
