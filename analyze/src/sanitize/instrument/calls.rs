//! Writes calls: of the program's own functions, and of the built-in ones.

use super::Writer;
use super::accesses::Access;
use super::arithmetic::Operand;
use super::functions::is_barrier;
use super::pointers::Holder;
use super::value::{Companion, Value, computed, join, lane_bits};
use crate::sanitize::layout::{IS_LENIENT, ONLY_BOUNDS};
use crate::sanitize::sites::{Operation, Role};
use crate::source::added_code::address;
use crate::source::added_code::name_when_called;
use crate::source::tree::builtins::{self, VectorAccess, is_among};
use crate::source::tree::{Call, Expression, Qualified, Space, Type};

/// Those that store a second result through their last argument.
const WITH_SECOND_RESULT: &str = "fract frexp lgamma_r modf remquo sincos";

/// A call's arguments, each in a variable of its own.
#[derive(Default)]
struct Arguments {
    declarations: String,
    /// The code of each is its variable.
    values: Vec<Value>,
}

impl Arguments {
    fn call(&self, name: &str) -> String {
        let names: Vec<&str> = self.values.iter().map(|value| value.code.as_str()).collect();
        format!("{name}({})", names.join(", "))
    }
}

impl Writer<'_> {
    pub fn call(&mut self, whole: &Expression, call: &Call) -> Value {
        if let Some(function) = call.function
            && self.program.functions.is_target_of(call)
        {
            return self.own_function(call, function);
        }
        let value = self.builtin_function(whole, call);
        if !is_sub_group_collective(&call.name) {
            return value;
        }
        let site = self.site(&whole.span, Role::Operation(Operation::SubGroupFunction), None);
        let count = self.temporary();
        let test =
            format!("clt_require(clt_c, {count} == get_sub_group_size(), {site}, {count}, get_sub_group_size());");
        Value { code: format!("({{ {count} = sub_group_reduce_add(1u); {test} {}; }})", value.code), ..value }
    }

    fn builtin_function(&mut self, whole: &Expression, call: &Call) -> Value {
        let name = call.name.as_str();
        let pointee = |index: usize| call.arguments.get(index).and_then(|argument| argument.of.base.pointee());
        let last_pointee = pointee(call.arguments.len().wrapping_sub(1));
        if is_barrier(name) {
            return self.barrier(whole, call);
        }
        if let Some(value) = self.image_access(whole, call) {
            return value;
        }
        if let (Some(access), Some(of)) = (builtins::vector_access(name), last_pointee)
            && of.base.element().is_some()
            && call.arguments.len() == 2 + usize::from(access.is_store)
        {
            return self.vector_access(whole, call, &access, of);
        }
        match (pointee(0), last_pointee) {
            (Some(of), _) if builtins::is_atomic(name) && of.base.element().is_some() => self.atomic(whole, call, of),
            (Some(_), _)
                if is_among(name, "async_work_group_copy async_work_group_strided_copy") && pointee(1).is_some() =>
            {
                self.async_copy(whole, call)
            }
            (_, Some(of)) if is_among(name, WITH_SECOND_RESULT) && of.base.element().is_some() => {
                self.second_result(call, of)
            }
            (None, None) if whole.of.base.is_arithmetic() => self.arithmetic_function(whole, call),
            _ => self.other_function(whole, call),
        }
    }

    /// The companions follow all arguments. Clang evaluates arguments from left to right.
    fn own_function(&mut self, call: &Call, function: usize) -> Value {
        let function = &self.tree.functions[function];
        let mut arguments = vec!["clt_c".to_owned()];
        let mut companions = Vec::new();
        for (position, (argument, &parameter)) in call.arguments.iter().zip(&function.parameters).enumerate() {
            let of = &self.tree.variables[parameter].of.base;
            let mut value = self.converted(argument, of);
            if function.returns.pointee().is_none() {
                value = self.kept_to_member(value, argument);
            }
            self.program.pointers.flow(&value.holders, &Holder::Parameter(call.name.clone(), position));
            companions.extend(Companion::of(of).map(|companion| value.companion(companion).to_owned()));
            arguments.push(value.code);
        }
        arguments.extend(companions);
        let name = if function.is_kernel { name_when_called(&call.name) } else { call.name.clone() };
        let code = format!("{name}({})", arguments.join(", "));
        let kept = self.new_name();
        let mut value = Value::default();
        let (companion, field) = match Companion::of(&function.returns) {
            Some(companion @ Companion::Poison) => {
                value.poison = Some(kept.clone());
                (companion, "returned_poison")
            }
            Some(companion @ Companion::Object) => {
                value.object = Some(kept.clone());
                value.holders = vec![Holder::Result(call.name.clone())];
                (companion, "returned_object")
            }
            _ => return Value::plain(code),
        };
        self.declarations.insert(format!("{} {kept};", companion.type_name()));
        Value {
            code: format!("({{ __auto_type {kept}_value = {code}; {kept} = clt_c->{field}; {kept}_value; }})"),
            ..value
        }
    }

    /// With `how`, the arguments that are numbers must be defined.
    fn arguments(&mut self, call: &Call, how: impl Fn(usize) -> Option<&'static str>) -> Arguments {
        let mut arguments = Arguments::default();
        for (position, argument) in call.arguments.iter().enumerate() {
            let mut value = self.value(argument);
            if let Some(how) = how(position)
                && value.poison.is_some()
            {
                value = Value::plain(self.use_value(value, argument, how));
            }
            // A constant stays as it is: 0 may stand for an event, and a double for a float.
            // No variable may hold an image or a sampler.
            if !argument.is_constant && !matches!(argument.of.base, Type::Image(_) | Type::Sampler) {
                let (declaration, operand) = self.operand(&value.code, &argument.of.base);
                arguments.declarations += &declaration;
                value.code = operand.name;
            } else {
                value.code = format!("({})", value.code);
            }
            arguments.values.push(value);
        }
        arguments
    }

    /// The cells are in global memory, so each barrier orders that too.
    fn barrier(&mut self, whole: &Expression, call: &Call) -> Value {
        let site = self.shared_site(&whole.span, Role::Barrier, None);
        let mut arguments = self.arguments(call, |_| None);
        let mut fences = "CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE".to_owned();
        if call.name.ends_with("barrier")
            && let Some(first) = arguments.values.first_mut()
        {
            fences.clone_from(&first.code);
            first.code += " | CLK_GLOBAL_MEM_FENCE";
        }
        let reach = format!("clt_reach_barrier(clt_c, {site}u, {fences});");
        let mut tests = String::new();
        for (dimension, index) in
            arguments.values.iter().skip(1).enumerate().filter(|_| call.name == "work_group_broadcast")
        {
            let rule = Operation::Domain("its index is not below the size of the work-group");
            let site = self.site(&whole.span, Role::Operation(rule), None);
            let operands = [index.code.clone(), format!("get_local_size({dimension})")];
            tests += &format!("clt_require(clt_c, (ulong){0} < {1}, {site}, {0}, {1}); ", operands[0], operands[1]);
        }
        Value::plain(format!("({{ {}{tests}{reach} {}; }})", arguments.declarations, arguments.call(&call.name)))
    }

    /// An access to the lanes of `of`, or to that many scalars in a row.
    fn builtin_access(pointer: Value, of: &Qualified, lanes: usize, alignment: usize) -> Access {
        let size = of.base.element().map_or(1, |element| element.scalar.size());
        let lane_size = size.to_string();
        let alignment = (alignment * size).to_string();
        Access { pointer, of: of.clone(), lane_size, alignment, lanes: (1 << lanes) - 1, flags: 0, granule: size }
    }

    fn vector_access(&mut self, whole: &Expression, call: &Call, vector: &VectorAccess, of: &Qualified) -> Value {
        let count = call.arguments.len();
        let arguments = self.arguments(call, |position| if position + 2 == count { Some("as an index") } else { None });
        let [.., offset, base] = &arguments.values[..] else { return Value::default() };
        let stride = if vector.is_aligned { vector.lanes.next_power_of_two() } else { vector.lanes };
        let pointer = Value { code: format!("{} + (size_t){} * {stride}", base.code, offset.code), ..base.clone() };
        let access = Self::builtin_access(pointer, of, vector.lanes, if vector.is_aligned { stride } else { 1 });
        let Arguments { declarations, .. } = &arguments;
        let made = arguments.call(&call.name);
        if vector.is_store {
            let data = &arguments.values[0];
            let check = self.check_arguments(&access, &whole.span, Role::Store);
            let poison = data.companion(Companion::Poison);
            let copy = self.new_name();
            let mut stored = format!("__auto_type {copy} = {};", data.code);
            if vector.converts_halves {
                // The check takes the bytes as they will lie in memory.
                let halves = format!("(__private half *)&{copy}");
                stored = format!("ushort16 {copy}; {}({}, 0, {halves});", call.name, data.code);
            }
            return Value::plain(format!(
                "({{ {declarations}{stored} if (clt_store({check}, {poison}, &{copy})) {made}; }})"
            ));
        }
        let check = self.check_arguments(&access, &whole.span, Role::Load);
        let result = self.temporary();
        let zero = whole.of.base.element().map_or("0".into(), |element| format!("({})0", element.name()));
        let code =
            format!("({{ {declarations}{result} = clt_load({check}); {result} == CLT_REFUSED ? {zero} : {made}; }})");
        Value::with_poison(code, Some(if vector.lanes == 1 { format!("clt_any({result})") } else { result }))
    }

    fn atomic(&mut self, whole: &Expression, call: &Call, of: &Qualified) -> Value {
        let arguments = self.arguments(call, |_| Some("in an atomic operation"));
        for other in &arguments.values[1..] {
            self.program.pointers.escape(&other.holders);
        }
        let flags = if builtins::is_counting_atomic(&call.name) { 0 } else { IS_LENIENT };
        let access = Access { flags, ..Self::builtin_access(arguments.values[0].clone(), of, 1, 1) };
        let check = self.check_arguments(&access, &whole.span, Role::Atomic);
        let overwrites =
            ["store", "init", "clear", "_xchg", "atomic_exchange"].iter().any(|word| call.name.contains(word));
        let test = format!("clt_atomic({check}, {})", u8::from(!overwrites));
        let made = arguments.call(&call.name);
        let statement =
            if whole.of.base == Type::Void { format!("if ({test}) {made}") } else { format!("{test} ? {made} : 0") };
        Value::plain(format!("({{ {}{statement}; }})", arguments.declarations))
    }

    /// Its bounds are checked, and that it is waited for. A copy that is out of bounds copies nothing.
    fn async_copy(&mut self, whole: &Expression, call: &Call) -> Value {
        let mut arguments = self.arguments(call, |_| Some("in a copy"));
        let Some(count) = arguments.values.get(2).map(|count| count.code.clone()) else { return Value::default() };
        let stride = if arguments.values.len() == 5 { arguments.values[3].code.clone() } else { "1".into() };
        let mut tests = Vec::new();
        let mut begin = String::new();
        self.program.has_copies = true;
        for (side, role) in [(0, Role::Store), (1, Role::Load)] {
            let pointer = arguments.values[side].clone();
            let of = call.arguments[side].of.base.pointee().cloned().unwrap_or_default();
            self.program.pointers.escape(&pointer.holders);
            let step = if of.space == Some(Space::Local) { "1" } else { &stride };
            if role == Role::Store {
                let site = self.site(&whole.span, Role::Copy, None);
                let [object, start] = [pointer.companion(Companion::Object), &address(&pointer.code, &of)];
                // What lies between the elements of a strided copy may be used meanwhile.
                let size = format!("({step} == 1 ? {count} : !!{count}) * sizeof *{}", pointer.code);
                begin = format!("clt_begin_copy(clt_c, {object}, {start}, {size}, {site});");
            }
            let lane_size = format!("(({count} - 1) * {step} + 1) * sizeof *{}", pointer.code);
            let access =
                Access { pointer, of, lane_size, alignment: "1".into(), lanes: 1, flags: ONLY_BOUNDS, granule: 4 };
            let check = self.check_arguments(&access, &call.arguments[side].span, role);
            tests.push(if role == Role::Store {
                format!("clt_store({check}, 0, 0)")
            } else {
                format!("clt_load({check}) != CLT_REFUSED")
            });
        }
        arguments.values[2].code = format!("({count} && {} ? {count} : 0)", tests.join(" && "));
        Value::plain(format!("({{ {}{begin} {}; }})", arguments.declarations, arguments.call(&call.name)))
    }

    fn second_result(&mut self, call: &Call, of: &Qualified) -> Value {
        let arguments = self.arguments(call, |_| None);
        let (Some(pointer), Some(target)) = (arguments.values.last(), call.arguments.last()) else {
            return Value::default();
        };
        let lanes = of.base.lanes();
        let access = Self::builtin_access(pointer.clone(), of, lanes, lanes.next_power_of_two());
        let check = self.check_arguments(&access, &target.span, Role::Store);
        let first = &arguments.values[0];
        let code = format!(
            "({{ {}clt_store({check}, 0, 0) ? {} : {}; }})",
            arguments.declarations,
            arguments.call(&call.name),
            first.code
        );
        Value::with_poison(code, computed([first.poison.clone()]))
    }

    fn arithmetic_function(&mut self, whole: &Expression, call: &Call) -> Value {
        let name = call.name.as_str();
        if let (Some(target), [argument]) = (name.strip_prefix("convert_"), &call.arguments[..]) {
            let mut value = self.value(argument);
            if !target.contains("_sat") {
                let roundings = [("_rte", "rint"), ("_rtp", "ceil"), ("_rtn", "floor")];
                let rounding =
                    roundings.iter().find(|(suffix, _)| target.ends_with(suffix)).map_or("", |found| found.1);
                value = self.conversion(value, &whole.span, &argument.of.base, &whole.of.base, rounding);
            }
            return Value::with_poison(format!("{name}({})", value.code), computed([value.poison]));
        }
        let arguments = self.arguments(call, |_| None);
        let mut operands = Vec::new();
        for (value, argument) in arguments.values.iter().zip(&call.arguments) {
            operands.push(Operand { name: value.code.clone(), lanes: argument.of.base.lanes() });
        }
        let takes_index = is_among(name, "sub_group_broadcast sub_group_shuffle") && operands.len() == 2;
        let are_known = call.arguments.iter().all(|argument| argument.of.base.is_arithmetic());
        let tested = match operands.last() {
            Some(index) if takes_index => Some(self.test_sub_group_index(whole, name, index)),
            _ if are_known => self.test_domain(whole, name, &operands),
            _ => None,
        };
        let (test, open) = tested.unzip();
        let mut poison = function_poison(whole, call, &arguments.values);
        if self.program.request.is_strict && (poison.is_none() || call.name == "select") {
            let any = computed(arguments.values.iter().map(|value| value.poison.clone()));
            poison = any.map(|poison| format!("clt_any({poison})"));
        }
        let poison = join([poison, open]);
        Value::with_poison(
            format!("({{ {}{} {}; }})", arguments.declarations, test.unwrap_or_default(), arguments.call(name)),
            poison,
        )
    }

    /// What a function that is not known does through a pointer is not followed.
    fn other_function(&mut self, whole: &Expression, call: &Call) -> Value {
        let only_reads =
            is_among(&call.name, "printf prefetch wait_group_events") || call.name.starts_with("get_image_");
        let mut parts = Vec::new();
        for argument in &call.arguments {
            let value = self.value(argument);
            if !only_reads {
                self.program.pointers.escape(&value.holders);
                self.program.pointers.flow(&value.holders, &Holder::Anywhere);
            }
            let code = if call.name == "printf" { self.use_value(value, argument, "in printf") } else { value.code };
            parts.push((argument.span.clone(), code));
        }
        let mut code = self.tree.print_with(whole.span.clone(), parts);
        if call.name == "wait_group_events" {
            code = format!("(clt_c->copy_site = 0, {code})");
        }
        self.of_unknown_origin(code, whole)
    }
}

