//! Takes the program's data, its paths, its call stacks and the names of its user and host out of a report.

use cltrace_proto::api::Role;
use cltrace_proto::file::{Effort, Trace, Writer};
use cltrace_proto::schema::{self, Ending, Header, Includes, Unwritten};
use cltrace_proto::{Api, Call, Param, Value, options};

use super::names::Scrubber;
use super::rename::Renaming;
use crate::reduce::{self, Reduced, sources};
use crate::trace::edit;
use crate::verdict::Replayed;
use crate::{Finding, Findings, Result, Runner, diff};

/// The redacted trace, and whether it still fails.
pub fn redact(
    runner: &dyn Runner,
    reduced: &Reduced,
    device: usize,
    scrubber: &mut Scrubber,
    renaming: &Renaming,
) -> Result<(Trace, bool)> {
    // A binary holds the paths that it was built from.
    let portable = sources::from_source(&reduced.trace)?;
    let edited = without_printed_text(portable.as_ref().unwrap_or(&reduced.trace))?;
    let edited = scrub_trace(&renaming.apply(&edited)?, scrubber)?;
    let rename = |text: &mut String| {
        renaming.apply_to_quoted(text);
        scrubber.string(text);
    };
    let (trace, fails) = reduce::substitute(runner, reduced, &edited, device, rename)?;
    // The run that gave the new results brought a build log of its own.
    Ok((reduce::tidy(&scrub_trace(&trace, scrubber)?)?, fails))
}

/// A trace that is itself a replay holds what its kernels printed, which they made from the program's data.
fn without_printed_text(trace: &Trace) -> Result<Trace> {
    let mut editor = edit::Editor::new(trace)?;
    for mut call in trace.calls() {
        if let Some(facts) = call.facts.as_deref_mut() {
            facts.stdout.clear();
            facts.stderr.clear();
        }
        editor.keep_as_is(call, Vec::new())?;
    }
    editor.finish()
}

/// What can be told of a finding that was made with the program's own data, whose texts may quote that data.
pub fn without_values(finding: &Finding, renaming: &Renaming) -> Finding {
    let mut finding = Finding { source: None, details: Vec::new(), ..finding.clone() };
    for text in finding.kernel.iter_mut().chain(&mut finding.hint).chain([&mut finding.message]) {
        renaming.apply_to_quoted(text);
    }
    let is_refusal = finding.statuses.is_some();
    if is_refusal {
        return finding;
    }
    let what = match finding.kind {
        "crash" => "the driver crashes",
        "hang" => "the driver hangs",
        _ => "a result is wrong",
    };
    let message = format!("with the program's own data, {what}");
    Finding { message, hint: None, ..finding }
}

pub fn scrub_findings(findings: &mut Findings, scrubber: &mut Scrubber) {
    for finding in findings.findings.iter_mut().chain(&mut findings.notes) {
        let texts = finding.details.iter_mut().chain(&mut finding.hint).chain(&mut finding.kernel);
        for text in texts {
            scrubber.string(text);
        }
        scrubber.string(&mut finding.message);
        if let Some(source) = &mut finding.source {
            source.text = String::from_utf8_lossy(&scrubber.code(source.text.as_bytes())).into();
        }
    }
    for text in &mut findings.incomplete {
        scrubber.string(text);
    }
}

/// The failing run without what its driver said of this machine.
pub fn scrub_replayed(test: &Trace, replayed: &Replayed, scrubber: &mut Scrubber) -> Result<Replayed> {
    let trace = scrub_trace(&replayed.trace, scrubber)?;
    Ok(Replayed { comparison: diff::diff(test, &trace, &diff::Options::default())?, trace })
}

