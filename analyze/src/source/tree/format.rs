//! Lays a tree out for a reader: a statement on each line, indented, and opening braces at the ends of lines.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{ExpressionKind, Item, Statement, StatementKind, Tree};
use crate::source::token::is_word;

const INDENT: &str = "    ";
const LINE_BYTES: usize = 120;

#[derive(Default)]
struct Layout {
    /// The tokens that start a line, each with its depth.
    line_starts: FxHashMap<usize, usize>,
    after_empty_line: FxHashSet<usize>,
    /// The operators that stand between two operands.
    infixes: FxHashSet<usize>,
    /// The tokens that follow the type of a cast, or a `++` or `--` before its operand.
    attached: FxHashSet<usize>,
}

impl Tree<'_> {
    /// The whole source, with the same tokens and directives.
    pub fn formatted(&self) -> String {
        let layout = Layout::of(self);
        let mut text = String::new();
        let mut line = String::new();
        let mut depth = 0;
        for (index, token) in self.tokens.iter().enumerate() {
            let directives: Vec<&str> = self.directives_before(index..index + 1).collect();
            let has_space = index > 0 && layout.has_space_before(self, index);
            let is_full = has_space && line.len() + token.text.len() >= LINE_BYTES;
            let own_depth = layout.line_starts.get(&index).copied();
            if own_depth.is_some() || is_full || !directives.is_empty() {
                if !line.is_empty() {
                    text += &line;
                    text.push('\n');
                }
                if layout.after_empty_line.contains(&index) {
                    text.push('\n');
                }
                for directive in directives {
                    text += directive;
                    text.push('\n');
                }
                depth = own_depth.unwrap_or(depth);
                line = INDENT.repeat(if own_depth.is_some() { depth } else { depth + 2 });
            } else if has_space {
                line.push(' ');
            }
            line += &token.text;
        }
        text + &line + "\n"
    }
}

impl Layout {
    fn of(tree: &Tree) -> Self {
        let mut layout = Self::default();
        let mut follows_body = false;
        for item in &tree.items {
            let start = tree.span_of(item).start;
            let body = match item {
                Item::Function(index) => tree.functions[*index].body.as_ref(),
                Item::Declaration(_) => None,
            };
            layout.line_starts.insert(start, 0);
            if start > 0 && (follows_body || body.is_some()) {
                layout.after_empty_line.insert(start);
            }
            follows_body = body.is_some();
            if let Some(body) = body {
                layout.add_inside(body, 0);
                layout.add_operators(tree, body);
            }
        }
        layout
    }

    fn add_operators(&mut self, tree: &Tree, body: &Statement) {
        body.visit_expressions(&mut |expression| match &expression.kind {
            ExpressionKind::Binary(_, left, _) => drop(self.infixes.insert(left.span.end)),
            ExpressionKind::Conditional(_, then, _) => drop(self.infixes.insert(then.span.end)),
            ExpressionKind::Cast(operand) | ExpressionKind::Step { is_prefix: true, target: operand, .. } => {
                self.attached.insert(operand.span.start);
            }
            ExpressionKind::Step { target, .. } => drop(self.attached.insert(target.span.end)),
            ExpressionKind::VectorLiteral(_) => {
                let closer = expression.span.clone().find(|&index| tree.tokens[index].text == ")");
                self.attached.extend(closer.map(|index| index + 1));
            }
            _ => {}
        });
    }

    fn add_statement(&mut self, statement: &Statement, depth: usize) {
        let is_labelled = matches!(statement.kind, StatementKind::Labelled(_));
        if !statement.span.is_empty() {
            self.line_starts.insert(statement.span.start, if is_labelled { depth.saturating_sub(1) } else { depth });
        }
        self.add_inside(statement, depth);
    }

    /// The lines of a statement after its first.
    fn add_inside(&mut self, statement: &Statement, depth: usize) {
        match &statement.kind {
            StatementKind::Block(statements) if !statements.is_empty() => {
                for inner in statements {
                    self.add_statement(inner, depth + 1);
                }
                self.line_starts.insert(statement.span.end - 1, depth);
            }
            StatementKind::If { then, otherwise, .. } => {
                self.add_body(then, depth, otherwise.is_some());
                match otherwise {
                    Some(next) if matches!(next.kind, StatementKind::If { .. }) => self.add_inside(next, depth),
                    Some(otherwise) => self.add_body(otherwise, depth, false),
                    None => {}
                }
            }
            StatementKind::Loop(of) => self.add_body(&of.body, depth, of.tests_last),
            StatementKind::Switch { body, .. } => self.add_body(body, depth, false),
            StatementKind::Labelled(inner) => self.add_statement(inner, depth),
            _ => {}
        }
    }

    /// `goes_on` says that an `else` or a `while` follows it.
    fn add_body(&mut self, body: &Statement, depth: usize, goes_on: bool) {
        if let StatementKind::Block(_) = body.kind {
            return self.add_inside(body, depth);
        }
        self.add_statement(body, depth + 1);
        if goes_on {
            self.line_starts.insert(body.span.end, depth);
        }
    }

    /// Whether the token is an operator that belongs to what follows it. Lengths of arrays are not in the tree.
    fn is_prefix(&self, tree: &Tree, index: usize) -> bool {
        let follows_number = index > 0 && tree.tokens[index - 1].text.starts_with(|c: char| c.is_ascii_digit());
        match &*tree.tokens[index].text {
            "!" | "~" => true,
            "*" | "&" | "+" | "-" => !self.infixes.contains(&index) && !follows_number,
            _ => false,
        }
    }

    fn has_space_before(&self, tree: &Tree, index: usize) -> bool {
        let before = &*tree.tokens[index - 1].text;
        let token = &*tree.tokens[index].text;
        let would_join = ['+', '-', '&'].iter().any(|&sign| before.ends_with(sign) && token.starts_with(sign));
        if would_join || (token == "." && before.starts_with(|c: char| c.is_ascii_digit())) {
            return true;
        }
        if self.attached.contains(&index) || self.is_prefix(tree, index - 1) {
            return false;
        }
        match (before, token) {
            ("(" | "[" | "." | "->", _) | ("{", "}") => false,
            ("{" | ",", "." | "[") => true,
            (_, ")" | "]" | "[" | "," | ";" | "." | "->") => false,
            (_, ":") => self.infixes.contains(&index),
            ("if" | "for" | "while" | "switch" | "return" | "case", "(") => true,
            (_, "(") => !is_word(before),
            _ => true,
        }
    }
}
