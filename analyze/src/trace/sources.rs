//! The sources of a trace's programs: whether there is one, and other text in its place.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::{EditedSource, Includes};
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Id, Param, Value};

use super::edit::Editor;
use crate::Result;
use crate::source::{OwnedUnit, Unit};

/// Whether the call makes a program from a binary, or works on such a program.
pub fn takes_binary(trace: &Trace, call: &Call) -> bool {
    if call.api() == Api::clCreateProgramWithBinary {
        return true;
    }
    let state = State::before(trace, call.number);
    state.program(call.id(Param::program)).is_some_and(|program| program.made_with == Api::clCreateProgramWithBinary)
}

/// A program, and those that it was linked from.
pub fn with_inputs(state: &State, program: Id) -> Vec<Id> {
    let mut all = vec![program];
    let mut next = 0;
    while let Some(program) = all.get(next) {
        let inputs = state.program(*program).map(|program| program.linked.clone()).unwrap_or_default();
        for input in inputs {
            if !all.contains(&input) {
                all.push(input);
            }
        }
        next += 1;
    }
    all
}

/// What it takes to build a program again: its units, and if those are several, the options to link them with.
/// There are no units where the source of any part is not known.
pub fn units_and_link_options(state: &State, program: Id) -> (Vec<OwnedUnit>, Option<Vec<u8>>) {
    let units: Vec<_> = Unit::all(state, program).iter().map(OwnedUnit::of).collect();
    let mut link_options = None;
    for input in with_inputs(state, program).into_iter().filter_map(|input| state.program(input)) {
        if input.source.is_empty() && input.recipe.is_none() && input.linked.is_empty() {
            return (Vec::new(), None);
        }
        if !input.linked.is_empty() {
            link_options = link_options.or(input.build.as_ref().map(|build| build.options.clone()));
        }
        link_options = link_options.or(input.recipe.as_ref().map(|recipe| recipe.link_options.clone()));
    }
    if units.len() > 1 { (units, link_options) } else { (units, None) }
}

/// The trace with these files in place of the recorded ones. Its calls keep their numbers.
pub fn with_edited(trace: &Trace, edits: &[EditedSource]) -> Result<Trace> {
    let mut editor = Editor::new(trace)?;
    for mut call in trace.calls() {
        let created = Id(call.result);
        if call.api() == Api::clCreateProgramWithSource
            && let Some(text) = edit_of(edits, created, "")
        {
            set_source(&mut call, text);
        }
        let built = call.id(Param::program);
        if let Some(facts) = &mut call.facts {
            if let Some(includes) = &mut facts.includes {
                edit_includes(includes, edits, built);
            }
            for unit in facts.recipe.iter_mut().flat_map(|recipe| &mut recipe.units) {
                if let Some(text) = edit_of(edits, created, "") {
                    unit.source = text;
                }
                if let Some(includes) = &mut unit.includes {
                    edit_includes(includes, edits, created);
                }
            }
        }
        editor.keep_as_is(call, Vec::new())?;
    }
    editor.finish()
}

/// Gives a `clCreateProgramWithSource` this text.
pub fn set_source(call: &mut Call, source: Vec<u8>) {
    call.set(Param::count, Value::of_number(1));
    call.set(Param::lengths, Value::NULL);
    call.set(Param::sources, Value::of_strings(vec![source]));
}

fn edit_of(edits: &[EditedSource], program: Id, file: &str) -> Option<Vec<u8>> {
    let edit = edits.iter().find(|edit| edit.program == program.0 && edit.file == file)?;
    Some(edit.text.clone())
}

fn edit_includes(includes: &mut Includes, edits: &[EditedSource], program: Id) {
    for index in 0..includes.files.len() {
        if let Some(name) = includes.flat_name(index as u32 + 1)
            && let Some(text) = edit_of(edits, program, &name)
        {
            includes.files[index].text = text;
        }
    }
}