/// The same calls and data, of a recording or of a replay.
fn scrub_trace(trace: &Trace, scrubber: &mut Scrubber) -> Result<Trace> {
    let file = tempfile::tempfile()?;
    let mut contents = trace.contents();
    let mut unwritten = Vec::new();
    let mut excuses = Vec::new();
    let header = Header { command: b"program".into(), started: 0, environment: Vec::new(), ..trace.header().clone() };
    let mut writer = Writer::new(file.try_clone()?, header, Effort::Quick);
    // The files that a build included, by program: its source must name them as the build does.
    let includes: Vec<_> =
        trace.calls().filter_map(|call| Some((call.id(Param::program).0, call.facts().includes.clone()?))).collect();
    for mut call in trace.calls() {
        if call.api() == Api::clCreateProgramWithSource {
            let own = includes.iter().find(|(program, _)| *program == call.result).map(|(_, includes)| includes);
            let source = scrub_source(&call.get(Param::sources).strings().concat(), own, scrubber);
            sources::set_source(&mut call, source);
        }
        call.stack = 0;
        scrub_arguments(&mut call, scrubber);
        scrub_facts(&mut call, scrubber);
        for (index, data) in call.data.iter_mut().enumerate() {
            data.payload = Some(edit::copy(&mut writer, &mut contents, data.payload())?);
            excuses.extend_from_slice(trace.excuses(call.number, index));
            for spans in trace.unwritten(call.number, index) {
                unwritten.push(Unwritten { call: call.number, data: index as u32, spans: spans.into() });
            }
        }
        writer.call(&call)?;
    }
    writer.meta(schema::Trace { devices: trace.devices().into(), unwritten, excuses, ..Default::default() })?;
    let mut ending = trace.ending().cloned().unwrap_or_default();
    scrubber.string(&mut ending.reason);
    writer.finish(Ending { stdout: scrubber.text(&ending.stdout), stderr: scrubber.text(&ending.stderr), ..ending })?;
    Ok(Trace::from_file(file)?)
}

fn scrub_arguments(call: &mut Call, scrubber: &mut Scrubber) {
    let is_answer_text = |value: &Value| value.bytes().len() > 8 && value.bytes().ends_with(&[0]);
    let api = call.api();
    for (index, value) in call.arguments.iter_mut().enumerate().take(api.parameters().len()) {
        if value.is_null() {
            continue;
        }
        match (api.parameters()[index].role, api.params()[index]) {
            (Role::Text, Param::options) => *value = Value::of_bytes(scrub_options(value.bytes(), scrubber)),
            (Role::Text, _) => *value = Value::of_bytes(scrubber.text(value.bytes())),
            (Role::OutInfo, _) if is_answer_text(value) => *value = Value::of_bytes(scrubber.text(value.bytes())),
            (Role::Texts, Param::header_names) => {
                *value = Value::of_strings(value.strings().iter().map(|name| scrubber.text(name)).collect());
            }
            _ => {}
        }
    }
}

fn scrub_facts(call: &mut Call, scrubber: &mut Scrubber) {
    let Some(facts) = call.facts.as_deref_mut() else { return };
    for text in [&mut facts.build_log, &mut facts.stdout, &mut facts.stderr] {
        *text = scrubber.text(text);
    }
    for adaptation in &mut facts.adaptations {
        scrubber.string(adaptation);
    }
    scrubber.string(&mut facts.unreplayable);
    for kernel in &mut facts.kernels {
        kernel.name = scrubber.text(&kernel.name);
        for parameter in &mut kernel.parameters {
            scrubber.string(&mut parameter.name);
            scrubber.string(&mut parameter.type_name);
        }
    }
    facts.includes = facts.includes.as_ref().map(|includes| scrub_includes(includes, scrubber));
    if let Some(recipe) = &mut facts.recipe {
        recipe.link_options = scrub_options(&recipe.link_options, scrubber);
        for unit in &mut recipe.units {
            unit.source = scrub_source(&unit.source, unit.includes.as_ref(), scrubber);
            unit.options = scrub_options(&unit.options, scrubber);
            unit.includes = unit.includes.as_ref().map(|includes| scrub_includes(includes, scrubber));
        }
    }
}

/// The trace holds the files that `-I` led to, so the folders are not needed.
fn scrub_options(text: &[u8], scrubber: &mut Scrubber) -> Vec<u8> {
    let mut kept = options::parse(text);
    kept.retain(|option| !option.starts_with(b"-I") && !option.starts_with(b"-s "));
    scrubber.text(&kept.join(&b' '))
}

/// The same files and links, with one name for all files. Their flat names still differ.
fn nameless(includes: &Includes) -> Includes {
    let mut nameless = includes.clone();
    for file in &mut nameless.files {
        file.name = b"header.h".into();
    }
    nameless
}

fn scrub_source(source: &[u8], includes: Option<&Includes>, scrubber: &mut Scrubber) -> Vec<u8> {
    match includes {
        Some(includes) => scrubber.code(&nameless(includes).redirect(0, source)),
        None => scrubber.code(source),
    }
}

fn scrub_includes(includes: &Includes, scrubber: &mut Scrubber) -> Includes {
    let nameless = nameless(includes);
    let mut scrubbed = nameless.clone();
    for (file, (_, text)) in scrubbed.files.iter_mut().zip(nameless.flat_files()) {
        file.text = scrubber.code(&text);
    }
    for link in &mut scrubbed.links {
        link.operand = format!("\"{}\"", nameless.flat_name(link.to).unwrap_or_default()).into();
    }
    scrubbed
}
