//! What a kernel does with each of its pointers and images, as far as its text shows.
//!
//! An access counts as sure unless a condition that is the same for all work-items guards it: such a
//! condition is how a kernel switches an argument off, while `if (i < n)` only trims the edge.

use rustc_hash::{FxHashMap, FxHashSet};

use super::pointer::{Effect, Mention, Origins, mentions, origins, roots};
use super::token::Place;
use super::tree::{Expression, ExpressionKind, Function, Space, Statement, StatementKind, Tree, Type};

/// A sure access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Use {
    pub place: Place,
    /// A bit for each of the first 64 parameters that a condition round it names.
    pub guards: u64,
    /// Every work-item makes it, at `[get_global_id(0)]`.
    pub by_every_item: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Usage {
    pub may_read: bool,
    pub may_write: bool,
    /// Some access is, or may be, elsewhere than at `[get_global_id(0)]`.
    pub strays: bool,
    pub read: Option<Use>,
    pub write: Option<Use>,
    /// Every line that may write the memory, sure or not, in order. It is complete unless `hides_stores`.
    pub stores: Vec<Place>,
    /// The pointer goes where it is not followed, or the stores depend on a macro of the compiler's.
    pub hides_stores: bool,
    /// Nothing in the kernel can have written the memory before `read`.
    pub reads_first: bool,
    /// Where it becomes a pointer that names no address space.
    pub made_generic: Option<Place>,
}

impl Usage {
    /// For a function that could not be read.
    pub(super) fn unknown() -> Self {
        Self { may_read: true, may_write: true, strays: true, hides_stores: true, ..Self::default() }
    }

    /// Whether it is only read. A parameter that seems unused may be used under a macro that only the compiler knows.
    pub(crate) fn is_input(&self) -> bool {
        self.may_read && !self.may_write
    }
}

/// The conditions that a statement is under.
#[derive(Clone, Copy, Default)]
struct Guard {
    any: bool,
    uniform: bool,
    parameters: u64,
}

impl Guard {
    fn and(self, other: Self) -> Self {
        let parameters = self.parameters | other.parameters;
        Self { any: self.any || other.any, uniform: self.uniform || other.uniform, parameters }
    }
}

/// By a function's name: one for each parameter. An overloaded function has none.
pub type Usages = FxHashMap<String, Vec<Usage>>;

struct Walk<'t> {
    tree: &'t Tree<'t>,
    function: &'t Function,
    callees: &'t Usages,
    usages: Vec<Usage>,
    origins: Origins,
    /// Variables whose values differ between work-items, and those that are `get_global_id(0)`.
    varying: FxHashSet<usize>,
    ids: FxHashSet<usize>,
    /// Variables that get another value than their first.
    changed: FxHashSet<usize>,
    /// The conditions of the jumps so far, which all later statements are under.
    jumps: Guard,
}

pub fn usages(tree: &Tree) -> Usages {
    let mut functions: Vec<&Function> = tree.functions.iter().filter(|function| function.body.is_some()).collect();
    functions.sort_by_key(|function| function.is_kernel);
    let mut all = Usages::default();
    for function in functions {
        let usages = of_function(tree, function, &all).unwrap_or_default();
        all.entry(function.name.clone()).and_modify(Vec::clear).or_insert(usages);
    }
    all
}

fn of_function(tree: &Tree, function: &Function, callees: &Usages) -> Option<Vec<Usage>> {
    let body = function.body.as_ref()?;
    if function.has_assembly {
        return None;
    }
    let is_memory = |&position: &usize| {
        let of = &tree.variables[function.parameters[position]].of.base;
        of.pointee().is_some() || matches!(of, Type::Image(_))
    };
    let mut changed = FxHashSet::default();
    body.visit_expressions(&mut |expression| {
        if let ExpressionKind::Assign(_, target, _) | ExpressionKind::Step { target, .. } = &expression.kind {
            changed.extend(target.variable());
        }
    });
    let mut walk = Walk {
        tree,
        function,
        callees,
        usages: vec![Usage::default(); function.parameters.len()],
        origins: origins(function, (0..function.parameters.len()).filter(is_memory))?,
        varying: FxHashSet::default(),
        ids: FxHashSet::default(),
        changed,
        jumps: Guard::default(),
    };
    walk.statement(body, Guard::default());
    Some(walk.usages)
}

