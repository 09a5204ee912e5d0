//! Declares variables, with their companions or their objects.

use super::Writer;
use super::accesses::type_flags;
use super::pointers::Holder;
use super::value::{Companion, Value, lane_bits};
use crate::sanitize::layout::NO_ORIGIN;
use crate::sanitize::sites::Role;
use crate::source::tree::{Declaration, Declarator, Expression, Qualified, Space, Storage, Type, Variable};

/// How deep in structs and arrays the smallest member is looked for.
const MAX_MEMBER_DEPTH: usize = 4;

impl Writer<'_> {
    /// Whether its accesses are checked as those of memory. Any other variable has a companion.
    pub fn is_in_memory(&self, variable: usize) -> bool {
        let Variable { of, storage, is_address_taken, is_constant, .. } = &self.tree.variables[variable];
        match of.base {
            Type::Image(_) | Type::Sampler => false,
            Type::Array(_) | Type::Record(_) => true,
            _ => {
                *is_address_taken || (!is_constant && (*storage == Storage::Program || of.space == Some(Space::Local)))
            }
        }
    }

    /// The name of its companion, which is declared with this.
    pub fn companion_of(&mut self, variable: usize, companion: Companion) -> String {
        let name = format!("clt_of_{variable}");
        self.declarations.insert(format!("{} {name} = 0;", companion.type_name()));
        name
    }

    /// The address of the `clt_object` of a variable that is in memory.
    pub fn object_of(&mut self, variable: usize) -> String {
        if let Some(position) = self.listed.iter().position(|&listed| listed == variable)
            && self.tree.variables[variable].storage != Storage::Parameter
        {
            return format!("(clt_objects + {position})");
        }
        self.declarations.insert(format!("clt_object clt_object_{variable};"));
        format!("(&clt_object_{variable})")
    }

    pub fn object_site(&mut self, variable: usize, space: Space, argument: Option<usize>) -> u64 {
        let Variable { name, span, of, .. } = &self.tree.variables[variable];
        let name_at = span.clone().find(|&at| self.tree.tokens[at].text == *name).unwrap_or(span.start - 1);
        let innermost = std::iter::successors(Some(of), |outer| outer.base.pointee()).last();
        let scalar = innermost.and_then(|of| of.base.element()).map(|element| element.scalar);
        let has_vector_of_three = innermost.is_some_and(|of| match of.base {
            Type::Record(index) => self.tree.records[index].members.iter().any(|member| member.of.base.lanes() == 3),
            _ => of.base.lanes() == 3,
        });
        self.site(&(name_at..name_at + 1), Role::Object { space, argument, has_vector_of_three }, scalar)
    }

    /// A call that describes the variable's memory in its object.
    pub fn describe(&mut self, variable: usize, shift: u32) -> String {
        let Variable { name, of, .. } = &self.tree.variables[variable];
        let space = of.space.unwrap_or(Space::Private);
        let object = self.object_of(variable);
        let site = self.object_site(variable, space, None);
        let mut element = of;
        while let Type::Array(item) = &element.base {
            element = item;
        }
        let flags = match space {
            Space::Private => type_flags(element).to_string(),
            Space::Local => "CLT_IN_LOCAL".into(),
            Space::Global => "CLT_IN_GLOBAL".into(),
            Space::Constant => "0".into(),
        };
        let address = crate::source::added_code::address(&format!("&{name}"), of);
        format!("clt_variable({object}, {address}, sizeof {name}, {shift}, {flags}, {site})")
    }

    /// An expression that describes a variable which lasts as long as the program, and gives it cells if it is written.
    pub fn set_up_program_variable(&mut self, variable: usize) -> String {
        let fate = self.program.pointers.fate(Holder::AddressOf(self.unit, variable));
        let describe = self.describe(variable, fate.shift());
        if self.tree.variables[variable].of.space != Some(Space::Global)
            || fate.smallest_store.is_none()
            || fate.escapes
        {
            return describe;
        }
        let next = self.program.shared_variables.len();
        let number = *self.program.shared_variables.entry((self.unit, variable)).or_insert(next);
        format!("{describe}, clt_share_variable(clt_c, {}, {number})", self.object_of(variable))
    }

    /// The poison of a variable that has not been set.
    fn unset(&mut self, variable: usize) -> String {
        let site = self.object_site(variable, Space::Private, None).min(NO_ORIGIN);
        format!("{}u", site << 16 | u64::from(lane_bits(self.tree.variables[variable].of.base.lanes())))
    }

    /// Code that gives the variable's companion that of a value; `None` where it needs none.
    pub fn set_companion(&mut self, variable: usize, value: &Value) -> Option<String> {
        let of = &self.tree.variables[variable].of.base;
        let Some(companion) = Companion::of(of) else {
            self.program.pointers.flow(&value.holders, &Holder::Anywhere);
            return None;
        };
        self.program.pointers.flow(&value.holders, &Holder::Variable(self.unit, variable));
        if companion == Companion::Poison {
            if value.poison.is_some() {
                self.program.poisoned.insert((self.unit, variable));
            }
            if !self.program.poisoned.contains(&(self.unit, variable)) {
                return None;
            }
        }
        let name = self.companion_of(variable, companion);
        if of.lanes() > 1 {
            return Some(format!("{name} = {} & {}u", value.companion(companion), 0xffff_0000 | lane_bits(of.lanes())));
        }
        Some(format!("{name} = {}", value.companion(companion)))
    }

    /// Each variable gets a declaration of its own, so that the next one's initialiser finds it set up.
    pub fn declaration(&mut self, declaration: &Declaration) -> String {
        let specifiers = self.tree.print(declaration.specifiers.clone());
        let declared: Vec<_> = declaration.declarators.iter().map(|declarator| self.declarator(declarator)).collect();
        if !declaration.defines_type {
            return declared
                .iter()
                .map(|(declarator, set_up)| format!("{specifiers} {declarator}; {set_up}"))
                .collect();
        }
        let (declarators, set_ups): (Vec<_>, String) = declared.into_iter().unzip();
        format!("{specifiers} {}; {set_ups}", declarators.join(", "))
    }

    /// The declarator with its initialiser, and the statements that set its variable up.
    fn declarator(&mut self, declarator: &Declarator) -> (String, String) {
        let index = declarator.variable;
        let variable = &self.tree.variables[index];
        let mut text = self.tree.print(variable.span.clone());
        if variable.storage == Storage::Program || variable.is_constant {
            let end = variable.initialiser.as_ref().unwrap_or(&variable.span).end;
            return (self.tree.print(variable.span.start..end), String::new());
        }
        let value = declarator.initialiser.as_ref().map(|initialiser| self.initial_value(index, initialiser));
        if let Some(value) = &value {
            text += &format!(" = {}", value.code);
        } else if variable.of.space == Some(Space::Private) {
            // A compiler may make anything of code that touches an unset value, and so of its checks.
            match variable.of.base {
                Type::Number(_) | Type::Bool | Type::Pointer(_) => text += " = 0",
                Type::Array(_) | Type::Record(_) => text += " = {}",
                _ => {}
            }
        }
        if self.is_in_memory(index) {
            if let Some(value) = &value {
                self.program.pointers.flow(&value.holders, &Holder::Anywhere);
            }
            return (text, self.set_up_object(index, value.is_none()));
        }
        let value = match value {
            Some(value) => value,
            None => Value::with_poison(String::new(), Some(self.unset(index))),
        };
        (text, self.set_companion(index, &value).map(|code| code + "; ").unwrap_or_default())
    }

    fn initial_value(&mut self, variable: usize, initialiser: &Expression) -> Value {
        let value = self.converted(initialiser, &self.tree.variables[variable].of.base);
        let may_outlast = self.program.pointers.fate(Holder::Variable(self.unit, variable)).is_held
            || self.function.is_none_or(|function| function.returns.pointee().is_some());
        if may_outlast { value } else { self.kept_to_member(value, initialiser) }
    }

    fn set_up_object(&mut self, variable: usize, is_unset: bool) -> String {
        let Variable { name, of, .. } = &self.tree.variables[variable];
        let fate = self.program.pointers.fate(Holder::AddressOf(self.unit, variable));
        if of.space == Some(Space::Local) {
            if self.is_kernel {
                self.listed.push(variable);
            }
            return format!("{}; {}", self.describe(variable, fate.shift()), self.share_local(variable, fate));
        }
        let shift = self.smallest_member(of, 0).ilog2();
        let mut code = format!("{}; ", self.describe(variable, shift));
        // Stores through a pointer that is not followed would leave its marks behind.
        if is_unset && !fate.escapes && !fate.goes_anywhere {
            let count = format!("CLT_MARKS(sizeof {name}, {shift})");
            let object = self.object_of(variable);
            code += &format!(
                "ushort clt_marks_{variable}[{count}]; clt_leave_unset({object}, clt_marks_{variable}, {count}); "
            );
        }
        code
    }

    /// In bytes, up to 4.
    pub fn smallest_member(&self, of: &Qualified, depth: usize) -> usize {
        match &of.base {
            _ if depth > MAX_MEMBER_DEPTH => 1,
            Type::Number(element) => element.scalar.size().min(4),
            Type::Pointer(_) => 4,
            Type::Array(item) => self.smallest_member(item, depth + 1),
            Type::Record(index) => {
                let members = self.tree.records[*index].members.iter().take(32);
                members.map(|member| self.smallest_member(&member.of, depth + 1)).min().unwrap_or(1)
            }
            _ => 1,
        }
    }

    /// The statements that end the life of a block's variables, where a pointer to one may outlast it.
    pub fn end_of_life(&mut self, declaration: &Declaration) -> String {
        let mut code = String::new();
        for &Declarator { variable, .. } in &declaration.declarators {
            let Variable { of, storage, .. } = &self.tree.variables[variable];
            let is_private = *storage == Storage::Block && of.space == Some(Space::Private);
            if is_private && self.program.pointers.fate(Holder::AddressOf(self.unit, variable)).is_held {
                code += &format!("{}->flags |= CLT_HAS_ENDED; ", self.object_of(variable));
            }
        }
        code
    }
}
