//! How an image loses its end: whole rows, layers or slices along its slowest dimension.
//!
//! Pixels are packed in a trace, so the data of what is left is the beginning of each payload.

use cltrace_proto::image::{Image, ImageDesc};
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Id, Param, Value};

fn slowest(image: &Image) -> usize {
    image.desc.region().iter().rposition(|&side| side > 1).unwrap_or(0)
}

/// The bytes of one step along the slowest dimension; `None` where the image cannot be cut.
pub fn granule(image: &Image) -> Option<u64> {
    let granule = image.packed_size().checked_div(image.desc.region()[slowest(image)])?;
    let can_be_cut = granule > 0 && image.desc.mip_levels <= 1 && image.desc.memory.is_null();
    if can_be_cut { Some(granule) } else { None }
}

/// Whether the call reads or writes all of an image.
pub fn moves_whole(state: &State, call: &Call) -> bool {
    let image = state.mem(call.id(Param::mem)).and_then(|mem| mem.image);
    matches!(call.api(), Api::clEnqueueReadImage | Api::clEnqueueWriteImage)
        && image.is_some_and(|image| image.desc.region() == call.get(Param::region).triple())
}

/// Where the call creates or moves the image `id`, makes it do so for `size` bytes of pixels.
pub fn shorten(state: &State, call: &mut Call, id: Id, size: u64) -> Option<()> {
    let image = if call.id(Param::mem) == id {
        state.mem(id)?.image?
    } else if call.result == id.0 {
        Image::of_call(call)?
    } else {
        return None;
    };
    let old = image.desc;
    let axis = slowest(&image);
    let length = size / granule(&image)?;
    // Which field is which side depends on the image's type.
    let choices = [
        ImageDesc { width: length, ..old },
        ImageDesc { height: length, ..old },
        ImageDesc { depth: length, ..old },
        ImageDesc { array_size: length, ..old },
    ];
    let new = choices.into_iter().find(|choice| choice.region()[axis] == length)?;
    call.set(Param::region, Value::of_numbers(new.region()));
    call.set(Param::desc, Value::of_numbers(new.to_numbers()));
    for (param, side) in [(Param::width, new.width), (Param::height, new.height), (Param::depth, new.depth)] {
        call.set(param, Value::of_number(side));
    }
    Some(())
}
