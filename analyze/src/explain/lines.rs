//! Takes a finding about two devices from its kernel down to the line.

use cltrace_proto::schema::Settings;

use super::case::Case;
use super::witnesses;
use crate::follow::{self, Parting};
use crate::lab::deadline::unless_late;
use crate::trace::outline::Launch;
use crate::{Finding, Result};

/// These name the first use of a function, which need not be the one that matters.
const WITH_A_GUESSED_LINE: [&str; 3] = ["native-precision", "fp-contraction", "device-dependent-code"];

/// Adds to the finding where the device parts from `other` in its launch.
pub fn add_parting(case: &Case, launch: &Launch, other: usize, finding: &mut Finding) -> Result<Parting> {
    case.lab.begin(format!("`{}` followed statement by statement", launch.kernel.name), &[other, case.device]);
    let mut parting = unless_late(case.lab, follow_launch(case, launch, other))?
        .unwrap_or_else(|| not_followed("the time ran out; --budget gives it more"));
    parting.call = launch.call;
    parting.kernel = launch.kernel.name.clone();
    let source = parting.start.as_ref().and_then(|start| start.source.clone());
    case.lab.end(source.as_ref().map_or(parting.reason.clone(), |source| format!("they part at line {}", source.line)));
    if source.is_some() && (finding.source.is_none() || WITH_A_GUESSED_LINE.contains(&finding.kind)) {
        finding.source = source;
    }
    finding.details.extend(parting.lines());
    Ok(parting)
}

fn not_followed(reason: &str) -> Parting {
    Parting { reason: reason.into(), ..Parting::default() }
}

fn follow_launch(case: &Case, launch: &Launch, other: usize) -> Result<Parting> {
    let Some(alone) = case.lab.launch_alone(launch, other)? else {
        return Ok(not_followed("its launch cannot be taken out of the trace"));
    };
    let devices = [other, case.device].map(|index| follow::Device {
        index,
        name: case.lab.name(index),
        settings: witnesses::settings(case, index, Settings { fill: Some(0), ..Settings::default() }),
    });
    follow::follow(case.lab, &alone, devices)
}
