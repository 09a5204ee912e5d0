//! Lists what a report tells its readers, for its author to check before sharing it.

use std::collections::BTreeSet;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::value::Kind as ValueKind;
use cltrace_proto::text::{self, count, size};
use cltrace_proto::{Api, Device};

use super::names;
use crate::reduce::contents::is_all_zeros;

/// A line names no more items than this.
const MAX_NAMED: usize = 8;

#[derive(Default)]
struct Tally {
    source_lines: u64,
    binary_bytes: u64,
    input_bytes: u64,
    result_bytes: u64,
    values: u64,
    logs: u64,
    kernels: BTreeSet<String>,
    includes: BTreeSet<String>,
    options: BTreeSet<String>,
    paths: BTreeSet<String>,
}

fn lines(text: &[u8]) -> u64 {
    text.split_inclusive(|&byte| byte == b'\n').count() as u64
}

fn listed(items: impl IntoIterator<Item = String>) -> Option<String> {
    let mut items: Vec<_> = items.into_iter().collect();
    if items.len() > MAX_NAMED {
        let more = items.split_off(MAX_NAMED).len();
        items.push(format!("and {more} more"));
    }
    (!items.is_empty()).then(|| items.join(", "))
}

impl Tally {
    fn of(trace: &Trace) -> Self {
        let mut tally = Self::default();
        for call in trace.calls() {
            let (facts, source) = (call.facts(), call.get("sources").strings().concat());
            let units = facts.recipe.iter().flat_map(|recipe| &recipe.units);
            let includes = facts.includes.iter().chain(units.clone().flat_map(|unit| &unit.includes));
            let files = includes.flat_map(|includes| &includes.files);
            tally.includes.extend(files.clone().map(|file| text::line(&file.name)));
            for code in files.map(|file| &file.text).chain(units.map(|unit| &unit.source)).chain([&source]) {
                tally.source_lines += lines(code);
                tally.add_paths(code, true);
            }
            let options = call.get("options").bytes().trim_ascii();
            tally.options.extend((!options.is_empty()).then(|| text::line(options)));
            tally.add_paths(options, false);
            tally.add_paths(&facts.build_log, false);
            tally.logs += u64::from(!facts.build_log.trim_ascii().is_empty());
            tally.kernels.extend(facts.kernels.iter().map(|kernel| text::line(&kernel.name)));
            let binaries = call.get("binaries").strings().iter().map(Vec::len);
            tally.binary_bytes += (binaries.sum::<usize>() + call.get("il").bytes().len()) as u64;
            let by_value =
                call.api() == Api::clSetKernelArg && matches!(call.get("value").kind, Some(ValueKind::Bytes(_)));
            tally.values += u64::from(by_value || !call.get("pattern").is_null() || !call.get("color").is_null());
            for data in call.data.iter().filter(|data| !is_all_zeros(data.payload())) {
                let bytes = if data.is_result() { &mut tally.result_bytes } else { &mut tally.input_bytes };
                *bytes = bytes.saturating_add(data.payload().size);
            }
        }
        trace.header().environment.iter().for_each(|variable| tally.add_paths(variable, false));
        tally
    }

    fn add_paths(&mut self, text: &[u8], is_code: bool) {
        self.paths.extend(names::paths(text, is_code).into_iter().map(|path| text::line(&text[path])));
    }
}

pub fn list(trace: &Trace, failing: &Device, is_redacted: bool) -> Vec<String> {
    let (tally, header) = (Tally::of(trace), trace.header());
    let some = |amount: u64, line: String| (amount > 0).then_some(line);
    let data = match (tally.input_bytes, is_redacted) {
        (0, _) => "buffer contents: none of the program's; every input is zeros".into(),
        (bytes, true) => format!("buffer contents: none of the program's; {} of input is made up", size(bytes)),
        (bytes, false) => format!("buffer contents: {} of the program's data", size(bytes)),
    };
    let devices: BTreeSet<_> = trace.devices().iter().chain([failing]).map(Device::label).collect();
    let all = [
        some(tally.source_lines, format!("kernel source: {}, with its comments", count(tally.source_lines, "line"))),
        listed(tally.kernels).map(|names| format!("kernels: {names}")),
        listed(tally.includes).map(|names| format!("include files: {names}")),
        some(
            tally.binary_bytes,
            format!("compiled kernels: {}, unredacted, with any paths in them", size(tally.binary_bytes)),
        ),
        listed(tally.options).map(|options| format!("build options: {options}")),
        some(tally.logs, format!("compiler output: {}", count(tally.logs, "build log"))),
        Some(data),
        some(tally.result_bytes, format!("results computed from those inputs: {}", size(tally.result_bytes))),
        Some(format!(
            "{}, with their sizes and {}",
            count(trace.call_count(), "OpenCL call"),
            count(tally.values, "argument value")
        )),
        listed(tally.paths).map(|paths| format!("paths: {paths}")),
        listed(header.environment.iter().map(|variable| text::line(variable))).map(|set| format!("environment: {set}")),
        (!is_redacted).then(|| format!("the program's name, {}, and when it ran", text::line(&header.command))),
        (!is_redacted).then(|| "what the failing driver printed, which may name folders of this machine".into()),
        listed(devices).map(|devices| format!("devices, with driver versions and limits: {devices}")),
    ];
    all.into_iter().flatten().collect()
}
