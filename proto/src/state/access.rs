//! Which memory a call reads and writes.

use std::ops::Range;

use opencl_sys::*;

use super::{Kernel, State};
use crate::api::Action;
use crate::image::Image;
use crate::rect::{Rect, Side};
use crate::schema::data::Kind as DataKind;
use crate::{Api, Call, Id, Kind, Param, Value};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Access {
    /// The memory object or allocation that the call names.
    pub object: Id,
    /// The one that owns the memory, and the bytes of it that may be touched.
    pub root: Id,
    pub range: Range<u64>,
    pub reads: bool,
    pub writes: bool,
    /// Every byte of the range is touched. Never so for a kernel, which may use any part or none.
    pub exact: bool,
    /// For a launch: the argument's index, unless the memory is reached through a stored pointer.
    pub argument: Option<usize>,
}

impl Access {
    pub fn overlaps(&self, other: &Self) -> bool {
        self.root == other.root && self.range.start < other.range.end && other.range.start < self.range.end
    }
}

impl State {
    /// What the call's command touches on the device, and the host's stores that the call brings.
    /// Ask before the call is applied. Creating an object is no access.
    pub fn accesses(&self, call: &Call) -> Vec<Access> {
        let mut accesses = Vec::new();
        for data in &call.data {
            let object = Id(data.object);
            // A store into a mapping reaches the device with the unmap, and counts there.
            if data.kind() != DataKind::Store || object.is(Kind::Mapping) {
                continue;
            }
            let rect = if data.spans.is_empty() { Some(Rect::linear(data.offset, data.payload().size)) } else { None };
            accesses.extend(self.access(object, rect, true));
        }
        if call.api().is_command() {
            accesses.extend(self.command_accesses(call, self.kernel_of(call)));
        }
        accesses
    }

    /// What a launch of `kernel` may touch, as far as declarations and flags tell.
    pub fn kernel_accesses(&self, kernel: &Kernel) -> Vec<Access> {
        let mut accesses = Vec::new();
        for (index, argument) in kernel.set_arguments() {
            if let Some(object) = argument.memory() {
                accesses.extend(self.kernel_access(kernel, object, Some(index)));
            }
        }
        for &allocation in &kernel.indirect {
            accesses.extend(self.kernel_access(kernel, allocation, None));
        }
        if kernel.reaches_all {
            for (id, object) in self.objects() {
                if id.is(Kind::Allocation) && object.is_alive() {
                    accesses.extend(self.kernel_access(kernel, id, None));
                }
            }
        }
        accesses
    }

    /// The bytes that a transfer, fill or map touches of the memory object in `param`: `mem`, `source` or
    /// `destination`. An image's count as if its pixels were packed, and have no known place above mip level 0.
    pub fn extent_of(&self, call: &Call, param: Param) -> Option<Rect> {
        self.object_extent(call, call.id(param), param)
    }

    /// [`Self::extent_of`], for a side by the prefix of its parameters: `""`, `source_` or `destination_`.
    pub fn extent(&self, call: &Call, object: Id, side: &str) -> Option<Rect> {
        let param = match side {
            "source_" => Param::source,
            "destination_" => Param::destination,
            _ => Param::mem,
        };
        self.object_extent(call, object, param)
    }

    fn object_extent(&self, call: &Call, object: Id, param: Param) -> Option<Rect> {
        let (side, offset_param, origin_param) = match param {
            Param::source => (Side::Source, Param::source_offset, Param::source_origin),
            Param::destination => (Side::Destination, Param::destination_offset, Param::destination_origin),
            _ => (Side::Mem, Param::offset, Param::origin),
        };
        let region = call.get(Param::region);
        if let Some(image) = self.mem(object)?.image {
            return image_extent(&image, call.get(origin_param), region.triple());
        }
        // A buffer that is copied to or from an image holds the pixels packed.
        if let Some(image) = call.uses().find_map(|other| self.mem(other)?.image) {
            let size = image.host_rect(region.triple(), 0, 0)?.packed_size();
            return Some(Rect::linear(call.int(offset_param), size));
        }
        if region.is_null() {
            return Some(Rect::linear(call.int(offset_param), call.int(Param::size)));
        }
        Rect::on_side(call, side)
    }

