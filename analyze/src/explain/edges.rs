//! Tells when the values that differ all lie at the border of a picture.

use std::fmt;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Payload;
use cltrace_proto::text;

use crate::diff::{self, DataDifference};
use crate::show::Element;
use crate::source::words;
use crate::trace::outline::Launch;

const MAX_BYTES: u64 = 64 << 20;
/// The widest border, and at most this share of a side.
const MAX_DEPTH: usize = 16;
const SIDE_SHARE: usize = 8;

/// The places at which two versions of a result with rows differ.
pub struct Picture {
    /// Columns and rows.
    sides: [usize; 2],
    differing: Vec<[usize; 2]>,
}

impl Picture {
    fn of(versions: [(&Trace, &Payload); 2], element: Element, rows: u64) -> Option<Self> {
        let size = versions[0].1.size;
        let unit = element.size();
        let column_bytes = rows.checked_mul(unit as u64)?;
        if !(1..=MAX_BYTES).contains(&size) || column_bytes == 0 || !size.is_multiple_of(column_bytes) {
            return None;
        }
        let columns = usize::try_from(size / column_bytes).ok()?;
        let [a, b] = versions.map(|(trace, payload)| trace.contents().read(payload).ok());
        let offsets = diff::beyond_tolerance(element, &diff::Options::default(), &a?, &b?);
        let differing = offsets.into_iter().map(|offset| [offset / unit % columns, offset / unit / columns]).collect();
        Some(Self { sides: [columns, rows as usize], differing })
    }

    /// A buffer has as many rows as the launch, or as an argument says where the launch is rounded up.
    fn of_buffer(versions: [(&Trace, &Payload); 2], element: Element, launch: &Launch) -> Option<Self> {
        let &[_, launched] = &launch.global_size[..] else { return None };
        let numbers = launch.kernel.set_arguments().filter_map(|(_, argument)| argument.value.bytes().try_into().ok());
        let group = launch.local_size.get(1).copied().unwrap_or(1);
        let stated = numbers.map(|bytes| u32::from_le_bytes(bytes).into());
        let mut heights = stated.filter(|&rows: &u64| rows < launched && launched - rows < group).chain([launched]);
        heights.find_map(|rows| Self::of(versions, element, rows))
    }

    pub fn of_difference(data: &DataDifference, launch: &Launch) -> Option<Self> {
        let versions = [0, 1].map(|side| (&data.traces[side], &data.payloads[side]));
        match data.image {
            Some((_, [_, rows, depth])) if depth <= 1 => Self::of(versions, data.element, rows),
            None if data.offset == 0 => Self::of_buffer(versions, data.element, launch),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Edge {
    dimension: usize,
    is_last: bool,
    depth: usize,
}

#[derive(Debug, PartialEq)]
pub struct Border(Vec<Edge>);

/// The fewest edges that hold every difference. One value alone may lie there by chance.
pub fn border(picture: &Picture) -> Option<Border> {
    let edges = [(1, false), (1, true), (0, false), (0, true)];
    let depth = |at: &[usize; 2], (dimension, is_last): (usize, bool)| {
        let side = picture.sides[dimension];
        let depth = if is_last { side - at[dimension] } else { at[dimension] + 1 };
        if depth <= MAX_DEPTH.min(side / SIDE_SHARE) { Some(depth) } else { None }
    };
    let covering = |set: usize| {
        let mut depths = [0; 4];
        for at in &picture.differing {
            let chosen = (0..4).filter(|index| set >> index & 1 != 0);
            let (depth, index) = chosen.filter_map(|index| Some((depth(at, edges[index])?, index))).min()?;
            depths[index] = depths[index].max(depth);
        }
        Some(depths)
    };
    let depths = (1..16).filter_map(covering).min_by_key(|depths| depths.iter().sum::<usize>())?;
    let used = edges.into_iter().zip(depths).filter(|&(_, depth)| depth > 0);
    let found = used.map(|((dimension, is_last), depth)| Edge { dimension, is_last, depth }).collect();
    if picture.differing.len() > 1 { Some(Border(found)) } else { None }
}

impl fmt::Display for Border {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let name = |edge: &Edge| {
            let end = if edge.is_last { "last" } else { "first" };
            let noun = ["column", "row"][edge.dimension];
            format!("the {end} {}", if edge.depth == 1 { noun.into() } else { text::count(edge.depth as u64, noun) })
        };
        write!(out, "in {}", words::list(self.0.iter().map(name).collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn told(differing: &[[usize; 2]]) -> Option<String> {
        border(&Picture { sides: [64, 32], differing: differing.into() }).map(|border| border.to_string())
    }

    #[test]
    fn a_border_is_named_only_where_it_holds_every_difference() {
        assert_eq!(told(&[[0, 31], [20, 31], [63, 31]]).unwrap(), "in the last row");
        assert_eq!(told(&[[20, 1], [63, 16]]).unwrap(), "in the first 2 rows and the last column");
        assert_eq!(told(&[[20, 31], [20, 16]]), None);
        assert_eq!(told(&[[20, 31]]), None);
    }
}
