//! Rules on one memory in two roles of a command.

use cltrace_proto::cl::*;
use cltrace_proto::schema::KernelParameter;
use cltrace_proto::state::State;
use cltrace_proto::{Call, Id, Kind};
use rustc_hash::FxHashMap;

use super::access::{describe, place};
use super::report::{Rank, Report};
use super::subject::Subject;
use super::touch::{Cover, Direction, Touch};
use crate::Finding;

/// Every pair is looked at, so only this many of a command's accesses count.
const MAX_TOUCHES: usize = 64;

#[derive(Default)]
pub struct Aliases {
    /// Where the host memory of each `CL_MEM_USE_HOST_PTR` buffer starts. Older traces do not say.
    host_addresses: FxHashMap<Id, u64>,
}

/// Why two accesses of one command may not meet.
struct Reason {
    words: &'static str,
    hint: &'static str,
}

const RESTRICT: Reason = Reason {
    words: "`restrict` promises that no other pointer reaches those elements",
    hint: "drop `restrict`, or give the kernel two buffers",
};
const SAME_BUFFER: Reason = Reason {
    words: "the two objects share memory, which is defined only while both are just read",
    hint: "pass one object for both, with an offset if need be, or work on a copy",
};
const SAME_HOST_MEMORY: Reason = Reason {
    words: "the two were created on overlapping host memory (CL_MEM_USE_HOST_PTR)",
    hint: "create one buffer on that memory: a device may keep a copy for each",
};

impl Aliases {
    pub fn follow_objects(&mut self, call: &Call) {
        let id = Id(call.result);
        if id.is(Kind::Mem) && call.facts().host_address != 0 {
            self.host_addresses.insert(id, call.facts().host_address);
        }
    }

    pub fn forget_dead(&mut self, state: &State) {
        self.host_addresses.retain(|&id, _| state.is_alive(id));
    }

    pub fn command(&self, subject: &Subject, touches: &[Touch], report: &mut Report) {
        if subject.refusal.is_some() {
            return;
        }
        let touches = &touches[..touches.len().min(MAX_TOUCHES)];
        for written in touches.iter().filter(|touch| touch.surely_writes) {
            for other in touches {
                let is_used = other.surely_reads || other.surely_writes;
                if is_used
                    && !std::ptr::eq(written, other)
                    && let Some(reason) = self.reason(subject, written, other)
                {
                    // Most drivers give the intended result, so any other fault is the likelier cause.
                    report.add(Rank::Tolerated, aliased(subject, written, other, reason));
                    return;
                }
            }
        }
    }

    fn reason(&self, subject: &Subject, written: &Touch, other: &Touch) -> Option<Reason> {
        if written.access.root != other.access.root {
            return if self.share_host_memory(written, other) { Some(SAME_HOST_MEMORY) } else { None };
        }
        // A copy within one buffer has a rule of its own.
        if subject.kernel.is_none() || !written.access.overlaps(&other.access) {
            return None;
        }
        let objects = [written.access.object, other.access.object];
        if objects[0] != objects[1] && objects.iter().all(|object| object.is(Kind::Mem)) {
            return Some(SAME_BUFFER);
        }
        if (is_restrict(subject, written) || is_restrict(subject, other)) && reach_same_element(written, other) {
            return Some(RESTRICT);
        }
        None
    }

    fn share_host_memory(&self, first: &Touch, second: &Touch) -> bool {
        let on_host = |touch: &Touch| {
            let address = self.host_addresses.get(&touch.access.root)?;
            let range = &touch.access.range;
            Some(address.saturating_add(range.start)..address.saturating_add(range.end))
        };
        let Some(first) = on_host(first) else { return false };
        let Some(second) = on_host(second) else { return false };
        first.start < second.end && second.start < first.end
    }
}

fn is_restrict(subject: &Subject, touch: &Touch) -> bool {
    let restrict = u64::from(CL_KERNEL_ARG_TYPE_RESTRICT);
    let parameter = touch.access.argument.and_then(|index| declared(subject, index));
    parameter.is_some_and(|parameter| parameter.type_qualifier & restrict != 0)
}

/// For accesses whose ranges overlap. `restrict` allows one buffer for two pointers that keep to different parts of it.
fn reach_same_element(written: &Touch, other: &Touch) -> bool {
    if written.cover == Cover::Somewhere || other.cover == Cover::Somewhere {
        return false;
    }
    if written.cover == Cover::All && other.cover == Cover::All {
        return true;
    }
    // Under a condition, two accesses are made by the same work-items if they stand together.
    let write = written.sure_use(Direction::Write).map(|sure| sure.place);
    let read = other.sure_use(Direction::Read).map(|sure| sure.place);
    write == read && written.access.range == other.access.range
}

fn aliased(subject: &Subject, written: &Touch, other: &Touch, reason: Reason) -> Finding {
    let direction = if other.surely_reads { Direction::Read } else { Direction::Write };
    let mut second = format!("{} {}", direction.verb(true), subject.state.describe(other.access.object));
    if let Some(index) = other.access.argument {
        second += &format!(" through {}", subject.argument(index));
    }
    let first = describe(subject, written, Direction::Write);
    let message = format!("{first}, and {second}; {}", reason.words);
    place(Finding::new("aliased-arguments", message).hint(reason.hint), subject, written, Direction::Write)
}

/// The specification forbids passing it so, whatever the kernel then does.
pub fn image_in_two_roles(subject: &Subject) -> Option<Finding> {
    let mut images: Vec<(usize, Id, u32)> = Vec::new();
    for (index, argument) in subject.kernel?.set_arguments() {
        let Some(id) = argument.memory() else { continue };
        if subject.state.mem(id).is_none_or(|mem| mem.image.is_none()) {
            continue;
        }
        let Some(access) = declared(subject, index).and_then(image_access) else { continue };
        if let Some(&(first, ..)) = images.iter().find(|(_, image, other)| *image == id && *other != access) {
            let message = format!(
                "{} is given {} as both {} and {}, which is undefined",
                subject.actor(),
                subject.state.describe(id),
                subject.argument(first),
                subject.argument(index),
            );
            let hint = "write to a second image, or pass it once as `read_write` (OpenCL C 2.0)";
            return Some(Finding::new("image-read-and-written", message).hint(hint).of_argument(index));
        }
        images.push((index, id, access));
    }
    None
}

/// The driver's description of a parameter, or else the source's.
fn declared<'a>(subject: &Subject<'a>, index: usize) -> Option<&'a KernelParameter> {
    if let Some(parameter) = subject.kernel?.parameter(index) {
        return Some(parameter);
    }
    let signature = subject.signature().filter(|signature| signature.is_certain)?;
    Some(&signature.parameters.get(index)?.declared)
}

fn image_access(parameter: &KernelParameter) -> Option<u32> {
    let access = parameter.access_qualifier;
    let known = [CL_KERNEL_ARG_ACCESS_READ_ONLY, CL_KERNEL_ARG_ACCESS_WRITE_ONLY, CL_KERNEL_ARG_ACCESS_READ_WRITE];
    if known.contains(&access) { Some(access) } else { None }
}
