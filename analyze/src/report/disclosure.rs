//! Lists what a report tells its readers, for its author to check before sharing it.
//!
//! The list is made by reading the zip back. It takes nobody's word for what was removed.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read};

use cltrace_proto::file::{Contents, Trace};
use cltrace_proto::payload::CHUNK_BYTES;
use cltrace_proto::schema::Payload;
use cltrace_proto::schema::value::Kind as ValueKind;
use cltrace_proto::text::{self, count, size};
use cltrace_proto::{Api, Call, Device, Param};
use zip::ZipArchive;

use super::{archive, paths, rename};
use crate::Result;
use crate::reduce::contents::is_all_zeros;
use crate::reduce::substitute::{fill_of, is_made_up};

/// A line names no more items than this.
const MAX_NAMED: usize = 8;

/// `side_trace` is read only where the zip has no trace, and it is written beside the zip.
pub fn list(
    zip: &mut ZipArchive<File>,
    side_trace: &Trace,
    failing: &Device,
    is_redacted: bool,
) -> Result<Vec<String>> {
    let mut tally = Tally { is_redacted, ..Tally::default() };
    let mut zipped_trace = None;
    for index in 0..zip.len() {
        let mut entry = zip.by_index(index).map_err(io::Error::from)?;
        let name = entry.name().map_err(io::Error::from)?.into_owned();
        if name == archive::TRACE {
            let mut file = tempfile::tempfile()?;
            io::copy(&mut entry, &mut file)?;
            zipped_trace = Some(Trace::from_file(file)?);
        } else if !name.ends_with(".bin") {
            let mut bytes = Vec::new();
            entry.read_to_end(&mut bytes)?;
            tally.add_file(&name, &bytes);
        }
    }
    let trace = zipped_trace.as_ref().unwrap_or(side_trace);
    tally.add_trace(trace)?;
    let mut lines = tally.lines(trace, failing);
    if zipped_trace.is_none() {
        lines.push("this list includes the trace that is beside the zip; the zip itself has excerpts of it".into());
    }
    Ok(lines)
}

#[derive(Default)]
struct Tally {
    is_redacted: bool,
    source_lines: u64,
    has_comments: bool,
    binary_bytes: u64,
    /// Inputs that are not all zeros.
    own_input_bytes: u64,
    made_up_input_bytes: u64,
    own_fills: u64,
    made_up_fills: u64,
    result_bytes: u64,
    printed_bytes: u64,
    values: u64,
    logs: u64,
    kernels: BTreeSet<String>,
    includes: BTreeSet<String>,
    options: BTreeSet<String>,
    paths: BTreeSet<String>,
    /// Those of the program that its call stacks name.
    functions: BTreeSet<String>,
}

impl Tally {
    fn add_file(&mut self, name: &str, bytes: &[u8]) {
        if name == archive::PAGE {
            self.add_paths(visible_text(&String::from_utf8_lossy(bytes)).as_bytes(), false);
        } else {
            self.add_paths(bytes, name != archive::ISSUE);
        }
    }

    fn add_trace(&mut self, trace: &Trace) -> Result<()> {
        let mut contents = trace.contents();
        for call in trace.calls() {
            self.add_programs(&call);
            for frame in crate::show::stack(trace, &call) {
                self.functions.insert(frame.function.unwrap_or(frame.module));
                self.paths.extend(frame.file);
            }
            self.add_data(&call, &mut contents)?;
            let is_by_value = matches!(call.get(Param::value).kind, Some(ValueKind::Bytes(_)));
            if is_by_value && matches!(call.api(), Api::clSetKernelArg | Api::clSetProgramSpecializationConstant) {
                self.values += 1;
            }
            self.printed_bytes += (call.facts().stdout.len() + call.facts().stderr.len()) as u64;
        }
        if let Some(ending) = trace.ending() {
            self.printed_bytes += (ending.stdout.len() + ending.stderr.len()) as u64;
        }
        for variable in &trace.header().environment {
            self.add_paths(variable, false);
        }
        Ok(())
    }

    fn add_programs(&mut self, call: &Call) {
        let facts = call.facts();
        self.add_source(&call.get(Param::sources).strings().concat());
        let mut all_includes = Vec::from_iter(&facts.includes);
        for unit in facts.recipe.iter().flat_map(|recipe| &recipe.units) {
            self.add_source(&unit.source);
            self.add_options(&unit.options);
            all_includes.extend(&unit.includes);
        }
        for file in all_includes.iter().flat_map(|includes| &includes.files) {
            self.includes.insert(text::line(&file.name));
            self.add_source(&file.text);
        }
        self.add_options(call.get(Param::options).bytes());
        if !facts.build_log.trim_ascii().is_empty() {
            self.logs += 1;
            self.add_paths(&facts.build_log, false);
        }
        self.kernels.extend(facts.kernels.iter().map(|kernel| text::line(&kernel.name)));
        let binary_bytes: usize = call.get(Param::binaries).strings().iter().map(Vec::len).sum();
        self.binary_bytes += (binary_bytes + call.get(Param::il).bytes().len()) as u64;
    }

    fn add_source(&mut self, source: &[u8]) {
        self.source_lines += source.split_inclusive(|&byte| byte == b'\n').count() as u64;
        self.has_comments |= rename::has_comments(source);
        self.add_paths(source, true);
    }

