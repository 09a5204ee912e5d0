//! Rules on one access of a command: against a buffer's flags, past its end, while it is mapped, or with
//! elements of another size than the host's.

use cltrace_proto::api::Names;
use cltrace_proto::cl::*;
use cltrace_proto::state::State;
use cltrace_proto::{Id, Param, text};

use super::report::Rank;
use super::subject::Subject;
use super::touch::{Direction, Touch, argument_offset, items};
use crate::Finding;
use crate::source::builtin;

/// How many open mappings of one buffer are looked at.
pub const MAX_MAPPINGS: usize = 64;

type AccessRule = fn(&Subject, &Touch) -> Option<Finding>;

pub const RULES: [(Rank, AccessRule); 4] = [
    (Rank::Fault, out_of_bounds),
    // Few drivers act on a buffer's flags, so any other fault is the likelier cause.
    (Rank::Tolerated, against_flags),
    (Rank::Fault, while_mapped),
    // The buffer may only be larger than it has to be.
    (Rank::Note, struct_size),
];

/// ``kernel `k` writes buffer 2 through argument 0 (`…`)``.
pub fn describe(subject: &Subject, touch: &Touch, direction: Direction) -> String {
    let verb = direction.verb(touch.is_sure(direction));
    let object = subject.state.describe(touch.access.object);
    match touch.access.argument {
        Some(index) => format!("{} {verb} {object} through {}", subject.actor(), subject.argument(index)),
        None => format!("{} {verb} {object}", subject.actor()),
    }
}

/// Places a finding at the call, the argument and the line of an access.
pub fn place(finding: Finding, subject: &Subject, touch: &Touch, direction: Direction) -> Finding {
    let line = touch.sure_use(direction).and_then(|sure| subject.line(sure.place));
    finding.at(subject.call, subject.state).of_argument(touch.access.argument).quoting(line)
}

/// The flags bind only kernels: a transfer may write a read-only buffer.
fn against_flags(subject: &Subject, touch: &Touch) -> Option<Finding> {
    touch.parameter?;
    let flags = subject.state.mem(touch.access.object)?.flags;
    let (direction, flag) = if touch.surely_writes && flags & CL_MEM_READ_ONLY != 0 {
        (Direction::Write, CL_MEM_READ_ONLY)
    } else if touch.surely_reads && flags & CL_MEM_WRITE_ONLY != 0 {
        (Direction::Read, CL_MEM_WRITE_ONLY)
    } else {
        return None;
    };
    let what = describe(subject, touch, direction);
    let message = format!("{what}, but it was created with {}", Names::MemFlags.spell(flag));
    let finding = Finding::new("access-against-flags", message).hint("create it with CL_MEM_READ_WRITE");
    Some(place(finding, subject, touch, direction))
}

fn while_mapped(subject: &Subject, touch: &Touch) -> Option<Finding> {
    let state = subject.state;
    let is_map_or_unmap = !subject.call.get(Param::flags).is_null() || !subject.call.get(Param::mapping).is_null();
    let mem = state.mem(touch.access.object)?;
    let root = state.mem(touch.access.root)?;
    if is_map_or_unmap || root.is_shared() {
        return None;
    }
    let mut mappings = mem.mappings.iter().chain(&root.mappings).take(MAX_MAPPINGS);
    let id = *mappings.find(|&&id| conflicts_with_mapping(state, touch, id))?;
    let call = state.object(id)?.created_by;
    let purpose = if state.mapping(id)?.is_writable() { "writing" } else { "reading" };
    let direction = if touch.surely_writes { Direction::Write } else { Direction::Read };
    let what = describe(subject, touch, direction);
    let message = format!("{what} while it is still mapped for {purpose} by call {call}");
    let hint = "unmap it before this command, and map it again after; a mapping may be a copy";
    Some(place(Finding::new("used-while-mapped", message).hint(hint), subject, touch, direction))
}

