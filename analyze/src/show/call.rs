//! A call as one line of text.

use std::fmt::{self, Write};

use cltrace_proto::api::{Names, Role, status_name};
use cltrace_proto::cl::*;
use cltrace_proto::file::Trace;
use cltrace_proto::image::ImageDesc;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::schema::ending::How;
use cltrace_proto::schema::value::Kind as ValueKind;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Data, Id, Kind, Param, Value, text};

use super::Element;

/// Longer texts and lists are cut.
const MAX_TEXT: usize = 160;
const MAX_ITEMS: usize = 16;
const MAX_ARGUMENTS: usize = 64;

/// The call without its number: `clFinish(queue1) = CL_SUCCESS`. `state` is that before the call.
pub fn call(trace: &Trace, state: &State, call: &Call) -> String {
    let mut line = String::new();
    write_call(&mut line, trace, state, call).ok();
    line
}

/// Appends what [`call`] returns. Arguments that are NULL or follow from others are left out.
pub fn write_call(out: &mut String, trace: &Trace, state: &State, call: &Call) -> fmt::Result {
    let mut separator = "";
    if call.api() == Api::unknownFunction {
        write!(out, "{}(", trace.function_name(call.function))?;
        for (name, value) in arguments(trace, state, call) {
            write!(out, "{separator}{name}={value}")?;
            separator = ", ";
        }
    } else {
        out.extend([call.api().name(), "("]);
        for (parameter, value) in call.parameters() {
            let is_implied =
                parameter.name.ends_with("_count") || matches!(parameter.role, Role::OutStatus | Role::Lengths);
            let is_telling_null = parameter.role == Role::KernelArgument || parameter.name == "local_size";
            if is_implied || (value.is_null() && !is_telling_null) {
                continue;
            }
            out.push_str(separator);
            separator = ", ";
            // `queue=queue1` would say it twice.
            if !matches!(parameter.role, Role::Handle(kind) if kind.name() == parameter.name) {
                out.extend([parameter.name, "="]);
            }
            Shown { state, call, out }.argument(parameter.role, value)?;
        }
    }
    out.push(')');
    match call.status {
        None if has_stopped_recording(trace) => out.push_str(" (recording stopped before its return)"),
        None => out.push_str(" IN FLIGHT"),
        Some(0) if call.result != 0 => write!(out, " = {}", Id(call.result))?,
        Some(0) => out.push_str(" = CL_SUCCESS"),
        Some(status) => write!(out, " = {}", status_name(status))?,
    }
    for data in call.data.iter().take(MAX_ITEMS) {
        write_data(out, data)?;
    }
    write_facts(out, call)
}

/// The name and the text of every argument.
pub fn arguments(trace: &Trace, state: &State, call: &Call) -> Vec<(String, String)> {
    let mut arguments = Vec::new();
    for (index, value) in call.arguments.iter().enumerate().take(MAX_ARGUMENTS) {
        let (name, role) = name_and_role(trace, call, index);
        let mut text = String::new();
        Shown { state, call, out: &mut text }.argument(role, value).ok();
        arguments.push((name, text));
    }
    arguments
}

/// A trace from a newer cltrace names the parameters that this one does not know.
fn name_and_role(trace: &Trace, call: &Call, index: usize) -> (String, Role) {
    if call.api() != Api::unknownFunction
        && let Some(parameter) = call.api().parameters().get(index)
    {
        return (parameter.name.into(), parameter.role);
    }
    let name = match trace.function(call.function).and_then(|function| function.parameters.get(index)) {
        Some(name) => text::line(name.as_bytes()),
        None => index.to_string(),
    };
    (name, Role::OutInfo)
}

