//! Finds the bytes of a trace's results that nothing wrote, which a test must not expect.

use cltrace_proto::file::{Trace, Writer};
use cltrace_proto::payload::{CHUNK_BYTES, push_range, ranges};
use cltrace_proto::schema::{self, Contents, Settings, Unwritten};

use crate::diff::fills::{Fills, MAX_SPANS, PATTERNS};
use crate::trace::fresh;
use crate::{Result, Runner};

/// Two runs, with another pattern in fresh memory each. A byte that holds the pattern in both was not written.
pub fn run_filled(runner: &dyn Runner, trace: &Trace, device: usize, settings: &Settings) -> Result<[Trace; 2]> {
    runner.progress("running with fresh memory filled, to see which bytes are written");
    let run = |pattern: u8| {
        let fill = Some(pattern.into());
        runner.run(trace, device, &Settings { fill, contents: Contents::Differences.into(), ..settings.clone() })
    };
    Ok([run(PATTERNS[0])?, run(PATTERNS[1])?])
}

/// The trace with a record of those bytes, from two runs on a device that gives its results.
pub fn mark_unwritten(runner: &dyn Runner, trace: &Trace, device: usize) -> Result<Trace> {
    if !fresh::is_in(trace) || trace.known_damage().is_some() {
        return Ok(trace.clone());
    }
    let mut fills = Fills::new(&run_filled(runner, trace, device, &Settings::default())?);
    let mut unwritten = Vec::new();
    let mut kept_spans = 0;
    let mut place = 0;
    for call in trace.calls() {
        for (index, data) in call.data.iter().enumerate().filter(|(_, data)| data.is_result()) {
            fills.turn_to(place, data);
            let mut spans = Vec::new();
            for chunk in 0..data.payload().hashes.len() {
                let start = (chunk * CHUNK_BYTES) as u64;
                for range in ranges(&fills.chunk(chunk).unwritten) {
                    push_range(&mut spans, start + range.start, range.end - range.start);
                }
            }
            if !spans.is_empty() && kept_spans + spans.len() / 2 <= MAX_SPANS {
                // An entry takes as much room as a dozen spans.
                kept_spans += spans.len() / 2 + 12;
                unwritten.push(Unwritten { call: call.number, data: index as u32, spans });
            }
            place += 1;
        }
    }
    if unwritten.is_empty() {
        return Ok(trace.clone());
    }
    let mut copy = tempfile::tempfile()?;
    trace.copy_to(&mut copy)?;
    Writer::append(copy.try_clone()?, schema::Trace { unwritten, ..Default::default() })?;
    Ok(Trace::from_file(copy)?)
}
