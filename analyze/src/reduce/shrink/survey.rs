//! What the cuts need to know of a tree: who uses a name, what has effects, and how much hangs on a token.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::source::tree::builtins::{is_among, vector_access, works_lane_by_lane};
use crate::source::tree::{Expression, ExpressionKind, Function, Span, Statement, StatementKind, Storage, Tree};

const PURE_FUNCTIONS: &str = "all any bitselect cross distance dot fast_distance fast_length fast_normalize length \
    normalize select shuffle shuffle2 upsample";
const PURE_FAMILIES: [&str; 3] = ["get_", "as_", "read_image"];

pub struct Survey<'t> {
    pub tree: &'t Tree<'t>,
    /// The names that something outside this source uses.
    needed: &'t FxHashSet<String>,
    /// Where each word stands.
    places: FxHashMap<&'t str, Vec<usize>>,
    /// By the index of the variable.
    pub variables: Vec<Uses>,
    /// The functions that only compute a value.
    pure: FxHashSet<usize>,
    /// For each token, the weights of those before it.
    weights: Vec<f64>,
}

#[derive(Clone, Default)]
pub struct Uses {
    /// The tokens of expressions that name it.
    pub mentions: Vec<usize>,
    /// The expressions that assign to it, or to a part of it.
    pub changes: Vec<Span>,
    /// How many of the mentions do no more than to change it.
    mere_changes: usize,
    /// It may be named where the tree has no expression, as in a `sizeof`.
    pub is_hidden: bool,
}

impl Uses {
    pub fn is_read(&self) -> bool {
        self.is_hidden || self.mentions.len() > self.mere_changes
    }
}

/// What an assignment, a `++` or a `--` changes.
pub fn target_of(expression: &Expression) -> Option<&Expression> {
    match &expression.without_parentheses().kind {
        ExpressionKind::Assign(_, target, _) | ExpressionKind::Step { target, .. } => Some(target),
        _ => None,
    }
}

impl<'t> Survey<'t> {
    pub fn of(tree: &'t Tree<'t>, needed: &'t FxHashSet<String>) -> Self {
        let mut places = FxHashMap::<&str, Vec<usize>>::default();
        for (index, token) in tree.tokens.iter().enumerate().filter(|(_, token)| token.is_word()) {
            places.entry(&token.text).or_default().push(index);
        }
        let variables = vec![Uses::default(); tree.variables.len()];
        let mut survey = Self { tree, needed, places, variables, pure: FxHashSet::default(), weights: Vec::new() };
        survey.find_uses();
        survey.find_hidden_uses();
        for (index, function) in tree.functions.iter().enumerate() {
            if function.body.is_some() && survey.only_computes(function) {
                survey.pure.insert(index);
            }
        }
        survey.weigh();
        survey
    }

    fn find_uses(&mut self) {
        for (_, body) in self.bodies() {
            body.visit_expressions(&mut |expression| match &expression.kind {
                ExpressionKind::Variable(variable) => self.variables[*variable].mentions.push(expression.span.start),
                ExpressionKind::Assign(_, target, _) | ExpressionKind::Step { target, .. } => {
                    if let Some(variable) = target.variable() {
                        self.variables[variable].changes.push(expression.span.clone());
                    }
                }
                _ => {}
            });
            body.visit(&mut |statement| {
                if let StatementKind::Expression(expression) = &statement.kind
                    && let Some(variable) = target_of(expression).and_then(Expression::variable)
                {
                    self.variables[variable].mere_changes += 1;
                }
            });
        }
    }

    fn find_hidden_uses(&mut self) {
        let tree = self.tree;
        let mut known: FxHashSet<usize> = self.variables.iter().flat_map(|uses| &uses.mentions).copied().collect();
        for variable in &tree.variables {
            known.extend(self.places_within(&variable.name, &variable.span).first());
        }
        for (index, variable) in tree.variables.iter().enumerate() {
            let owner = tree.functions.partition_point(|function| function.span.end <= variable.span.start);
            let owner = tree.functions.get(owner).filter(|function| function.span.contains(&variable.span.start));
            let scope = variable.span.end..owner.map_or(tree.tokens.len(), |function| function.span.end);
            let is_unknown = |&place: &usize| !known.contains(&place) && !matches!(self.text(place - 1), "." | "->");
            self.variables[index].is_hidden = self.places_within(&variable.name, &scope).iter().any(is_unknown);
        }
    }

