//! The parser's place in the tokens, and its scopes.

use rustc_hash::FxHashMap;

use super::{Declared, Qualified, Tree, builtins};
use crate::source::outline;
use crate::source::packing::Packing;
use crate::source::preprocess::Preprocessed;
use crate::source::token::{Place, is_word};

/// How deep statements, expressions and types may nest. Whatever walks the tree recurses no deeper.
pub const MAX_DEPTH: usize = 400;

#[derive(Debug)]
pub struct SyntaxError {
    pub place: Place,
    /// Safe to print.
    pub message: String,
}

pub type Parsed<T> = Result<T, SyntaxError>;

/// What a name stands for.
#[derive(Clone)]
pub enum Name {
    Type(Qualified),
    Variable(usize),
    /// Its overloads and prototypes.
    Functions(Vec<usize>),
    Enumerator,
}

#[derive(Default)]
pub struct Scope {
    pub names: FxHashMap<String, Name>,
    /// The tags of structs and unions.
    pub tags: FxHashMap<String, usize>,
}

pub struct Parser<'a> {
    pub tree: Tree<'a>,
    pub at: usize,
    /// The innermost last.
    pub scopes: Vec<Scope>,
    pub packing: Packing,
    pub address_bytes: usize,
    depth: usize,
}

/// `address_bytes` is the size of the device's `size_t`.
pub fn parse(preprocessed: Preprocessed<'_>, address_bytes: usize) -> Result<Tree<'_>, SyntaxError> {
    let mut parser = Parser::new(preprocessed, address_bytes);
    while parser.at < parser.tree.tokens.len() {
        let item = parser.item()?;
        parser.tree.items.push(item);
    }
    Ok(parser.tree)
}

/// For a source that need not build, on no device in particular. Functions that cannot be read get no body.
pub fn parse_what_can_be(preprocessed: Preprocessed<'_>) -> Tree<'_> {
    let code = &preprocessed.code;
    let mut starts = vec![0];
    for item in outline::items(code) {
        starts.push(match item {
            outline::Item::Declaration(range) => range.end + 1,
            outline::Item::Function(found) => code.skip(found.body),
        });
    }
    let mut parser = Parser::new(preprocessed, size_of::<u64>());
    for start in starts {
        if start >= parser.at && start < parser.tree.tokens.len() {
            parser.at = start;
            match parser.item() {
                Ok(item) => parser.tree.items.push(item),
                Err(_) => parser.scopes.truncate(1),
            }
        }
    }
    parser.tree
}

impl<'a> Parser<'a> {
    fn new(preprocessed: Preprocessed<'a>, address_bytes: usize) -> Self {
        let tree = Tree {
            tokens: preprocessed.code.tokens,
            directives: preprocessed.directives,
            items: Vec::new(),
            functions: Vec::new(),
            variables: Vec::new(),
            records: Vec::new(),
            declared: Vec::new(),
        };
        Self { tree, at: 0, scopes: vec![Scope::default()], packing: preprocessed.packing, address_bytes, depth: 0 }
    }
}

impl Parser<'_> {
    /// Past the end there is empty text.
    pub fn peek(&self, ahead: usize) -> &str {
        self.tree.tokens.get(self.at + ahead).map_or("", |token| &token.text)
    }

    pub fn is(&self, text: &str) -> bool {
        self.peek(0) == text
    }

    pub fn take(&mut self, text: &str) -> bool {
        let is_next = self.is(text);
        self.at += usize::from(is_next);
        is_next
    }

    pub fn expect(&mut self, text: &str) -> Parsed<()> {
        if self.take(text) { Ok(()) } else { self.expected(&format!("`{text}`")) }
    }

    pub fn word(&mut self) -> Parsed<String> {
        if !is_word(self.peek(0)) {
            return self.expected("a name");
        }
        self.at += 1;
        Ok(self.tree.tokens[self.at - 1].text.to_string())
    }

    pub fn expected<T>(&self, what: &str) -> Parsed<T> {
        let found: String = cltrace_proto::text::line(self.peek(0).as_bytes()).chars().take(40).collect();
        match found.as_str() {
            "" => self.fail(format!("the source ends where {what} is expected")),
            _ => self.fail(format!("`{found}` stands where {what} is expected")),
        }
    }

    pub fn fail<T>(&self, message: impl Into<String>) -> Parsed<T> {
        let token = self.tree.tokens.get(self.at).or(self.tree.tokens.last());
        Err(SyntaxError { place: token.map(|token| token.place).unwrap_or_default(), message: message.into() })
    }

    pub fn check_depth(&self, depth: usize) -> Parsed<()> {
        if self.depth + depth > MAX_DEPTH {
            return self.fail(format!("it nests more than {MAX_DEPTH} levels deep"));
        }
        Ok(())
    }

    /// Reads something one level further in.
    pub fn nested<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.check_depth(1)?;
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    pub fn in_scope<T>(&mut self, read: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        self.scopes.push(Scope::default());
        let result = read(self);
        self.scopes.pop();
        result
    }

    /// Passes over the bracket that is next, and all up to its partner.
    pub fn skip_brackets(&mut self) -> Parsed<()> {
        let mut open = 0usize;
        loop {
            match self.peek(0) {
                "(" | "[" | "{" => open += 1,
                _ if open == 0 => return self.expected("a bracket"),
                ")" | "]" | "}" => open -= 1,
                "" => return self.expected("a closing bracket"),
                _ => {}
            }
            self.at += 1;
            if open == 0 {
                return Ok(());
            }
        }
    }

    pub fn find(&self, name: &str) -> Option<&Name> {
        self.scopes.iter().rev().find_map(|scope| scope.names.get(name))
    }

    /// Notes a name whose declaration has just been read.
    pub fn note_declared(&mut self, name: &str) {
        if !name.is_empty() {
            self.tree.declared.push(Declared { name: name.into(), token: self.at - 1 });
        }
    }

    pub fn declare(&mut self, name: &str, meaning: Name) {
        self.note_declared(name);
        if let Some(scope) = self.scopes.last_mut() {
            scope.names.insert(name.into(), meaning);
        }
    }

    pub fn type_named(&self, name: &str) -> Option<Qualified> {
        match self.find(name) {
            Some(Name::Type(of)) => Some(of.clone()),
            Some(_) => None,
            None => builtins::type_named(name, self.address_bytes).map(Qualified::from),
        }
    }
}
