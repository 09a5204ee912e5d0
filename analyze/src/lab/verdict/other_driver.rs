//! Says when a replay's driver could be taken for the recorded one, but is not.

use cltrace_proto::file::Trace;
use cltrace_proto::{Id, Kind, text};
use rustc_hash::FxHashMap;

use crate::Finding;

/// Variables with these in their names are the loader's or the program's, or do not change what a driver computes.
const OF_NO_CONSEQUENCE: [&str; 5] = ["OCL_ICD_", "OPENCL_", "_CACHE", "POCL_DEBUG", "RUSTICL_ENABLE"];

pub fn note(trace: &Trace, replay: &Trace) -> Option<Finding> {
    let devices = [trace.device()?, replay.device()?];
    if devices[0].get("CL_PLATFORM_NAME") != devices[1].get("CL_PLATFORM_NAME") {
        return None;
    }
    let mut differences = Vec::new();
    let [recorded, replayed] = devices.map(|device| device.text("CL_DRIVER_VERSION"));
    if recorded != replayed {
        differences
            .push(format!("the trace is from version {recorded} of this driver, and was replayed on {replayed}"));
    }
    let mut lacking: Vec<_> = trace
        .header()
        .environment
        .iter()
        .filter(|entry| !replay.header().environment.contains(entry))
        .map(|entry| text::line(entry))
        .collect();
    lacking.retain(|entry| {
        !OF_NO_CONSEQUENCE.iter().any(|part| entry.split('=').next().is_some_and(|name| name.contains(part)))
    });
    if !lacking.is_empty() {
        differences.push(format!("the recording ran with {}, and the replay did not", lacking.join(" ")));
    }
    let (message, details) = differences.split_first()?;
    Some(Finding { details: details.to_vec(), ..Finding::new("other-driver", message) })
}

/// Says where a context has fewer devices in the replay than in the trace.
pub fn lack_of_devices(trace: &Trace, replay: &Trace) -> Option<String> {
    if trace.devices().len() < 2 {
        return None;
    }
    let contexts = |run: &Trace| run.calls().filter(|call| Id(call.result).is(Kind::Context));
    let made: FxHashMap<u64, usize> = contexts(replay).map(|call| (call.result, call.facts().devices.len())).collect();
    contexts(trace).find_map(|call| {
        let recorded = call.facts().devices.len();
        let replayed = made.get(&call.result).filter(|&&replayed| replayed < recorded)?;
        Some(format!("the context of call {} has {recorded} devices, and the replay's only {replayed}", call.number))
    })
}