/// The device may read what is mapped for reading, and nothing else that is mapped.
fn conflicts_with_mapping(state: &State, touch: &Touch, id: Id) -> bool {
    let Some(mapping) = state.mapping(id) else { return false };
    let Some(mapped) = state.mem(mapping.mem) else { return false };
    let access = &touch.access;
    let start = mapped.root_offset.saturating_add(mapping.offset);
    let end = start.saturating_add(mapping.size);
    // Where in an image a mapping lies is not tracked.
    let overlaps = mapped.image.is_some() || (start < access.range.end && access.range.start < end);
    let is_used = touch.surely_reads || (access.argument.is_some() && (access.reads || access.writes));
    overlaps && (touch.surely_writes || (is_used && mapping.is_writable()))
}

/// Only where every work-item takes the element of its own number, with no condition.
fn out_of_bounds(subject: &Subject, touch: &Touch) -> Option<Finding> {
    let is_by_every_item = |direction: &Direction| touch.sure_use(*direction).is_some_and(|sure| sure.by_every_item);
    let direction = [Direction::Write, Direction::Read].into_iter().find(is_by_every_item)?;
    let parameter = touch.parameter?;
    let index = touch.access.argument?;
    let items = items(subject)?;
    let layout = parameter.layout?;
    let mem = subject.state.mem(touch.access.object)?;
    let room = mem.size.saturating_sub(argument_offset(subject, index)).div_ceil(layout.size);
    let outside = items.end.saturating_sub(room.max(items.start));
    if outside == 0 {
        return None;
    }
    let message = format!(
        "{} out of bounds: its {} hold {room} elements of {}, and {} at indexes up to {} lie past the end",
        describe(subject, touch, direction),
        text::size(mem.size),
        text::count(layout.size, "byte"),
        text::count(outside, "work-item"),
        items.end - 1,
    );
    let element = text::line(parameter.declared.type_name.trim_end_matches('*').as_bytes());
    let bytes_per_item = mem.size / items.end;
    let hint = if !mem.size.is_multiple_of(items.end) {
        format!("return early where `get_global_id(0) >= {room}`, or make the buffer larger")
    } else if layout.has_triple {
        format!(
            "the host seems to take `{element}` for {bytes_per_item} bytes, but a vector of three has the size and \
             alignment of four; use cl_float3 and its kin on the host"
        )
    } else {
        format!("the buffer has {bytes_per_item} bytes for each work-item; size it for `{element}`, or launch fewer")
    };
    let kind = match direction {
        Direction::Read => "out-of-bounds-read",
        Direction::Write => "out-of-bounds-write",
    };
    Some(place(Finding::new(kind, message).hint(hint), subject, touch, direction))
}

/// Each work-item takes one struct. The buffer divides evenly among the work-items, but not into such structs.
fn struct_size(subject: &Subject, touch: &Touch) -> Option<Finding> {
    let parameter = touch.parameter?;
    let index = touch.access.argument?;
    let size = parameter.layout?.size;
    let element = parameter.declared.type_name.strip_suffix('*')?;
    if parameter.usage.strays || builtin(element).is_some() || !(touch.surely_reads || touch.surely_writes) {
        return None;
    }
    let items = items(subject)?;
    let bytes = subject.state.mem(touch.access.object)?.size;
    let is_whole_buffer = items.start == 0 && argument_offset(subject, index) == 0;
    if !is_whole_buffer || items.end < 2 || !bytes.is_multiple_of(items.end) || bytes.is_multiple_of(size) {
        return None;
    }
    let host_size = bytes / items.end;
    let is_near = host_size < size.saturating_mul(2) && size < host_size.saturating_mul(2);
    if !is_near || out_of_bounds(subject, touch).is_some() {
        return None;
    }
    let direction = if touch.surely_reads { Direction::Read } else { Direction::Write };
    let element = text::line(element.as_bytes());
    let message = format!(
        "{}: `{element}` has {size} bytes in the kernel, but seems to have {host_size} on the host",
        describe(subject, touch, direction)
    );
    let finding = Finding::new("struct-size-differs", message)
        .detail(format!("the buffer's {bytes} bytes are {} times {host_size}, and no multiple of {size}", items.end))
        .hint("give the host's struct the same members, with the cl_ types, and assert its size on both sides");
    Some(place(finding, subject, touch, direction))
}
