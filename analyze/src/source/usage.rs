//! What a kernel does with each of its pointers and images, as far as its text shows.
//!
//! An access counts as sure unless a condition that is the same for all work-items guards it: such a
//! condition is how a kernel switches an argument off, while `if (i < n)` only trims the edge.

use std::ops::Range;

use cltrace_proto::cl::CL_KERNEL_ARG_ADDRESS_PRIVATE;
use rustc_hash::{FxHashMap, FxHashSet};

use super::pointer::{Effect, effect, is_assignment};
use super::token::{Code, Place, is_word};
use super::types::Declared;

const MAX_NESTING: u32 = 100;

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

/// A parameter of a function that kernels may call.
pub struct Callee {
    /// It is a pointer that names no address space.
    pub is_generic: bool,
    pub usage: Usage,
}

/// The functions so far, by name.
pub type Callees<'c> = FxHashMap<&'c str, Vec<Callee>>;

struct Walk<'c> {
    code: &'c Code<'c>,
    parameters: &'c [Declared],
    callees: &'c Callees<'c>,
    usages: Vec<Usage>,
    /// Parameters, and the pointers that are made from them.
    names: FxHashMap<&'c str, usize>,
    /// Variables whose values differ between work-items, and those that are `get_global_id(0)`.
    varying: FxHashSet<&'c str>,
    ids: FxHashSet<&'c str>,
    /// Parameters that no longer point to the start of their buffer.
    moved: FxHashSet<usize>,
    /// The conditions of the jumps so far, which all later statements are under.
    jumps: Guard,
}

/// One for each parameter of the function whose opening brace is at `body`.
pub fn usages(code: &Code, body: usize, parameters: &[Declared], callees: &Callees) -> Vec<Usage> {
    let names = parameters.iter().enumerate().map(|(index, parameter)| (&*parameter.name, index)).collect();
    let usages = vec![Usage::default(); parameters.len()];
    let ids = id_variables(code, code.inside(body));
    let (varying, moved, jumps) = Default::default();
    let mut walk = Walk { code, parameters, callees, usages, names, varying, ids, moved, jumps };
    match walk.statement(body, code.skip(body), Guard::default(), 0) {
        Some(_) => walk.usages,
        None => {
            let unknown =
                Usage { may_read: true, may_write: true, strays: true, hides_stores: true, ..Usage::default() };
            vec![unknown; parameters.len()]
        }
    }
}

fn is_global_id(code: &Code, mut range: Range<usize>) -> bool {
    if code.at(range.start) == "(" && matches!(code.at(range.start + 1), "int" | "uint" | "size_t") {
        range.start += 3;
    }
    range.map(|index| code.at(index)).eq(["get_global_id", "(", "0", ")"])
}

/// The variables that are declared as `get_global_id(0)` and never changed.
fn id_variables<'c>(code: &'c Code, body: Range<usize>) -> FxHashSet<&'c str> {
    let mut is_id = FxHashMap::<&str, bool>::default();
    for index in body.filter(|&index| is_word(code.at(index))) {
        let before = code.before(index);
        let after = code.at(index + 1);
        if is_assignment(after) || matches!(before, "&" | "++" | "--") {
            let is_declared = matches!(before, "int" | "uint" | "unsigned" | "long" | "ulong" | "size_t" | ",");
            let end = (index + 6..index + 10).find(|&end| matches!(code.at(end), "," | ";")).unwrap_or(index);
            *is_id.entry(code.at(index)).or_insert(true) &= is_declared && is_global_id(code, index + 2..end);
        }
    }
    is_id.into_iter().filter(|entry| entry.1).map(|entry| entry.0).collect()
}

