//! The calls that make a kernel with notes, which is launched in place of a recorded one.

use std::ops::RangeInclusive;

use cltrace_proto::Id;
use cltrace_proto::cl::CL_MEM_READ_WRITE;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::{KernelParameter, StandIn};
use cltrace_proto::state::Kernel;

use crate::Result;
use crate::lab::compiler::options_with_added_code;
use crate::source::{OwnedUnit, added_code};
use crate::trace::edit::{self, Editor};
use crate::trace::script::Script;

/// The words of a request, as runtime.cl names them.
const REQUEST_WORDS: [&str; 5] = ["ITEM", "WHOLE_GROUP", "ENTRIES", "OBJECT", "OFFSET"];
pub const ANY_IMAGE: u64 = u32::MAX as u64;

/// What the notes do. runtime.cl has the same numbers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// They write the stories of some work-items.
    Tell,
    /// They list the stores to one place.
    Watch,
    /// They mark the first launch that stores such a value outside its work-group.
    SeekNan,
    SeekInfinity,
}

pub struct Noting<'a> {
    pub kernel: &'a Kernel,
    /// One of the kernel's context.
    pub queue: Id,
    /// Its units, and the options to link them with.
    pub program: (&'a [OwnedUnit], Option<&'a [u8]>),
    /// For each unit, with its notes.
    pub sources: &'a [String],
    pub mode: Mode,
    pub request: [u64; 5],
}

/// The stand-ins of one run are made with one script, so that their objects' ids differ.
pub fn script(trace: &Trace) -> Result<Script> {
    Ok(Script::new(Editor::new(trace)?))
}

impl Noting<'_> {
    /// The stand-in for these calls, and the buffer of its log.
    pub fn stand_in(&self, script: &mut Script, context: Id, calls: RangeInclusive<u64>) -> Result<(StandIn, Id)> {
        let mut runtime = format!("#define CLT_MODE {}\n#define CLT_ANY_IMAGE {ANY_IMAGE}u\n", self.mode as u8);
        for (index, name) in REQUEST_WORDS.iter().enumerate() {
            runtime += &format!("#define CLT_{name} {index}\n");
        }
        runtime += added_code::ADDRESSES;
        runtime += include_str!("runtime.cl");
        let sources: Vec<String> = self.sources.iter().map(|source| format!("{runtime}\n{source}")).collect();
        let (units, link_options) = self.program;
        let options = units.iter().map(|unit| options_with_added_code(&unit.unit()));
        let count = self.kernel.arguments.len();
        let [_, _, entries, ..] = self.request;

        let ((kernel, log), set_up) = script.copying_calls(|script| {
            let program = script.built(context, sources.iter().zip(options), link_options)?;
            let kernel = script.kernel(program, &self.kernel.name, vec![KernelParameter::default(); count + 3])?;
            let mut pattern = self.request.map(u64::to_le_bytes).concat();
            pattern.resize(pattern.len().next_power_of_two(), 0);
            let asked = script.buffer(context, CL_MEM_READ_WRITE, pattern.len() as u64)?;
            script.fill_with(self.queue, asked, 0..pattern.len() as u64, pattern)?;
            let log = script.buffer(context, CL_MEM_READ_WRITE, 16 * entries)?;
            script.fill(self.queue, log, 0..16 * entries, 0)?;
            script.add(edit::finish(self.queue))?;
            script.set_object(kernel, count, asked)?;
            script.set_object(kernel, count + 1, log)?;
            Ok((kernel, log))
        })?;
        let stand_in = StandIn {
            program: self.kernel.program.0,
            name: self.kernel.info.name.clone(),
            first_call: *calls.start(),
            last_call: *calls.end(),
            set_up,
            kernel: kernel.0,
            parameter_count: count as u32 + 3,
        };
        Ok((stand_in, log))
    }
}
