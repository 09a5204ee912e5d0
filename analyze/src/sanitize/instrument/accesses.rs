//! Writes accesses to memory with their checks, and loads. An access that fails its check is not made, so the run goes on.

use super::Writer;
use super::places::{Memory, Place, Selection, space_name};
use super::pointers::Holder;
use super::value::{Companion, Value, bits_of, picked};
use crate::sanitize::layout::{IS_LENIENT, TYPE_SHIFT};
use crate::sanitize::sites::Role;
use crate::source::added_code::address;
use crate::source::element::Scalar;
use crate::source::tree::{Expression, Qualified, Space, Span, Storage, Type};

/// The flags for a type that C lets alias no other. Signs do not count; bytes, vectors and unions alias all.
pub fn type_flags(of: &Qualified) -> u64 {
    let Some(element) = of.base.element() else { return 0 };
    if element.lanes > 1 || element.scalar.size() == 1 || of.may_alias || of.is_volatile {
        return 0;
    }
    let class = u64::from(element.scalar.size().ilog2()) + if element.scalar.is_float() { 4 } else { 0 };
    class << TYPE_SHIFT
}

/// Code for the shared address spaces that such memory may lie in.
fn spaces(of: &Qualified) -> &'static str {
    match of.space {
        Some(Space::Global) => "CLT_IN_GLOBAL",
        Some(Space::Local) => "CLT_IN_LOCAL",
        Some(Space::Private | Space::Constant) => "0",
        None => "CLT_IN_GLOBAL | CLT_IN_LOCAL",
    }
}

pub fn scalar_of(of: &Type) -> Option<Scalar> {
    of.element().map(|element| element.scalar)
}

/// An access through a pointer that is in a variable of its own.
pub struct Access {
    /// Its code is that variable.
    pub pointer: Value,
    pub of: Qualified,
    /// Code for the bytes of one lane, and for the alignment.
    pub lane_size: String,
    pub alignment: String,
    pub lanes: u32,
    pub flags: u64,
    /// The stores that it makes have at least this many bytes.
    pub granule: usize,
}

