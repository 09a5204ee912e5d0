//! What a function does with its pointers and images, and which parameter each of them comes from.

use rustc_hash::{FxHashMap, FxHashSet};

use super::tree::builtins::{is_atomic, vector_access};
use super::tree::{Call, Expression, ExpressionKind, Function, Statement, StatementKind, Type};

/// A function in which pointers take more ways than this is not followed.
const MAX_ORIGINS: usize = 100_000;

#[derive(Clone, Copy)]
pub enum Effect<'t> {
    /// `subscript` is there for `p[subscript]`.
    Access { reads: bool, writes: bool, subscript: Option<&'t Expression> },
    /// It is put into this variable.
    Assigned(usize),
    /// It is this argument of a call of one of the source's functions.
    Passed(&'t Call, usize),
    /// It goes where it is not followed.
    Escapes,
}

/// One thing that is done with a pointer.
pub struct Mention<'t> {
    pub pointer: &'t Expression,
    pub effect: Effect<'t>,
    /// The memory that is accessed, or the call that the pointer is given to.
    pub whole: &'t Expression,
    /// It stands behind `?`, `&&` or `||`.
    pub is_conditional: bool,
}

/// The variables that a pointer may be computed from, each with the index of its token.
pub fn roots(pointer: &Expression) -> Vec<(usize, usize)> {
    use ExpressionKind::*;
    if pointer.of.base.is_arithmetic() {
        return Vec::new();
    }
    match &pointer.kind {
        Variable(variable) => vec![(*variable, pointer.span.start)],
        Parenthesised(inner) | Cast(inner) | Comma(_, inner) | Assign(_, inner, _) | Step { target: inner, .. } => {
            roots(inner)
        }
        Binary("+" | "-", left, right) | Conditional(_, left, right) => [roots(left), roots(right)].concat(),
        AddressOf(place) => base_of(place).map(|(base, _)| roots(base)).unwrap_or_default(),
        _ if matches!(pointer.of.base, Type::Array(_)) => {
            base_of(pointer).map(|(base, _)| roots(base)).unwrap_or_default()
        }
        _ => Vec::new(),
    }
}

/// The pointer through which this memory is reached, and its subscript if it has one.
fn base_of(place: &Expression) -> Option<(&Expression, Option<&Expression>)> {
    use ExpressionKind::*;
    match &place.kind {
        Index(base, index) if matches!(base.of.base, Type::Pointer(_) | Type::Unknown) => Some((base, Some(index))),
        Index(offset, base) if base.of.base.pointee().is_some() && offset.of.base.is_arithmetic() => Some((base, None)),
        Dereference(base) | Member { base, through_pointer: true, .. } | Lanes { base, through_pointer: true, .. } => {
            Some((base, None))
        }
        Parenthesised(base) | Index(base, _) | Member { base, .. } | Lanes { base, .. } => base_of(base),
        _ => None,
    }
}

/// The mentions in a statement's own expressions. What is read for a store comes before the store.
pub fn mentions(statement: &Statement) -> Vec<Mention<'_>> {
    let mut search = Search { found: Vec::new(), is_conditional: false };
    if let StatementKind::Declaration(declaration) = &statement.kind {
        for declarator in &declaration.declarators {
            if let Some(initialiser) = &declarator.initialiser {
                search.value(initialiser);
                search.add(initialiser, Effect::Assigned(declarator.variable), initialiser);
            }
        }
        return search.found;
    }
    for expression in statement.expressions() {
        search.value(expression);
        if matches!(statement.kind, StatementKind::Return(_)) {
            search.add(expression, Effect::Escapes, expression);
        }
    }
    search.found
}

struct Search<'t> {
    found: Vec<Mention<'t>>,
    is_conditional: bool,
}

impl<'t> Search<'t> {
    fn add(&mut self, pointer: &'t Expression, effect: Effect<'t>, whole: &'t Expression) {
        self.found.push(Mention { pointer, effect, whole, is_conditional: self.is_conditional });
    }