fn write_data(out: &mut String, data: &Data) -> fmt::Result {
    let size = text::size(data.payload().size);
    let object = Id(data.object);
    match data.kind() {
        DataKind::Input => write!(out, " [in: {size}"),
        DataKind::Output => write!(out, " [out: {size} of {object}"),
        DataKind::Store => write!(out, " [host stored {size} in {object}"),
        DataKind::Snapshot => write!(out, " [snapshot: {size} of {object}"),
        DataKind::Changed | DataKind::ChangedLate => write!(out, " [host changed the source"),
    }?;
    if data.call == 0 { write!(out, "]") } else { write!(out, " for call {}]", data.call) }
}

fn write_facts(out: &mut String, call: &Call) -> fmt::Result {
    let Some(facts) = &call.facts else { return Ok(()) };
    if facts.added {
        out.push_str(" [added]");
    }
    if facts.unavailable {
        out.push_str(" [the driver lacks it]");
    }
    if facts.missing != 0 {
        write!(out, " [left out: no {}]", Id(facts.missing))?;
    }
    if facts.execution_status != 0 {
        write!(out, " [ended with {}]", status_name(facts.execution_status))?;
    }
    if !facts.unreplayable.is_empty() {
        write!(out, " [cannot be replayed: {}]", text::line(facts.unreplayable.as_bytes()))?;
    }
    for adaptation in &facts.adaptations {
        write!(out, " [adapted: {}]", text::line(adaptation.as_bytes()))?;
    }
    Ok(())
}

/// Writes the arguments of one call.
struct Shown<'a> {
    state: &'a State,
    call: &'a Call,
    out: &'a mut String,
}

