//! Cuts that move code to the one place that uses it: a variable's value, a helper's body, a type behind its name.

use super::draft::{Cut, Kind, Piece};
use super::statements::LINE;
use super::survey::{Survey, is_block, visit_with_parent};
use super::unused::without_declarator;
use crate::source::tree::{
    Declaration, Expression, ExpressionKind, Function, Item, Span, Statement, StatementKind, Storage, Type,
};

/// They leave the meaning as it is, but a compiler's fault may hang on the form.
const RISK: f64 = 0.08;
/// A value of so many tokens is written out wherever it is used, if it is the same everywhere.
const SHORT: usize = 7;

pub fn cuts(survey: &Survey) -> Vec<Cut> {
    let mut cuts = Vec::new();
    for (_, body) in survey.bodies() {
        visit_with_parent(body, &mut |statement, parent| {
            if let StatementKind::Declaration(declaration) = &statement.kind
                && is_block(parent)
            {
                let positions = 0..declaration.declarators.len();
                cuts.extend(positions.filter_map(|position| variable(survey, statement, declaration, position)));
                cuts.extend(late_declaration(survey, statement, declaration, parent));
            }
            for expression in statement.expressions() {
                expression.visit(&mut |part| cuts.extend(helper(survey, part, statement)));
            }
        });
    }
    cuts.extend(survey.tree.items.iter().filter_map(|item| type_name(survey, item)));
    cuts
}

fn new(text: impl Into<String>) -> Piece {
    Piece::New(text.into())
}

/// The value in parentheses, as the type of what it was given to.
fn converted(value: &Expression, to: &Type) -> Vec<Piece> {
    let cast = match to.element() {
        Some(element) if value.of.base != *to => format!("({})", element.name()),
        _ => String::new(),
    };
    vec![new(format!("({cast}(")), Piece::Old(value.span.clone()), new("))")]
}

/// Whether it reads no memory, and no variable that changes.
fn is_steady(survey: &Survey, value: &Expression) -> bool {
    let mut is_steady = survey.is_pure(value);
    value.visit(&mut |part| {
        is_steady &= match part.kind {
            ExpressionKind::Variable(variable) => survey.variables[variable].changes.is_empty(),
            ExpressionKind::Index(..) | ExpressionKind::Dereference(_) => false,
            _ => true,
        }
    });
    is_steady
}

fn variable(survey: &Survey, statement: &Statement, declaration: &Declaration, position: usize) -> Option<Cut> {
    let declarator = &declaration.declarators[position];
    let value = declarator.initialiser.as_ref()?;
    let variable = &survey.tree.variables[declarator.variable];
    let uses = &survey.variables[declarator.variable];
    let is_value = variable.of.base.is_arithmetic() || matches!(variable.of.base, Type::Pointer(_));
    let is_fixed = uses.changes.is_empty() && !uses.is_hidden && !variable.is_address_taken;
    let is_steady = is_steady(survey, value);
    let is_worth_it = uses.mentions.len() == 1 || (is_steady && value.span.len() <= SHORT && !uses.mentions.is_empty());
    if !is_value || !is_fixed || !is_worth_it || matches!(value.kind, ExpressionKind::List(_)) {
        return None;
    }
    let mut cut = Cut::new(Kind::Inlining, variable.span.clone());
    cut = cut.removing(without_declarator(survey, statement, declaration, position));
    for &mention in &uses.mentions {
        cut = cut.replacing(mention..mention + 1, converted(value, &variable.of.base));
    }
    Some(cut.rated(LINE, if is_steady { RISK } else { 2.0 * RISK }))
}

/// `int x; …; x = 1;` becomes `…; int x = 1;`. A constant that it started with goes.
fn late_declaration(survey: &Survey, statement: &Statement, of: &Declaration, block: &Statement) -> Option<Cut> {
    let [declarator] = &of.declarators[..] else { return None };
    let uses = &survey.variables[declarator.variable];
    let first = *uses.mentions.iter().min()?;
    let user = block.children().into_iter().find(|inner| inner.span.start == first)?;
    let StatementKind::Expression(Expression { kind: ExpressionKind::Assign(None, target, _), .. }) = &user.kind else {
        return None;
    };
    let reads_itself = uses.mentions.iter().any(|&mention| mention > first && mention < user.span.end);
    let has_work = declarator.initialiser.as_ref().is_some_and(|value| !survey.is_pure(value));
    if target.span.len() != 1 || reads_itself || has_work || uses.is_hidden {
        return None;
    }
    let head = statement.span.start..survey.tree.variables[declarator.variable].span.end;
    let cut = Cut::new(Kind::Inlining, statement.span.clone()).removing(statement.span.clone());
    Some(cut.replacing(target.span.clone(), vec![Piece::Old(head)]).rated(LINE, RISK))
}