impl Walk<'_> {
    fn statement(&mut self, statement: &Statement, guard: Guard) {
        self.follow_values(statement);
        let mut own = guard;
        let mut inner = guard;
        match &statement.kind {
            StatementKind::If { condition, .. } | StatementKind::Switch { value: condition, .. } => {
                inner = guard.and(self.guard(condition));
            }
            StatementKind::Loop(of) => {
                if let Some(start) = &of.start {
                    self.statement(start, guard);
                }
                let named = of.start.iter().flat_map(Statement::expressions).chain(statement.expressions());
                let parameters = named.fold(0, |bits, expression| bits | self.named_parameters(expression));
                own.any = true;
                inner = guard.and(Guard { any: !of.tests_last, uniform: false, parameters });
            }
            _ => {}
        }
        for mention in mentions(statement) {
            self.mention(&mention, own.and(self.jumps));
        }
        match &statement.kind {
            StatementKind::Return(_) | StatementKind::Break | StatementKind::Continue | StatementKind::Goto => {
                self.jumps = self.jumps.and(Guard { any: true, ..guard });
            }
            StatementKind::Loop(of) => self.statement(&of.body, inner),
            _ => {
                for child in statement.children() {
                    self.statement(child, inner);
                }
            }
        }
    }

    /// Notes the variables that a statement makes depend on the work-item.
    fn follow_values(&mut self, statement: &Statement) {
        for (variable, value) in statement.assignments() {
            if self.varies(value) {
                self.varying.insert(variable);
            }
            let declared = &self.tree.variables[variable];
            let is_wide = declared.of.base.element().is_some_and(|of| of.scalar.size() >= 4 && !of.scalar.is_float());
            if is_wide && self.is_id(value) && !self.changed.contains(&variable) && !declared.is_address_taken {
                self.ids.insert(variable);
            }
        }
    }

    fn is_id(&self, expression: &Expression) -> bool {
        match &expression.without_parentheses().kind {
            ExpressionKind::Variable(variable) => self.ids.contains(variable),
            ExpressionKind::Cast(inner) => {
                expression.of.base.element().is_some_and(|of| of.scalar.size() >= 4) && self.is_id(inner)
            }
            ExpressionKind::Call(call) if call.name == "get_global_id" => {
                call.arguments.iter().all(|dimension| self.tree.print(dimension.span.clone()).trim() == "0")
            }
            _ => false,
        }
    }

    fn varies(&self, expression: &Expression) -> bool {
        let mut varies = false;
        expression.visit(&mut |part| match &part.kind {
            ExpressionKind::Variable(variable) => varies |= self.varying.contains(variable),
            ExpressionKind::Call(call) => {
                varies |= matches!(&*call.name, "get_global_id" | "get_local_id" | "get_group_id");
            }
            _ => {}
        });
        varies
    }

    fn has_uniform_term(&self, condition: &Expression) -> bool {
        match &condition.without_parentheses().kind {
            ExpressionKind::Binary("&&" | "||", left, right) => {
                self.has_uniform_term(left) || self.has_uniform_term(right)
            }
            _ => !self.varies(condition),
        }
    }

    fn named_parameters(&self, expression: &Expression) -> u64 {
        let mut bits = 0;
        expression.visit(&mut |part| {
            let ExpressionKind::Variable(variable) = part.kind else { return };
            let own = self.function.parameters.iter().take(64).position(|&parameter| parameter == variable);
            let aliased = self.origins.get(&variable).into_iter().flatten().map(|origin| origin.position);
            for position in aliased.chain(own) {
                bits |= 1u64.checked_shl(position as u32).unwrap_or(0);
            }
        });
        bits
    }

    fn guard(&self, condition: &Expression) -> Guard {
        Guard { any: true, uniform: self.has_uniform_term(condition), parameters: self.named_parameters(condition) }
    }

    fn mention(&mut self, mention: &Mention, guard: Guard) {
        let roots = roots(mention.pointer);
        for &(variable, token) in &roots {
            for origin in self.origins.get(&variable).cloned().unwrap_or_default() {
                let is_sure = origin.is_sure && roots.len() == 1 && !mention.is_conditional;
                self.add(origin.position, token, mention, Guard { uniform: guard.uniform || !is_sure, ..guard });
            }
        }
    }

    /// Whether the mention gives the pointer to a variable that names no address space.
    fn makes_generic(&self, mention: &Mention) -> bool {
        let variable = match mention.effect {
            Effect::Assigned(variable) => Some(variable),
            Effect::Passed(call, position) if self.callee(&call.name, position).is_some() => {
                call.function.and_then(|function| self.tree.functions[function].parameters.get(position).copied())
            }
            _ => None,
        };
        let from = mention.pointer.of.base.pointee();
        let to = variable.and_then(|variable| self.tree.variables[variable].of.base.pointee());
        from.is_some_and(|from| matches!(from.space, Some(Space::Global | Space::Local)))
            && to.is_some_and(|to| to.space.is_none())
    }

    fn callee(&self, name: &str, position: usize) -> Option<&Usage> {
        self.callees.get(name)?.get(position)
    }

    /// What one mention does, as a usage of its own. `sure` stands for each access that it makes for certain.
    fn usage_of(&self, mention: &Mention, sure: Use, is_guarded: bool) -> Usage {
        let sure_if = |holds: bool, sure: Use| if holds { Some(sure) } else { None };
        match mention.effect {
            Effect::Access { reads, writes, subscript } => {
                let is_at_start = matches!(mention.pointer.without_parentheses().kind, ExpressionKind::Variable(variable)
                    if self.function.parameters.contains(&variable) && !self.changed.contains(&variable));
                let is_own = is_at_start && subscript.is_some_and(|subscript| self.is_id(subscript));
                let sure = Use { by_every_item: is_own && !is_guarded, ..sure };
                let [read, write] = [sure_if(reads, sure), sure_if(writes, sure)];
                Usage { may_read: reads, may_write: writes, strays: !is_own, read, write, ..Usage::default() }
            }
            Effect::Assigned(variable) => {
                let declared = &self.tree.variables[variable];
                if declared.is_address_taken || matches!(declared.of.base, Type::Record(_)) {
                    Usage::unknown()
                } else {
                    Usage::default()
                }
            }
            Effect::Passed(call, position) => match self.callee(&call.name, position) {
                // The callee's guards are its own parameters, whose values are not known here.
                Some(inner) => Usage {
                    read: sure_if(inner.read.is_some_and(|read| read.guards == 0 && inner.reads_first), sure),
                    write: sure_if(inner.write.is_some(), sure),
                    strays: true,
                    ..inner.clone()
                },
                None => Usage::unknown(),
            },
            Effect::Escapes => Usage::unknown(),
        }
    }

    fn add(&mut self, position: usize, token: usize, mention: &Mention, guard: Guard) {
        let token = &self.tree.tokens[token];
        let place = token.place;
        let new = self.usage_of(mention, Use { place, guards: guard.parameters, by_every_item: false }, guard.any);
        let makes_generic = self.makes_generic(mention) && !token.doubtful;
        let usage = &mut self.usages[position];
        if makes_generic {
            usage.made_generic.get_or_insert(place);
        }
        if !guard.uniform && !token.doubtful {
            if usage.read.is_none() && new.read.is_some() {
                usage.read = new.read;
                usage.reads_first = !usage.may_write;
            }
            usage.write = usage.write.or(new.write);
        }
        if new.may_write && usage.stores.last() != Some(&place) {
            usage.stores.push(place);
        }
        usage.hides_stores |= new.hides_stores || (new.may_write && token.doubtful);
        usage.may_read |= new.may_read;
        usage.may_write |= new.may_write;
        usage.strays |= new.strays;
    }
}
