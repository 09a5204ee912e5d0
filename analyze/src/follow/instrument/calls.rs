//! Writes calls: of the program's functions, and of built-in ones that touch memory.

use super::{Code, Writer};
use crate::follow::sites::{Effect, Operation, Site};
use crate::source::added_code;
use crate::source::tree::builtins::{VectorAccess, is_among, is_atomic, vector_access};
use crate::source::tree::{Call, Expression, Space, Type};

/// They give a second result through their last argument.
const WITH_SECOND_RESULT: &str = "fract frexp lgamma_r modf remquo sincos";

/// Arguments that have been put into variables, so that the notes can name them too.
#[derive(Default)]
struct Bound {
    declarations: String,
    /// For each argument.
    texts: Vec<String>,
    sites: Vec<Option<usize>>,
}

impl Writer<'_> {
    /// `is_used` says whether anything is done with its result.
    pub fn call(&mut self, whole: &Expression, call: &Call, is_used: bool) -> Code {
        let name = call.name.as_str();
        let arguments = &call.arguments[..];
        let ends_in_pointer = arguments.last().is_some_and(|last| last.of.base.pointee().is_some());
        if let Some(function) = call.function
            && self.reached.contains(name)
        {
            return self.own_call(whole, call, function);
        }
        if matches!(name, "barrier" | "work_group_barrier") {
            let site = Site { scalars: Vec::new(), ..self.site(&whole.span, Operation::Barrier) };
            let barrier = self.tree.print(whole.span.clone());
            return Code::plain(format!("(clt_barrier(clt_f, {}), {barrier})", self.add(site)));
        }
        match (vector_access(name), arguments) {
            (Some(access), [_, _] | [_, _, _]) if ends_in_pointer => self.vector_access(whole, call, &access),
            (_, [_, _, .., _]) if name.starts_with("write_image") => self.image_write(whole, call),
            (_, [pointer, ..]) if is_atomic(name) && pointer.of.base.pointee().is_some() => {
                self.atomic(whole, call, is_used)
            }
            _ if is_among(name, WITH_SECOND_RESULT) && ends_in_pointer => self.with_second_result(whole, call),
            _ => self.of_numbers(whole, Operation::Builtin(name.into())),
        }
    }

    fn own_call(&mut self, whole: &Expression, call: &Call, function: usize) -> Code {
        let function = &self.tree.functions[function];
        // Which of several overloads the compiler takes is not certain.
        let is_namesake = |other: &&crate::source::tree::Function| other.name == call.name && other.body.is_some();
        let is_overloaded = self.tree.functions.iter().filter(is_namesake).count() > 1;
        let mut arguments = vec!["clt_f".to_owned()];
        for (argument, &parameter) in call.arguments.iter().zip(&function.parameters) {
            let to = if is_overloaded { &argument.of.base } else { &self.tree.variables[parameter].of.base };
            arguments.push(self.converted(argument, to).text);
        }
        let name = if function.is_kernel { added_code::name_when_called(&call.name) } else { call.name.clone() };
        let text = format!("{name}({})", arguments.join(", "));
        if is_overloaded {
            return Code::plain(text);
        }
        self.noted(self.site(&whole.span, Operation::Read), text, &whole.of.base)
    }

    /// Images, samplers and constants stay where they are.
    fn bind(&mut self, call: &Call) -> Bound {
        let mut bound = Bound::default();
        for argument in &call.arguments {
            let code = self.value(argument);
            let is_value = argument.of.base.is_arithmetic() || argument.of.base.pointee().is_some();
            bound.sites.push(code.site);
            if !is_value || argument.is_constant {
                bound.texts.push(format!("({})", code.text));
                continue;
            }
            let name = self.new_name();
            bound.declarations += &format!("__auto_type {name} = {}; ", code.text);
            bound.texts.push(name);
        }
        bound
    }

    /// The statements that note a store of the argument with this position.
    fn store_of(&mut self, site: Site, call: &Call, bound: &Bound, position: usize, memory: &str) -> String {
        let mut indexes = bound.sites.clone();
        let operands = Vec::from_iter(indexes.remove(position));
        let site = Site { operands, indexes: indexes.into_iter().flatten().collect(), ..site };
        let value = &call.arguments[position];
        let stores_as_it_is =
            !is_atomic(&call.name) || ["xchg", "exchange", "store"].iter().any(|word| call.name.contains(word));
        match call.arguments.iter().find(|argument| argument.of.base.pointee().is_some()) {
            Some(pointer) if stores_as_it_is => {
                self.notes_of_store(site, (&bound.texts[position], &value.of.base), [pointer, value], Some(memory)).1
            }
            _ => self.notes(site, &bound.texts[position], &value.of.base, Some(memory)).1,
        }
    }

    fn vector_access(&mut self, whole: &Expression, call: &Call, access: &VectorAccess) -> Code {
        let last = call.arguments.len() - 1;
        let space = call.arguments[last].of.base.pointee().and_then(|pointee| pointee.space);
        if matches!(space, Some(Space::Constant | Space::Private)) || !call.arguments[last - 1].of.base.is_arithmetic()
        {
            return self.of_numbers(whole, Operation::Read);
        }
        let bound = self.bind(call);
        let [offset, pointer] = [&bound.texts[last - 1], &bound.texts[last]];
        let stride = if access.is_aligned { access.lanes.next_power_of_two() } else { access.lanes };
        let lane_size = if access.converts_halves { "2".into() } else { format!("sizeof *{pointer}") };
        let memory = format!(
            "CLT_ADDRESS({pointer}) + (ulong){offset} * {stride} * {lane_size}, {} * {lane_size}",
            access.lanes
        );
        let made = self.with_operands(whole, bound.texts.clone());
        let Bound { declarations, .. } = &bound;
        if access.is_store {
            let site = Site { effect: Effect::Store, space, ..self.site(&whole.span, Operation::Conversion) };
            return Code::plain(format!(
                "({{ {declarations}{}{made}; }})",
                self.store_of(site, call, &bound, 0, &memory)
            ));
        }
        let indexes = bound.sites.iter().flatten().copied().collect();
        let site = Site { indexes, space, ..self.site(&whole.span, Operation::Load) };
        let name = self.new_name();
        let (number, notes) = self.notes(site, &name, &whole.of.base, Some(&memory));
        Code { text: format!("({{ {declarations}__auto_type {name} = {made}; {notes}{name}; }})"), site: Some(number) }
    }

    fn image_write(&mut self, whole: &Expression, call: &Call) -> Code {
        let Some(coordinates) = call.arguments[1].of.base.element() else {
            return self.of_numbers(whole, Operation::Other);
        };
        let bound = self.bind(call);
        let at = &bound.texts[1];
        let memory = match coordinates.lanes {
            1 => format!("CLT_PIXEL({at}, 0, 0), 1"),
            2 => format!("CLT_PIXEL({at}.x, {at}.y, 0), 1"),
            _ => format!("CLT_PIXEL({at}.x, {at}.y, {at}.z), 1"),
        };
        let site = Site { effect: Effect::PixelStore, ..self.site(&whole.span, Operation::Conversion) };
        let notes = self.store_of(site, call, &bound, call.arguments.len() - 1, &memory);
        Code::plain(format!("({{ {}{notes}{}; }})", bound.declarations, self.with_operands(whole, bound.texts.clone())))
    }

    /// It counts as a store of its operand, and then as a function that gives a result.
    fn atomic(&mut self, whole: &Expression, call: &Call, is_used: bool) -> Code {
        let bound = self.bind(call);
        let pointer = &bound.texts[0];
        let mut notes = String::new();
        if !call.name.contains("load") {
            let space = call.arguments[0].of.base.pointee().and_then(|pointee| pointee.space);
            let site = Site { effect: Effect::Store, space, ..self.site(&whole.span, Operation::Other) };
            // The explicit forms end in an order and a scope, which are numbers too.
            let operand = if call.name.contains("cmpxchg") || call.name.contains("compare") { 2 } else { 1 };
            let operand = if call.arguments.get(operand).is_some_and(|argument| argument.of.base.is_arithmetic()) {
                operand
            } else {
                0
            };
            notes = self.store_of(site, call, &bound, operand, &format!("CLT_ADDRESS({pointer}), sizeof *{pointer}"));
        }
        let text = format!("({{ {}{notes}{}; }})", bound.declarations, self.with_operands(whole, bound.texts.clone()));
        if !is_used {
            return Code::plain(text);
        }
        self.noted(self.site(&whole.span, Operation::Builtin(call.name.clone())), text, &whole.of.base)
    }

    fn with_second_result(&mut self, whole: &Expression, call: &Call) -> Code {
        let bound = self.bind(call);
        let last = call.arguments.len() - 1;
        let operands = bound.sites.iter().flatten().copied().collect();
        let site = Site { operands, ..self.site(&whole.span, Operation::Builtin(call.name.clone())) };
        let second = call.arguments[last].of.base.pointee().map_or(Type::Unknown, |pointee| pointee.base.clone());
        let pointer = &bound.texts[last];
        let space = call.arguments[last].of.base.pointee().and_then(|pointee| pointee.space);
        let (_, notes) = if matches!(space, Some(Space::Global | Space::Local)) {
            let memory = format!("CLT_ADDRESS({pointer}), sizeof *{pointer}");
            self.notes(
                Site { effect: Effect::Store, space, ..site.clone() },
                &format!("(*{pointer})"),
                &second,
                Some(&memory),
            )
        } else {
            self.notes(Site { effect: Effect::Assignment, ..site.clone() }, &format!("(*{pointer})"), &second, None)
        };
        let name = self.new_name();
        let made = self.with_operands(whole, bound.texts);
        let text = format!("({{ {}__auto_type {name} = {made}; {notes}{name}; }})", bound.declarations);
        self.noted(site, text, &whole.of.base)
    }
}
