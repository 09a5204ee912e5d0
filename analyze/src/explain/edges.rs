//! Tells when the values that differ all lie at the border of a picture, and finds the code for that border.

use std::fmt;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Payload;
use cltrace_proto::state::State;
use cltrace_proto::text;

use super::case::Case;
use super::outline::Launch;
use super::words;
use crate::diff::{self, DataDifference};
use crate::show::Element;
use crate::{SourceLine, source};

const MAX_BYTES: u64 = 64 << 20;
/// The widest border, and at most this share of a side.
const MAX_DEPTH: usize = 16;
const SIDE_SHARE: usize = 8;
const MAX_LINES: usize = 6;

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
        let row_bytes = rows.checked_mul(unit as u64).filter(|&all| all > 0 && size.is_multiple_of(all));
        let columns = usize::try_from(size / row_bytes.filter(|_| (1..=MAX_BYTES).contains(&size))?).ok()?;
        let [a, b] = versions.map(|(trace, payload)| trace.contents().read(payload).ok());
        let offsets = diff::beyond_tolerance(element, &diff::Options::default(), &a?, &b?);
        let differing = offsets.into_iter().map(|offset| [offset / unit % columns, offset / unit / columns]).collect();
        Some(Self { sides: [columns, rows as usize], differing })
    }

    /// A buffer has as many rows as the launch, or as an argument says where the launch is rounded up.
    pub fn of_buffer(versions: [(&Trace, &Payload); 2], element: Element, launch: &Launch) -> Option<Self> {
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
            Some((_, [_, rows, depth])) => Self::of(versions, data.element, rows).filter(|_| depth <= 1),
            None => Self::of_buffer(versions, data.element, launch).filter(|_| data.offset == 0),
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
        (depth <= MAX_DEPTH.min(side / SIDE_SHARE)).then_some(depth)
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
    (picture.differing.len() > 1).then_some(Border(found))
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

/// The lines of the kernel that test for this border, and the conditions under which they are compiled.
pub fn code_for(case: &Case, launch: &Launch, border: &Border) -> Vec<String> {
    let coordinates = [0, 1].map(|dimension| coordinate(&launch.text, dimension));
    let tests = |line: &&SourceLine| {
        let tokens: Vec<_> = words::tokens(&line.text).into_iter().map(|token| token.1).collect();
        let is_for = |edge: &Edge| coordinates[edge.dimension].is_some_and(|name| tests_edge(&tokens, name, edge));
        !tokens.contains(&"return") && border.0.iter().any(is_for)
    };
    let state = State::before(case.trace, launch.call);
    let mut told = Vec::new();
    let mut conditions = Vec::new();
    for line in launch.lines.iter().filter(tests).take(MAX_LINES) {
        let place = line.file.as_ref().map_or("line ".into(), |file| format!("{file}:"));
        told.push(format!("{place}{} tests for that border: {}", line.line, line.text));
        let file = source::file_text(&state, launch.kernel.program, line.file.as_deref());
        let condition = file.and_then(|file| condition_over(file, line.line));
        conditions.extend(condition.filter(|condition| !conditions.contains(condition)));
    }
    told.extend((!conditions.is_empty()).then(|| format!("that code is compiled under {}", words::list(conditions))));
    told
}

/// The variable that is set from `get_global_id(dimension)`.
fn coordinate(kernel: &str, dimension: usize) -> Option<&str> {
    let tokens: Vec<_> = words::tokens(kernel).into_iter().map(|token| token.1).collect();
    let at = tokens.windows(3).position(|call| call == ["get_global_id", "(", ["0", "1"][dimension]])?;
    Some(tokens[tokens[..at].iter().rposition(|&token| token == "=")?.checked_sub(1)?])
}

/// A comparison with a number is for the first rows or columns, and one with a variable for the last.
fn tests_edge(tokens: &[&str], coordinate: &str, edge: &Edge) -> bool {
    let mut clauses = tokens.split(|token| matches!(*token, "&&" | "||" | "?" | ":" | ";" | "," | "=" | "{"));
    clauses.any(|clause| {
        let is_comparison = |token: &&str| matches!(*token, "==" | "!=" | "<" | "<=" | ">" | ">=");
        let Some(at) = clause.iter().position(is_comparison).filter(|&at| clause[..at].contains(&coordinate)) else {
            return false;
        };
        let mut operand = clause[at + 1..].iter().filter(|token| !matches!(**token, "(" | ")"));
        let is_last = operand.next().is_some_and(|first| first.parse::<usize>().is_err());
        let distance = clause[at..].iter().find_map(|token| token.parse::<usize>().ok()).unwrap_or(0);
        is_last == edge.is_last && (clause[at] != "==" || distance + usize::from(!is_last) <= edge.depth)
    })
}

/// The innermost `#if`, `#elif` or `#else` that a line lies under.
fn condition_over(file: &[u8], line: usize) -> Option<String> {
    let mut open = Vec::new();
    for own in file.split(|&byte| byte == b'\n').take(line).map(<[u8]>::trim_ascii) {
        match own.strip_prefix(b"#").map(<[u8]>::trim_ascii) {
            Some([b'i', b'f', ..]) => open.push(format!("`{}`", text::line(own))),
            Some([b'e', b'l', b'i', b'f', ..]) => *open.last_mut()? = format!("`{}`", text::line(own)),
            Some([b'e', b'l', b's', b'e', ..]) => open.last_mut()?.insert_str(0, "the `#else` of "),
            Some([b'e', b'n', b'd', ..]) => drop(open.pop()),
            _ => {}
        }
    }
    open.pop()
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