impl Shown<'_> {
    fn argument(&mut self, role: Role, value: &Value) -> fmt::Result {
        let Some(kind) = &value.kind else { return self.out.write_str("NULL") };
        match (kind, role) {
            // The mark of an output that the call never wrote.
            (ValueKind::Number(1), _) if role.is_output() && !self.call.succeeded() => self.out.write_str("?"),
            (ValueKind::Number(_), Role::OutStatus) | (ValueKind::Opaque(_), _) => self.out.write_str("…"),
            (ValueKind::Number(number), Role::Signed) => write!(self.out, "{}", *number as i64),
            (ValueKind::Number(number), Role::Enum(names)) => self.out.write_str(&names.spell(*number)),
            (ValueKind::Number(number), Role::Flags(names)) => self.out.write_str(&names.spell_flags(*number)),
            (ValueKind::Number(number), _) => write!(self.out, "{number}"),
            (ValueKind::Object(_) | ValueKind::Guess(_), _) => self.object(value.object()),
            (ValueKind::Objects(_), _) => self.list(value.objects(), Self::object),
            (ValueKind::Numbers(list), _) => self.numbers(role, &list.items),
            (ValueKind::Bytes(bytes), _) => self.bytes(role, bytes),
            (ValueKind::Strings(list), _) if self.call.api() == Api::clCompileProgram => {
                self.list(list.items.iter(), |shown, name| shown.quoted(name))
            }
            (ValueKind::Strings(list), _) => {
                write!(self.out, "<{}>", text::size(list.items.iter().map(|item| item.len() as u64).sum()))
            }
            (ValueKind::Pointers(_), Role::Pointer) => self.pointer(value.pointer().unwrap_or_default()),
            (ValueKind::Pointers(_), _) => self.list(value.pointers(), Self::pointer),
        }
    }

    fn object(&mut self, id: Id) -> fmt::Result {
        write!(self.out, "{id}")?;
        if id.is(Kind::Kernel)
            && let Some(kernel) = self.state.kernel(id)
        {
            write!(self.out, " `{}`", kernel.name)?;
        }
        Ok(())
    }

    fn pointer(&mut self, pointer: cltrace_proto::Pointer) -> fmt::Result {
        match (pointer.object.non_null(), pointer.offset) {
            (None, _) => self.out.write_str("…"),
            (Some(object), 0) => write!(self.out, "{object}"),
            (Some(object), offset) => write!(self.out, "{object}+{offset}"),
        }
    }

    fn list<T>(&mut self, items: impl Iterator<Item = T>, each: impl Fn(&mut Self, T) -> fmt::Result) -> fmt::Result {
        self.out.push('[');
        for (index, item) in items.enumerate() {
            if index > 0 {
                self.out.push_str(", ");
            }
            if index == MAX_ITEMS {
                self.out.push('…');
                break;
            }
            each(self, item)?;
        }
        self.out.write_str("]")
    }

    fn numbers(&mut self, role: Role, numbers: &[u64]) -> fmt::Result {
        let constant = |number| Names::Constant.spell(number);
        match role {
            Role::ImageFormat | Role::OutFormats | Role::PartitionProperties => {
                self.list(numbers.iter(), |shown, &number| shown.out.write_str(&constant(number)))
            }
            Role::OutStatuses => self.list(numbers.iter(), |shown, &n| shown.out.write_str(&status_name(n as i32))),
            Role::Properties | Role::ContextProperties => self.list(numbers.chunks_exact(2), |shown, pair| {
                let value = match pair[0] as u32 {
                    CL_QUEUE_PROPERTIES => Names::QueueFlags.spell_flags(pair[1]),
                    key if i64::from(key) == CL_CONTEXT_PLATFORM as i64 => Id(pair[1]).to_string(),
                    _ => constant(pair[1]),
                };
                write!(shown.out, "{}: {value}", constant(pair[0]))
            }),
            Role::ImageDesc => {
                let desc = ImageDesc::from_numbers(numbers);
                write!(self.out, "{} {:?}", constant(desc.image_type.into()), desc.region())?;
                if desc.row_pitch != 0 {
                    write!(self.out, " pitch {}", desc.row_pitch)?;
                }
                if !desc.memory.is_null() {
                    write!(self.out, " in {}", desc.memory)?;
                }
                Ok(())
            }
            _ => self.list(numbers.iter(), |shown, number| write!(shown.out, "{number}")),
        }
    }

    fn quoted(&mut self, bytes: &[u8]) -> fmt::Result {
        let more = if bytes.len() > MAX_TEXT { "…" } else { "" };
        write!(self.out, "\"{}{more}\"", text::line(&bytes[..bytes.len().min(MAX_TEXT)]))
    }

    /// The type of the kernel's parameter that the call sets.
    fn declared_type(&self) -> Option<Element> {
        let kernel = self.state.kernel_of(self.call)?;
        Element::of_parameter(kernel.parameter(self.call.int(Param::index) as usize)?)
    }

    fn bytes(&mut self, role: Role, bytes: &[u8]) -> fmt::Result {
        if role == Role::KernelArgument
            && let Some(element) = self.declared_type()
            && element.size() == bytes.len()
        {
            return self.out.write_str(&element.format(bytes));
        }
        // A query's answer has no type in the trace, so its bytes decide between a text and a number.
        let is_text = |text: &&[u8]| text.iter().all(|&byte| byte >= b' ' || byte.is_ascii_whitespace());
        let is_word = matches!(bytes.len(), 4 | 8);
        let answer = bytes.strip_suffix(&[0]).filter(is_text).filter(|text| !is_word || text.is_ascii());
        let word = super::Scalar::Ulong.bits(bytes);
        match (role, answer) {
            (Role::Text, _) => self.quoted(bytes),
            (Role::OutInfo, Some(answer)) => self.quoted(answer),
            (Role::OutInfo, None) if is_word => write!(self.out, "{word}"),
            _ if (1..=8).contains(&bytes.len()) => write!(self.out, "{word:#0width$x}", width = 2 + 2 * bytes.len()),
            _ if bytes.len() <= 32 => {
                self.list(bytes.chunks(4), |shown, word| write!(shown.out, "{:#x}", super::Scalar::Uint.bits(word)))
            }
            _ => write!(self.out, "<{}>", text::size(bytes.len() as u64)),
        }
    }
}

/// Whether the program ran on after its trace ended.
pub(super) fn has_stopped_recording(trace: &Trace) -> bool {
    !trace.is_replay() && trace.ending().is_some_and(|ending| ending.how() == How::Stopped)
}
