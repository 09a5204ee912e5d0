//! Cuts a large launch down to the two ends of its range, where indexes go wrong. The work-items that
//! are left see the ids and sizes of the whole launch, so they do just what they would have done.

use std::ops::Range;

use cltrace_proto::file::Trace;
use cltrace_proto::{Api, Param, Value};

use crate::Result;
use crate::trace::edit::Editor;
use crate::trace::outline::Launch;

/// The trace of one launch alone, with about `most` work-items left, and the prefix for its source.
pub fn ends(alone: &Trace, launch: &Launch, most: u64) -> Result<(Trace, String)> {
    let dimensions = launch.global_size.len().min(3);
    let group = |dimension: usize| launch.local_size.get(dimension).map_or(1, |&size| size.max(1));
    let mut editor = Editor::new(alone)?;
    let mut prefix = String::new();
    for call in alone.calls() {
        if call.api() != Api::clEnqueueNDRangeKernel {
            editor.keep(call)?;
            continue;
        }
        let offset = call.get(Param::global_offset).triple();
        prefix = whole_launch(call.get(Param::global_size).triple(), offset);
        for piece in pieces(&launch.global_size[..dimensions], group, most) {
            let mut call = call.clone();
            let starts = piece.iter().zip(offset).map(|(range, offset)| offset.saturating_add(range.start));
            call.set(Param::global_offset, Value::of_numbers(starts.collect::<Vec<_>>()));
            call.set(
                Param::global_size,
                Value::of_numbers(piece.iter().map(|range| range.end - range.start).collect::<Vec<_>>()),
            );
            call.set(Param::event, Value::NULL);
            editor.keep(call)?;
        }
    }
    Ok((editor.finish()?, prefix))
}

/// Boxes of whole groups. The slowest dimension is cut first, so that rows stay whole while they can.
fn pieces(global_size: &[u64], group: impl Fn(usize) -> u64, most: u64) -> Vec<Vec<Range<u64>>> {
    let mut pieces = vec![global_size.iter().map(|&size| 0..size).collect::<Vec<_>>()];
    let mut total = global_size.iter().fold(1u64, |product, &size| product.saturating_mul(size));
    for (dimension, &size) in global_size.iter().enumerate().rev() {
        let group = group(dimension);
        let layer = (total / size.max(1)).max(1);
        // Two layers hold neighbours, which may race.
        let kept = (most / layer / 2).max(2).div_ceil(group).saturating_mul(group);
        if total <= most || kept.saturating_mul(2) >= size {
            continue;
        }
        let with = |piece: &Vec<Range<u64>>, range| [&piece[..dimension], &[range], &piece[dimension + 1..]].concat();
        pieces = pieces
            .iter()
            .flat_map(|piece| [with(piece, 0..kept), with(piece, (size - kept) / group * group..size)])
            .collect();
        total = layer.saturating_mul(2 * kept);
    }
    pieces
}

fn whole_launch(size: [u64; 3], offset: [u64; 3]) -> String {
    let by_dimension = |[x, y, z]: [u64; 3], other: u64| {
        format!("((size_t)((d) == 0 ? {x} : (d) == 1 ? {y} : (d) == 2 ? {z} : {other}))")
    };
    format!(
        "#define get_global_size(d) {}\n#define get_global_offset(d) {}\n\
         #define get_num_groups(d) (get_global_size(d) / get_local_size(d))\n\
         #define get_group_id(d) ((get_global_id(d) - get_global_offset(d)) / get_local_size(d))\n",
        by_dimension(size.map(|size| size.max(1)), 1),
        by_dimension(offset, 0),
    )
}

#[cfg(test)]
mod tests {
    use super::pieces;

    #[test]
    fn the_first_and_last_rows_are_kept_in_whole_groups() {
        assert_eq!(pieces(&[256, 256], |_| 8, 4096), [[0..256, 0..8], [0..256, 248..256]]);
        assert_eq!(pieces(&[1 << 20, 1 << 20], |_| 1, 4096).len(), 4);
    }
}