    fn add_options(&mut self, options: &[u8]) {
        let options = options.trim_ascii();
        if !options.is_empty() {
            self.options.insert(text::line(options));
            self.add_paths(options, false);
        }
    }

    /// A program may well have data that looks made up, such as counting numbers. Unless it was redacted, it is its own.
    fn add_data(&mut self, call: &Call, contents: &mut Contents) -> Result<()> {
        if let Some(fill) = fill_of(call) {
            if self.is_redacted && is_made_up(0, &fill) {
                self.made_up_fills += 1;
            } else {
                self.own_fills += 1;
            }
        }
        for data in &call.data {
            let payload = data.payload();
            if is_all_zeros(payload) {
                continue;
            }
            let total = if data.is_result() {
                &mut self.result_bytes
            } else if self.is_redacted && is_all_made_up(payload, contents)? {
                &mut self.made_up_input_bytes
            } else {
                &mut self.own_input_bytes
            };
            *total = total.saturating_add(payload.size);
        }
        Ok(())
    }

    fn add_paths(&mut self, text: &[u8], is_code: bool) {
        for path in paths::find(text, is_code) {
            self.paths.insert(text::line(&text[path]));
        }
    }

    fn lines(&self, trace: &Trace, failing: &Device) -> Vec<String> {
        let header = trace.header();
        let mut lines = Vec::new();
        if self.source_lines > 0 {
            let comments = if self.has_comments { "with its comments" } else { "with no comments" };
            lines.push(format!("kernel source: {}, {comments}", count(self.source_lines, "line")));
        }
        push_list(&mut lines, "kernels", &self.kernels);
        push_list(&mut lines, "include files", &self.includes);
        if self.binary_bytes > 0 {
            lines.push(format!("compiled kernels: {}, unredacted, with any paths in them", size(self.binary_bytes)));
        }
        push_list(&mut lines, "build options", &self.options);
        if self.logs > 0 {
            lines.push(format!("compiler output: {}", count(self.logs, "build log")));
        }
        lines.push(format!("buffer contents: {}", self.contents()));
        if self.result_bytes > 0 {
            lines.push(format!("results computed from those inputs: {}", size(self.result_bytes)));
        }
        if self.printed_bytes > 0 {
            lines.push(format!("what kernels and their driver printed: {}", size(self.printed_bytes)));
        }
        let calls = count(trace.call_count(), "OpenCL call");
        lines.push(format!("{calls}, with their sizes and {}", count(self.values, "argument value")));
        push_list(&mut lines, "call stacks through", &self.functions);
        push_list(&mut lines, "paths", &self.paths);
        push_list(&mut lines, "environment", &header.environment.iter().map(|variable| text::line(variable)).collect());
        if header.started != 0 {
            lines.push(format!("the program's name, {}, and when it ran", text::line(&header.command)));
        }
        if !self.is_redacted {
            lines.push("what the failing driver printed, which may name folders of this machine".into());
        }
        let devices = trace.devices().iter().chain([failing]).map(Device::label).collect();
        push_list(&mut lines, "devices, with driver versions and limits", &devices);
        lines
    }

    fn contents(&self) -> String {
        if let Some(own) = inputs(self.own_input_bytes, "the program's data", self.own_fills) {
            return own;
        }
        match inputs(self.made_up_input_bytes, "input", self.made_up_fills) {
            Some(made_up) if self.made_up_fills > 0 => format!("none of the program's; made up: {made_up}"),
            Some(made_up) => format!("none of the program's; {made_up} is made up"),
            None => "none of the program's; every input is zeros".into(),
        }
    }
}

/// `1 KiB of input and the values of 2 fills`, or nothing where there is neither.
fn inputs(bytes: u64, noun: &str, fills: u64) -> Option<String> {
    let data = format!("{} of {noun}", size(bytes));
    let values = format!("the values of {}", count(fills, "fill"));
    match (bytes, fills) {
        (0, 0) => None,
        (_, 0) => Some(data),
        (0, _) => Some(values),
        _ => Some(format!("{data} and {values}")),
    }
}

fn push_list(lines: &mut Vec<String>, title: &str, items: &BTreeSet<String>) {
    if items.is_empty() {
        return;
    }
    let mut named: Vec<String> = items.iter().take(MAX_NAMED).cloned().collect();
    if items.len() > MAX_NAMED {
        named.push(format!("and {} more", items.len() - MAX_NAMED));
    }
    lines.push(format!("{title}: {}", named.join(", ")));
}

fn is_all_made_up(payload: &Payload, contents: &mut Contents) -> Result<bool> {
    if !payload.is_kept() {
        return Ok(false);
    }
    for offset in (0..payload.size).step_by(CHUNK_BYTES) {
        let end = payload.size.min(offset + CHUNK_BYTES as u64);
        if !is_made_up(offset, &contents.read_range(payload, offset..end)?) {
            return Ok(false);
        }
    }
    Ok(true)
}

/// The page's text without its tags. All other `<` in it are escaped, and so are quotes and slashes.
fn visible_text(page: &str) -> String {
    let mut visible = String::new();
    for part in page.split('<') {
        visible += part.split_once('>').map_or("", |(_tag, text)| text);
        visible += "\n";
    }
    for (entity, character) in [("&#x2f;", "/"), ("&#x27;", "'"), ("&quot;", "\""), ("&lt;", "<"), ("&gt;", ">")] {
        visible = visible.replace(entity, character);
    }
    visible.replace("&amp;", "&")
}
