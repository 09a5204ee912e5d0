//! The functions of all units of a program: which call which, and how they synchronise.

use std::collections::{BTreeMap, BTreeSet};

use super::waiting;
use crate::sanitize::freedoms::uses_atomic_result;
use crate::source::tree::builtins::is_atomic;
use crate::source::tree::{Call, ExpressionKind, Function, Space, Statement, Tree};

/// What a function does, by itself or through those that it calls.
#[derive(Clone, Copy, Debug, Default)]
pub struct Habits {
    pub has_barrier: bool,
    pub has_sub_group_barrier: bool,
    has_atomic: bool,
    has_fence: bool,
    /// It has an atomic operation that orders other accesses.
    has_handover: bool,
    waits: bool,
    /// It uses what an atomic operation returns, or has volatile shared memory.
    observes: bool,
}

impl Habits {
    /// Whether atomic operations may order its other accesses, in a way that the checks do not follow.
    pub fn orders_by_atomics(self) -> bool {
        self.waits || (self.observes && (self.has_handover || (self.has_atomic && self.has_fence)))
    }

    fn add(&mut self, other: Self) {
        self.has_barrier |= other.has_barrier;
        self.has_sub_group_barrier |= other.has_sub_group_barrier;
        self.has_atomic |= other.has_atomic;
        self.has_fence |= other.has_fence;
        self.has_handover |= other.has_handover;
        self.waits |= other.waits;
        self.observes |= other.observes;
    }
}

/// Whether all work-items of a group must reach this built-in function together.
pub fn is_barrier(name: &str) -> bool {
    name == "barrier" || (name.starts_with("work_group_") && !name.contains("pipe"))
}

#[derive(Default)]
struct Definitions<'t> {
    /// Each overload with its unit.
    all: Vec<(usize, &'t Function)>,
    callees: BTreeSet<&'t str>,
    own_habits: Habits,
    habits: Habits,
}

/// The functions that have a body, by name.
pub struct Functions<'t>(BTreeMap<&'t str, Definitions<'t>>);

impl<'t> Functions<'t> {
    /// Only those that these kernels may call.
    pub fn reached_from(trees: &'t [Tree], kernels: &BTreeSet<String>) -> Self {
        let mut functions = Self(BTreeMap::new());
        for (unit, tree) in trees.iter().enumerate() {
            for function in &tree.functions {
                let Some(body) = &function.body else { continue };
                let definitions = functions.0.entry(&function.name).or_default();
                definitions.all.push((unit, function));
                definitions.read(tree, body);
            }
        }
        let reached = functions.reach(kernels.iter().map(String::as_str).collect());
        functions.0.retain(|name, _| reached.contains(name));
        for name in reached {
            let mut habits = Habits::default();
            for callee in functions.reach(vec![name]) {
                habits.add(functions.0[callee].own_habits);
            }
            functions.0.entry(name).or_default().habits = habits;
        }
        functions
    }

    fn reach<'a>(&'a self, mut pending: Vec<&'a str>) -> BTreeSet<&'t str> {
        let mut reached = BTreeSet::new();
        while let Some(name) = pending.pop() {
            if let Some((&name, definitions)) = self.0.get_key_value(name)
                && reached.insert(name)
            {
                pending.extend(definitions.callees.iter().map(|callee| &**callee));
            }
        }
        reached
    }

    /// A function and all that it may call, each with its unit.
    pub fn definitions_from(&self, name: &str) -> Vec<(usize, &'t Function)> {
        self.reach(vec![name]).into_iter().flat_map(|name| self.0[name].all.clone()).collect()
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.contains_key(name)
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.0.values().any(|definitions| definitions.callees.contains(name))
    }

    /// Whether the call goes to one of them, and not to a built-in function.
    pub fn is_target_of(&self, call: &Call) -> bool {
        call.function.is_some() && self.has(&call.name)
    }

    pub fn habits(&self, name: &str) -> Habits {
        self.0.get(name).map(|definitions| definitions.habits).unwrap_or_default()
    }

    /// The function with its unit, unless it is overloaded.
    pub fn only(&self, name: &str) -> Option<(usize, &'t Function)> {
        match self.0.get(name)?.all[..] {
            [only] => Some(only),
            _ => None,
        }
    }

    pub fn may_reach_barrier(&self, call: &Call) -> bool {
        if self.is_target_of(call) { self.habits(&call.name).has_barrier } else { is_barrier(&call.name) }
    }
}

impl<'t> Definitions<'t> {
    fn read(&mut self, tree: &Tree, body: &'t Statement) {
        let habits = &mut self.own_habits;
        body.visit(&mut |statement| {
            habits.waits |= waiting::only_waits(statement);
            habits.observes |= uses_atomic_result(statement);
        });
        body.visit_expressions(&mut |expression| {
            habits.observes |= expression.of.is_volatile && expression.of.space != Some(Space::Private);
            let ExpressionKind::Call(call) = &expression.kind else { return };
            let name = call.name.as_str();
            if call.function.is_some() {
                self.callees.insert(name);
            }
            habits.has_barrier |= is_barrier(name);
            habits.has_sub_group_barrier |= name == "sub_group_barrier";
            habits.has_fence |= name.ends_with("mem_fence") || name == "atomic_work_item_fence";
            if is_atomic(name) {
                habits.has_atomic = true;
                let says = |word: &str| tree.tokens[expression.span.clone()].iter().any(|token| token.text == word);
                // The functions of OpenCL C 2.0 order other accesses unless they are told not to.
                let is_modern = ["fetch", "load", "store", "exchange", "flag"].iter().any(|word| name.contains(word));
                habits.has_handover |= is_modern && !says("memory_order_relaxed");
            }
        });
    }
}
