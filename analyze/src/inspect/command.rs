//! One call with its named arguments, and what its memory holds before and after it.

use cltrace_proto::cl::CL_KERNEL_ARG_ADDRESS_LOCAL;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::{Look, Payload, Probes, Settings};
use cltrace_proto::state::{self, Kernel, State};
use cltrace_proto::{Call, Id, Param, text};
use serde::Serialize;

use super::layout::{Layout, describe_memory};
use super::recorded;
use super::values::Values;
use crate::lab::probes::{quiet, seen_by, what_went_wrong};
use crate::source::element::Element;
use crate::source::symbol::demangled;
use crate::source::{Signatures, Usage};
use crate::trace::{fresh, state_before, walk};
use crate::types::{Type, Types};
use crate::{Error, Result, Runner, show};

#[derive(Serialize)]
#[non_exhaustive]
pub struct Command {
    pub call: u64,
    pub function: String,
    /// As `dump` has it.
    pub text: String,
    pub kernel: Option<String>,
    pub global_size: Vec<u64>,
    /// These two are empty where the program gives none.
    pub local_size: Vec<u64>,
    pub global_offset: Vec<u64>,
    /// A launch's, or else the memory that the call touches.
    pub arguments: Vec<Argument>,
    /// Where the program made it, if that was recorded.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stack: Vec<show::Frame>,
}

#[derive(Serialize)]
#[non_exhaustive]
pub struct Argument {
    pub index: usize,
    pub name: String,
    pub declaration: String,
    /// Its value, or the memory that it names.
    pub value: String,
    /// Whether the call may, as far as declarations and the source tell.
    pub reads: bool,
    pub writes: bool,
    pub memory: Option<Memory>,
}

#[derive(Clone, Serialize)]
#[non_exhaustive]
pub struct Memory {
    #[serde(skip)]
    pub(super) id: Id,
    pub object: String,
    pub description: String,
    pub bytes: u64,
    /// Where in it the argument points.
    pub offset: u64,
    pub layout: Layout,
    /// An image's width, height and depth.
    pub pixels: Option<[u64; 3]>,
    /// A guess at the bytes in a row, for drawing it.
    pub row_bytes: Option<u64>,
}

/// For each argument: its values before the call and after it, where they are known.
#[non_exhaustive]
pub struct Around {
    pub values: Vec<[Option<Values>; 2]>,
    /// For each argument: nothing has written its memory yet, so its values before are only the replay's zeros.
    pub is_unwritten: Vec<bool>,
    /// Why some are missing, or may not be the program's.
    pub doubt: Option<String>,
}

impl Memory {
    pub(super) fn new(state: &State, id: Id, layout: Layout) -> Option<Self> {
        let mem = state.mem(id)?;
        let pixels = mem.image.map(|image| image.desc.region());
        Some(Self {
            id,
            object: id.to_string(),
            description: describe_memory(id, mem),
            bytes: mem.size,
            offset: 0,
            layout,
            pixels,
            row_bytes: mem.image.map(|image| image.desc.region()[0].saturating_mul(image.pixel_size)),
        })
    }

    pub(super) fn values(&self, trace: &Trace, payload: Payload, device: Option<String>) -> Values {
        Values { trace: trace.clone(), payload, start: self.offset, layout: self.layout.clone(), device }
    }
}

impl Command {
    /// It takes no run.
    pub fn at(trace: &Trace, number: u64) -> Result<Self> {
        let (state, call) = state_before(trace, number)?;
        let kernel = state.kernel_of(&call).filter(|_| call.api().is_launch());
        let sizes = |param: Param| call.get(param).numbers().iter().copied().take(3).collect();
        Ok(Self {
            call: number,
            function: trace.function_name(call.function),
            text: show::call(trace, &state, &call),
            kernel: kernel.map(|kernel| demangled(&kernel.name)),
            global_size: sizes(Param::global_size),
            local_size: sizes(Param::local_size),
            global_offset: sizes(Param::global_offset),
            stack: show::own_stack(trace, &call),
            arguments: match kernel {
                Some(kernel) => of_launch(trace, &state, &call, kernel),
                None => of_other_call(trace, state, &call)?,
            },
        })
    }

    /// By its index or its name.
    pub fn argument(&self, name: &str) -> Result<&Argument> {
        let found = self.arguments.iter().find(|argument| argument.name == name || argument.index.to_string() == name);
        found.ok_or_else(|| {
            let names: Vec<_> = self.arguments.iter().map(|argument| argument.name.as_str()).collect();
            let names = if names.is_empty() { "none".into() } else { names.join(", ") };
            Error::Cannot(format!("call {} has no argument `{name}`; it has {names}", self.call))
        })
    }

