//! Finds the first launch whose results differ between two devices.
//!
//! A snapshot after every launch of a long run would be terabytes. So each round reads memory at a
//! bounded number of checkpoints, and the next round runs only the stretch before the first bad one.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Contents, Settings};
use cltrace_proto::{Id, text};
use rustc_hash::FxHashMap;

use super::judge::{Judge, both};
use crate::lab::cut;
use crate::trace::ending::ran_to_end;
use crate::trace::graph::Graph;
use crate::trace::slice::{self, Slice};
use crate::trace::walk;
use crate::{Result, diff};

/// About how much one round reads back from each device.
const BYTES_A_ROUND: u64 = 128 << 20;

/// A trace that has the launch, and the launch's number in it. `read` is the call with the wrong result.
pub fn first_wrong_launch(judge: &Judge, witness: usize, trace: &Trace, read: u64) -> Result<Option<(Trace, u64)>> {
    let mut trace = trace.clone();
    let mut seeds = vec![read];
    loop {
        let last = seeds.last().copied().unwrap_or(0);
        let selection = Graph::of(&trace, 0, last)?.closure(seeds);
        // Each launch, with the memory that it may write.
        let mut launches = FxHashMap::<u64, Vec<Id>>::default();
        let mut volume = 0u64;
        walk(&trace, last, |state, call| {
            if call.api().is_launch() && selection.has(call.number) {
                let written: Vec<_> = state.accesses(call).into_iter().filter(|access| access.writes).collect();
                volume = written
                    .iter()
                    .fold(volume, |sum, access| sum.saturating_add(access.range.end - access.range.start));
                launches.insert(call.number, written.iter().map(|access| access.object).collect());
            }
            Ok(())
        })?;
        let mut numbers: Vec<_> = launches.keys().copied().collect();
        numbers.sort_unstable();
        if numbers.len() <= 1 {
            return Ok(numbers.pop().map(|number| (trace, number)));
        }
        let count = text::count(numbers.len() as u64, "candidate");
        judge.runner.progress(&format!("looking for the first wrong launch among {count}"));
        let stride = (volume.div_ceil(BYTES_A_ROUND) as usize).clamp(1, numbers.len().div_ceil(4));
        let stretches: Vec<_> = numbers.chunks(stride).collect();
        let mut probe = Slice::new(&trace, Vec::new())?;
        let mut dirty = Vec::new();
        let mut ends = Vec::new();
        probe.take(&trace, &selection, |probe, mut call| {
            let number = call.number;
            slice::open_to_host(&mut call);
            call.data.retain(|data| !data.is_result());
            probe.keep(call, Vec::new())?;
            dirty.extend(launches.get(&number).into_iter().flatten());
            if stretches.get(ends.len()).is_some_and(|stretch| stretch.last() == Some(&number)) {
                dirty.sort_unstable();
                dirty.dedup();
                dirty.drain(..).try_for_each(|object| probe.transfer(object, None).map(drop))?;
                ends.push(probe.editor.count());
            }
            Ok(())
        })?;
        let Some(wrong) = first_difference(judge, witness, &probe.finish()?)? else { return Ok(None) };
        match stretches.get(ends.partition_point(|&end| end < wrong)) {
            None => return Ok(None),
            Some(&&[launch]) => return Ok(Some((trace, launch))),
            Some(stretch) => {
                let graph = Graph::of(&trace, stretch[0], stretch[stretch.len() - 1])?;
                trace = cut::cut(judge.runner, &trace, witness, &graph, stretch[0], stretch)?.finish()?;
                seeds = trace.calls().filter(|call| call.api().is_launch()).map(|call| call.number).collect();
                if seeds.len() >= numbers.len() {
                    return Ok(None);
                }
            }
        }
    }
}

fn first_difference(judge: &Judge, witness: usize, probe: &Trace) -> Result<Option<u64>> {
    // With the same filling on both, bytes that nothing wrote are no difference.
    let settings = Settings { fill: Some(0), contents: Contents::Differences.into(), ..judge.settings() };
    let run = |device| judge.runner.run(probe, device, &settings);
    let (right, wrong) = both(|| run(witness), || run(judge.device))?;
    if !ran_to_end(&right) {
        return Ok(None);
    }
    let comparison = diff::diff(&right, &wrong, &diff::Options::default())?;
    let first = comparison.differences.iter().map(|difference| difference.call).min();
    Ok(first.and_then(|number| right.calls_from(number).next()).map(|call| call.origin))
}
