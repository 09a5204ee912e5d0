//! What the formats share that describe one launch: its source, its arguments and their contents.

use std::ops::Range;

use cltrace_proto::file::Trace;
use cltrace_proto::schema::Includes;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::state::{Argument, Kernel, Mem, State};
use cltrace_proto::{Api, Call, Data, Id, options, text};
use rustc_hash::FxHashMap;

use super::walk;
use crate::{Error, Result};

pub struct Launch<'a> {
    pub trace: &'a Trace,
    pub state: &'a State,
    pub call: &'a Call,
    pub kernel: &'a Kernel,
    /// The contents of each object that has some.
    inputs: &'a FxHashMap<Id, Data>,
}

/// Gives `write` the launch of a trace that [`crate::reduce::extract`] gave.
pub fn with_launch<T>(trace: &Trace, mut write: impl FnMut(&Launch) -> Result<T>) -> Result<T> {
    let mut inputs = FxHashMap::default();
    let mut written = None;
    walk(trace, |state, call| {
        let given = call.data.iter().filter(|data| data.kind() == DataKind::Input);
        inputs.extend(given.map(|data| (Id(data.object), data.clone())));
        if call.api().is_launch()
            && let Some(kernel) = state.kernel_of(call)
        {
            written = Some(write(&Launch { trace, state, call, kernel, inputs: &inputs })?);
        }
        Ok(())
    })?;
    written.ok_or_else(|| Error::Cannot("the launch's kernel was never created".into()))
}

impl Launch<'_> {
    /// What keeps its arguments from being described one by one, if anything does.
    pub fn entanglement(&self) -> Option<&'static str> {
        let count = self.kernel.info.parameter_count as usize;
        if self.kernel.set_arguments().count() != self.kernel.arguments.len().max(count) {
            return Some("a launch with an argument that is not set");
        }
        let accesses = self.state.kernel_accesses(self.kernel);
        for (index, access) in accesses.iter().enumerate() {
            let is_shared =
                accesses[..index].iter().any(|other| access.overlaps(other) && (access.writes || other.writes));
            if is_shared || access.argument.is_none() {
                return Some("arguments that share memory or point to other memory");
            }
        }
        None
    }

    pub fn is_written(&self, argument: usize) -> bool {
        self.state.kernel_accesses(self.kernel).iter().any(|access| access.argument == Some(argument) && access.writes)
    }

    /// The memory that an argument names, and the bytes of its root that the kernel is given.
    pub fn memory_of(&self, argument: &Argument) -> Option<(&Mem, Range<u64>)> {
        let mem = self.state.mem(argument.memory()?)?;
        let skipped = argument.value.pointer().map_or(0, |pointer| pointer.offset).min(mem.size);
        Some((mem, mem.root_offset.saturating_add(skipped)..mem.root_offset.saturating_add(mem.size)))
    }

    /// What that memory holds before the launch, if anything has written it.
    pub fn input_of(&self, argument: &Argument) -> Result<Option<Vec<u8>>> {
        let Some((mem, range)) = self.memory_of(argument) else { return Ok(None) };
        match self.inputs.get(&mem.root).or(argument.memory().and_then(|id| self.inputs.get(&id))) {
            Some(data) if data.payload().size >= range.end => {
                Ok(Some(self.trace.contents().read_range(data.payload(), range)?))
            }
            _ => Ok(None),
        }
    }
}

/// What a program was built from.
pub struct Source {
    pub text: Vec<u8>,
    pub includes: Includes,
    options: Vec<u8>,
}

impl Source {
    /// `None` for a program that is not built from one source.
    pub fn of(state: &State, program: Id) -> Option<Self> {
        let mut program = state.program(program);
        if let Some([only]) = program.map(|program| program.linked.as_slice()) {
            program = state.program(*only);
        }
        if let Some(program) = program {
            if program.made_with == Api::clCreateProgramWithSource
                && let Some(build) = &program.build
                && build.headers.is_empty()
            {
                let text = program.source.to_vec();
                return Some(Self { text, includes: build.includes.clone(), options: build.options.clone() });
            }
            if let Some(recipe) = &program.recipe
                && let [unit] = recipe.units.as_slice()
            {
                let includes = unit.includes.clone().unwrap_or_default();
                return Some(Self { text: unit.source.clone(), includes, options: unit.options.clone() });
            }
        }
        None
    }

    /// The text with the `-D` options written into it, so that it needs no option to run.
    pub fn with_definitions(&self) -> Vec<u8> {
        let mut text = Vec::new();
        for (name, value) in options::definitions(&self.options) {
            let line = [b"#define ", &name[..], b" ", &value[..]].concat();
            text.extend(line.into_iter().map(|byte| if byte == b'\n' { b' ' } else { byte }));
            text.push(b'\n');
        }
        if !text.is_empty() {
            text.extend(b"#line 1\n");
        }
        text.extend(self.includes.redirect(0, &self.text).into_iter().filter(|&byte| byte != 0));
        text
    }

    /// The `-cl-` options that belong to no vendor, and are safe to paste into a shell.
    pub fn portable_options(&self) -> String {
        let mut kept = options::parse(&self.options);
        kept.retain(|option| {
            let is_safe = option.iter().all(|byte| byte.is_ascii_alphanumeric() || b"-=.".contains(byte));
            is_safe && option.starts_with(b"-cl-") && options::vendor_of(option).is_none()
        });
        text::line(&kept.join(&b' '))
    }
}
