//! Finds the first launch that goes wrong on the way to a wrong result.
//!
//! A snapshot after every launch of a long run would be terabytes. So the launches are split into stretches, and
//! a round looks only at what each stretch hands on. The next round splits the first stretch that is wrong.

use cltrace_proto::schema::Settings;

use crate::Result;
use crate::trace::outline::{Feeder, Launch, Outline};

/// About how much one round reads back from a device.
const BYTES_A_ROUND: u64 = 256 << 20;
const FEWEST_STRETCHES: usize = 4;

/// `settings`, with snapshots after the launches that have these call numbers.
pub fn with_snapshots(settings: Settings, calls: &[u64]) -> Settings {
    Settings { snapshots: !calls.is_empty(), snapshot_calls: calls.into(), ..settings }
}

/// The first launch on the way to call `result` that is wrong. `first_wrong_of` gets the call numbers of some
/// launches, in order. It makes runs [`with_snapshots`] of them, and returns the first that is wrong.
pub fn first_wrong(
    outline: &Outline,
    result: u64,
    mut first_wrong_of: impl FnMut(&[u64]) -> Result<Option<u64>>,
) -> Result<Option<&Launch>> {
    let all = candidates(outline, result);
    let mut left = &all[..];
    let mut found = None;
    while !left.is_empty() {
        let length = stretch_length(left);
        let Some(wrong) = first_wrong_of(&checkpoints(left, length))? else { break };
        let Some(index) = left.iter().position(|feeder| feeder.launch.call == wrong) else { break };
        found = Some(left[index].launch);
        let start = index / length * length;
        if start == index {
            break;
        }
        left = &left[start..=index];
    }
    Ok(found)
}

/// The launches that the first round looks at.
pub fn first_round(outline: &Outline, result: u64) -> Vec<u64> {
    let all = candidates(outline, result);
    checkpoints(&all, stretch_length(&all))
}

pub fn takes_one_round(outline: &Outline, result: u64) -> bool {
    stretch_length(&candidates(outline, result)) == 1
}

/// A driver runs a command buffer as a whole, so no snapshot can be taken inside it.
fn candidates(outline: &Outline, result: u64) -> Vec<Feeder<'_>> {
    let mut feeders = outline.feeders(result);
    feeders.retain(|feeder| !feeder.launch.is_in_command_buffer());
    feeders
}

fn stretch_length(feeders: &[Feeder]) -> usize {
    let bytes = feeders.iter().map(|feeder| feeder.launch.writable_bytes).fold(0, u64::saturating_add);
    let longest = feeders.len().div_ceil(FEWEST_STRETCHES);
    (bytes.div_ceil(BYTES_A_ROUND) as usize).min(longest).max(1)
}

/// Of each stretch, the last launch and those whose results are used after it.
fn checkpoints(feeders: &[Feeder], stretch_length: usize) -> Vec<u64> {
    let mut calls = Vec::new();
    for stretch in feeders.chunks(stretch_length) {
        let end = stretch[stretch.len() - 1].launch.call;
        for feeder in stretch {
            if feeder.last_use > end || feeder.launch.call == end {
                calls.push(feeder.launch.call);
            }
        }
    }
    calls
}

#[cfg(test)]
mod tests {
    use cltrace_proto::{Param, Value};

    use super::*;
    use crate::lab::scripted::{self, CREATE_BUFFER, LAUNCH};
    use crate::trace::edit::Editor;

    /// The launch is repeated 1,000 times, on a buffer of 16 MiB.
    fn long_chain() -> Outline {
        let program = scripted::program();
        let mut editor = Editor::new(&program).unwrap();
        for mut call in program.calls() {
            if call.number == CREATE_BUFFER {
                call.set(Param::size, Value::of_number(16 << 20));
            }
            for _ in 0..if call.number == LAUNCH { 1000 } else { 1 } {
                editor.keep(call.clone()).unwrap();
            }
        }
        Outline::of(&editor.finish().unwrap())
    }

    #[test]
    fn any_launch_of_a_long_chain_is_found_with_few_snapshots() {
        let outline = long_chain();
        for culprit in [LAUNCH, LAUNCH + 1, LAUNCH + 62, LAUNCH + 63, LAUNCH + 500, LAUNCH + 999] {
            let mut snapshots = Vec::new();
            let found = first_wrong(&outline, LAUNCH + 1000, |calls| {
                snapshots.push(calls.len());
                Ok(calls.iter().copied().find(|&call| call >= culprit))
            });
            assert_eq!(found.unwrap().unwrap().call, culprit);
            assert!(snapshots.len() <= 3 && snapshots.iter().all(|&count| count <= 16), "{snapshots:?}");
        }
    }

    #[test]
    fn nothing_is_found_where_no_snapshot_is_wrong() {
        assert!(first_wrong(&long_chain(), LAUNCH + 1000, |_| Ok(None)).unwrap().is_none());
    }
}
