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
    /// The place in the source that surely writes, or else reads.
    pub fn sure_use(&self, writes: bool) -> Option<Use> {
        self.parameter.and_then(|parameter| if writes { parameter.usage.write } else { parameter.usage.read })
    }
}

/// The elements that a launch's work-items have in dimension 0.
pub fn items(s: &Subject) -> Option<Range<u64>> {
    let start = s.call.get(Param::global_offset).triple()[0];
    let sizes = s.call.get(Param::global_size).numbers();
    Some(start..start.checked_add(*sizes.first().filter(|_| !sizes.contains(&0))?)?)
}

/// Where in its memory object an argument points: SVM pointers may point into the middle.
pub fn argument_offset(s: &Subject, index: usize) -> u64 {
    let argument = s.kernel.and_then(|kernel| kernel.arguments.get(index)?.as_ref());
    argument.and_then(|argument| argument.value.pointer()).map_or(0, |pointer| pointer.offset)
}

pub fn touches<'a>(s: &Subject<'a>) -> Vec<Touch<'a>> {
    if s.call.get(Param::global_size).numbers().contains(&0) {
        return Vec::new();
    }
    let is_transfer = s.kernel.is_none() && s.call.id(Param::commands).is_null();
    let touch = |access: Access| match access.argument.and_then(|i| Some((i, s.signature()?.parameters.get(i)?))) {
        Some((index, parameter)) => of_parameter(s, access, index, parameter),
        None => Touch {
            cover: if access.exact { Cover::All } else { Cover::Somewhere },
            surely_reads: is_transfer && access.reads,
            surely_writes: is_transfer && access.writes,
            parameter: None,
            access,
        },
    };
    s.state.accesses(s.call).into_iter().map(touch).filter(|touch| !touch.access.range.is_empty()).collect()
}

fn of_parameter<'a>(s: &Subject, mut access: Access, index: usize, parameter: &'a Parameter) -> Touch<'a> {
    let usage = &parameter.usage;
    let mut cover = Cover::Somewhere;
    let [read, write] = [usage.read, usage.write].map(|access| access.filter(|access| s.makes(access)));
    let is_image = !parameter.declared.type_name.ends_with('*');
    // A kernel that writes against the buffer's flags has written it all the same.
    access.writes = write.is_some() || (access.writes && usage.may_write);
    access.reads &= usage.may_read;
    if let (Some(items), Some(layout), false) = (items(s), parameter.layout, usage.strays || is_image) {
        let start = access.range.start.saturating_add(argument_offset(s, index));
        let byte = |item: u64| start.saturating_add(item.saturating_mul(layout.size)).min(access.range.end);
        access.range = byte(items.start)..byte(items.end);
        cover = if write.or(read).is_some_and(|sure| sure.by_every_item) { Cover::All } else { Cover::FromStart };
    }
    Touch { access, cover, surely_reads: read.is_some(), surely_writes: write.is_some(), parameter: Some(parameter) }
}