/// Whether all work-items of a sub-group must reach this built-in function together.
fn is_sub_group_collective(name: &str) -> bool {
    let Some(rest) = name.strip_prefix("sub_group_") else { return false };
    rest.starts_with("reduce_") || rest.starts_with("scan_") || is_among(rest, "all any barrier broadcast")
}

/// The poison of a built-in function's result. Where it is not known which lanes count, none does.
fn function_poison(whole: &Expression, call: &Call, values: &[Value]) -> Option<String> {
    let name = builtins::without_precision(&call.name);
    let all = || computed(values.iter().map(|value| value.poison.clone()));
    let first = values.first()?.poison.clone();
    let first_lanes = call.arguments[0].of.base.lanes();
    let any_lane = |poison: String| format!("clt_any({poison} & {}u)", 0xffff_0000 | lane_bits(first_lanes));
    match name {
        _ if name.starts_with("as_") && first_lanes == whole.of.base.lanes() => first,
        _ if name.starts_with("as_") => first.map(|poison| format!("clt_all({poison}, {})", lane_bits(first_lanes))),
        "select" => computed([values.get(2)?.poison.clone()]),
        "dot" | "length" | "distance" | "normalize" => all().map(any_lane),
        _ if builtins::works_lane_by_lane(name) => all(),
        _ => None,
    }
}
