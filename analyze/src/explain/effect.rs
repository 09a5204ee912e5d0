//! Runs a trace with two settings that a correct program cannot tell apart, and sees whether its results change.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Settings;
use cltrace_proto::text;

use super::case::Case;
use super::outline::Launch;
use super::results::{self, Change};
use crate::Result;

/// Fills memory in experiments. As a float it is large but finite, so that it survives sums, minima
/// and maxima alike.
pub const PATTERN: u8 = 0x4b;

/// What an experiment's variation does to the program's results.
pub enum Effect<'a> {
    Nothing,
    /// The runs did not both work, or did not repeat themselves.
    Unknown,
    Changes {
        launch: &'a Launch,
        evidence: String,
    },
}

impl Effect<'_> {
    pub fn outcome(&self) -> String {
        match self {
            Self::Nothing => "same results".into(),
            Self::Unknown => "inconclusive".into(),
            Self::Changes { launch, .. } => format!("results change, first in `{}`", launch.kernel.name),
        }
    }
}

impl<'a> Case<'a> {
    /// Whether what the program reads back differs between two settings, and from which launch on.
    /// Bytes that hold a `kept` pair of patterns were merely never written.
    pub fn effect(&self, device: usize, settings: [&Settings; 2], kept: &[(u8, u8)]) -> Result<Effect<'a>> {
        self.prepare(settings.map(|settings| (device, settings.clone())))?;
        let plain = [self.run(device, settings[0])?, self.run(device, settings[1])?];
        if !plain.iter().all(|replay| self.is_usable(replay)) {
            return Ok(Effect::Unknown);
        }
        let Some((seen, count)) = first_change(&plain, kept, |_| true)? else {
            self.has_repeated.set(self.has_repeated.get() || device == self.device);
            return Ok(Effect::Nothing);
        };
        let last_call = self.outline.holder_of(seen.place.call);
        let close =
            |index: usize| self.run(device, &Settings { snapshots: true, last_call, ..settings[index].clone() });
        let close = [close(0)?, close(1)?];
        // A race would differ between any two runs, whatever their settings.
        let repeats = |(a, b)| results::changes(a, b).iter().all(|change| change.place != seen.place);
        if !plain.iter().zip(&close).all(repeats) || super::atomics::only_reorder(self, &seen, &plain)? {
            return Ok(Effect::Unknown);
        }
        let upstream = self.outline.upstream(seen.place.call);
        let launch_of = |change: &Change| upstream.iter().copied().find(|launch| launch.call == change.place.call);
        let first = first_change(&close, kept, |change| launch_of(change).is_some())?;
        let Some(launch) = first.and_then(|(change, _)| launch_of(&change)).or(upstream.last().copied()) else {
            return Ok(Effect::Unknown);
        };
        let evidence = format!("{} that call {} reads back", text::count(count, "byte"), seen.place.call);
        Ok(Effect::Changes { launch, evidence })
    }
}

/// The first wanted change between two replays, and how many bytes it has.
fn first_change(
    [a, b]: &[Trace; 2],
    kept: &[(u8, u8)],
    wanted: impl Fn(&Change) -> bool,
) -> Result<Option<(Change, u64)>> {
    for change in results::changes(a, b).into_iter().filter(wanted) {
        let count = change.count([a, b], kept)?;
        if count > 0 {
            return Ok(Some((change, count)));
        }
    }
    Ok(None)
}
