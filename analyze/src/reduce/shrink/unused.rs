//! Cuts that take away what nothing uses: functions, types, variables with their assignments, and parameters.

use super::draft::{Cut, Kind};
use super::inlining::parameter_span;
use super::statements::dropping;
use super::survey::{Survey, target_of, visit_with_parent};
use crate::source::tree::{Declaration, Expression, ExpressionKind, Function, Item, Span, Statement, StatementKind};

pub fn cuts(survey: &Survey) -> Vec<Cut> {
    let mut cuts: Vec<Cut> = survey.tree.items.iter().filter_map(|item| unused_item(survey, item)).collect();
    let mut calls = Vec::new();
    for (_, body) in survey.bodies() {
        visit_with_parent(body, &mut |statement, parent| match &statement.kind {
            StatementKind::Expression(expression) => cuts.extend(dead_store(survey, expression, statement, parent)),
            StatementKind::Declaration(declaration) => {
                cuts.extend(unused_variable(survey, declaration, statement, parent));
            }
            _ => {}
        });
        body.visit_expressions(&mut |expression| {
            if let ExpressionKind::Call(call) = &expression.kind {
                calls.extend(call.function.map(|function| (function, &call.arguments[..])));
            }
        });
    }
    for (index, function) in survey.tree.functions.iter().enumerate() {
        let own_calls = calls.iter().filter(|(called, _)| *called == index).map(|(_, arguments)| *arguments);
        add_parameters(survey, function, &own_calls.collect::<Vec<_>>(), &mut cuts);
    }
    cuts
}

fn unused_item(survey: &Survey, item: &Item) -> Option<Cut> {
    let tree = survey.tree;
    let span = tree.span_of(item);
    let is_used = match item {
        Item::Function(index) => is_function_used(survey, &tree.functions[*index]),
        Item::Declaration(_) => {
            let first = tree.declared.partition_point(|declared| declared.token < span.start);
            let mut names = tree.declared[first..].iter().take_while(|declared| declared.token < span.end);
            names.any(|declared| survey.is_named_outside(&declared.name, &span))
        }
    };
    if is_used { None } else { Some(Cut::new(Kind::Unused, span.clone()).removing(span)) }
}

/// A prototype is of use only where a call comes before the definition.
fn is_function_used(survey: &Survey, function: &Function) -> bool {
    let name = &function.name;
    let namesakes: Vec<&Function> = survey.tree.functions.iter().filter(|other| other.name == *name).collect();
    let is_outside = |place: &&usize| namesakes.iter().all(|other| !other.span.contains(place));
    let first_use = survey.places(name).iter().find(is_outside);
    let definition = namesakes.iter().find(|other| other.body.is_some());
    match (&function.body, definition) {
        (None, Some(definition)) => first_use.is_some_and(|&place| place < definition.span.start),
        _ => survey.is_needed(name) || first_use.is_some() || namesakes.len() > 2,
    }
}

/// A statement that changes a variable which nothing reads.
fn dead_store(survey: &Survey, expression: &Expression, statement: &Statement, parent: &Statement) -> Option<Cut> {
    let target = target_of(expression)?;
    let variable = target.variable()?;
    let uses = &survey.variables[variable];
    // `x = x + 1` reads it only to change it.
    let only_feeds_itself =
        !uses.is_hidden && uses.mentions.iter().all(|place| is_in_own_statement(survey, &uses.changes, *place));
    if (uses.is_read() && !only_feeds_itself) || survey.is_needed(&survey.tree.variables[variable].name) {
        return None;
    }
    match &expression.without_parentheses().kind {
        _ if !survey.is_pure(target) => None,
        ExpressionKind::Assign(_, _, value) if !survey.is_pure(value) => {
            Some(Cut::new(Kind::Unused, expression.span.clone()).keeping(&value.span))
        }
        _ => Some(dropping(Kind::Unused, statement, parent)),
    }
}

fn is_in_own_statement(survey: &Survey, changes: &[Span], place: usize) -> bool {
    let is_statement = |change: &Span| {
        survey.text(change.end) == ";" && matches!(survey.text(change.start - 1), ";" | "{" | "}" | ")" | "else")
    };
    changes.iter().any(|change| change.contains(&place) && is_statement(change))
}

/// The last of a declaration's variables that nothing names. One at a time keeps the commas right.
fn unused_variable(survey: &Survey, of: &Declaration, statement: &Statement, parent: &Statement) -> Option<Cut> {
    let position = of.declarators.iter().rposition(|declarator| {
        let uses = &survey.variables[declarator.variable];
        let can_go = of.declarators.len() == 1 || declarator.initialiser.iter().all(|value| survey.is_pure(value));
        uses.mentions.is_empty() && !uses.is_hidden && can_go
    })?;
    let declarator = &of.declarators[position];
    let cut = Cut::new(Kind::Unused, survey.tree.variables[declarator.variable].span.clone());
    let work = declarator.initialiser.as_ref().filter(|value| !survey.is_pure(value));
    match (work, of.declarators.len()) {
        _ if of.defines_type => None,
        (Some(value), 1) if !matches!(value.kind, ExpressionKind::List(_)) => {
            Some(cut.removing(statement.span.start..value.span.start))
        }
        (Some(_), _) => None,
        (None, 1) => Some(Cut { subject: cut.subject, ..dropping(Kind::Unused, statement, parent) }),
        (None, _) => Some(cut.removing(without_declarator(survey, statement, of, position))),
    }
}

/// The tokens that go with one variable of a declaration.
pub fn without_declarator(survey: &Survey, statement: &Statement, of: &Declaration, position: usize) -> Span {
    if of.declarators.len() == 1 {
        return statement.span.clone();
    }
    let variable = &survey.tree.variables[of.declarators[position].variable];
    survey.with_comma(variable.span.start..variable.initialiser.as_ref().unwrap_or(&variable.span).end)
}

/// `calls` has the arguments of each call. A kernel's arguments are dropped from the trace.
fn add_parameters(survey: &Survey, function: &Function, calls: &[&[Expression]], cuts: &mut Vec<Cut>) {
    let are_all_calls_known = survey.places(&function.name).len() == 1 + calls.len();
    if function.body.is_none() || !are_all_calls_known || (survey.is_needed(&function.name) && !function.is_kernel) {
        return;
    }
    let count = function.parameters.len();
    let is_unused = |position: usize| {
        let uses = &survey.variables[function.parameters[position]];
        uses.mentions.is_empty() && !uses.is_hidden && calls.iter().all(|call| survey.is_pure(&call[position]))
    };
    for position in (0..count).filter(|&position| is_unused(position)) {
        // The last one takes the comma before it, which the one before may be taking too.
        if position + 1 == count && position > 0 && is_unused(position - 1) {
            continue;
        }
        let span = parameter_span(survey, function, position);
        let mut cut = Cut::new(Kind::Unused, span.clone()).removing(survey.with_comma(span));
        for arguments in calls {
            cut = cut.removing(survey.with_comma(arguments[position].span.clone()));
        }
        cuts.push(cut);
    }
}
