//! Writes assignments, `++` and `--`.

use super::Writer;
use super::accesses::Access;
use super::places::{Place, Selection};
use super::pointers::Holder;
use super::value::{Value, bits_of, join, placed};
use crate::sanitize::sites::Role;
use crate::source::tree::{Expression, ExpressionKind};

impl Writer<'_> {
    /// `whole` assigns to `target`, or steps it.
    pub fn store(&mut self, whole: &Expression, target: &Expression) -> Value {
        match self.place(target, true) {
            Place::Variable(variable, selection) => self.store_variable(whole, target, variable, selection),
            Place::Memory(memory) => match self.open(&memory) {
                Some((declaration, access)) => {
                    let value = self.store_through(whole, target, &access, memory.selection.as_ref());
                    Value { code: format!("({{ {declaration} {}; }})", value.code), ..value }
                }
                None => self.store_unchecked(whole, target, Place::Memory(memory)),
            },
            other => self.store_unchecked(whole, target, other),
        }
    }

    /// The value to store, given the one before.
    fn new_value(&mut self, whole: &Expression, target: &Expression, old: Value) -> Value {
        match &whole.kind {
            ExpressionKind::Assign(None, _, source) => self.converted(source, &target.of.base),
            ExpressionKind::Assign(Some(operator), _, operand) => {
                let (value, of) = self.binary(whole, operator, (old, &target.of.base), operand);
                self.conversion(value, &whole.span, &of, &target.of.base, "")
            }
            ExpressionKind::Step { operator, .. } => {
                let old =
                    self.short_of_limit(old, whole, &target.of.base, if *operator == "+" { "MAX" } else { "MIN" });
                let one = target.of.base.element().map_or("1".into(), |element| format!("({})1", element.name()));
                Value { code: format!("({} {operator} {one})", old.code), ..old }
            }
            _ => old,
        }
    }

    fn store_unchecked(&mut self, whole: &Expression, target: &Expression, place: Place) -> Value {
        let mut parts = vec![(target.span.clone(), format!("({})", self.lvalue_of(place)))];
        if let ExpressionKind::Assign(_, _, source) = &whole.kind {
            let value = self.value(source);
            self.program.pointers.flow(&value.holders, &Holder::Anywhere);
            parts.push((source.span.clone(), value.code));
        }
        let code = format!("({})", self.tree.print_with(whole.span.clone(), parts));
        self.of_unknown_origin(code, whole)
    }

    fn store_variable(
        &mut self,
        whole: &Expression,
        target: &Expression,
        variable: usize,
        selection: Option<Selection>,
    ) -> Value {
        let old = self.load(target, Place::Variable(variable, selection.clone()));
        let lvalue = self.lvalue_of(Place::Variable(variable, selection.clone()));
        let mut value = self.new_value(whole, target, old);
        let mut companion = value.clone();
        if let Some(Selection { lanes, .. }) = &selection {
            value = self.settled(value);
            let of_others =
                self.variable_value(variable).poison.map(|poison| format!("({poison} & ~{}u)", bits_of(lanes)));
            companion.poison = join([value.poison.as_ref().and_then(|poison| placed(poison, lanes)), of_others]);
        }
        let assignment = format!("{lvalue} = {}", value.code);
        let set = self.set_companion(variable, &companion).map(|set| set + ";").unwrap_or_default();
        let code = if gives_old_value(whole) {
            let before = self.new_name();
            format!("({{ __auto_type {before} = {lvalue}; {assignment}; {set} {before}; }})")
        } else if set.is_empty() {
            format!("({assignment})")
        } else {
            format!("({{ {assignment}; {set} {lvalue}; }})")
        };
        Value { code, ..self.load(target, Place::Variable(variable, selection)) }
    }

    /// Its code is statements, of which the last gives the value and has no semicolon.
    fn store_through(
        &mut self,
        whole: &Expression,
        target: &Expression,
        access: &Access,
        selection: Option<&Selection>,
    ) -> Value {
        let pointer = &access.pointer.code;
        let of =
            target.of.base.element().map_or(format!("__typeof__(((void)0, *{pointer}))"), |element| element.name());
        let mut code = String::new();
        let mut old = Value::default();
        if !matches!(whole.kind, ExpressionKind::Assign(None, ..)) {
            old = self.load_through(access, selection, target);
            code += &format!("{of} {pointer}_old = ({{ {}; }}); ", old.code);
            old.code = format!("{pointer}_old");
        }
        let mut value = self.new_value(whole, target, old.clone());
        self.program.pointers.flow(&value.holders, &Holder::Anywhere);
        code += &format!("{of} {pointer}_new = {}; ", value.code);
        if let Some(poison) = &mut value.poison {
            let kept = self.temporary();
            code += &format!("{kept} = {poison}; ");
            *poison = kept;
        }
        // The check takes the bytes and the poison as they will lie in memory.
        let mut bytes = format!("&{pointer}_new");
        let mut poison = value.poison.clone();
        if let (Some(selection), Some(vector)) = (selection, access.of.base.element()) {
            code += &format!(
                "{0} {pointer}_all = ({0})0; {pointer}_all{1} = {pointer}_new; ",
                vector.name(),
                selection.text
            );
            bytes = format!("&{pointer}_all");
            poison = poison.and_then(|poison| placed(&poison, &selection.lanes));
        }
        let arguments = self.check_arguments(access, &target.span, Role::Store);
        let selected = selection.map_or("", |selection| &selection.text);
        let poison = poison.unwrap_or("0".into());
        code += &format!("if (clt_store({arguments}, {poison}, {bytes})) (*{pointer}){selected} = {pointer}_new; ");
        if gives_old_value(whole) {
            return Value { code: code + &old.code, ..old };
        }
        Value { code: format!("{code}{pointer}_new"), ..value }
    }
}

fn gives_old_value(whole: &Expression) -> bool {
    matches!(whole.kind, ExpressionKind::Step { is_prefix: false, .. })
}
