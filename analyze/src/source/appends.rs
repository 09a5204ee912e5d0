//! Tells whether a kernel appends to one of its arguments.
//!
//! An atomic counter hands each work-item a ticket: the value that it held before. No order is promised
//! among work-items, so what is stored at a place computed from a ticket may land in any order. Atomics
//! alone prove nothing: each count of a histogram has one right place.

use cltrace_proto::schema::KernelInfo;
use cltrace_proto::state::State;
use cltrace_proto::{Id, text};
use rustc_hash::FxHashSet;

use super::on_large_stack;
use super::pointer::{Effect, Mention, mentions, origins, roots};
use super::preprocess::preprocess;
use super::tree::builtins::{is_atomic, is_counting_atomic};
use super::tree::{self, Expression, ExpressionKind, Function, StatementKind, Tree};
use super::unit::Unit;

/// How many calls of helper functions are followed in all.
const MAX_CALLS: u32 = 64;
/// How often a function is read to see tickets pass from one variable to the next.
const TICKET_ROUNDS: usize = 3;

/// Whether the kernel stores through this parameter, and only ever at places that come from a ticket.
/// The counter itself may lie at a fixed place in the same buffer.
pub fn is_appended_to(state: &State, program: Id, kernel: &KernelInfo, parameter: usize) -> bool {
    let name = text::line(&kernel.name);
    Unit::all(state, program).iter().any(|unit| appends(unit, &name, parameter))
}

fn appends(unit: &Unit, kernel: &str, parameter: usize) -> bool {
    let Some(preprocessed) = preprocess(unit) else { return false };
    on_large_stack(|| {
        let tree = tree::parse_what_can_be(preprocessed);
        let mut search = Search { tree: &tree, ticket_functions: FxHashSet::default(), calls: 0 };
        for function in &tree.functions {
            if search.returns_ticket(function) {
                search.ticket_functions.insert(&function.name);
            }
        }
        search.stores(kernel, parameter, &[]) == Some(Stores::Appends)
    })
}

/// What a function does through a pointer. The last that applies counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Stores {
    Nothing,
    Appends,
    Other,
}

/// Variables that are computed from a ticket.
type Tickets = FxHashSet<usize>;

struct Search<'t> {
    tree: &'t Tree<'t>,
    /// The source's own functions that return a ticket.
    ticket_functions: FxHashSet<&'t str>,
    calls: u32,
}

impl Search<'_> {
    fn has_ticket(&self, expression: &Expression, tickets: &Tickets) -> bool {
        let mut found = false;
        expression.visit(&mut |part| match &part.kind {
            ExpressionKind::Variable(variable) => found |= tickets.contains(variable),
            ExpressionKind::Call(call) => {
                found |= is_counting_atomic(&call.name) || self.ticket_functions.contains(call.name.as_str());
            }
            _ => {}
        });
        found
    }

    /// Adds the variables that the function computes from a ticket.
    fn find_tickets(&self, function: &Function, tickets: &mut Tickets) {
        let Some(body) = &function.body else { return };
        for _ in 0..TICKET_ROUNDS {
            body.visit(&mut |statement| {
                for (variable, value) in statement.assignments() {
                    if self.has_ticket(value, tickets) {
                        tickets.insert(variable);
                    }
                }
            });
        }
    }

    fn returns_ticket(&self, function: &Function) -> bool {
        let Some(body) = &function.body else { return false };
        let mut tickets = Tickets::default();
        self.find_tickets(function, &mut tickets);
        let mut found = false;
        body.visit(&mut |statement| {
            found |= matches!(&statement.kind, StatementKind::Return(Some(value)) if self.has_ticket(value, &tickets));
        });
        found
    }

    /// `given_tickets` are the positions of the parameters that the caller passed a ticket for.
    /// `None` where the function cannot be followed.
    fn stores(&mut self, name: &str, parameter: usize, given_tickets: &[usize]) -> Option<Stores> {
        self.calls += 1;
        if self.calls > MAX_CALLS {
            return None;
        }
        let function = self.tree.functions.iter().find(|function| function.name == name && function.body.is_some())?;
        let pointers = origins(function, [parameter])?;
        let mut tickets: Tickets =
            given_tickets.iter().filter_map(|&at| function.parameters.get(at).copied()).collect();
        self.find_tickets(function, &mut tickets);
        let mut found = Stores::Nothing;
        function.body.as_ref()?.visit(&mut |statement| {
            for mention in mentions(statement) {
                if roots(mention.pointer).iter().any(|(variable, _)| pointers.contains_key(variable)) {
                    found = found.max(self.stores_of(&mention, &tickets));
                }
            }
        });
        Some(found)
    }

    fn stores_of(&mut self, mention: &Mention, tickets: &Tickets) -> Stores {
        let by_ticket = |holds: bool| if holds { Stores::Appends } else { Stores::Other };
        match (mention.effect, &mention.whole.kind) {
            (Effect::Assigned(_) | Effect::Access { writes: false, .. }, _) => Stores::Nothing,
            (Effect::Escapes, _) => Stores::Other,
            (Effect::Passed(call, position), _) => {
                let has_ticket = |at: &usize| self.has_ticket(&call.arguments[*at], tickets);
                let given_tickets: Vec<usize> = (0..call.arguments.len()).filter(has_ticket).collect();
                self.stores(&call.name, position, &given_tickets).unwrap_or(Stores::Other)
            }
            (Effect::Access { .. }, ExpressionKind::Call(call)) if is_atomic(&call.name) => {
                if is_fixed_place(mention.pointer) { Stores::Nothing } else { Stores::Other }
            }
            // All arguments of `vstore4` and its like but the first make the place.
            (Effect::Access { .. }, ExpressionKind::Call(call)) => by_ticket(
                call.name.starts_with("vstore")
                    && call.arguments[1..].iter().any(|part| self.has_ticket(part, tickets)),
            ),
            (Effect::Access { .. }, _) => by_ticket(self.has_ticket(mention.whole, tickets)),
        }
    }
}

/// Whether nothing but one variable and constants make the pointer.
fn is_fixed_place(pointer: &Expression) -> bool {
    let mut parts = 0;
    pointer.visit(&mut |part| {
        parts += u32::from(matches!(part.kind, ExpressionKind::Variable(_) | ExpressionKind::Call(_)));
    });
    parts == 1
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
