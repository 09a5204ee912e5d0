//! Rules on one access of a command: against a buffer's flags, past its end, or while it is mapped.

use cltrace_proto::api::Names;
use cltrace_proto::cl::*;
use cltrace_proto::{Id, Param, text};

use super::subject::Subject;
use super::touch::{Touch, argument_offset, items};
use crate::Finding;

pub const RULES: [fn(&Subject, &Touch) -> Option<Finding>; 3] = [out_of_bounds, against_flags, while_mapped];

/// ``kernel `k` writes buffer 2 through argument 0 (`…`)``.
pub fn describe(s: &Subject, touch: &Touch, writes: bool) -> String {
    let through = touch.access.argument.map(|index| format!(" through {}", s.argument(index))).unwrap_or_default();
    let is_sure = if writes { touch.surely_writes } else { touch.surely_reads };
    let verb = ["may read", "reads", "may write", "writes"][2 * usize::from(writes) + usize::from(is_sure)];
    let object = s.state.describe(touch.access.object);
    format!("{} {verb} {object}{through}", s.actor())
}

/// Places a finding at the call, the argument and the line of an access.
pub fn place(found: Finding, s: &Subject, touch: &Touch, writes: bool) -> Finding {
    let line = touch.sure_use(writes).and_then(|sure| s.line(sure.place));
    found.at(s.call, s.state).of_argument(touch.access.argument).quoting(line)
}

fn against_flags(s: &Subject, touch: &Touch) -> Option<Finding> {
    let flags = s.state.mem(touch.access.object).filter(|_| touch.parameter.is_some())?.flags;
    let broken = [(true, touch.surely_writes, CL_MEM_READ_ONLY), (false, touch.surely_reads, CL_MEM_WRITE_ONLY)];
    let (writes, _, flag) = broken.into_iter().find(|&(_, does, flag)| does && flags & flag != 0)?;
    let message = format!("{}, but it was created with {}", describe(s, touch, writes), Names::MemFlags.spell(flag));
    Some(place(
        Finding::new("access-against-flags", message).hint("create it with CL_MEM_READ_WRITE"),
        s,
        touch,
        writes,
    ))
}

fn while_mapped(s: &Subject, touch: &Touch) -> Option<Finding> {
    let state = s.state;
    let access = &touch.access;
    let mem = state
        .mem(access.object)
        .filter(|_| s.call.get(Param::mapping).is_null() && s.call.get(Param::flags).is_null())?;
    let root = state.mem(access.root).filter(|root| !root.is_shared())?;
    let is_used = touch.surely_reads || (access.argument.is_some() && (access.reads || access.writes));
    let is_in_the_way = |id: &&Id| {
        let Some((mapping, mapped)) = state.mapping(**id).and_then(|m| Some((m, state.mem(m.mem)?))) else {
            return false;
        };
        let start = mapped.root_offset.saturating_add(mapping.offset);
        let overlaps = start < access.range.end && access.range.start < start.saturating_add(mapping.size);
        (overlaps || mapped.image.is_some()) && (touch.surely_writes || (is_used && mapping.is_writable()))
    };
    let id = *mem.mappings.iter().chain(&root.mappings).take(64).find(is_in_the_way)?;
    let call = state.object(id)?.created_by;
    let purpose = if state.mapping(id)?.is_writable() { "writing" } else { "reading" };
    let message =
        format!("{} while it is still mapped for {purpose} by call {call}", describe(s, touch, touch.surely_writes));
    let hint = "unmap it before this command, and map it again after; a mapping may be a copy";
    Some(place(Finding::new("used-while-mapped", message).hint(hint), s, touch, touch.surely_writes))
}

/// Only where every work-item takes the element of its own number, with no condition.
fn out_of_bounds(s: &Subject, touch: &Touch) -> Option<Finding> {
    let writes = [true, false].into_iter().find(|&w| touch.sure_use(w).is_some_and(|sure| sure.by_every_item))?;
    let parameter = touch.parameter?;
    let index = touch.access.argument?;
    let items = items(s)?;
    let layout = parameter.layout?;
    let mem = s.state.mem(touch.access.object)?;
    let room = mem.size.saturating_sub(argument_offset(s, index)).div_ceil(layout.size);
    let outside = items.end.checked_sub(room.max(items.start)).filter(|&count| count > 0)?;
    let message = format!(
        "{} out of bounds: its {} hold {room} elements of {}, and {} at indexes up to {} lie past the end",
        describe(s, touch, writes),
        text::size(mem.size),
        text::count(layout.size, "byte"),
        text::count(outside, "work-item"),
        items.end - 1,
    );
    let element = text::line(parameter.declared.type_name.trim_end_matches('*').as_bytes());
    let hint = match mem.size.checked_div(items.end).filter(|each| each * items.end == mem.size) {
        Some(each) if layout.has_triple => format!(
            "the host seems to take `{element}` for {each} bytes, but a vector of three has the size and alignment \
             of four; use cl_float3 and its kin on the host"
        ),
        Some(each) => {
            format!("the buffer has {each} bytes for each work-item; size it for `{element}`, or launch fewer")
        }
        None => format!("return early where `get_global_id(0) >= {room}`, or make the buffer larger"),
    };
    let kind = if writes { "out-of-bounds-write" } else { "out-of-bounds-read" };
    Some(place(Finding::new(kind, message).hint(hint), s, touch, writes))
}
