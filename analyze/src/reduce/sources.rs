//! The steps that make programs smaller: source for a binary, and no function that is not needed.

use std::ops::Range;

use cltrace_proto::file::Trace;
use cltrace_proto::{Api, Call, Id, Param, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::failure::Symptom;
use super::search::{Effect, Search};
use crate::trace::edit::{self, Editor};
pub use crate::trace::sources::set_source;
use crate::trace::walk;
use crate::{Result, source};

/// A function's definition: in a program's source (file 0) or in one of its include files.
#[derive(Clone)]
struct Definition {
    text: (Id, usize),
    range: Range<usize>,
    name: String,
    is_kernel: bool,
}

/// Builds each binary from its source instead, where that is known, so that any driver can run it.
pub fn from_source(trace: &Trace) -> Result<Option<Trace>> {
    let unit = |call: &Call| call.facts().recipe.clone().filter(|recipe| recipe.units.len() == 1)?.units.pop();
    let units: FxHashMap<_, _> = trace.calls().filter_map(|call| Some((call.result, unit(&call)?))).collect();
    let change = |call: &Call| {
        let mut call = call.clone();
        if let Some(unit) = units.get(&call.result) {
            call = Call { facts: None, ..call.through(Api::clCreateProgramWithSource) };
            set_source(&mut call, unit.source.clone());
        } else if call.api() == Api::clBuildProgram
            && let Some(unit) = units.get(&call.id(Param::program).0)
        {
            call.set(Param::options, Value::of_bytes(unit.options.clone()));
            call.facts_mut().includes = unit.includes.clone();
        }
        Some(call)
    };
    if units.is_empty() {
        return Ok(None);
    }
    edit::rewrite(trace, change).map(Some)
}

pub fn shrink(search: &mut Search) -> Result<()> {
    if let Some(portable) = from_source(&search.trace())? {
        search.attempt("building from source", Effect::Validity, |_| Ok(portable))?;
    }
    let whole = search.trace();
    let texts = texts(&whole);
    let kernels = used_kernels(&whole)?;
    let defined = |(&text, bytes): (&(Id, usize), &Vec<u8>)| {
        let functions = source::functions(bytes).into_iter();
        functions.map(move |f| Definition { text, range: f.range, name: f.name, is_kernel: f.is_kernel })
    };
    let mut all: Vec<_> = texts.iter().flat_map(defined).collect();
    all.sort_by_key(|definition| (definition.text, definition.range.start));
    let attempt = |search: &mut Search, kept: &[Definition]| {
        let kept: FxHashSet<_> = kept.iter().map(|definition| (definition.text, definition.range.start)).collect();
        let gone: Vec<_> = all.iter().filter(|d| !kept.contains(&(d.text, d.range.start))).collect();
        let step = |_: &Trace| without(&whole, &gone, &kernels);
        Ok(!gone.is_empty() && search.attempt("dropping functions", Effect::Validity, step)?)
    };
    let names: FxHashSet<_> = kernels.values().map(Vec::as_slice).collect();
    let is_used = |definition: &Definition| names.contains(definition.name.as_bytes());
    let reached = reached(&texts, &all, &whole, &names);
    let is_build = matches!(search.judge.symptom(), Some(Symptom::Refusal(.., Some(_))));
    if !is_build && (reached.len() == all.len() || attempt(search, &reached)?) {
        return Ok(());
    }
    // A compiler may fail on a function that nothing calls, and macros may paste a name together.
    let (used, mut others): (Vec<_>, Vec<_>) = all.iter().cloned().partition(is_used);
    others.sort_by_key(|definition| definition.is_kernel);
    search.minimise(others, |search, kept| attempt(search, &[&used[..], kept].concat()))
}

fn texts(trace: &Trace) -> FxHashMap<(Id, usize), Vec<u8>> {
    let mut texts = FxHashMap::default();
    for call in trace.calls() {
        if call.api() == Api::clCreateProgramWithSource {
            texts.insert((Id(call.result), 0), call.get(Param::sources).strings().concat());
        }
        for (file, included) in (1..).zip(call.facts().includes.iter().flat_map(|includes| &includes.files)) {
            texts.entry((call.id(Param::program), file)).or_insert_with(|| included.text.clone());
        }
    }
    texts
}

/// The names of the kernels that are made by name or given to some call.
pub(super) fn used_kernels(trace: &Trace) -> Result<FxHashMap<Id, Vec<u8>>> {
    let mut used = FxHashMap::default();
    walk(trace, u64::MAX, |state, call| {
        if call.api() == Api::clCreateKernel {
            used.insert(Id(call.result), call.get(Param::name).bytes().to_vec());
        } else if let Some(kernel) = state.kernel(call.id(Param::kernel)) {
            used.entry(call.id(Param::kernel)).or_insert_with(|| kernel.info.name.clone());
        }
        Ok(())
    })?;
    Ok(used)
}

fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
    text.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_').filter(|word| !word.is_empty())
}