impl Writer<'_> {
    /// The first arguments of `clt_load`, `clt_store` or `clt_atomic`.
    pub fn check_arguments(&mut self, access: &Access, span: &Span, role: Role) -> String {
        let Access { pointer, of, lane_size, alignment, lanes, flags, granule } = access;
        if role != Role::Load {
            self.program.pointers.store(&pointer.holders, *granule);
        }
        let flags = if role == Role::Load && of.is_volatile { flags | IS_LENIENT } else { *flags };
        let is_shared = !matches!(of.space, Some(Space::Private | Space::Constant));
        let site = self.program.sites.add(self.tree, self.unit, span.clone(), role, scalar_of(&of.base), is_shared);
        let form = format!("CLT_FORM({lane_size}, {lanes}, {alignment}, {} | {flags})", spaces(of));
        format!("clt_c, {}, {}, {form}, {site}u", pointer.companion(Companion::Object), address(&pointer.code, of))
    }

    /// The declaration of a variable that points to the memory, and the access through it.
    /// `None` for what cannot be put behind a pointer.
    pub fn open(&mut self, memory: &Memory) -> Option<(String, Access)> {
        let Memory { lvalue, of, selection } = memory;
        let name = self.new_name();
        let mut declaration = format!("__auto_type {name} = &{};", lvalue.code);
        let mut access = Access {
            pointer: Value { code: name.clone(), ..lvalue.clone() },
            of: of.clone(),
            lane_size: format!("sizeof *{name}"),
            alignment: format!("__alignof__(*{name})"),
            lanes: 1,
            flags: type_flags(of),
            granule: 1,
        };
        match of.base {
            Type::Number(element) => {
                let all = (1 << element.lanes) - 1;
                access.lane_size = element.scalar.size().to_string();
                access.lanes = selection.as_ref().map_or(all, |selection| bits_of(&selection.lanes) & all).max(1);
                access.granule = element.scalar.size();
                if of.is_packed {
                    // A plain pointer to it would claim the alignment of its type.
                    let pointer = format!("{} {name}_type *", space_name(of.space));
                    let loose = format!("typedef {} __attribute__((aligned(1))) {name}_type;", element.name());
                    declaration = format!("{loose} {pointer}{name} = ({pointer})&{};", lvalue.code);
                    access.granule = 1;
                }
            }
            _ if of.is_packed => return None,
            Type::Pointer(_) => access.granule = 4,
            Type::Record(_) => access.granule = self.smallest_member(of, 0),
            Type::Bool | Type::Unknown => {}
            _ => return None,
        }
        Some((declaration, access))
    }

    /// The value of a place. `expression` is what stands for it.
    pub fn load(&mut self, expression: &Expression, place: Place) -> Value {
        match place {
            Place::Other(value) => value,
            Place::Variable(variable, selection) => {
                let whole = self.variable_value(variable);
                match selection {
                    Some(selection) => self.lanes_of_value(whole, &selection),
                    None => whole,
                }
            }
            // An array stands for its address.
            Place::Memory(memory) if matches!(memory.of.base, Type::Array(_)) => memory.lvalue,
            Place::Memory(memory) => match self.open(&memory) {
                Some((declaration, access)) => {
                    let value = self.load_through(&access, memory.selection.as_ref(), expression);
                    Value { code: format!("({{ {declaration} {}; }})", value.code), ..value }
                }
                None => self.of_unknown_origin(memory.lvalue.code, expression),
            },
        }
    }

    pub fn variable_value(&mut self, index: usize) -> Value {
        let variable = &self.tree.variables[index];
        let mut value = Value::plain(variable.name.clone());
        match Companion::of(&variable.of.base) {
            Some(Companion::Sampler) if variable.is_constant || variable.storage == Storage::Program => {
                value.sampler = self.sampler_flags(index);
            }
            Some(Companion::Sampler) => value.sampler = Some(self.companion_of(index, Companion::Sampler)),
            Some(Companion::Poison) if self.program.poisoned.contains(&(self.unit, index)) => {
                value.poison = Some(self.companion_of(index, Companion::Poison));
            }
            Some(Companion::Object) => {
                value.object = Some(self.companion_of(index, Companion::Object));
                value.holders = vec![Holder::Variable(self.unit, index)];
            }
            Some(Companion::Poison) | None => {}
        }
        value
    }

    pub fn lanes_of_value(&mut self, whole: Value, selection: &Selection) -> Value {
        let Some(poison) = whole.poison else { return Value::plain(format!("({}){}", whole.code, selection.text)) };
        let settled = self.settled(Value::with_poison(whole.code, Some(poison)));
        let poison = picked(settled.companion(Companion::Poison), &selection.lanes);
        Value::with_poison(format!("({}){}", settled.code, selection.text), poison)
    }

    /// The same value with its poison in a variable, so that it can be mentioned often.
    pub fn settled(&mut self, value: Value) -> Value {
        let Some(poison) = &value.poison else { return value };
        if !poison.contains('(') {
            return value;
        }
        let kept = self.temporary();
        let code = format!("({{ __auto_type {kept}_value = {}; {kept} = {poison}; {kept}_value; }})", value.code);
        Value::with_poison(code, Some(kept))
    }

    /// A value that has come out of memory, or from something else that is not followed.
    pub fn of_unknown_origin(&mut self, code: String, expression: &Expression) -> Value {
        if expression.of.base.pointee().is_none() {
            return Value::plain(code);
        }
        self.program.looks_up = true;
        Value { code, holders: vec![Holder::Anywhere], ..Value::default() }
    }

    /// Its code is statements, of which the last gives the value and has no semicolon.
    pub fn load_through(&mut self, access: &Access, selection: Option<&Selection>, expression: &Expression) -> Value {
        let pointer = &access.pointer.code;
        let result = self.temporary();
        let check = format!("{result} = clt_load({});", self.check_arguments(access, &expression.span, Role::Load));
        let Some(element) = expression.of.base.element() else {
            // The comma takes the address space off the type.
            let copy = format!("__typeof__(((void)0, *{pointer})) {pointer}_copy");
            let code =
                format!("{check} {copy}; if ({result} != CLT_REFUSED) {pointer}_copy = *{pointer}; {pointer}_copy");
            if expression.of.base == Type::Bool {
                return Value::with_poison(code, Some(format!("clt_any({result})")));
            }
            let mut value = self.of_unknown_origin(code, expression);
            // Where the pointer points as it is loaded says more than where it is moved to.
            if let Some(pointee) = expression.of.base.pointee() {
                let object = format!("{pointer}_object");
                self.declarations.insert(format!("CLT_OBJECT {object};"));
                let start = address(&format!("{pointer}_copy"), pointee);
                value.code +=
                    &format!("; {object} = clt_listed_at(clt_c, {start}, {}); {pointer}_copy", spaces(pointee));
                value.object = Some(object);
            }
            return value;
        };
        let selected = selection.map_or("", |selection| &selection.text);
        // The cast keeps a narrow scalar from being widened, which an overloaded function could tell.
        let code = format!("{check} ({0})({result} == CLT_REFUSED ? ({0})0 : (*{pointer}){selected})", element.name());
        let poison = match selection {
            _ if access.of.space == Some(Space::Constant) && access.pointer.object.is_none() => None,
            Some(selection) => picked(&result, &selection.lanes),
            None if element.lanes == 1 => Some(format!("clt_any({result})")),
            None => Some(result),
        };
        Value::with_poison(code, poison)
    }
}
