//! OpenCL C as a tree, with scopes and types.
//!
//! Each node knows its span: the preprocessed tokens that it was read from. A pass prints a node as those tokens,
//! with its own text in place of some children. So attributes, designators and vendors' extensions pass through
//! without being understood. Where a type cannot be told it is [`Type::Unknown`], and a pass leaves that alone.

pub mod builtins;
mod declarations;
mod expressions;
mod format;
mod parser;
mod print;
mod statements;
#[cfg(test)]
mod tests;
mod types;
mod walk;

use std::ops::Range;

pub use parser::{MAX_DEPTH, parse, parse_what_can_be};
pub use types::{Member, Qualified, Record, Space, Type, lanes_named, of_binary};
pub use walk::reached_from;

use super::token::Token;

/// Indexes of tokens.
pub type Span = Range<usize>;

pub struct Tree<'a> {
    pub tokens: Vec<Token<'a>>,
    /// The directives that the compiler must see too, each with the index of the token that follows it.
    pub directives: Vec<(usize, String)>,
    pub items: Vec<Item>,
    pub functions: Vec<Function>,
    pub variables: Vec<Variable>,
    pub records: Vec<Record>,
    /// Every name that the source declares, but for those of members, in order.
    pub declared: Vec<Declared>,
}

pub struct Declared {
    pub name: String,
    /// A token of its declaration.
    pub token: usize,
}

impl Tree<'_> {
    pub fn span_of(&self, item: &Item) -> Span {
        match item {
            Item::Declaration(span) => span.clone(),
            Item::Function(index) => self.functions[*index].span.clone(),
        }
    }
}

pub enum Item {
    Declaration(Span),
    /// A definition or a prototype, by its index in [`Tree::functions`].
    Function(usize),
}

pub struct Function {
    pub name: String,
    pub span: Span,
    /// What stands between its parentheses.
    pub parameter_list: Span,
    /// Indexes in [`Tree::variables`].
    pub parameters: Vec<usize>,
    pub returns: Type,
    pub is_kernel: bool,
    /// Its statements of assembly are [`StatementKind::Other`], whatever they do.
    pub has_assembly: bool,
    pub body: Option<Statement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    Parameter,
    /// It lasts as long as its block.
    Block,
    /// It lasts as long as the program: at the top level, `static` or `__constant`.
    Program,
}

pub struct Variable {
    pub name: String,
    /// Its declarator.
    pub span: Span,
    pub of: Qualified,
    pub storage: Storage,
    pub initialiser: Option<Span>,
    /// It is `const`, and the compiler knows its value.
    pub is_constant: bool,
    pub is_address_taken: bool,
}

pub struct Statement {
    pub span: Span,
    pub kind: StatementKind,
}

pub enum StatementKind {
    /// It computes nothing that a pass could follow: it is empty, a `typedef` or assembly.
    Other,
    Declaration(Declaration),
    Expression(Expression),
    Block(Vec<Statement>),
    If {
        condition: Expression,
        then: Box<Statement>,
        otherwise: Option<Box<Statement>>,
    },
    Loop(Box<Loop>),
    Switch {
        value: Expression,
        body: Box<Statement>,
    },
    /// A statement after a label, a `case` or `default`.
    Labelled(Box<Statement>),
    Return(Option<Expression>),
    Break,
    Continue,
    Goto,
}

pub struct Loop {
    pub start: Option<Statement>,
    pub condition: Option<Expression>,
    pub step: Option<Expression>,
    pub body: Statement,
    /// A `do` loop.
    pub tests_last: bool,
}

pub struct Declaration {
    pub specifiers: Span,
    /// The specifiers hold the body of a struct, a union or an enum.
    pub defines_type: bool,
    pub declarators: Vec<Declarator>,
}

pub struct Declarator {
    pub variable: usize,
    pub initialiser: Option<Expression>,
}

pub struct Expression {
    pub span: Span,
    /// The qualifiers are those of the memory that it stands for, if it stands for any.
    pub of: Qualified,
    /// The compiler can work it out.
    pub is_constant: bool,
    /// How many levels of expressions it has.
    depth: usize,
    pub kind: ExpressionKind,
}

type Operand = Box<Expression>;

pub enum ExpressionKind {
    /// A literal, a `sizeof`, or a name that is no variable.
    Leaf,
    Variable(usize),
    Parenthesised(Operand),
    /// `+`, `-`, `~` or `!`.
    Unary(&'static str, Operand),
    Dereference(Operand),
    AddressOf(Operand),
    /// `++` or `--`. The operator is `+` or `-`.
    Step {
        operator: &'static str,
        is_prefix: bool,
        target: Operand,
    },
    Binary(&'static str, Operand, Operand),
    /// With the operator of a compound assignment, such as `+` for `+=`.
    Assign(Option<&'static str>, Operand, Operand),
    Conditional(Operand, Operand, Operand),
    Comma(Operand, Operand),
    Cast(Operand),
    /// `(float4)(a, b, c, d)`.
    VectorLiteral(Vec<Expression>),
    /// Initialisers in braces, with or without a type before them.
    List(Vec<Expression>),
    Call(Call),
    /// An array, a pointer or a vector, and its index.
    Index(Operand, Operand),
    Member {
        base: Operand,
        name: String,
        through_pointer: bool,
        is_last: bool,
    },
    /// Some lanes of a vector, such as `.xy`.
    Lanes {
        base: Operand,
        lanes: Vec<usize>,
        through_pointer: bool,
    },
    /// `({ … })`.
    Statements(Vec<Statement>),
}

pub struct Call {
    pub name: String,
    /// The declaration in the source that it goes by; `None` for a built-in function.
    pub function: Option<usize>,
    pub arguments: Vec<Expression>,
}

impl Expression {
    pub fn without_parentheses(&self) -> &Self {
        let mut inner = self;
        while let ExpressionKind::Parenthesised(operand) = &inner.kind {
            inner = operand;
        }
        inner
    }

    /// The variable that it is, or is a member, lane or element of. No pointer is followed.
    pub fn variable(&self) -> Option<usize> {
        match &self.without_parentheses().kind {
            ExpressionKind::Variable(variable) => Some(*variable),
            ExpressionKind::Member { base, through_pointer: false, .. }
            | ExpressionKind::Lanes { base, through_pointer: false, .. } => base.variable(),
            ExpressionKind::Index(base, _) if !matches!(base.of.base, Type::Pointer(_)) => base.variable(),
            _ => None,
        }
    }
}
