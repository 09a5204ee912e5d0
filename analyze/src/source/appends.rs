//! Tells whether a kernel appends to one of its arguments.
//!
//! An atomic counter hands each work-item a ticket: the value that it held before. No order is promised
//! among work-items, so what is stored at a place computed from a ticket may land in any order. Atomics
//! alone prove nothing: each count of a histogram has one right place.

use std::ops::Range;

use cltrace_proto::schema::KernelInfo;
use cltrace_proto::state::State;
use cltrace_proto::{Id, text};
use rustc_hash::{FxHashMap, FxHashSet};

use super::outline::{Definition, definitions};
use super::pointer::{Effect, effect, is_assignment};
use super::preprocess::preprocess;
use super::token::{Code, is_word};
use super::unit::Unit;

/// How many calls of helper functions are followed in all.
const MAX_CALLS: u32 = 64;
/// How often a function is read to see tickets pass from one variable to the next.
const TICKET_ROUNDS: usize = 3;
/// An expression is read no further than this many tokens.
const MAX_EXPRESSION: usize = 512;

/// Whether the kernel stores through this parameter, and only ever at places that come from a ticket.
/// The counter itself may lie at a fixed place in the same buffer.
pub fn is_appended_to(state: &State, program: Id, kernel: &KernelInfo, parameter: usize) -> bool {
    let name = text::line(&kernel.name);
    Unit::all(state, program).iter().any(|unit| appends(unit, &name, parameter))
}

fn appends(unit: &Unit, kernel: &str, parameter: usize) -> bool {
    let Some(preprocessed) = preprocess(unit) else { return false };
    let code = &preprocessed.code;
    let mut search = Search { code, functions: FxHashMap::default(), ticket_functions: FxHashSet::default(), calls: 0 };
    for function in definitions(code) {
        search.functions.insert(code.at(function.name), function);
        if search.returns_ticket(function) {
            search.ticket_functions.insert(code.at(function.name));
        }
    }
    search.stores(kernel, parameter, &[]) == Stores::Appends
}

/// What a function does through a pointer. The last that applies counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stores {
    Nothing,
    Appends,
    Other,
}

type Names<'c> = FxHashSet<&'c str>;

struct Search<'c> {
    code: &'c Code<'c>,
    functions: FxHashMap<&'c str, Definition>,
    /// The source's own functions that return a ticket.
    ticket_functions: Names<'c>,
    calls: u32,
}

fn is_atomic(word: &str) -> bool {
    word.starts_with("atomic_") || word.starts_with("atom_")
}

fn is_counting_atomic(word: &str) -> bool {
    is_atomic(word) && word.split('_').any(|part| matches!(part, "inc" | "dec" | "add" | "sub"))
}

impl<'c> Search<'c> {
    /// From this token to the end of its expression.
    fn rest_of_expression(&self, start: usize) -> Range<usize> {
        let is_end = |&index: &usize| matches!(self.code.at(index), "," | ";" | ")" | "]" | "}" | "=" | "");
        let end = self.code.outer(start..start + MAX_EXPRESSION).find(is_end).unwrap_or(start);
        start..end.min(start + MAX_EXPRESSION)
    }

    fn has_ticket(&self, range: Range<usize>, tickets: &Names) -> bool {
        let mut words = range.take(MAX_EXPRESSION).map(|index| self.code.at(index));
        words.any(|word| is_counting_atomic(word) || self.ticket_functions.contains(word) || tickets.contains(word))
    }

    /// Adds the variables that the function computes from a ticket.
    fn find_tickets(&self, function: Definition, tickets: &mut Names<'c>) {
        let code = self.code;
        for _ in 0..TICKET_ROUNDS {
            for index in code.inside(function.body) {
                let is_assigned = is_word(code.at(index)) && is_assignment(code.at(index + 1));
                let is_member = matches!(code.before(index), "." | "->");
                if is_assigned && !is_member && self.has_ticket(self.rest_of_expression(index + 2), tickets) {
                    tickets.insert(code.at(index));
                }
            }
        }
    }

    fn returns_ticket(&self, function: Definition) -> bool {
        let mut tickets = Names::default();
        self.find_tickets(function, &mut tickets);
        let mut returns = self.code.inside(function.body).filter(|&index| self.code.at(index) == "return");
        returns.any(|index| self.has_ticket(self.rest_of_expression(index + 1), &tickets))
    }

