//! Defines and expands macros, within a budget of tokens that no source can exceed.

use std::borrow::Cow;
use std::cell::Cell;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::token::Token;

/// How deep macros may be nested in each other's arguments.
const MAX_DEPTH: u32 = 64;
const MAX_PARAMETERS: usize = 256;

struct Macro<'a> {
    /// `None` for a macro without parentheses.
    parameters: Option<Vec<Cow<'a, str>>>,
    variadic: bool,
    body: Vec<Token<'a>>,
    doubtful: bool,
    expanding: Cell<bool>,
}

enum Item<'a> {
    Token(Token<'a>),
    EndOf(Rc<Macro<'a>>),
}

/// Every method that returns an `Option` gives `None` once the budget is spent.
pub struct Macros<'a> {
    defined: FxHashMap<Cow<'a, str>, Rc<Macro<'a>>>,
    budget: usize,
}

impl<'a> Macros<'a> {
    pub fn new(budget: usize) -> Self {
        Self { defined: FxHashMap::default(), budget }
    }

    pub fn spend(&mut self, tokens: usize) -> Option<()> {
        self.budget = self.budget.checked_sub(tokens)?;
        Some(())
    }

    fn copy(&mut self, tokens: &[Token<'a>]) -> Option<Vec<Token<'a>>> {
        self.spend(tokens.iter().map(|token| 1 + token.text.len() / 32).sum())?;
        Some(tokens.to_vec())
    }

    pub fn is_defined(&self, name: &str) -> bool {
        self.defined.contains_key(name)
    }

    pub fn undefine(&mut self, name: &str) {
        self.defined.remove(name);
    }

    /// Takes what follows `#define`.
    pub fn define(&mut self, tokens: &[Token<'a>], doubtful: bool) {
        let Some((name, mut body)) = tokens.split_first() else { return };
        let mut parameters = None;
        let mut variadic = false;
        if body.first().is_some_and(|token| token.text == "(" && !token.after_space) {
            let Some(close) = body.iter().take(2 * MAX_PARAMETERS).position(|token| token.text == ")") else { return };
            let mut names: Vec<_> = body[..close].iter().filter(|t| t.is_word()).map(|t| t.text.clone()).collect();
            variadic = body[close - 1].text == "...";
            if variadic && !body[close - 2].is_word() {
                names.push("__VA_ARGS__".into());
            }
            parameters = Some(names);
            body = &body[close + 1..];
        }
        let definition = Macro { parameters, variadic, body: body.to_vec(), doubtful, expanding: Cell::new(false) };
        self.defined.insert(name.text.clone(), Rc::new(definition));
    }

    pub fn expand(&mut self, tokens: Vec<Token<'a>>, depth: u32) -> Option<Vec<Token<'a>>> {
        let mut expanded = Vec::with_capacity(tokens.len());
        let mut pending: Vec<_> = tokens.into_iter().rev().map(Item::Token).collect();
        while let Some(mut token) = next(&mut pending) {
            let may_expand = token.is_word() && !token.painted;
            let found = if may_expand { self.defined.get(&*token.text).cloned() } else { None };
            let Some(found) = found else {
                if token.text == "__LINE__" {
                    token.text = token.place.line.to_string().into();
                }
                expanded.push(token);
                continue;
            };
            token.painted = found.expanding.get();
            let arguments = if token.painted { None } else { arguments(&found, &mut pending) };
            let Some(arguments) = arguments else {
                expanded.push(token);
                continue;
            };
            self.spend(1 + arguments.iter().map(Vec::len).sum::<usize>() + arguments.len())?;
            let replacement = self.substitute(&found, &token, &arguments, depth)?;
            found.expanding.set(true);
            pending.push(Item::EndOf(found));
            pending.extend(replacement.into_iter().rev().map(Item::Token));
        }
        Some(expanded)
    }

    fn substitute(
        &mut self,
        found: &Macro<'a>,
        name: &Token<'a>,
        arguments: &[Vec<Token<'a>>],
        depth: u32,
    ) -> Option<Vec<Token<'a>>> {
        let text_at = |index: usize| found.body.get(index).map_or("", |token| &token.text);
        let mut result = Vec::<Token>::new();
        let mut left_is_empty = true;
        for (index, token) in self.copy(&found.body)?.into_iter().enumerate() {
            let before = text_at(index.wrapping_sub(1));
            let after = text_at(index + 1);
            let position = found.parameters.iter().flatten().position(|parameter| *parameter == token.text);
            let argument = position.map(|position| arguments.get(position).map_or(&[][..], Vec::as_slice));
            let after_space = if index == 0 { name.after_space } else { token.after_space };
            let token = Token { place: name.place, offset: name.offset, ..token };
            let mut piece = match argument {
                None if token.text == "##" || (token.text == "#" && found.parameters.is_some()) => continue,
                None => vec![token],
                Some(argument) if before == "#" => vec![Token { text: quoted(&self.copy(argument)?).into(), ..token }],
                Some(argument) if before == "##" || after == "##" => self.copy(argument)?,
                Some(argument) => {
                    if depth >= MAX_DEPTH {
                        return None;
                    }
                    let argument = self.copy(argument)?;
                    self.expand(argument, depth + 1)?
                }
            };
            let pastes = before == "##" && !left_is_empty;
            let is_empty = piece.is_empty();
            let pasted_to = if pastes { result.last_mut() } else { None };
            match pasted_to {
                Some(left) if left.text == "," && is_empty => drop(result.pop()),
                Some(left) if left.text != "," && !is_empty => {
                    let right = piece.remove(0);
                    left.text.to_mut().push_str(&right.text);
                    left.painted = false;
                    left.doubtful |= right.doubtful;
                    self.spend(left.text.len() / 32)?;
                }
                _ => {
                    if let Some(first) = piece.first_mut() {
                        first.after_space = after_space;
                    }
                }
            }
            left_is_empty = is_empty && !pastes;
            result.append(&mut piece);
        }
        for token in &mut result {
            token.doubtful |= found.doubtful || name.doubtful;
        }
        Some(result)
    }
}

/// The tokens as text, with a space where the source has any.
pub fn spelled(tokens: &[Token]) -> String {
    let text: String =
        tokens.iter().flat_map(|token| [if token.after_space { " " } else { "" }, &token.text]).collect();
    text.trim_start().into()
}

/// What `#` makes of an argument.
fn quoted(argument: &[Token]) -> String {
    format!("\"{}\"", spelled(argument).replace('\\', "\\\\").replace('"', "\\\""))
}

fn next<'a>(pending: &mut Vec<Item<'a>>) -> Option<Token<'a>> {
    loop {
        match pending.pop()? {
            Item::Token(token) => return Some(token),
            Item::EndOf(ended) => ended.expanding.set(false),
        }
    }
}

/// Takes a macro's arguments off the pending tokens. `None` where it has parameters and no `(` follows.
fn arguments<'a>(found: &Macro<'a>, pending: &mut Vec<Item<'a>>) -> Option<Vec<Vec<Token<'a>>>> {
    let Some(parameters) = &found.parameters else { return Some(Vec::new()) };
    let first = next(pending)?;
    if first.text != "(" {
        pending.push(Item::Token(first));
        return None;
    }
    let mut arguments = Vec::new();
    let mut current = Vec::new();
    let mut depth = 0;
    while let Some(token) = next(pending).filter(|token| depth > 0 || token.text != ")") {
        depth += i32::from(token.text == "(") - i32::from(token.text == ")");
        if token.text == "," && depth == 0 && !(found.variadic && arguments.len() + 1 >= parameters.len()) {
            arguments.push(std::mem::take(&mut current));
        } else {
            current.push(token);
        }
    }
    arguments.push(current);
    Some(arguments)
}
