//! The memory that a command touches, with what the kernel's source adds to its declarations.

use std::ops::Range;

use cltrace_proto::Param;
use cltrace_proto::state::Access;

use super::subject::Subject;
use crate::source::{Parameter, Use};

/// How much of its range an access is known to cover.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cover {
    All,
    /// One element for each work-item, perhaps short of the last ones.
    FromStart,
    Somewhere,
}

pub struct Touch<'a> {
    /// Its `reads` and `writes` say what may happen.
    pub access: Access,
    pub cover: Cover,
    pub surely_reads: bool,
    pub surely_writes: bool,
    pub parameter: Option<&'a Parameter>,
}

impl Touch<'_> {
    /// The place in the source that surely makes such an access.
    pub fn sure_use(&self, direction: Direction) -> Option<Use> {
        let usage = &self.parameter?.usage;
        match direction {
            Direction::Read => usage.read,
            Direction::Write => usage.write,
        }
    }

    pub fn is_sure(&self, direction: Direction) -> bool {
        match direction {
            Direction::Read => self.surely_reads,
            Direction::Write => self.surely_writes,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Read,
    Write,
}

impl Direction {
    pub fn verb(self, is_sure: bool) -> &'static str {
        match self {
            Self::Read if is_sure => "reads",
            Self::Read => "may read",
            Self::Write if is_sure => "writes",
            Self::Write => "may write",
        }
    }
}

/// The elements that a launch's work-items have in dimension 0.
pub fn items(subject: &Subject) -> Option<Range<u64>> {
    let start = subject.call.get(Param::global_offset).triple()[0];
    let sizes = subject.call.get(Param::global_size).numbers();
    if sizes.contains(&0) {
        return None;
    }
    let end = start.checked_add(*sizes.first()?)?;
    Some(start..end)
}

/// Where in its memory object an argument points: SVM pointers may point into the middle.
pub fn argument_offset(subject: &Subject, index: usize) -> u64 {
    let argument = subject.kernel.and_then(|kernel| kernel.arguments.get(index)?.as_ref());
    argument.and_then(|argument| argument.value.pointer()).map_or(0, |pointer| pointer.offset)
}

pub fn touches<'a>(subject: &Subject<'a>) -> Vec<Touch<'a>> {
    let mut touches = Vec::new();
    if subject.call.get(Param::global_size).numbers().contains(&0) {
        return touches;
    }
    for access in subject.state.accesses(subject.call) {
        let touch = if let Some(index) = access.argument
            && let Some(signature) = subject.signature()
            && let Some(parameter) = signature.parameters.get(index)
        {
            of_parameter(subject, access, index, parameter)
        } else {
            without_source(subject, access)
        };
        if !touch.access.range.is_empty() {
            touches.push(touch);
        }
    }
    touches
}

/// A transfer does what its arguments say. A kernel or a command buffer may do less.
fn without_source<'a>(subject: &Subject, access: Access) -> Touch<'a> {
    let is_transfer = subject.kernel.is_none() && subject.call.id(Param::commands).is_null();
    Touch {
        cover: if access.exact { Cover::All } else { Cover::Somewhere },
        surely_reads: is_transfer && access.reads,
        surely_writes: is_transfer && access.writes,
        parameter: None,
        access,
    }
}

fn of_parameter<'a>(subject: &Subject, mut access: Access, index: usize, parameter: &'a Parameter) -> Touch<'a> {
    let usage = &parameter.usage;
    let mut cover = Cover::Somewhere;
    let read = usage.read.filter(|read| subject.makes(read));
    let write = usage.write.filter(|write| subject.makes(write));
    let is_image = !parameter.declared.type_name.ends_with('*');
    // A kernel that writes against the buffer's flags has written it all the same.
    access.writes = write.is_some() || (access.writes && usage.may_write);
    access.reads &= usage.may_read;
    // Where each work-item keeps to the element of its own number, the launch's size gives the range.
    if !usage.strays
        && !is_image
        && let Some(items) = items(subject)
        && let Some(layout) = parameter.layout
    {
        let start = access.range.start.saturating_add(argument_offset(subject, index));
        let byte = |item: u64| start.saturating_add(item.saturating_mul(layout.size)).min(access.range.end);
        access.range = byte(items.start)..byte(items.end);
        cover = if write.or(read).is_some_and(|sure| sure.by_every_item) { Cover::All } else { Cover::FromStart };
    }
    Touch { access, cover, surely_reads: read.is_some(), surely_writes: write.is_some(), parameter: Some(parameter) }
}