impl Walk<'_> {
    /// Returns where the next statement starts; `None` where they are nested too deeply.
    fn statement(&mut self, start: usize, limit: usize, guard: Guard, depth: u32) -> Option<usize> {
        if depth >= MAX_NESTING {
            return None;
        }
        let code = self.code;
        let end_at = |mark: &str| code.outer(start..limit).find(|&index| code.at(index) == mark).unwrap_or(limit);
        match code.at(start) {
            _ if start >= limit => Some(limit),
            "{" => {
                let Range { start: mut next, end } = code.inside(start);
                while next < end {
                    next = self.statement(next, end, guard, depth + 1)?;
                }
                Some(code.skip(start))
            }
            keyword @ ("if" | "switch" | "for" | "while") => {
                let condition = code.inside(start + 1);
                self.expression(condition.clone(), Guard { any: guard.any || keyword == "for", ..guard });
                let inner = guard.and(self.guard(condition, matches!(keyword, "for" | "while")));
                let next = self.statement(code.skip(start + 1), limit, inner, depth + 1)?;
                let has_else = keyword == "if" && code.at(next) == "else";
                if has_else { self.statement(next + 1, limit, inner, depth + 1) } else { Some(next) }
            }
            "do" => self.statement(start + 1, limit, guard, depth + 1),
            "case" | "default" => Some(end_at(":") + 1),
            "__attribute__" | "_Pragma" => self.statement(code.skip(start + 1), limit, guard, depth + 1),
            word if is_word(word) && code.at(start + 1) == ":" => Some(start + 2),
            word => {
                let end = end_at(";");
                self.expression(start..end, guard);
                if matches!(word, "return" | "break" | "continue" | "goto") {
                    self.jumps = self.jumps.and(Guard { any: true, ..guard });
                }
                Some(end + 1)
            }
        }
    }

    fn varies(&self, range: Range<usize>) -> bool {
        let is_id = |word: &str| matches!(word, "get_global_id" | "get_local_id" | "get_group_id");
        range.map(|index| self.code.at(index)).any(|word| is_id(word) || self.varying.contains(word))
    }

    fn guard(&self, condition: Range<usize>, is_loop: bool) -> Guard {
        let named = condition.clone().filter_map(|index| self.names.get(self.code.at(index)));
        let parameters = named.fold(0, |bits, &index| bits | 1u64.checked_shl(index as u32).unwrap_or(0));
        let mut terms = self.code.split(condition, "&&").into_iter().flat_map(|term| self.code.split(term, "||"));
        Guard { any: true, uniform: !is_loop && !terms.all(|term| self.varies(term)), parameters }
    }

    fn expression(&mut self, range: Range<usize>, guard: Guard) {
        let code = self.code;
        let varies = self.varies(range.clone());
        let mut guard = guard.and(self.jumps);
        let mut written = Vec::new();
        for index in range {
            let word = code.at(index);
            if varies && is_assignment(code.at(index + 1)) && is_word(word) {
                self.varying.insert(word);
            }
            if matches!(word, "?" | "&&" | "||") {
                guard.any = true;
                guard.uniform = true;
            }
            let Some(&parameter) = self.names.get(word) else { continue };
            let is_member = matches!(code.before(index), "." | "->");
            let declared = &self.parameters[parameter].of;
            let is_memory = declared.is_pointer || declared.name.contains("image");
            if is_memory && !is_member && self.mention(index, parameter, guard) {
                written.push(parameter);
            }
        }
        // In `p[i] = p[i] + 1` the read comes first, wherever it stands.
        for parameter in written {
            self.usages[parameter].may_write = true;
        }
    }

    /// Returns whether it may write.
    fn mention(&mut self, index: usize, parameter: usize, guard: Guard) -> bool {
        let code = self.code;
        let declared = &self.parameters[parameter];
        let usage = &mut self.usages[parameter];
        let place = code.place(index);
        if is_assignment(code.at(index + 1)) || matches!(code.before(index), "++" | "--") {
            self.moved.insert(parameter);
        }
        let effect = effect(code, index, declared.of.has_array);
        let callee = match effect {
            Effect::Passed(function, position) => self.callees.get(function).and_then(|all| all.get(position)),
            _ => None,
        };
        let is_generic = match effect {
            Effect::Alias(name) => {
                matches!(code.at(name.wrapping_sub(3)), ";" | "{" | "}")
                    && super::builtin(code.at(name.wrapping_sub(2))).is_some()
            }
            _ => callee.is_some_and(|callee| callee.is_generic),
        };
        if is_generic
            && !code.tokens[index].doubtful
            && declared.of.space.is_some_and(|s| s != CL_KERNEL_ARG_ADDRESS_PRIVATE)
        {
            usage.made_generic.get_or_insert(place);
        }
        let escapes = matches!(effect, Effect::Unknown) || callee.is_some_and(|callee| callee.usage.hides_stores);
        let is_id =
            |at: Range<usize>| (at.len() == 1 && self.ids.contains(code.at(at.start))) || is_global_id(code, at);
        let (may_read, may_write, reads, writes, by_item) = match (effect, callee) {
            (Effect::None, _) => return false,
            (Effect::Alias(name), _) => {
                self.names.insert(code.at(name), parameter);
                return false;
            }
            (Effect::Access { reads, writes, index: subscript }, _) => {
                let is_at_start = code.at(index) == declared.name && !self.moved.contains(&parameter);
                (reads, writes, reads, writes, is_at_start && subscript.is_some_and(is_id))
            }
            // The callee's guards are its own parameters, whose values are not known here.
            (_, Some(Callee { usage: inner, .. })) => {
                let reads = inner.read.is_some_and(|read| read.guards == 0 && inner.reads_first);
                (inner.may_read, inner.may_write, reads, inner.write.is_some(), false)
            }
            (Effect::Passed(..) | Effect::Unknown, None) => {
                usage.may_write = true;
                (true, true, false, false, false)
            }
        };
        let is_doubtful = code.tokens[index].doubtful;
        if !guard.uniform && !is_doubtful {
            let sure = Use { place, guards: guard.parameters, by_every_item: by_item && !guard.any };
            if reads && usage.read.is_none() {
                usage.read = Some(sure);
                usage.reads_first = !usage.may_write;
            }
            if writes && usage.write.is_none() {
                usage.write = Some(sure);
            }
        }
        if may_write && usage.stores.last() != Some(&place) {
            usage.stores.push(place);
        }
        usage.hides_stores |= escapes || (may_write && is_doubtful);
        usage.may_read |= may_read;
        usage.strays |= !by_item;
        may_write
    }
}
