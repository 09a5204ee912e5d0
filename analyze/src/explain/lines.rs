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
    if finding.kind == "cause-unknown" && parting.allowed == Some(true) {
        name_as_allowed(case, other, &parting, finding);
    }
    finding.details.extend(parting.lines());
    Ok(parting)
}

/// The experiments have named no cause, but the statement at which the devices part is one.
fn name_as_allowed(case: &Case, other: usize, parting: &Parting, finding: &mut Finding) {
    let devices = case.lab.names(&[case.device, other]);
    let (kind, how, hint) = if parting.is_rounding {
        ("rounding-differs", "rounds otherwise", "let no branch or index hang on the last digits of a float")
    } else {
        ("device-dependent-code", "uses a result that is left to the device", "assume no one device's result there")
    };
    finding.kind = kind;
    finding.message = format!("kernel `{}` {how}, and so differs between {devices}", parting.kernel);
    finding.confidence = Some("likely");
    finding.hint = Some(hint.into());
}

/// Whether the devices part at a statement whose two results the specification is known to forbid.
pub fn is_forbidden(case: &Case, launch: &Launch, other: usize) -> Result<bool> {
    case.lab.begin(format!("whether `{}` may differ as it does", launch.kernel.name), &[other, case.device]);
    let parting = follow_launch(case, launch, other)?;
    let is_forbidden = parting.allowed == Some(false) && parting.changed_by_logging == [None, None];
    case.lab.end(if is_forbidden { "it may not" } else { "it may, or that is not known" });
    Ok(is_forbidden)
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
    let mut parting = follow::follow(case.lab, &alone, devices)?;
    // A compiler may carry an undefined result into any later value.
    if let Some(fault) = case.checks.findings.iter().find(|fault| fault.kernel.as_ref() == Some(&launch.kernel.name)) {
        parting.doubt(&format!("the kernel has a fault ({}) that may reach it", fault.kind));
    }
    Ok(parting)
}