/// The call of a function that is called nowhere else, or that only returns a short expression.
fn helper(survey: &Survey, expression: &Expression, statement: &Statement) -> Option<Cut> {
    let ExpressionKind::Call(call) = &expression.kind else { return None };
    let function = &survey.tree.functions[call.function?];
    let body = function.body.as_ref()?;
    let is_only_call = survey.places(&function.name).len() == 2 && !survey.is_needed(&function.name);
    let cut = Cut::new(Kind::Inlining, expression.span.clone());
    let is_changed = |&parameter: &usize| {
        !survey.variables[parameter].changes.is_empty() || survey.tree.variables[parameter].is_address_taken
    };
    if let [Statement { kind: StatementKind::Return(Some(value)), .. }] = body.children()[..]
        && (is_only_call || value.span.len() <= 2 * expression.span.len())
        && !function.parameters.iter().any(is_changed)
    {
        let pieces = with_arguments(survey, function, &call.arguments, value);
        return Some(cut.replacing(expression.span.clone(), pieces).rated(3.0 * LINE, RISK));
    }
    let can_have_block_before = matches!(
        statement.kind,
        StatementKind::Expression(_)
            | StatementKind::Declaration(_)
            | StatementKind::Return(_)
            | StatementKind::If { .. }
    );
    if !is_only_call || !can_have_block_before || function.is_kernel {
        return None;
    }
    let pieces = as_statements(survey, function, &call.arguments, expression, statement)?;
    Some(cut.replacing(statement.span.clone(), pieces).rated(2.0 * LINE, 2.0 * RISK))
}

/// The value that a function returns, with the arguments in place of its parameters.
fn with_arguments(survey: &Survey, function: &Function, arguments: &[Expression], value: &Expression) -> Vec<Piece> {
    let mut pieces = converted(value, &function.returns);
    let mut inner = Vec::new();
    for token in value.span.clone() {
        let mut given = function.parameters.iter().zip(arguments);
        match given.find(|(parameter, _)| survey.variables[**parameter].mentions.contains(&token)) {
            Some((&parameter, argument)) => {
                inner.extend(converted(argument, &survey.tree.variables[parameter].of.base));
            }
            None => inner.push(Piece::Old(token..token + 1)),
        }
    }
    pieces.splice(1..2, inner);
    pieces
}

/// The parameters as variables, the function's statements, and then the calling statement with the result.
fn as_statements(
    survey: &Survey,
    function: &Function,
    arguments: &[Expression],
    call: &Expression,
    statement: &Statement,
) -> Option<Vec<Piece>> {
    let body = function.body.as_ref()?;
    let last = body.children().pop().filter(|last| matches!(last.kind, StatementKind::Return(_)));
    if survey.places_within("return", &body.span).len() > usize::from(last.is_some()) {
        return None;
    }
    let copied = |span: Span| span.map(|token| renamed(survey, function, statement, token));
    let is_declaration = matches!(statement.kind, StatementKind::Declaration(_));
    let mut pieces = if is_declaration { Vec::new() } else { vec![new("{")] };
    for (position, argument) in arguments.iter().enumerate() {
        pieces.extend(copied(parameter_span(survey, function, position)));
        pieces.extend([new("="), Piece::Old(argument.span.clone()), new(";")]);
    }
    pieces.extend(copied(body.span.start + 1..last.map_or(body.span.end - 1, |last| last.span.start)));
    pieces.push(Piece::Old(statement.span.start..call.span.start));
    match last.and_then(|last| last.expressions().pop()) {
        Some(value) => {
            let mut result = converted(value, &function.returns);
            result.splice(1..2, copied(value.span.clone()));
            pieces.extend(result);
        }
        None => pieces.push(new("0")),
    }
    pieces.push(Piece::Old(call.span.end..statement.span.end));
    if !is_declaration {
        pieces.push(new("}"));
    }
    Some(pieces)
}

/// A token of a function that moves into a statement. A variable gets a number if the caller has its name too.
fn renamed(survey: &Survey, function: &Function, statement: &Statement, token: usize) -> Piece {
    let name = survey.text(token);
    let is_variable = survey.tree.variables.iter().any(|variable| {
        variable.storage != Storage::Program && variable.name == name && function.span.contains(&variable.span.start)
    });
    let caller = survey.tree.functions.iter().find(|caller| caller.span.contains(&statement.span.start));
    let is_taken = caller.is_some_and(|caller| !survey.places_within(name, &caller.span).is_empty());
    if !is_variable || !is_taken || matches!(survey.text(token - 1), "." | "->") {
        return Piece::Old(token..token + 1);
    }
    let free = (2..).map(|number| format!("{name}_{number}")).find(|name| survey.places(name).is_empty());
    new(free.unwrap_or_default())
}

/// A parameter with its type.
pub fn parameter_span(survey: &Survey, function: &Function, position: usize) -> Span {
    let end_of = |position: usize| survey.tree.variables[function.parameters[position]].span.end;
    let start = if position == 0 { function.parameter_list.start } else { end_of(position - 1) + 1 };
    start..end_of(position)
}

/// `typedef float real;`
fn type_name(survey: &Survey, item: &Item) -> Option<Cut> {
    let Item::Declaration(span) = item else { return None };
    let is_plain = survey.tree.tokens[span.start..span.end - 1].iter().all(|token| token.is_word());
    if survey.text(span.start) != "typedef" || !is_plain || span.len() < 4 {
        return None;
    }
    let name = span.end - 2;
    let mut cut = Cut::new(Kind::Inlining, span.clone()).removing(span.clone());
    for &place in survey.places(survey.text(name)).iter().filter(|&&place| place > name) {
        if !matches!(survey.text(place - 1), "struct" | "union" | "enum" | "." | "->") {
            cut = cut.replacing(place..place + 1, vec![Piece::Old(span.start + 1..name)]);
        }
    }
    Some(cut.rated(LINE, RISK / 4.0))
}