/// The kernels, the functions that a directive or a build option names, and all that those name.
fn reached(
    texts: &FxHashMap<(Id, usize), Vec<u8>>,
    all: &[Definition],
    trace: &Trace,
    kernels: &FxHashSet<&[u8]>,
) -> Vec<Definition> {
    let options: Vec<u8> = trace.calls().flat_map(|call| [call.get(Param::options).bytes(), b" "].concat()).collect();
    let mut pending: Vec<&[u8]> = kernels.iter().copied().chain(words(&options)).collect();
    for text in texts.values() {
        let mut continues = false;
        for line in text.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii) {
            let is_directive = continues || line.starts_with(b"#");
            pending.extend(words(if is_directive { line } else { b"" }));
            continues = is_directive && line.ends_with(b"\\");
        }
    }
    let mut unreached = FxHashMap::<&[u8], Vec<&Definition>>::default();
    for definition in all {
        unreached.entry(definition.name.as_bytes()).or_default().push(definition);
    }
    let mut reached = Vec::new();
    while let Some(name) = pending.pop() {
        for definition in unreached.remove(name).unwrap_or_default() {
            pending.extend(words(texts[&definition.text].get(definition.range.clone()).unwrap_or_default()));
            reached.push(definition.clone());
        }
    }
    reached
}

/// `gone` is in the order of the text.
fn without(trace: &Trace, gone: &[&Definition], kernels: &FxHashMap<Id, Vec<u8>>) -> Result<Trace> {
    let cut = |key: (Id, usize), text: &[u8]| {
        let mut rest = Vec::new();
        let mut from = 0;
        for definition in gone.iter().filter(|definition| definition.text == key) {
            rest.extend(text.get(from..definition.range.start).unwrap_or_default());
            from = from.max(definition.range.end);
            if rest.is_empty() || rest.ends_with(b"\n") {
                from += text.iter().skip(from).take_while(|byte| byte.is_ascii_whitespace()).count();
            }
        }
        [&rest, text.get(from..).unwrap_or_default()].concat()
    };
    let mut editor = Editor::new(trace)?;
    for mut call in trace.calls() {
        let program = call.id(Param::program);
        match call.api() {
            Api::clCreateProgramWithSource => {
                let source = cut((Id(call.result), 0), &call.get(Param::sources).strings().concat());
                set_source(&mut call, source);
            }
            // The program will have fewer kernels than this call made.
            Api::clCreateKernelsInProgram => {
                for info in call.facts().kernels.iter().filter(|info| kernels.contains_key(&Id(info.kernel))) {
                    let arguments = [
                        (Param::program, Value::of_object(program)),
                        (Param::name, Value::of_bytes(info.name.clone())),
                    ];
                    let mut one = Call { result: info.kernel, ..Call::with(Api::clCreateKernel, arguments) };
                    one.facts_mut().kernels = vec![info.clone()];
                    editor.add(one)?;
                }
                continue;
            }
            _ if call.facts().includes.is_some() => {
                for (file, included) in (1..).zip(&mut call.facts_mut().includes.get_or_insert_default().files) {
                    included.text = cut((program, file), &included.text);
                }
            }
            _ => {}
        }
        editor.keep(call)?;
    }
    editor.finish()
}