    fn value(&mut self, whole: &'t Expression) {
        use ExpressionKind::*;
        match &whole.kind {
            Assign(operator, target, source) => {
                self.value(source);
                match (operator, &target.without_parentheses().kind) {
                    (Some(_), _) => {}
                    (None, Variable(variable)) => self.add(source, Effect::Assigned(*variable), whole),
                    (None, _) => self.add(source, Effect::Escapes, whole),
                }
                self.place(target, operator.is_some(), true);
            }
            Step { target, .. } => self.place(target, true, true),
            AddressOf(place) => {
                self.place(place, false, false);
                if let Variable(_) = place.without_parentheses().kind {
                    self.add(place, Effect::Escapes, whole);
                }
            }
            // An array stands for its address.
            Dereference(_) | Index(..) | Member { .. } | Lanes { .. } => {
                self.place(whole, !matches!(whole.of.base, Type::Array(_)), false);
            }
            Binary("&&" | "||", ..) | Conditional(..) => {
                let was_conditional = self.is_conditional;
                for operand in whole.operands() {
                    self.value(operand);
                    self.is_conditional = true;
                }
                self.is_conditional = was_conditional;
            }
            Call(call) => {
                for argument in &call.arguments {
                    self.value(argument);
                }
                for (position, argument) in call.arguments.iter().enumerate() {
                    if let Some(effect) = effect_of_call(call, position) {
                        self.add(argument, effect, whole);
                    }
                }
            }
            Statements(_) => whole.visit(&mut |part| {
                if let Variable(_) = part.kind {
                    self.add(part, Effect::Escapes, whole);
                }
            }),
            _ => {
                let is_kept_as_data = matches!(whole.kind, List(_))
                    || matches!((&whole.kind, &whole.of.base), (Cast(_), Type::Number(_)));
                for operand in whole.operands() {
                    self.value(operand);
                    if is_kept_as_data {
                        self.add(operand, Effect::Escapes, whole);
                    }
                }
            }
        }
    }

    fn place(&mut self, place: &'t Expression, reads: bool, writes: bool) {
        self.address(place);
        if let Some((pointer, subscript)) = base_of(place)
            && (reads || writes)
        {
            self.add(pointer, Effect::Access { reads, writes, subscript }, place);
        }
    }

    /// Goes through what is computed to find a place.
    fn address(&mut self, place: &'t Expression) {
        use ExpressionKind::*;
        if !matches!(place.kind, Parenthesised(_) | Dereference(_) | Index(..) | Member { .. } | Lanes { .. }) {
            return self.value(place);
        }
        for (position, operand) in place.operands().into_iter().enumerate() {
            let is_part_of_it = position == 0 && !matches!(operand.of.base, Type::Pointer(_));
            if is_part_of_it { self.address(operand) } else { self.value(operand) }
        }
    }
}

fn effect_of_call(call: &Call, position: usize) -> Option<Effect<'_>> {
    let name = call.name.as_str();
    let starts = |starts: &[&str]| starts.iter().any(|start| name.starts_with(start));
    let access = |reads, writes| Some(Effect::Access { reads, writes, subscript: None });
    if call.function.is_some() {
        return Some(Effect::Passed(call, position));
    }
    if let Some(vector) = vector_access(name) {
        return access(!vector.is_store, vector.is_store);
    }
    match position {
        _ if starts(&["get_image_", "prefetch"]) => None,
        0 if starts(&["read_image", "atomic_load"]) => access(true, false),
        0 if starts(&["write_image", "atomic_store", "atomic_init", "atomic_xchg", "atom_xchg"]) => access(false, true),
        0 if is_atomic(name) => access(true, true),
        _ => Some(Effect::Escapes),
    }
}

/// A parameter that a variable may point into.
#[derive(Clone, Copy)]
pub struct Origin {
    pub position: usize,
    /// The variable points nowhere else.
    pub is_sure: bool,
}

/// By variable, in whatever order the function's statements run.
pub type Origins = FxHashMap<usize, Vec<Origin>>;

/// `pointers` are the positions of the parameters to follow. `None` where that is too much.
pub fn origins(function: &Function, pointers: impl IntoIterator<Item = usize>) -> Option<Origins> {
    let mut copies = FxHashMap::<usize, Vec<usize>>::default();
    let mut source_counts: FxHashMap<usize, usize> =
        function.parameters.iter().map(|&variable| (variable, 1)).collect();
    function.body.as_ref()?.visit(&mut |statement| {
        for mention in mentions(statement) {
            let Effect::Assigned(variable) = mention.effect else { continue };
            let sources = roots(mention.pointer);
            let others = sources.iter().filter(|(source, _)| *source != variable).count();
            *source_counts.entry(variable).or_default() += if sources.is_empty() { 1 } else { others };
            for (source, _) in sources {
                copies.entry(source).or_default().push(variable);
            }
        }
    });
    let mut origins = Origins::default();
    let mut steps = 0;
    for position in pointers {
        let mut seen = FxHashSet::default();
        let mut pending = vec![(*function.parameters.get(position)?, true)];
        while let Some((variable, is_source_sure)) = pending.pop() {
            steps += 1;
            if steps > MAX_ORIGINS {
                return None;
            }
            if seen.insert(variable) {
                let is_sure = is_source_sure && source_counts.get(&variable) == Some(&1);
                origins.entry(variable).or_default().push(Origin { position, is_sure });
                pending.extend(copies.get(&variable).into_iter().flatten().map(|&copy| (copy, is_sure)));
            }
        }
    }
    Some(origins)
}
