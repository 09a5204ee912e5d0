//! Writes a program again, so that its work-items note each value that they compute. runtime.cl has what it calls.

mod accesses;
mod calls;
mod expressions;
mod relabelled;

use rustc_hash::FxHashSet;

use super::sites::{Effect, Operation, Site, Sites};
use crate::source::element::Scalar;
use crate::source::tree::builtins::is_atomic;
use crate::source::tree::{
    Declaration, Expression, ExpressionKind, Function, Item, Space, Span, Statement, StatementKind, Storage, Tree,
    Type, reached_from,
};
use crate::source::{Location, added_code};

/// Of a struct, only so many numbers are noted.
const MAX_WORDS: usize = 32;

pub struct Request<'a> {
    pub kernel: &'a str,
    /// Which of the two devices it is for.
    pub side: usize,
    /// Without doubles, a constant such as `0.5` is a float.
    pub has_doubles: bool,
    /// Only the work-groups with a story are worth running.
    pub is_large: bool,
}

/// An expression that notes its values, and the site of its own value, if it has one.
struct Code {
    text: String,
    site: Option<usize>,
}

impl Code {
    fn plain(text: String) -> Self {
        Self { text, site: None }
    }
}

struct Writer<'t> {
    tree: &'t Tree<'t>,
    unit: usize,
    request: &'t Request<'t>,
    sites: &'t mut Sites,
    /// The kernel, and the functions that it may call.
    reached: &'t FxHashSet<&'t str>,
    returns: Type,
    /// What comes before the next statement.
    prologue: String,
    names: usize,
}

/// A source for each unit. The kernel gets three more parameters: the request, the log, and the call's number.
pub fn instrument(trees: &[Tree], request: &Request, sites: &mut Sites) -> Vec<String> {
    let functions = reached_from(trees, request.kernel);
    let reached = functions.iter().map(|(_, function)| function.name.as_str()).collect();
    // Through atomic operations, one work-group may wait for another.
    let mut has_atomics = false;
    for (_, function) in &functions {
        function.visit_expressions(&mut |expression| {
            has_atomics |= matches!(&expression.kind, ExpressionKind::Call(call) if is_atomic(&call.name));
        });
    }
    let request = &Request { is_large: request.is_large && !has_atomics, ..*request };
    let mut sources = Vec::new();
    for (unit, tree) in trees.iter().enumerate() {
        let mut writer = Writer {
            tree,
            unit,
            request,
            sites,
            reached: &reached,
            returns: Type::Void,
            prologue: String::new(),
            names: 0,
        };
        sources.push(tree.items.iter().map(|item| writer.item(item, trees.len() > 1) + "\n").collect());
    }
    sources
}