    fn unwritten(&self, trace: &Trace) -> Result<Vec<bool>> {
        let object = |argument: &Argument| argument.memory.as_ref().map_or(Id::NULL, |memory| memory.id);
        fresh::are_unwritten(trace, &self.arguments.iter().map(object).collect::<Vec<_>>(), self.call)
    }

    /// By one replay up to the call.
    pub fn recompute(&self, runner: &dyn Runner, trace: &Trace, device: usize) -> Result<Around> {
        let mut objects: Vec<u64> =
            self.arguments.iter().filter_map(|argument| Some(argument.memory.as_ref()?.id.0)).collect();
        objects.sort_unstable();
        objects.dedup();
        let mut values = vec![[None, None]; self.arguments.len()];
        if objects.is_empty() {
            return Ok(Around { values, is_unwritten: self.unwritten(trace)?, doubt: None });
        }
        let label = runner.devices()[device].label();
        runner.progress(&format!("replaying up to call {} on {label}", self.call));
        let looks = [false, true].map(|is_after| Look { call: self.call, is_after, objects: objects.clone() }).into();
        let settings = Settings { last_call: self.call, ..quiet() };
        let replay = runner.probe(trace, device, &settings, &Probes { looks, ..Probes::default() })?;
        for seen in seen_by(&replay) {
            for (argument, pair) in self.arguments.iter().zip(&mut values) {
                if let Some(memory) = argument.memory.as_ref().filter(|memory| memory.id == seen.object) {
                    pair[usize::from(seen.is_after)] =
                        Some(memory.values(&replay, seen.payload.clone(), Some(label.clone())));
                }
            }
        }
        let has_none = values.iter().flatten().all(Option::is_none);
        let unread =
            || format!("{label} could not read the memory at call {}, as while a user event is unset", self.call);
        let doubt = what_went_wrong(trace, &replay, self.call).or(if has_none { Some(unread()) } else { None });
        Ok(Around { values, is_unwritten: self.unwritten(trace)?, doubt })
    }

    /// What the trace itself holds.
    pub fn recorded(&self, trace: &Trace) -> Result<Around> {
        let mut values = Vec::new();
        let mut is_complete = true;
        for argument in &self.arguments {
            let Some(memory) = &argument.memory else {
                values.push([None, None]);
                continue;
            };
            let payloads = recorded::around(trace, memory.id, memory.bytes, self.call)?;
            is_complete &= payloads.iter().all(Option::is_some);
            values.push(payloads.map(|payload| Some(memory.values(trace, payload?, None))));
        }
        let doubt = "the trace holds only what the host wrote or read whole; the other values need a device";
        Ok(Around {
            values,
            is_unwritten: self.unwritten(trace)?,
            doubt: if is_complete { None } else { Some(doubt.into()) },
        })
    }
}

fn of_launch(trace: &Trace, state: &State, call: &Call, kernel: &Kernel) -> Vec<Argument> {
    let mut types = Types::new(&[trace]);
    let signature =
        Signatures::default().find(state, kernel.program, &kernel.info).filter(|(_, found)| found.is_certain);
    let accesses = state.kernel_accesses(kernel);
    let mut arguments = Vec::new();
    for (index, given) in kernel.arguments.iter().enumerate() {
        let declared = kernel.parameter(index);
        let name = declared.map(|declared| text::line(declared.name.as_bytes())).filter(|name| !name.is_empty());
        let usage = signature.as_ref().and_then(|(_, found)| Some(&found.parameters.get(index)?.usage));
        let may =
            |has: fn(&Usage) -> bool| usage.is_none_or(|usage| has(usage) || !(usage.may_read || usage.may_write));
        let access = accesses.iter().find(|access| access.argument == Some(index));
        let mut memory = access.and_then(|access| {
            Memory::new(state, access.object, Layout::of_argument(&mut types, state, kernel, index))
        });
        if let (Some(memory), Some(given)) = (&mut memory, given) {
            memory.offset = given.value.pointer().map_or(0, |pointer| pointer.offset);
            memory.row_bytes = memory.row_bytes.or_else(|| row_bytes(call, kernel, index, memory));
        }
        let in_source = if memory.is_none() { types.in_source(state, kernel, index) } else { None };
        arguments.push(Argument {
            index,
            name: name.unwrap_or(format!("argument {index}")),
            declaration: declared.map(|declared| declared.declaration()).unwrap_or_default(),
            value: given
                .as_ref()
                .map_or("not set".into(), |given| value_text(kernel, index, given, memory.as_ref(), in_source)),
            reads: access.is_some_and(|access| access.reads) && may(|usage| usage.may_read),
            writes: access.is_some_and(|access| access.writes) && may(|usage| usage.may_write),
            memory,
        });
    }
    arguments
}

