//! Finds what an expression stands for: a variable with a companion, memory, or only a value.

use super::Writer;
use super::pointers::Holder;
use super::value::{Companion, Value};
use crate::sanitize::sites::{Operation, Role};
use crate::source::added_code::address;
use crate::source::tree::{Expression, ExpressionKind, Qualified, Space, Storage, Type};

const AS_AN_INDEX: &str = "as an index";

/// Some lanes of a vector.
#[derive(Clone)]
pub struct Selection {
    pub lanes: Vec<usize>,
    /// As the source has it: `.hi.x`.
    pub text: String,
}

/// Memory, as an lvalue whose address can be taken.
pub struct Memory {
    /// Its code is the lvalue, and its companions are those of a pointer to it.
    pub lvalue: Value,
    pub of: Qualified,
    pub selection: Option<Selection>,
}

pub enum Place {
    Variable(usize, Option<Selection>),
    Memory(Memory),
    /// Nothing that can be checked: a part of a call's result, or something of an unknown type.
    Other(Value),
}

impl Writer<'_> {
    /// `is_accessed` is false where only its address is taken.
    pub fn place(&mut self, expression: &Expression, is_accessed: bool) -> Place {
        let memory = |lvalue| Place::Memory(Memory { lvalue, of: expression.of.clone(), selection: None });
        match &expression.kind {
            ExpressionKind::Parenthesised(inner) => self.place(inner, is_accessed),
            ExpressionKind::Variable(variable) if self.is_in_memory(*variable) => {
                memory(self.variable_in_memory(*variable))
            }
            ExpressionKind::Variable(variable) => Place::Variable(*variable, None),
            ExpressionKind::Dereference(pointer) if pointer.of.base.pointee().is_some() => {
                memory(self.pointed_to(pointer))
            }
            ExpressionKind::Index(base, index) if base.of.base.pointee().is_some() => {
                let pointer = self.value(base);
                let index = self.subscript(expression, base, index, is_accessed);
                memory(Value { code: format!("({})[{index}]", pointer.code), ..pointer })
            }
            ExpressionKind::Index(base, index) if base.of.base.lanes() > 1 => {
                self.lane_by_index(expression, base, index)
            }
            ExpressionKind::Member { base, name, through_pointer, .. } => {
                match self.whole(base, *through_pointer, is_accessed) {
                    Place::Memory(whole) => {
                        memory(Value { code: format!("{}.{name}", whole.lvalue.code), ..whole.lvalue })
                    }
                    other => {
                        let whole = self.load(base, other);
                        Place::Other(self.of_unknown_origin(format!("({}).{name}", whole.code), expression))
                    }
                }
            }
            ExpressionKind::Lanes { base, lanes, through_pointer } => {
                let text = format!(".{}", self.tree.tokens[expression.span.end - 1].text);
                let select = |outer: Option<Selection>| match outer {
                    Some(outer) => Selection {
                        lanes: lanes.iter().map(|&lane| outer.lanes.get(lane).copied().unwrap_or(15)).collect(),
                        text: outer.text + &text,
                    },
                    None => Selection { lanes: lanes.clone(), text: text.clone() },
                };
                match self.whole(base, *through_pointer, is_accessed) {
                    Place::Variable(variable, outer) => Place::Variable(variable, Some(select(outer))),
                    Place::Memory(whole) => Place::Memory(Memory { selection: Some(select(whole.selection)), ..whole }),
                    Place::Other(whole) => Place::Other(self.lanes_of_value(whole, &select(None))),
                }
            }
            ExpressionKind::Dereference(_) | ExpressionKind::Index(..) => Place::Other(self.unchecked(expression)),
            _ => Place::Other(self.value(expression)),
        }
    }

    /// The struct or vector that a member or a lane is part of.
    fn whole(&mut self, base: &Expression, through_pointer: bool, is_accessed: bool) -> Place {
        if !through_pointer {
            return self.place(base, is_accessed);
        }
        let lvalue = self.pointed_to(base);
        match base.of.base.pointee() {
            Some(pointee) => Place::Memory(Memory { lvalue, of: pointee.clone(), selection: None }),
            None => Place::Other(Value::plain(lvalue.code)),
        }
    }

    fn pointed_to(&mut self, pointer: &Expression) -> Value {
        let pointer = self.value(pointer);
        Value { code: format!("(*({}))", pointer.code), ..pointer }
    }

    fn variable_in_memory(&mut self, index: usize) -> Value {
        let variable = &self.tree.variables[index];
        let holders = vec![Holder::AddressOf(self.unit, index)];
        let mut code = variable.name.clone();
        if variable.storage == Storage::Program {
            // The size of an array that another unit defines is not known.
            let is_sized = variable.initialiser.is_some() || !self.tree.print(variable.span.clone()).contains("[ ]");
            if !is_sized || matches!(variable.of.base, Type::Unknown) {
                return Value { code, holders, ..Value::default() };
            }
            code = format!("(*({}, &{code}))", self.set_up_program_variable(index));
        }
        Value { code, object: Some(self.object_of(index)), holders, ..Value::default() }
    }

    /// An array with neighbours in the same object is checked against its own length too.
    fn subscript(&mut self, whole: &Expression, base: &Expression, index: &Expression, is_accessed: bool) -> String {
        let code = self.used(index, AS_AN_INDEX);
        let is_row = matches!(base.without_parentheses().kind, ExpressionKind::Index(..));
        if !is_accessed || !matches!(base.of.base, Type::Array(_)) || !(is_row || is_inner_array(base)) {
            return code;
        }
        let array = self.tree.print(base.span.clone());
        // Some programs take rows for one long array, and go on as they would.
        let (name, test) = self.test_index(whole, code, &format!("sizeof({array}) / sizeof(({array})[0])"));
        format!("({{ {test}; {name}; }})")
    }

    /// The variable that holds the index, and statements of which the last says whether it is below the length.
    fn test_index(&mut self, whole: &Expression, index: String, length: &str) -> (String, String) {
        let site = self.site(&whole.span, Role::Operation(Operation::Subscript), None);
        let name = self.new_name();
        let test = format!(
            "long {name} = {index}; (ulong){name} < {length} || clt_require(clt_c, 0, {site}, {name}, {length})"
        );
        (name, test)
    }

    /// Where `expression` is an array in a struct, its value as a pointer that must stay within that array.
    /// The pointer may be used only until the expression is evaluated again, and only during this call of the function.
    pub fn kept_to_member(&mut self, value: Value, expression: &Expression) -> Value {
        let (Some(object), Some(item), true) =
            (&value.object, expression.of.base.pointee(), is_inner_array(expression))
        else {
            return value;
        };
        let name = self.new_name();
        self.declarations.insert(format!("clt_object {name}_copy; CLT_OBJECT {name}_object;"));
        let size = format!("sizeof({})", self.tree.print(expression.span.clone()));
        let narrow = format!("{name}_object = clt_member(&{name}_copy, {object}, {}, {size});", address(&name, item));
        let code = format!("({{ __auto_type {name} = {}; {narrow} {name}; }})", value.code);
        Value { code, object: Some(format!("{name}_object")), ..value }
    }

    /// `vector[index]`. Which lane of a variable that is, is not followed.
    fn lane_by_index(&mut self, whole: &Expression, base: &Expression, index: &Expression) -> Place {
        let place = self.place(base, true);
        let index = self.used(index, AS_AN_INDEX);
        let (name, test) = self.test_index(whole, index, &base.of.base.lanes().to_string());
        let index = format!("({{ {test} ? {name} : 0; }})");
        match (place, whole.of.base.element()) {
            (Place::Memory(Memory { lvalue, of, selection: None }), Some(lane)) => {
                let code = format!("(({} {} *)&{})[{index}]", space_name(of.space), lane.name(), lvalue.code);
                Place::Memory(Memory { lvalue: Value { code, ..lvalue }, of: whole.of.clone(), selection: None })
            }
            (Place::Variable(variable, None), _) => {
                let name = &self.tree.variables[variable].name;
                let companion = self.companion_of(variable, Companion::Poison);
                Place::Other(Value::plain(format!("{name}[({companion} = 0, {index})]")))
            }
            (place, _) => Place::Other(Value::plain(format!("({})[{index}]", self.lvalue_of(place)))),
        }
    }

    /// The place as code, with no check of an access to it.
    pub fn lvalue_of(&mut self, place: Place) -> String {
        let selected = |selection: Option<Selection>| selection.map(|selection| selection.text).unwrap_or_default();
        match place {
            Place::Variable(variable, selection) => self.tree.variables[variable].name.clone() + &selected(selection),
            Place::Memory(memory) => {
                self.program.pointers.escape(&memory.lvalue.holders);
                memory.lvalue.code + &selected(memory.selection)
            }
            Place::Other(value) => value.code,
        }
    }

    /// A pointer to the place.
    pub fn address_of(&mut self, place: Place) -> Value {
        match place {
            Place::Memory(Memory { lvalue, selection: None, .. }) => {
                Value { code: format!("(&{})", lvalue.code), ..lvalue }
            }
            other => Value::plain(format!("(&{})", self.lvalue_of(other))),
        }
    }
}

/// Whether it is an array in a struct, and not its last member, which programs often let run on.
fn is_inner_array(expression: &Expression) -> bool {
    let is_inner = matches!(expression.without_parentheses().kind, ExpressionKind::Member { is_last: false, .. });
    is_inner && matches!(expression.of.base, Type::Array(_))
}

pub fn space_name(space: Option<Space>) -> &'static str {
    match space {
        Some(Space::Private) => "__private",
        Some(Space::Local) => "__local",
        Some(Space::Global) => "__global",
        Some(Space::Constant) => "__constant",
        None => "",
    }
}
