//! Reads statements.

use super::parser::{Parsed, Parser};
use super::{Expression, Loop, Qualified, Statement, StatementKind};
use crate::source::token::is_word;

impl Parser<'_> {
    pub fn block(&mut self) -> Parsed<Statement> {
        let start = self.at;
        let statements = self.statements_in_braces()?;
        Ok(Statement { span: start..self.at, kind: StatementKind::Block(statements) })
    }

    pub fn statements_in_braces(&mut self) -> Parsed<Vec<Statement>> {
        self.expect("{")?;
        self.in_scope(|parser| {
            let mut statements = Vec::new();
            while !parser.take("}") {
                statements.push(parser.statement()?);
            }
            Ok(statements)
        })
    }

    fn statement(&mut self) -> Parsed<Statement> {
        let start = self.at;
        let kind = self.nested(Self::statement_kind)?;
        Ok(Statement { span: start..self.at, kind })
    }

    fn statement_kind(&mut self) -> Parsed<StatementKind> {
        // An attribute is a hint for a loop, or else the start of a declaration.
        let start = self.at;
        self.attributes(&mut Qualified::default())?;
        if !matches!(self.peek(0), "for" | "while" | "do" | ";") {
            self.at = start;
        }
        match self.peek(0) {
            "{" => Ok(StatementKind::Block(self.statements_in_braces()?)),
            "if" => self.if_statement(),
            "for" | "while" | "do" => Ok(StatementKind::Loop(Box::new(self.in_scope(Self::any_loop)?))),
            "switch" => {
                self.at += 1;
                Ok(StatementKind::Switch { value: self.condition()?, body: Box::new(self.statement()?) })
            }
            "return" | "break" | "continue" | "goto" => self.jump(),
            "asm" | "__asm__" | "__asm" => self.assembly(),
            "case" => self.labelled(),
            word if is_word(word) && self.peek(1) == ":" => self.labelled(),
            _ => self.simple_statement(),
        }
    }

    fn assembly(&mut self) -> Parsed<StatementKind> {
        while is_word(self.peek(0)) {
            self.at += 1;
        }
        self.skip_brackets()?;
        self.expect(";")?;
        if let Some(function) = self.tree.functions.last_mut() {
            function.has_assembly = true;
        }
        Ok(StatementKind::Other)
    }

    /// A declaration or an expression, with its semicolon.
    fn simple_statement(&mut self) -> Parsed<StatementKind> {
        if self.take(";") || self.static_assertion()? {
            return Ok(StatementKind::Other);
        }
        if self.starts_declaration() {
            let declaration = self.declaration()?;
            let has_variables = !declaration.declarators.is_empty();
            return Ok(if has_variables { StatementKind::Declaration(declaration) } else { StatementKind::Other });
        }
        let expression = self.expression()?;
        self.expect(";")?;
        Ok(StatementKind::Expression(expression))
    }

    fn condition(&mut self) -> Parsed<Expression> {
        self.expect("(")?;
        let condition = self.expression()?;
        self.expect(")")?;
        Ok(condition)
    }

    /// The expression before `end`, if there is one. Takes `end` too.
    fn optional_expression(&mut self, end: &str) -> Parsed<Option<Expression>> {
        let expression = if self.is(end) { None } else { Some(self.expression()?) };
        self.expect(end)?;
        Ok(expression)
    }

    fn if_statement(&mut self) -> Parsed<StatementKind> {
        self.expect("if")?;
        let condition = self.condition()?;
        let then = Box::new(self.statement()?);
        let otherwise = if self.take("else") { Some(Box::new(self.statement()?)) } else { None };
        Ok(StatementKind::If { condition, then, otherwise })
    }

    fn any_loop(&mut self) -> Parsed<Loop> {
        if self.take("while") {
            let condition = Some(self.condition()?);
            return Ok(Loop { start: None, condition, step: None, body: self.statement()?, tests_last: false });
        }
        if self.take("do") {
            let body = self.statement()?;
            self.expect("while")?;
            let condition = Some(self.condition()?);
            self.expect(";")?;
            return Ok(Loop { start: None, condition, step: None, body, tests_last: true });
        }
        self.expect("for")?;
        self.expect("(")?;
        let first_token = self.at;
        let kind = self.simple_statement()?;
        let start = Some(Statement { span: first_token..self.at, kind });
        let condition = self.optional_expression(";")?;
        let step = self.optional_expression(")")?;
        Ok(Loop { start, condition, step, body: self.statement()?, tests_last: false })
    }

    fn jump(&mut self) -> Parsed<StatementKind> {
        let kind = match self.word()?.as_str() {
            "return" => return Ok(StatementKind::Return(self.optional_expression(";")?)),
            "break" => StatementKind::Break,
            "continue" => StatementKind::Continue,
            _ => {
                self.word()?;
                StatementKind::Goto
            }
        };
        self.expect(";")?;
        Ok(kind)
    }

    /// All labels in a row count as one, so that a long list of cases is not deep.
    fn labelled(&mut self) -> Parsed<StatementKind> {
        while self.is("case") || (is_word(self.peek(0)) && self.peek(1) == ":") {
            if self.word()? == "case" {
                self.assignment()?;
                if self.take("...") {
                    self.assignment()?;
                }
            }
            self.expect(":")?;
        }
        let statement = if self.is("}") {
            Statement { span: self.at..self.at, kind: StatementKind::Other }
        } else {
            self.statement()?
        };
        Ok(StatementKind::Labelled(Box::new(statement)))
    }
}
