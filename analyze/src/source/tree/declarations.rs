//! Reads declarations: of types, variables and functions.

use std::rc::Rc;

use super::parser::{Name, Parsed, Parser};
use super::{Declaration, Declarator, Function, Item, Member, Qualified, Record, Space, Span, Storage, Type, Variable};
use crate::source::constant::evaluate;
use crate::source::element::Scalar;
use crate::source::packing::Limit;
use crate::source::token::is_word;

/// What the declarators of one declaration share.
#[derive(Default)]
struct Specifiers {
    of: Qualified,
    span: Span,
    is_typedef: bool,
    is_static: bool,
    is_kernel: bool,
    defines_type: bool,
}

/// One declarator, without its initialiser.
struct Declared {
    /// Empty in a cast, and for a parameter without a name.
    name: String,
    span: Span,
    of: Qualified,
    /// For a function: its parameters' variables, and what stands between its parentheses.
    parameters: Option<(Vec<usize>, Span)>,
}

/// A keyword without the underscores of its other spellings: `__global`, `__inline__`.
fn keyword(word: &str) -> &str {
    word.strip_prefix("__").map_or(word, |rest| rest.strip_suffix("__").unwrap_or(rest))
}

/// Applies the word to the type, if it is a qualifier.
fn qualify(of: &mut Qualified, word: &str) -> bool {
    match keyword(word) {
        "global" => of.space = Some(Space::Global),
        "local" => of.space = Some(Space::Local),
        "constant" => of.space = Some(Space::Constant),
        "private" => of.space = Some(Space::Private),
        "const" => of.is_const = true,
        "volatile" => of.is_volatile = true,
        "restrict" | "read_only" | "write_only" | "read_write" => {}
        _ => return word == "__generic",
    }
    true
}

fn is_attribute(word: &str) -> bool {
    matches!(word, "__attribute__" | "__attribute")
}

fn is_integer_word(word: &str) -> bool {
    matches!(word, "unsigned" | "signed" | "char" | "short" | "int" | "long")
}

fn is_storage_word(word: &str) -> bool {
    matches!(word, "typedef" | "static" | "extern" | "register" | "auto" | "_Noreturn" | "__forceinline")
        || matches!(keyword(word), "inline" | "kernel")
}

