//! The sources of a trace's programs: whether there is one, and other text in its place.

use cltrace_proto::file::Trace;
use cltrace_proto::schema::{EditedSource, Includes};
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Id, Param, Value};

use super::edit::Editor;
use crate::Result;

/// Whether the call makes a program from a binary, or works on such a program.
pub fn takes_binary(trace: &Trace, call: &Call) -> bool {
    if call.api() == Api::clCreateProgramWithBinary {
        return true;
    }
    let state = State::before(trace, call.number);
    state.program(call.id(Param::program)).is_some_and(|program| program.made_with == Api::clCreateProgramWithBinary)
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