impl Writer<'_> {
    fn item(&mut self, item: &Item, is_linked: bool) -> String {
        let tree = self.tree;
        match item {
            Item::Declaration(span) => added_code::directives(tree, span.start) + &tree.print(span.clone()),
            Item::Function(index) => {
                let function = &tree.functions[*index];
                added_code::directives(tree, function.span.start) + &self.function(function, is_linked)
            }
        }
    }

    fn function(&mut self, function: &Function, is_linked: bool) -> String {
        let tree = self.tree;
        if !self.reached.contains(function.name.as_str()) {
            // Without a body, it may be a vendor's built-in function.
            return if function.body.is_none() { tree.print(function.span.clone()) } else { String::new() };
        }
        let mut parameters = Vec::from_iter(added_code::own_parameters(tree, function));
        let is_launched = function.name == self.request.kernel;
        let head = if is_launched {
            parameters.push("__global const ulong *clt_request, __global ulong *clt_log, ulong clt_call".into());
            let before = tree.print(function.span.start..function.parameter_list.start);
            before + &added_code::rest_of_head(tree, function, &parameters)
        } else {
            parameters.insert(0, "CLT_FOLLOWER".into());
            added_code::head_when_called(tree, function, &parameters, is_linked)
        };
        let Some(body) = &function.body else { return head + ";" };
        self.returns = function.returns.clone();
        self.prologue = if is_launched { self.kernel_start(function) } else { String::new() };
        let statements: String = body.children().into_iter().map(|inner| self.statement(inner) + "\n").collect();
        format!("{head}\n{{\n{statements}}}")
    }

    fn kernel_start(&mut self, kernel: &Function) -> String {
        let mut code =
            "clt_follower clt_me; CLT_FOLLOWER = &clt_me; clt_begin(clt_f, clt_request, clt_log, clt_call);\n"
                .to_owned();
        if self.request.is_large {
            code += "if (CLT_TELLS && !clt_f->is_in_group) return;\n";
        }
        for (position, &parameter) in kernel.parameters.iter().enumerate() {
            let variable = &self.tree.variables[parameter];
            let Some(pointee) = variable.of.base.pointee() else { continue };
            if !variable.name.is_empty() && pointee.space != Some(Space::Constant) {
                let site =
                    Site { space: pointee.space, ..self.site(&variable.span, Operation::Object(Some(position))) };
                let address = added_code::address(&variable.name, pointee);
                code += &format!("clt_object(clt_f, {}, {address}, 0);\n", self.add(site));
            }
        }
        code
    }

    fn statement(&mut self, statement: &Statement) -> String {
        if statement.span.is_empty() {
            return ";".into();
        }
        // A pragma may have to be the first thing in its block.
        let before = added_code::directives(self.tree, statement.span.start) + &std::mem::take(&mut self.prologue);
        let mut parts = Vec::new();
        let mut after = String::new();
        match &statement.kind {
            StatementKind::Declaration(declaration) => after = self.declaration(declaration, &mut parts),
            StatementKind::Expression(expression) => {
                parts.push((expression.span.clone(), self.dropped(expression).text));
            }
            StatementKind::If { condition, .. } => parts.push((condition.span.clone(), self.branch(condition).text)),
            StatementKind::Switch { value, .. } => {
                let code = self.value(value);
                parts.push((value.span.clone(), self.over(value, Operation::Branch, code).text));
            }
            StatementKind::Loop(of) => {
                if let Some(condition) = &of.condition {
                    parts.push((condition.span.clone(), self.branch(condition).text));
                }
                if let Some(step) = &of.step {
                    parts.push((step.span.clone(), self.dropped(step).text));
                }
            }
            StatementKind::Return(Some(value)) => {
                parts.push((value.span.clone(), self.converted(value, &self.returns.clone()).text));
            }
            _ => {}
        }
        for child in statement.children() {
            parts.push((child.span.clone(), self.statement(child)));
        }
        parts.sort_by_key(|(span, _)| span.start);
        before + &self.tree.print_with(statement.span.clone(), parts) + &after
    }

    /// Adds the initialisers to `parts`, and returns the statements that note where its local variables lie.
    fn declaration(&mut self, declaration: &Declaration, parts: &mut Vec<(Span, String)>) -> String {
        let mut after = String::new();
        for declarator in &declaration.declarators {
            let variable = &self.tree.variables[declarator.variable];
            if variable.of.space == Some(Space::Local) {
                let site = Site { space: Some(Space::Local), ..self.site(&variable.span, Operation::Object(None)) };
                let name = &variable.name;
                after += &format!("clt_object(clt_f, {}, CLT_ADDRESS(&{name}), sizeof {name});", self.add(site));
            }
            let Some(initialiser) = &declarator.initialiser else { continue };
            if variable.storage == Storage::Program || variable.is_constant {
                continue;
            }
            let mut code = self.value(initialiser);
            let site = self.site(&(variable.span.start..initialiser.span.end), Operation::Conversion);
            let site = Site { effect: Effect::Assignment, variable: Some(variable.name.clone()), ..site };
            if variable.of.base.is_arithmetic() && initialiser.of.base.is_arithmetic() {
                code = self.as_type(site, code, &variable.of.base);
            } else if matches!(initialiser.of.base, Type::Record(_)) && code.site.is_some() {
                let site = Site { operation: Operation::Other, operands: Vec::from_iter(code.site), ..site };
                code = self.noted(site, code.text, &variable.of.base);
            }
            parts.push((initialiser.span.clone(), code.text));
        }
        after
    }

    fn site(&self, span: &Span, operation: Operation) -> Site {
        Site {
            location: Location::of(self.tree, self.unit, span.clone()),
            operation,
            effect: Effect::None,
            scalars: Vec::new(),
            is_struct: false,
            operands: Vec::new(),
            indexes: Vec::new(),
            space: None,
            variable: None,
        }
    }

    /// The name of the variable that an expression is, or is a part of.
    fn variable_of(&self, expression: &Expression) -> Option<String> {
        expression.variable().map(|variable| self.tree.variables[variable].name.clone())
    }

    fn add(&mut self, site: Site) -> usize {
        self.sites.add(site, self.request.side)
    }

    fn new_name(&mut self) -> String {
        self.names += 1;
        format!("clt_{}", self.names)
    }

    /// Adds the numbers in a value, each as code and with its type.
    fn add_words(&self, code: &str, of: &Type, words: &mut Vec<(String, Scalar)>) {
        if words.len() >= MAX_WORDS || code.len() > 200 {
            return;
        }
        match of {
            Type::Bool => words.push((code.into(), Scalar::Int)),
            Type::Number(element) if element.lanes == 1 => words.push((code.into(), element.scalar)),
            Type::Number(element) => {
                words.extend((0..element.lanes).map(|lane| (format!("{code}.s{lane:x}"), element.scalar)));
            }
            Type::Record(index) => {
                let record = &self.tree.records[*index];
                // A union counts as its first member, as in an initialiser.
                for member in record.members.iter().take(if record.is_union { 1 } else { usize::MAX }) {
                    let member_code =
                        if member.name.is_empty() { code.into() } else { format!("{code}.{}", member.name) };
                    if member.name.is_empty() && !matches!(member.of.base, Type::Record(_)) {
                        continue;
                    }
                    let Type::Array(item) = &member.of.base else {
                        self.add_words(&member_code, &member.of.base, words);
                        continue;
                    };
                    for index in 0..member.of.length.unwrap_or(0).min(MAX_WORDS as u64) {
                        self.add_words(&format!("{member_code}[{index}]"), &item.base, words);
                    }
                }
            }
            _ => {}
        }
    }

    /// Adds a site. Returns its number, and the statements that note the value of a variable for it.
    /// `memory` is code for the address and the size, for a site that has them.
    fn notes(&mut self, site: Site, variable: &str, of: &Type, memory: Option<&str>) -> (usize, String) {
        let mut words = Vec::new();
        self.add_words(variable, of, &mut words);
        let scalars = words.iter().map(|(_, scalar)| *scalar).collect();
        let is_store = matches!(site.effect, Effect::Store | Effect::PixelStore);
        let leaves_group = is_store && site.space != Some(Space::Local);
        let number = self.add(Site { scalars, is_struct: !of.is_arithmetic(), ..site });
        let mut bits = Vec::new();
        let mut tests = Vec::new();
        for (code, scalar) in words {
            let is_float = scalar == Scalar::Double && !self.request.has_doubles;
            let scalar = if is_float { Scalar::Float } else { scalar };
            bits.push(scalar.code_for_bits(&code));
            if scalar.is_float() {
                tests.push(format!("CLT_IS_SOUGHT_{}({})", scalar.name(), scalar.code_for_bits(&code)));
            }
        }
        let mut code = String::new();
        if let Some(memory) = memory {
            code += &format!("clt_note_address(clt_f, {number}, {memory}); ");
            if is_store {
                code += &format!("clt_watch(clt_f, {memory}, {}); ", bits.first().map_or("0", String::as_str));
            }
        }
        if leaves_group && !tests.is_empty() {
            code += &format!("clt_seek(clt_f, {}); ", tests.join(" | "));
        }
        code.extend(bits.iter().map(|bits| format!("clt_note(clt_f, {number}, {bits}); ")));
        (number, code)
    }

    /// The same value, noted for a site if it holds any number.
    fn noted(&mut self, site: Site, text: String, of: &Type) -> Code {
        let mut words = Vec::new();
        self.add_words("", of, &mut words);
        if words.is_empty() {
            return Code::plain(text);
        }
        let name = self.new_name();
        let (number, notes) = self.notes(site, &name, of, None);
        Code { text: format!("({{ __auto_type {name} = ({text}); {notes}{name}; }})"), site: Some(number) }
    }

    /// The value of `code` once more, for a site that has it as its only operand.
    fn over(&mut self, expression: &Expression, operation: Operation, code: Code) -> Code {
        let site = Site { operands: Vec::from_iter(code.site), ..self.site(&expression.span, operation) };
        self.noted(site, code.text, &expression.of.base)
    }

    /// A number as another type. Unlike a cast, the declaration gives a vector of `true` what the language does.
    fn as_type(&mut self, site: Site, code: Code, to: &Type) -> Code {
        let mut type_name = to.element().map_or("bool".into(), |element| element.name());
        if !self.request.has_doubles {
            type_name = type_name.replace("double", "float");
        }
        let name = self.new_name();
        let (number, notes) = self.notes(Site { operands: Vec::from_iter(code.site), ..site }, &name, to, None);
        Code { text: format!("({{ {type_name} {name} = ({}); {notes}{name}; }})", code.text), site: Some(number) }
    }
}