impl Parser<'_> {
    /// Before OpenCL C 2.0 the word is a name like any other.
    fn is_generic_keyword(&self, ahead: usize) -> bool {
        let next = self.peek(ahead + 1);
        self.peek(ahead) == "generic" && self.find("generic").is_none() && (is_word(next) || next == "*")
    }

    pub fn starts_type(&self, ahead: usize) -> bool {
        let word = self.peek(ahead);
        let is_keyword =
            matches!(word, "struct" | "union" | "enum" | "unsigned" | "signed" | "__typeof__" | "__typeof")
                || self.is_generic_keyword(ahead);
        is_keyword || is_attribute(word) || qualify(&mut Qualified::default(), word) || self.type_named(word).is_some()
    }

    pub fn starts_declaration(&self) -> bool {
        let word = self.peek(0);
        // A vendor's type is known only by the name that follows it.
        let is_other_type = is_word(word) && is_word(self.peek(1)) && self.find(word).is_none();
        self.starts_type(0) || is_storage_word(word) || is_other_type
    }

    /// Reads the attributes that are next, and applies those that bear on accesses.
    pub fn attributes(&mut self, of: &mut Qualified) -> Parsed<()> {
        while is_attribute(self.peek(0)) {
            self.at += 1;
            let start = self.at;
            self.skip_brackets()?;
            for token in &self.tree.tokens[start..self.at] {
                match keyword(&token.text) {
                    "packed" | "aligned" => of.is_packed = true,
                    "may_alias" => of.may_alias = true,
                    "ext_vector_type" | "vector_size" | "mode" => of.base = Type::Unknown,
                    _ => {}
                }
            }
        }
        Ok(())
    }

    fn specifiers(&mut self) -> Parsed<Specifiers> {
        let start = self.at;
        let mut read = Specifiers::default();
        let mut qualifiers = Qualified::from(Type::Void);
        let mut named: Option<Qualified> = None;
        let mut integer_words = Vec::new();
        loop {
            self.attributes(&mut qualifiers)?;
            let word = self.peek(0).to_owned();
            let has_type = named.is_some() || !integer_words.is_empty();
            if is_storage_word(&word) {
                read.is_typedef |= word == "typedef";
                read.is_static |= word == "static" || word == "extern";
                read.is_kernel |= keyword(&word) == "kernel";
            } else if is_integer_word(&word) {
                integer_words.push(word);
            } else if !qualify(&mut qualifiers, &word) && !self.is_generic_keyword(0) {
                if has_type || !is_word(&word) {
                    break;
                }
                named = Some(self.named_type(&word, &mut read.defines_type)?);
                continue;
            }
            self.at += 1;
        }
        let mut of = match named {
            Some(named) => named,
            None if integer_words.is_empty() => return self.expected("a type"),
            None => integer_type(&integer_words).into(),
        };
        if qualifiers.base == Type::Unknown {
            of.base = Type::Unknown;
        }
        Ok(Specifiers { of: of.within(&qualifiers), span: start..self.at, ..read })
    }

    fn named_type(&mut self, word: &str, defines_type: &mut bool) -> Parsed<Qualified> {
        self.at += 1;
        match word {
            "struct" | "union" => self.nested(|parser| parser.record(word == "union", defines_type)),
            "enum" => self.enumeration(defines_type),
            "__typeof__" | "__typeof" => {
                self.expect("(")?;
                let of = if self.starts_type(0) { self.type_name()? } else { self.expression()?.of };
                self.expect(")")?;
                Ok(of)
            }
            "pipe" if self.find(word).is_none() => {
                self.nested(Self::specifiers)?;
                Ok(Type::Opaque.into())
            }
            _ => Ok(self.type_named(word).unwrap_or_default()),
        }
    }

    fn record(&mut self, is_union: bool, defines_type: &mut bool) -> Parsed<Qualified> {
        let start = self.at;
        self.attributes(&mut Qualified::default())?;
        let tag = if is_word(self.peek(0)) { self.word()? } else { String::new() };
        let has_body = self.is("{");
        if has_body {
            self.note_declared(&tag);
        }
        let searched = if has_body { self.scopes.len() - 1 } else { 0 };
        let known = self.scopes[searched..].iter().rev().find_map(|scope| scope.tags.get(&tag)).copied();
        // A second body for one tag is an error. As a record of its own, it cannot come to hold itself.
        let known = known.filter(|&index| !has_body || self.tree.records[index].members.is_empty());
        let index = known.unwrap_or(self.tree.records.len());
        if known.is_none() {
            self.tree.records.push(Record::default());
            if let Some(scope) = self.scopes.last_mut()
                && !tag.is_empty()
            {
                scope.tags.insert(tag, index);
            }
        }
        if has_body {
            *defines_type = true;
            let head = start..self.at;
            let members = self.members()?;
            let body_end = self.at;
            self.attributes(&mut Qualified::default())?;
            let says_packed = head.chain(body_end..self.at).any(|at| keyword(&self.tree.tokens[at].text) == "packed");
            let is_packed = says_packed || !matches!(self.packing.at(start), Limit::None);
            self.tree.records[index] = Record { members, is_packed, is_union };
        }
        Ok(Type::Record(index).into())
    }

    fn members(&mut self) -> Parsed<Vec<Member>> {
        self.expect("{")?;
        let mut members = Vec::new();
        while !self.take("}") {
            if self.take(";") {
                continue;
            }
            let specifiers = self.specifiers()?;
            loop {
                let Declared { name, of, span, .. } = self.declarator(specifiers.of.clone())?;
                members.push(Member { name, of, span, type_start: specifiers.span.start });
                if !self.take(",") {
                    break;
                }
            }
            if !self.is("}") {
                self.expect(";")?;
            }
        }
        Ok(members)
    }

    /// Which integer type an enum is, the compiler decides.
    fn enumeration(&mut self, defines_type: &mut bool) -> Parsed<Qualified> {
        self.attributes(&mut Qualified::default())?;
        let tag = if is_word(self.peek(0)) { self.word()? } else { String::new() };
        if self.take("{") {
            self.note_declared(&tag);
            *defines_type = true;
            while !self.take("}") {
                let name = self.word()?;
                if self.take("=") {
                    self.assignment()?;
                }
                self.declare(&name, Name::Enumerator);
                if !self.is("}") {
                    self.expect(",")?;
                }
            }
        }
        Ok(Qualified::default())
    }

    pub fn type_name(&mut self) -> Parsed<Qualified> {
        self.nested(|parser| {
            let specifiers = parser.specifiers()?;
            Ok(parser.declarator(specifiers.of)?.of)
        })
    }

    fn declarator(&mut self, mut of: Qualified) -> Parsed<Declared> {
        let start = self.at;
        self.attributes(&mut of)?;
        while self.take("*") {
            of = of.pointer_to().into();
            self.check_depth(of.base.depth())?;
            self.attributes(&mut of)?;
            while qualify(&mut of, self.peek(0)) {
                self.at += 1;
                self.attributes(&mut of)?;
            }
        }
        let is_inner = self.is("(") && self.peek(1) != ")" && !self.starts_type(1);
        let inner_start = self.at + 1;
        let mut name = String::new();
        if is_inner {
            self.skip_brackets()?;
        } else if is_word(self.peek(0)) && !is_attribute(self.peek(0)) {
            name = self.word()?;
        }
        let mut parameters = None;
        if self.take("(") {
            parameters = Some(self.nested(|parser| parser.in_scope(Self::parameters))?);
        }
        while self.is("[") {
            let open = self.at;
            self.skip_brackets()?;
            let length = evaluate(&self.tree.tokens[open + 1..self.at - 1], None).and_then(|n| n.try_into().ok());
            of = Qualified { base: Type::Array(Rc::new(of.clone())), length, ..of };
            self.check_depth(of.base.depth())?;
        }
        self.attributes(&mut of)?;
        let span = start..self.at;
        if !is_inner {
            return Ok(Declared { name, span, of, parameters });
        }
        // In `(*rows)[4]`, what follows the parentheses applies first.
        self.at = inner_start;
        let inner = self.nested(|parser| parser.declarator(of))?;
        self.expect(")")?;
        self.at = span.end;
        Ok(Declared { span, parameters: parameters.or(inner.parameters), ..inner })
    }

    fn parameters(&mut self) -> Parsed<(Vec<usize>, Span)> {
        let start = self.at;
        let mut variables = Vec::new();
        if self.is("void") && self.peek(1) == ")" {
            self.at += 1;
        }
        while !self.is(")") {
            if !variables.is_empty() {
                self.expect(",")?;
            }
            let specifiers = self.specifiers()?;
            let mut declared = self.declarator(specifiers.of)?;
            if let Type::Array(_) = declared.of.base {
                declared.of = declared.of.base.decayed().into();
            }
            variables.push(self.add_variable(declared, Storage::Parameter));
        }
        self.at += 1;
        Ok((variables, start..self.at - 1))
    }

    fn add_variable(&mut self, declared: Declared, storage: Storage) -> usize {
        let Declared { name, span, of, .. } = declared;
        let index = self.tree.variables.len();
        self.declare(&name, Name::Variable(index));
        let variable =
            Variable { name, span, of, storage, initialiser: None, is_constant: false, is_address_taken: false };
        self.tree.variables.push(variable);
        index
    }

    pub fn item(&mut self) -> Parsed<Item> {
        let start = self.at;
        if self.take(";") || self.static_assertion()? {
            return Ok(Item::Declaration(start..self.at));
        }
        let specifiers = self.specifiers()?;
        let declared = self.declarator(specifiers.of.clone())?;
        if declared.parameters.is_some() && !specifiers.is_typedef {
            return self.function(&specifiers, declared).map(Item::Function);
        }
        self.declarators(&specifiers, declared)?;
        Ok(Item::Declaration(start..self.at))
    }

    /// Passes over one, if it is next.
    pub fn static_assertion(&mut self) -> Parsed<bool> {
        if !self.take("_Static_assert") {
            return Ok(false);
        }
        self.skip_brackets()?;
        self.expect(";")?;
        Ok(true)
    }

    fn function(&mut self, specifiers: &Specifiers, declared: Declared) -> Parsed<usize> {
        let (parameters, parameter_list) = declared.parameters.unwrap_or_default();
        let index = self.tree.functions.len();
        match self.scopes[0].names.get_mut(&declared.name) {
            Some(Name::Functions(overloads)) => overloads.push(index),
            _ => self.declare(&declared.name, Name::Functions(vec![index])),
        }
        self.tree.functions.push(Function {
            name: declared.name,
            span: specifiers.span.clone(),
            parameter_list,
            parameters: parameters.clone(),
            returns: declared.of.base,
            is_kernel: specifiers.is_kernel,
            has_assembly: false,
            body: None,
        });
        if !self.take(";") {
            let body = self.in_scope(|parser| {
                for variable in parameters {
                    parser.declare(&parser.tree.variables[variable].name.clone(), Name::Variable(variable));
                }
                parser.block()
            })?;
            self.tree.functions[index].body = Some(body);
        }
        self.tree.functions[index].span.end = self.at;
        Ok(index)
    }

    /// A declaration inside a function, with its semicolon.
    pub fn declaration(&mut self) -> Parsed<Declaration> {
        let specifiers = self.specifiers()?;
        let first = self.declarator(specifiers.of.clone())?;
        let declarators = self.declarators(&specifiers, first)?;
        Ok(Declaration { specifiers: specifiers.span, defines_type: specifiers.defines_type, declarators })
    }

    /// From the end of the first declarator to the semicolon. Returns the variables among them.
    fn declarators(&mut self, specifiers: &Specifiers, first: Declared) -> Parsed<Vec<Declarator>> {
        let mut declarators = Vec::new();
        let mut declared = first;
        loop {
            if specifiers.is_typedef {
                self.declare(&declared.name, Name::Type(declared.of));
            } else if declared.parameters.is_some() {
                return self.fail("a function is declared inside another, or together with something else");
            } else if !declared.name.is_empty() {
                declarators.push(self.variable(specifiers, declared)?);
            }
            if !self.take(",") {
                break;
            }
            declared = self.declarator(specifiers.of.clone())?;
        }
        self.expect(";")?;
        Ok(declarators)
    }

    fn variable(&mut self, specifiers: &Specifiers, mut declared: Declared) -> Parsed<Declarator> {
        let lasts = self.scopes.len() == 1 || specifiers.is_static || declared.of.space == Some(Space::Constant);
        let (storage, default_space) =
            if lasts { (Storage::Program, Space::Global) } else { (Storage::Block, Space::Private) };
        let space = declared.of.space.unwrap_or(default_space);
        declared.of = declared.of.within(&Qualified { space: Some(space), ..Qualified::default() });
        let is_fixed = declared.of.is_const || space == Space::Constant;
        let is_value = declared.of.base.is_arithmetic() || matches!(declared.of.base, Type::Sampler | Type::Unknown);
        let variable = self.add_variable(declared, storage);
        if !self.take("=") {
            return Ok(Declarator { variable, initialiser: None });
        }
        let initialiser = self.initialiser()?;
        self.tree.variables[variable].initialiser = Some(initialiser.span.clone());
        self.tree.variables[variable].is_constant = is_fixed && is_value && initialiser.is_constant;
        Ok(Declarator { variable, initialiser: Some(initialiser) })
    }
}

fn integer_type(words: &[String]) -> Type {
    let count = |wanted: &str| words.iter().filter(|word| *word == wanted).count();
    let [signed, unsigned] = match (count("char"), count("short"), count("long")) {
        (0, 0, 0) => [Scalar::Int, Scalar::Uint],
        (1, 0, 0) => [Scalar::Char, Scalar::Uchar],
        (0, 1, 0) => [Scalar::Short, Scalar::Ushort],
        (0, 0, 1) => [Scalar::Long, Scalar::Ulong],
        // The size of `long long` differs between compilers.
        _ => return Type::Unknown,
    };
    Type::of(if count("unsigned") > 0 { unsigned } else { signed })
}
