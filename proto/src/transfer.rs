//! The host side of a call that moves memory. Capture, replay and the C export all take it from here,
//! so they agree on which bytes a call touches.

use crate::api::{Action, Role};
use crate::image::Image;
use crate::rect::{Rect, Side};
use crate::schema::Payload;
use crate::schema::data::Kind as DataKind;
use crate::state::State;
use crate::{Api, Call, Data, Id, Param, Pointer, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The call reads the host's memory: a write, or the first contents of a buffer or image.
    FromHost,
    /// The call fills the host's memory.
    ToHost,
}

/// One pointer through which a call reads or fills host memory. An SVM or USM copy has one in each
/// direction, since either of its ends may be host memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transfer {
    pub param: Param,
    pub direction: Direction,
    /// The bytes, counted from the pointer. `None` where the arguments describe no possible memory, or
    /// an image's pixel size is unknown.
    pub rect: Option<Rect>,
}

impl Api {
    /// The parameter through which it moves host memory in that direction. A fill or a recorded
    /// command has none: its pointers must lead into an allocation.
    pub fn host_pointer(self, direction: Direction) -> Option<Param> {
        if !matches!(self.action(), Action::Transfer | Action::Create) {
            return None;
        }
        let param = match direction {
            Direction::FromHost => self.reads()?,
            Direction::ToHost => self.writes()?,
        };
        let role = self.parameters()[self.position(param)?].role;
        if role == Role::Pointer { Some(param) } else { None }
    }
}

impl Transfer {
    /// `None` where the function moves no host memory in that direction, or its pointer is NULL.
    pub fn of_call(call: &Call, direction: Direction, state: &State) -> Option<Self> {
        let param = call.api().host_pointer(direction)?;
        if call.get(param).is_null() {
            return None;
        }
        Some(Self { param, direction, rect: state.host_rect(call) })
    }
}

impl State {
    /// A blocking read of a whole memory object or allocation, or with `contents` a write. A pipe has neither.
    pub fn whole_transfer(&self, object: Id, queue: Id, contents: Option<Payload>) -> Option<Call> {
        let mem = self.mem(object)?;
        let is_write = contents.is_some();
        let api = match mem.noun() {
            "buffer" if is_write => Api::clEnqueueWriteBuffer,
            "buffer" => Api::clEnqueueReadBuffer,
            "image" if is_write => Api::clEnqueueWriteImage,
            "image" => Api::clEnqueueReadImage,
            "allocation" if mem.made_with == Api::clSVMAlloc => Api::clEnqueueSVMMemcpy,
            "allocation" => Api::clEnqueueMemcpyINTEL,
            _ => return None,
        };
        let (device_side, host_side) =
            if is_write { (Param::destination, Param::source) } else { (Param::source, Param::destination) };
        let host_memory = Value::of_pointers([Pointer::default()]);
        let arguments = [
            (Param::queue, Value::of_object(queue)),
            (Param::mem, Value::of_object(object)),
            (Param::blocking, Value::of_number(1)),
            (Param::size, Value::of_number(mem.size)),
            (Param::origin, Value::of_numbers([0; 3])),
            (Param::region, Value::of_numbers(mem.image.unwrap_or_default().desc.region())),
            (Param::host, host_memory.clone()),
            (host_side, host_memory),
            (device_side, Value::of_pointers([Pointer { object, offset: 0 }])),
        ];
        let data = match contents {
            Some(payload) => Data::new(DataKind::Input, object, 0, payload),
            None => Data::new(DataKind::Output, object, 0, Payload { size: mem.size, ..Payload::default() }),
        };
        Some(Call { data: vec![data], ..Call::with(api, arguments) })
    }

    /// The rows of host memory that a transfer, a map or a new memory object names, counted from its pointer.
    pub fn host_rect(&self, call: &Call) -> Option<Rect> {
        if let Some(new_image) = Image::of_call(call) {
            return new_image.creation_rect();
        }
        let region = call.get(Param::region);
        if region.is_null() {
            return Some(Rect::linear(0, call.int(Param::size)));
        }
        if call.api().position(Param::host_origin).is_some() {
            return Rect::on_side(call, Side::Host);
        }
        let image = self.mem(call.id(Param::mem))?.image?;
        image.host_rect(region.triple(), call.int(Param::row_pitch), call.int(Param::slice_pitch))
    }
}