    fn parameter_names(&self, function: Definition) -> Vec<&'c str> {
        let code = self.code;
        let name = |range| code.outer(range).map(|index| code.at(index)).filter(|word| is_word(word)).last();
        code.split(code.inside(function.name + 1), ",").into_iter().map(|range| name(range).unwrap_or("")).collect()
    }

    /// `given_tickets` are the positions of the parameters that the caller passed a ticket for.
    fn stores(&mut self, function: &str, parameter: usize, given_tickets: &[usize]) -> Stores {
        self.calls += 1;
        let Some(&function) = self.functions.get(function) else { return Stores::Other };
        let names = self.parameter_names(function);
        if self.calls > MAX_CALLS || parameter >= names.len() {
            return Stores::Other;
        }
        let mut tickets: Names = given_tickets.iter().filter_map(|&position| names.get(position).copied()).collect();
        self.find_tickets(function, &mut tickets);
        let mut pointers = Names::from_iter([names[parameter]]);
        let mut found = Stores::Nothing;
        for index in self.code.inside(function.body) {
            let is_member = matches!(self.code.before(index), "." | "->");
            if pointers.contains(self.code.at(index)) && !is_member {
                found = found.max(self.mention(index, &tickets, &mut pointers));
            }
        }
        found
    }

    /// What this mention of the pointer stores. A new name for the pointer is added to `pointers`.
    fn mention(&mut self, index: usize, tickets: &Names, pointers: &mut Names<'c>) -> Stores {
        let code = self.code;
        let call = code.parent(index).filter(|&open| code.at(open) == "(");
        let callee = call.map_or("", |open| code.before(open));
        let arguments = call.map(|open| code.split(code.inside(open), ",")).unwrap_or_default();
        let address = self.rest_of_expression(index);
        let is_by_ticket = self.has_ticket(address.clone(), tickets);
        match effect(code, index, false) {
            Effect::None | Effect::Access { writes: false, .. } => Stores::Nothing,
            _ if is_atomic(callee) => {
                let is_fixed_place = address.skip(1).all(|token| !is_word(code.at(token)));
                if is_fixed_place { Stores::Nothing } else { Stores::Other }
            }
            _ if is_by_ticket => Stores::Appends,
            // The second argument of `vstore4` and its like is the place.
            Effect::Access { .. } if callee.starts_with("vstore") && arguments.len() == 3 => {
                if self.has_ticket(arguments[1].clone(), tickets) { Stores::Appends } else { Stores::Other }
            }
            Effect::Alias(name) => {
                pointers.insert(code.at(name));
                Stores::Nothing
            }
            Effect::Passed(function, position) => {
                let has_ticket = |at: &usize| self.has_ticket(arguments[*at].clone(), tickets);
                let given_tickets: Vec<usize> = (0..arguments.len()).filter(has_ticket).collect();
                self.stores(function, position, &given_tickets)
            }
            Effect::Access { .. } | Effect::Unknown => Stores::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_append(helpers: &str, body: &str) -> bool {
        let source =
            format!("{helpers} kernel void k(global int *out, global int *n) {{ int i = get_global_id(0); {body} }}");
        appends(&Unit::of_text(source.as_bytes(), b""), "k", 0)
    }

    #[test]
    fn a_store_at_a_ticket_is_an_append() {
        for body in [
            "out[atomic_inc(n)] = i;",
            "out[1 + atomic_inc(out)] = i;",
            "int slot = atomic_add(&out[0], 2); out[slot + 1] = i; out[slot + 2] = i;",
            "local int base; if (i == 0) base = atomic_fetch_add(n, 64); barrier(1); int at = base + i; *(out + at) = i;",
            "global int *record = out + 2 * atom_inc(n); record[0] = i;",
            "vstore4((int4)i, atomic_inc(n), out);",
        ] {
            assert!(is_append("", body), "{body}");
        }
    }

    #[test]
    fn tickets_and_pointers_are_followed_through_helpers() {
        assert!(is_append("int take(global int *n) { return atomic_inc(n); }", "out[take(n)] = i;"));
        assert!(is_append("void put(global int *p, int at) { p[at] = 1; }", "put(out, atomic_inc(n));"));
        assert!(!is_append("void put(global int *p, int at) { p[at] = 1; }", "atomic_inc(n); put(out, i);"));
    }

    #[test]
    fn other_uses_of_atomics_are_no_append() {
        for body in [
            "atomic_inc(&out[i % 16]);",
            "atomic_add(out + n[i], 1);",
            "atomic_inc(n); out[i] = i;",
            "out[i] = atomic_inc(n);",
            "out[atomic_inc(n)] = i; out[i] = 0;",
            "out[64 + atomic_inc(&out[i % 16])] = i;",
            "global int *p = out; p[i] = atomic_inc(n);",
        ] {
            assert!(!is_append("", body), "{body}");
        }
    }
}