fn value_text(
    kernel: &Kernel,
    index: usize,
    given: &state::Argument,
    memory: Option<&Memory>,
    in_source: Option<Type>,
) -> String {
    const MAX_WORDS: usize = 32;
    let declared = kernel.parameter(index);
    let bytes = given.value.bytes();
    match (memory, declared.and_then(Element::of_parameter)) {
        (Some(memory), _) if memory.offset > 0 => format!("{}+{}", memory.object, memory.offset),
        (Some(memory), _) => memory.object.clone(),
        _ if given.value.objects().next().is_some() => given.value.object().to_string(),
        _ if declared.is_some_and(|declared| declared.address_qualifier == CL_KERNEL_ARG_ADDRESS_LOCAL) => {
            format!("{} of local memory", text::size(given.size))
        }
        _ if bytes.is_empty() => "NULL".into(),
        (_, Some(element)) if element.size() == bytes.len() => element.format(bytes),
        _ => {
            if let Some(of) = in_source.filter(|of| of.shape.size == bytes.len() as u64) {
                return Layout::of_type(&of).format(bytes);
            }
            let words: Vec<_> =
                bytes.chunks(4).take(MAX_WORDS).map(|word| format!("{:#x}", show::Scalar::Uint.bits(word))).collect();
            format!("{{{}{}}}", words.join(", "), if bytes.len() > 4 * MAX_WORDS { ", …" } else { "" })
        }
    }
}

/// By the argument after it that is named like a pitch, or else by the rows of the launch.
fn row_bytes(launch: &Call, kernel: &Kernel, index: usize, memory: &Memory) -> Option<u64> {
    // A small `step` or `stride` counts something else.
    const MIN_ROW_ITEMS: u64 = 16;
    let is_bytes = kernel.parameter(index).and_then(Element::of_parameter).is_some_and(|element| element.size() == 1);
    let unit = if is_bytes { 1 } else { memory.layout.item_bytes };
    let by_value = kernel
        .set_arguments()
        .skip_while(|(other, _)| *other <= index)
        .take_while(|(_, later)| later.memory().is_none());
    for (other, later) in by_value {
        let name = kernel.parameter(other)?.name.to_lowercase();
        let bytes = show::Scalar::Uint.bits(later.value.bytes()).saturating_mul(unit);
        let is_pitch = ["step", "pitch", "stride", "ld", "width", "cols"].iter().any(|word| name.ends_with(word));
        if is_pitch && (MIN_ROW_ITEMS * memory.layout.item_bytes..=memory.bytes / 2).contains(&bytes) {
            return Some(bytes);
        }
    }
    let rows = launch.get(Param::global_size).triple()[1];
    let items = memory.bytes / memory.layout.item_bytes;
    if rows > 1 && items.is_multiple_of(rows) { Some(memory.bytes / rows) } else { None }
}

/// The memory that a transfer touches, or that the call creates.
fn of_other_call(trace: &Trace, mut state: State, call: &Call) -> Result<Vec<Argument>> {
    let mut touched: Vec<_> =
        state.accesses(call).iter().map(|access| (access.object, access.reads, access.writes)).collect();
    touched.extend(Id(call.result).non_null().map(|created| (created, false, !call.data.is_empty())));
    touched.dedup_by_key(|(object, ..)| *object);
    state.apply(call);
    let mut arguments = Vec::new();
    for (object, reads, writes) in touched.into_iter().filter(|(object, ..)| state.mem(*object).is_some()) {
        let memory = memory_near(trace, object, call.number)?;
        let name = object.to_string();
        arguments.push(Argument {
            index: arguments.len(),
            value: name.clone(),
            name,
            declaration: String::new(),
            reads,
            writes,
            memory,
        });
    }
    Ok(arguments)
}

/// An object with the type that the last launch before a call gives it, or else the first after.
pub(super) fn memory_near(trace: &Trace, object: Id, near: u64) -> Result<Option<Memory>> {
    let mut plain = None;
    let mut launch = None;
    let state = walk(trace, u64::MAX, |state, call| {
        if plain.is_none() {
            plain = state.mem(object).and_then(|mem| Memory::new(state, object, Layout::of_memory(mem)));
        }
        let is_wanted = call.api().is_launch() && (launch.is_none() || call.number <= near);
        if is_wanted
            && state
                .kernel_of(call)
                .is_some_and(|kernel| kernel.set_arguments().any(|(_, one)| one.memory() == Some(object)))
        {
            launch = Some(call.number);
        }
        Ok(())
    })?;
    let Some(launch) = launch else {
        return Ok(plain.or_else(|| Memory::new(&state, object, Layout::of_memory(state.mem(object)?))));
    };
    let mut all = Command::at(trace, launch)?.arguments.into_iter().filter_map(|argument| argument.memory);
    Ok(all.find(|memory| memory.id == object).map(|memory| Memory { offset: 0, ..memory }))
}