    /// Without a `rect`, any part of the object may be touched.
    fn access(&self, object: Id, rect: Option<Rect>, writes: bool) -> Option<Access> {
        let mem = self.mem(object)?;
        let start = rect.map_or(0, |rect| rect.offset.min(mem.size));
        let end = rect.map_or(mem.size, |rect| rect.end().min(mem.size));
        let range = mem.root_offset.saturating_add(start)..mem.root_offset.saturating_add(end);
        let exact = rect.is_some_and(|rect| rect.is_contiguous());
        Some(Access { object, root: mem.root, range, reads: !writes, writes, exact, argument: None })
    }

    fn kernel_access(&self, kernel: &Kernel, object: Id, argument: Option<usize>) -> Option<Access> {
        let is_read_only = self.mem(object)?.flags & CL_MEM_READ_ONLY != 0;
        let declared = argument.and_then(|index| kernel.parameter(index));
        let writes = !is_read_only && declared.is_none_or(|parameter| parameter.is_writable());
        let reads = declared.is_none_or(|parameter| parameter.access_qualifier != CL_KERNEL_ARG_ACCESS_WRITE_ONLY);
        Some(Access { reads, argument, ..self.access(object, None, writes)? })
    }

    /// The access to the memory object or allocation in one parameter. Host memory gives none.
    fn parameter_access(&self, call: &Call, param: Param, writes: bool) -> Option<Access> {
        if let Some(pointer) = call.get(param).pointer() {
            let rect = Rect::linear(pointer.offset, call.int(Param::size));
            return self.access(pointer.object, Some(rect), writes);
        }
        self.access(call.id(param), self.extent_of(call, param), writes)
    }

    fn command_accesses(&self, call: &Call, kernel: Option<&Kernel>) -> Vec<Access> {
        if let Some(kernel) = kernel {
            return self.kernel_accesses(kernel);
        }
        let api = call.api();
        let mut accesses = Vec::new();
        match api.action() {
            Action::Map if call.int(Param::flags) & CL_MAP_READ != 0 => {
                let mapped = if api == Api::clEnqueueSVMMap { Param::pointer } else { Param::mem };
                accesses.extend(self.parameter_access(call, mapped, false));
            }
            Action::Unmap => accesses.extend(self.unmap_access(call)),
            _ if api == Api::clEnqueueNativeKernel => {
                for mem in call.uses().filter(|id| id.is(Kind::Mem)) {
                    accesses.extend(self.access(mem, None, true).map(|access| Access { reads: true, ..access }));
                }
            }
            _ if api == Api::clEnqueueCommandBufferKHR => {
                let Some(commands) = self.commands(call.id(Param::commands)) else { return accesses };
                for (command, kernel) in &commands.recorded {
                    accesses.extend(self.command_accesses(command, kernel.as_ref()));
                }
            }
            _ => {
                for (marked, writes) in [(api.reads(), false), (api.writes(), true)] {
                    // The host side of a read or a write does not count, even where it lies in an allocation.
                    if let Some(param) = marked
                        && param != Param::host
                    {
                        accesses.extend(self.parameter_access(call, param, writes));
                    }
                }
            }
        }
        accesses
    }

    fn unmap_access(&self, call: &Call) -> Option<Access> {
        let mapping = self.mapping(call.get(Param::mapping).pointer()?.object)?;
        if !mapping.is_writable() {
            return None;
        }
        let mem = self.mem(mapping.mem)?;
        let is_part_of_image = mem.image.is_some() && mapping.size != mem.size;
        let rect = if is_part_of_image { None } else { Some(Rect::linear(mapping.offset, mapping.size)) };
        let access = self.access(mapping.mem, rect, true)?;
        let stored_all =
            call.data.iter().any(|data| data.kind() == DataKind::Store && data.payload().size == mapping.size);
        Some(Access { exact: access.exact && stored_all, ..access })
    }
}

fn image_extent(image: &Image, origin: &Value, region: [u64; 3]) -> Option<Rect> {
    if image.desc.mip_level(origin.numbers()) != 0 {
        return None;
    }
    let bytes = |pixels: u64| pixels.checked_mul(image.pixel_size);
    let [width, height, _] = image.desc.region();
    let row_pitch = bytes(width)?;
    let slice_pitch = row_pitch.checked_mul(height)?;
    let [x, y, z] = origin.triple();
    let [columns, rows, slices] = region;
    Rect::new([bytes(x)?, y, z], [bytes(columns)?, rows, slices], row_pitch, slice_pitch)
}