    /// A token weighs one. A name also has its share in the function, or in the assignments, that it keeps in use.
    fn weigh(&mut self) {
        const ROUNDS: usize = 2;
        let tree = self.tree;
        self.weights = (0..=tree.tokens.len()).map(|count| count as f64).collect();
        for _ in 0..ROUNDS {
            let mut own = vec![1.0; tree.tokens.len()];
            for (function, _) in self.bodies() {
                let places = self.places(&function.name);
                for &place in places.iter().filter(|place| !function.span.contains(place)) {
                    own[place] += self.weight(&function.span) / (places.len() - 1) as f64;
                }
            }
            for (variable, uses) in tree.variables.iter().zip(&self.variables) {
                let sources = uses.changes.iter().chain([&variable.span]).chain(&variable.initialiser);
                let weight: f64 = sources.map(|span| self.weight(span)).sum();
                let changes_it = |place: &usize| uses.changes.iter().any(|change| change.contains(place));
                let reads: Vec<usize> = uses.mentions.iter().copied().filter(|place| !changes_it(place)).collect();
                for &place in &reads {
                    own[place] += weight / reads.len() as f64;
                }
            }
            for (index, weight) in own.into_iter().enumerate() {
                self.weights[index + 1] = self.weights[index] + weight;
            }
        }
    }

    pub fn weight(&self, span: &Span) -> f64 {
        self.weights[span.end] - self.weights[span.start]
    }

    pub fn bodies(&self) -> impl Iterator<Item = (&'t Function, &'t Statement)> + use<'t> {
        self.tree.functions.iter().filter_map(|function| Some((function, function.body.as_ref()?)))
    }

    /// Past the end there is empty text.
    pub fn text(&self, token: usize) -> &'t str {
        self.tree.tokens.get(token).map_or("", |token| &token.text)
    }

    pub fn places(&self, word: &str) -> &[usize] {
        self.places.get(word).map_or(&[], Vec::as_slice)
    }

    pub fn places_within(&self, word: &str, span: &Span) -> &[usize] {
        let all = self.places(word);
        let rest = &all[all.partition_point(|&place| place < span.start)..];
        &rest[..rest.partition_point(|&place| place < span.end)]
    }

    pub fn is_needed(&self, name: &str) -> bool {
        self.needed.contains(name)
    }

    pub fn is_named_outside(&self, name: &str, span: &Span) -> bool {
        self.is_needed(name) || self.places(name).len() > self.places_within(name, span).len()
    }

    /// Whether it does nothing but to give its value.
    pub fn is_pure(&self, expression: &Expression) -> bool {
        let mut is_pure = true;
        expression.visit(&mut |part| is_pure &= target_of(part).is_none() && !self.is_call_with_effects(part));
        is_pure
    }

    fn is_call_with_effects(&self, expression: &Expression) -> bool {
        let ExpressionKind::Call(call) = &expression.kind else { return false };
        if let Some(function) = call.function {
            return !self.pure.contains(&function);
        }
        if let Some(access) = vector_access(&call.name) {
            return access.is_store;
        }
        let takes_pointer = call.arguments.iter().any(|argument| argument.of.base.pointee().is_some());
        let computes = works_lane_by_lane(&call.name)
            || is_among(&call.name, PURE_FUNCTIONS)
            || PURE_FAMILIES.iter().any(|family| call.name.starts_with(family));
        takes_pointer || !computes
    }

    fn only_computes(&self, function: &Function) -> bool {
        let is_own = |target: &Expression| {
            target.variable().is_some_and(|variable| self.tree.variables[variable].storage != Storage::Program)
        };
        let mut only_computes = !function.has_assembly;
        function.visit_expressions(&mut |part| {
            only_computes &= target_of(part).is_none_or(is_own) && !self.is_call_with_effects(part);
        });
        only_computes
    }

    /// One item of a list, with a comma beside it if there is any.
    pub fn with_comma(&self, item: Span) -> Span {
        if self.text(item.end) == "," {
            item.start..item.end + 1
        } else if item.start > 0 && self.text(item.start - 1) == "," {
            item.start - 1..item.end
        } else {
            item
        }
    }
}

/// Calls `each` with every statement inside this one, and the statement that holds it.
pub fn visit_with_parent<'t>(statement: &'t Statement, each: &mut impl FnMut(&'t Statement, &'t Statement)) {
    statement.visit(&mut |parent| {
        for child in parent.children().into_iter().filter(|child| !child.span.is_empty()) {
            each(child, parent);
        }
    });
}

pub fn is_block(statement: &Statement) -> bool {
    matches!(statement.kind, StatementKind::Block(_))
}
