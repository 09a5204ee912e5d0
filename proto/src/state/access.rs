//! Which memory a call reads and writes.

use std::ops::Range;

use opencl_sys::*;

use super::{Kernel, State};
use crate::rect::Rect;
use crate::schema::data::Kind as DataKind;
use crate::{Api, Call, Id, Kind, Param};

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
    fn access(&self, object: Id, rect: Option<Rect>, writes: bool) -> Option<Access> {
        let mem = self.mem(object)?;
        let (start, end) = rect.map_or((0, mem.size), |rect| (rect.offset.min(mem.size), rect.end().min(mem.size)));
        let range = mem.root_offset.saturating_add(start)..mem.root_offset.saturating_add(end);
        let exact = rect.is_some_and(|rect| rect.is_contiguous());
        Some(Access { object, root: mem.root, range, reads: !writes, writes, exact, argument: None })
    }

    /// The bytes of `object` that one side of a transfer touches: `""`, `source_` or `destination_`.
    /// An image's count as if its pixels were packed, and have no known place above mip level 0.
    pub fn extent(&self, call: &Call, object: Id, side: &str) -> Option<Rect> {
        let get = |name: &str| if side.is_empty() { call.get(name) } else { call.get(&format!("{side}{name}")) };
        let region = call.get(Param::region).triple();
        if let Some(image) = self.mem(object)?.image {
            if image.desc.mip_level(get("origin").numbers()) != 0 {
                return None;
            }
            let [width, height, _] = image.desc.region();
            let [x, y, z] = get("origin").triple();
            let bytes = |pixels: u64| pixels.checked_mul(image.pixel_size);
            let pitch = bytes(width)?;
            return Rect::new(
                [bytes(x)?, y, z],
                [bytes(region[0])?, region[1], region[2]],
                pitch,
                pitch.checked_mul(height)?,
            );
        }
        match call.uses().find_map(|other| self.mem(other)?.image) {
            Some(image) => Some(Rect::linear(get("offset").number(), image.host_rect(region, 0, 0)?.packed_size())),
            None if call.get(Param::region).is_null() => {
                Some(Rect::linear(get("offset").number(), call.int(Param::size)))
            }
            None => Rect::of_side(call, side.strip_suffix('_').unwrap_or("buffer")),
        }
    }

    /// The rows of host memory that a read or a write names, counted from its pointer.
    pub fn host_rect(&self, call: &Call) -> Option<Rect> {
        match self.mem(call.id(Param::mem)).and_then(|mem| mem.image) {
            _ if call.get(Param::region).is_null() => Some(Rect::linear(0, call.int(Param::size))),
            _ if call.api().position(Param::host_origin).is_some() => Rect::of_side(call, "host"),
            image => image?.host_rect(
                call.get(Param::region).triple(),
                call.int(Param::row_pitch),
                call.int(Param::slice_pitch),
            ),
        }
    }

    /// What a launch of `kernel` may touch, as far as declarations and flags tell.
    pub fn kernel_accesses(&self, kernel: &Kernel) -> Vec<Access> {
        let direct = kernel.set_arguments().filter_map(|(index, argument)| Some((argument.memory()?, Some(index))));
        let all = kernel
            .reaches_all
            .then(|| self.objects().filter(|(id, object)| id.is(Kind::Allocation) && object.is_alive()));
        let indirect = kernel.indirect.iter().copied().chain(all.into_iter().flatten().map(|(id, _)| id));
        let access = |(object, argument): (Id, Option<usize>)| {
            let flags = self.mem(object)?.flags;
            let declared = argument.and_then(|index| kernel.parameter(index));
            let writes = flags & CL_MEM_READ_ONLY == 0 && declared.is_none_or(|parameter| parameter.is_writable());
            let reads = declared.is_none_or(|parameter| parameter.access_qualifier != CL_KERNEL_ARG_ACCESS_WRITE_ONLY);
            Some(Access { reads, argument, ..self.access(object, None, writes)? })
        };
        direct.chain(indirect.map(|id| (id, None))).filter_map(access).collect()
    }

    /// What the call's command touches on the device, and the host's stores that the call brings.
    /// Ask before the call is applied. Creating an object is no access.
    pub fn accesses(&self, call: &Call) -> Vec<Access> {
        if !call.api().is_command() && call.data.is_empty() {
            return Vec::new();
        }
        let stores =
            call.data.iter().filter(|data| data.kind() == DataKind::Store && !Id(data.object).is(Kind::Mapping));
        let stored = stores.filter_map(|data| {
            let whole = data.spans.is_empty().then(|| Rect::linear(data.offset, data.payload().size));
            self.access(Id(data.object), whole, true)
        });
        let command =
            if call.api().is_command() { self.command_accesses(call, self.kernel_of(call)) } else { Vec::new() };
        stored.chain(command).collect()
    }

    fn command_accesses(&self, call: &Call, kernel: Option<&Kernel>) -> Vec<Access> {
        use Api::*;
        let side = |name: &str, side: &str, writes: bool| match call.get(name).pointer() {
            Some(pointer) => {
                self.access(pointer.object, Some(Rect::linear(pointer.offset, call.int(Param::size))), writes)
            }
            None => self.access(call.id(name), self.extent(call, call.id(name), side), writes),
        };
        if let Some(kernel) = kernel {
            return self.kernel_accesses(kernel);
        }
        let single = match call.api() {
            clEnqueueCommandBufferKHR => {
                let recorded =
                    self.commands(call.id(Param::commands)).into_iter().flat_map(|commands| &commands.recorded);
                return recorded.flat_map(|(call, kernel)| self.command_accesses(call, kernel.as_ref())).collect();
            }
            clEnqueueReadBuffer | clEnqueueReadBufferRect | clEnqueueReadImage => side("mem", "", false),
            clEnqueueWriteBuffer
            | clEnqueueWriteBufferRect
            | clEnqueueWriteImage
            | clEnqueueFillBuffer
            | clEnqueueFillImage
            | clCommandFillBufferKHR
            | clCommandFillImageKHR => side("mem", "", true),
            clEnqueueSVMMemFill | clEnqueueMemFillINTEL | clEnqueueMemsetINTEL | clCommandSVMMemFillKHR => {
                side("pointer", "", true)
            }
            clEnqueueMapBuffer | clEnqueueMapImage | clEnqueueSVMMap if call.int(Param::flags) & CL_MAP_READ != 0 => {
                side("mem", "", false).or_else(|| side("pointer", "", false))
            }
            clEnqueueUnmapMemObject | clEnqueueSVMUnmap => self.unmap_access(call),
            _ => {
                let source = side("source", "source_", false);
                let destination = side("destination", "destination_", true);
                return source.into_iter().chain(destination).collect();
            }
        };
        single.into_iter().collect()
    }

    fn unmap_access(&self, call: &Call) -> Option<Access> {
        let mapping =
            self.mapping(call.get(Param::mapping).pointer()?.object).filter(|mapping| mapping.is_writable())?;
        let mem = self.mem(mapping.mem)?;
        let rect =
            (mem.image.is_none() || mapping.size == mem.size).then(|| Rect::linear(mapping.offset, mapping.size));
        let access = self.access(mapping.mem, rect, true)?;
        let stored_all =
            call.data.iter().any(|data| data.kind() == DataKind::Store && data.payload().size == mapping.size);
        Some(Access { exact: access.exact && stored_all, ..access })
    }
}
