//! Fills memory that is created without contents with two patterns. Results that change were computed
//! from bytes that nothing wrote.

use cltrace_proto::schema::Settings;

use super::case::Case;
use super::effect::{Effect, PATTERN};
use crate::{Finding, Result};

pub fn vary(case: &mut Case) -> Result<()> {
    if case.launches().iter().all(|launch| launch.fresh.is_empty()) {
        return Ok(());
    }
    case.lab.begin("new memory filled with two patterns", &[case.device]);
    let settings = [case.baseline(), Settings { fill: Some(PATTERN.into()), ..case.baseline() }];
    let effect = case.effect(case.device, settings.each_ref(), &[(0, PATTERN)])?;
    case.lab.end(effect.outcome());
    let (launch, confidence, detail) = match effect {
        Effect::Nothing => return Ok(()),
        Effect::Changes { launch, evidence } => {
            (launch, "certain", format!("what new memory holds changes {evidence}"))
        }
        // An index or a loop's bound that comes from the pattern is huge.
        Effect::Unknown => {
            let [zero, pattern] = [case.run(case.device, &settings[0])?, case.run(case.device, &settings[1])?];
            if !case.is_usable(&zero) || super::results::ran_to_end(&pattern) {
                return Ok(());
            }
            let stepped = case.run(case.device, &Settings { synchronous: true, ..settings[1].clone() })?;
            let fatal = stepped.calls().find(|call| call.in_flight()).and_then(|call| case.outline.launch(call.origin));
            let Some(launch) = fatal else { return Ok(()) };
            case.lab.end(format!("`{}` ends only where new memory is zero", launch.kernel.name));
            (launch, "likely", "it runs where new memory is zero, and crashes or hangs where it is not".into())
        }
    };
    let argument = launch.fresh.first().copied();
    let which = argument.map_or_else(|| "memory".into(), |index| launch.argument(index));
    let finding =
        launch.finding("uninitialised-read", confidence, format!("reads {which} where nothing has written it"));
    let hint =
        "a new buffer's contents are undefined: clear it with clEnqueueFillBuffer, or write all that the kernel reads";
    let writer = argument.and_then(|index| case.outline.last_writer(launch, index)).map(|writer| {
        format!(
            "before it, kernel `{}` at call {} leaves part of that memory unwritten",
            writer.kernel.name, writer.call
        )
    });
    case.solve(Finding { argument, ..writer.into_iter().fold(finding.detail(detail), Finding::detail).hint(hint) });
    Ok(())
}
