//! Writes whole functions: their heads with the further parameters, and what a kernel does before its body.

use std::sync::Arc;

use super::Writer;
use super::barriers::Ways;
use super::pointers::{Fate, Holder};
use super::value::{Companion, Value};
use crate::sanitize::Freedoms;
use crate::sanitize::layout::{NO_ORIGIN, ROW_WORDS};
use crate::sanitize::sites::{Operation, Role};
use crate::source::added_code::{self, address};
use crate::source::tree::{Function, Space, Statement, StatementKind, Storage, Type, Variable};

/// What the host must know to launch a kernel with checks.
#[derive(Clone, Debug, Default)]
pub struct KernelPlan {
    pub parameters: Vec<ParameterPlan>,
    /// A granule of its global memory has 1 << this many bytes.
    pub global_shift: u32,
    /// The same for its finest local memory; `None` where it has none with cells.
    pub local_shift: Option<u32>,
    pub has_barrier: bool,
    /// It may reach global memory that is no argument.
    pub has_global_variables: bool,
    /// How many of those have cells.
    pub shared_variables: u64,
    /// It may store through a pointer that has been through memory.
    pub stores_anywhere: bool,
    pub orders_by_atomics: bool,
    pub freedoms: Arc<Freedoms>,
    /// What its checks leave out. It goes on from the kernel's name.
    pub gap: Option<&'static str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ParameterPlan {
    /// A pointer to global or constant memory. Each has a further parameter for its unwritten bytes.
    Buffer {
        is_written: bool,
        is_followed: bool,
    },
    /// One that is written has a cell for each pixel.
    Image {
        is_written: bool,
    },
    Local,
    Sampler,
    Other,
}

impl<'t> Writer<'t> {
    /// Nothing for a function that no launched kernel reaches.
    pub fn function(&mut self, function: &'t Function) -> String {
        let name = function.name.as_str();
        let functions = &self.program.functions;
        if !functions.has(name) {
            // Without a body anywhere, it is a vendor's built-in function, or one that nothing calls.
            return if function.body.is_none() { self.tree.print(function.span.clone()) } else { String::new() };
        }
        let mut text = String::new();
        if !function.is_kernel || functions.is_called(name) {
            text += &self.write_function(function, false);
        }
        if function.is_kernel && function.body.is_some() && self.program.request.kernels.contains_key(name) {
            text += &self.write_function(function, true);
        }
        text
    }

    fn write_function(&mut self, function: &'t Function, is_kernel: bool) -> String {
        self.function = Some(function);
        self.is_kernel = is_kernel;
        self.declarations.clear();
        self.listed.clear();
        self.temporaries = 0;
        let head = if is_kernel { self.kernel_head(function) } else { self.function_head(function) };
        let Some(body) = &function.body else { return format!("{head};") };

        let mut start = if is_kernel { self.kernel_start(function) } else { self.take_companions(function) };
        for &parameter in &function.parameters {
            if self.is_in_memory(parameter) {
                self.program.pointers.flow(&[Holder::Variable(self.unit, parameter)], &Holder::Anywhere);
                start += &format!("{};\n", self.describe(parameter, 0));
            }
        }
        let end_site = self.end_site(function, body);
        let StatementKind::Block(statements) = &body.kind else { return String::new() };
        let code = self.statements(statements, Ways { onward: end_site, on_break: None, on_return: end_site });
        let end = self.ending(function, body, end_site);
        if is_kernel {
            start = self.kernel_objects() + &start;
        }
        // A pragma must come first in its block.
        let first_directives = self.tree.directives_before(body.span.start + 1..body.span.start + 2);
        let pragmas: String =
            first_directives.filter(|text| text.contains("FP_CONTRACT")).map(|text| format!("{text}\n")).collect();
        let declarations: String = self.declarations.iter().flat_map(|line| [line, " "]).collect();
        format!("{head}\n{{\n{pragmas}{declarations}\n{start}{code}{end}\n}}\n")
    }

    /// For a kernel with barriers: the site of its closing brace.
    fn end_site(&mut self, function: &Function, body: &Statement) -> Option<u64> {
        if !self.is_kernel || !self.program.functions.habits(&function.name).has_barrier {
            return None;
        }
        Some(self.shared_site(&(body.span.end - 1..body.span.end), Role::KernelEnd, None))
    }

    /// What comes before a `return`. `goal` is the site of the kernel's end, if it has barriers.
    pub fn leaving(&self, goal: Option<u64>) -> String {
        let heading = goal.map(|site| format!("clt_head_for(clt_c, {site}u); ")).unwrap_or_default();
        if self.is_kernel && self.program.has_copies { heading + "clt_leave_kernel(clt_c);" } else { heading }
    }

    /// What comes after the last statement.
    fn ending(&mut self, function: &Function, body: &Statement, end_site: Option<u64>) -> String {
        if self.is_kernel {
            return self.leaving(end_site);
        }
        if !function.returns.is_arithmetic() {
            return String::new();
        }
        let site = self.site(&(body.span.end - 1..body.span.end), Role::Operation(Operation::MissingReturn), None);
        format!("clt_c->returned_poison = {}u; return 0;", site.min(NO_ORIGIN) << 16 | 0xffff)
    }

    fn function_head(&mut self, function: &Function) -> String {
        let mut parameters = vec!["__private clt_item *clt_c".to_owned()];
        parameters.extend(added_code::own_parameters(self.tree, function));
        for (position, &parameter) in function.parameters.iter().enumerate() {
            if let Some(companion) = Companion::of(&self.tree.variables[parameter].of.base) {
                parameters.push(format!("{} clt_given_{position}", companion.type_name()));
            }
        }
        added_code::head_when_called(self.tree, function, &parameters, self.program.trees.len() > 1)
    }

    fn take_companions(&mut self, function: &Function) -> String {
        let mut code = String::new();
        for (position, &parameter) in function.parameters.iter().enumerate() {
            let given = Some(format!("clt_given_{position}"));
            let holders = vec![Holder::Parameter(function.name.clone(), position)];
            let value =
                Value { code: String::new(), poison: given.clone(), object: given.clone(), sampler: given, holders };
            code.extend(self.set_companion(parameter, &value).map(|code| code + ";\n"));
        }
        code
    }

    fn parameter_space(&self, parameter: usize) -> Option<Space> {
        Some(self.tree.variables[parameter].of.base.pointee()?.space.unwrap_or(Space::Global))
    }

    fn kernel_head(&mut self, function: &Function) -> String {
        let mut before = self.tree.print(function.span.start..function.parameter_list.start);
        let has_size =
            self.tree.tokens[function.span.clone()].iter().any(|token| token.text.contains("reqd_work_group_size"));
        if let Some([x, y, z]) = self.program.request.kernels[&function.name]
            && !has_size
        {
            // The checks take registers, and the compiler must leave enough for the whole group.
            before = format!("__attribute__((reqd_work_group_size({x}, {y}, {z}))) {before}");
        }
        let says = |part: &str| self.tree.tokens.iter().any(|token| token.text.contains(part));
        if self.program.request.on_processor && !says("sub_group") && !says("vec_type_hint") {
            // This keeps Intel's compiler from vectorising, which takes long and makes the checks slower.
            before = format!("__attribute__((vec_type_hint(float4))) {before}");
        }
        let mut parameters = Vec::from_iter(added_code::own_parameters(self.tree, function));
        parameters.push("__global uint *clt_log, __global const ulong *restrict clt_table".into());
        parameters.push("__global ulong *clt_cells, uint clt_launch".into());
        for (position, &parameter) in function.parameters.iter().enumerate() {
            if matches!(self.parameter_space(parameter), Some(Space::Global | Space::Constant)) {
                parameters.push(format!("__global uchar *clt_unwritten_{position}"));
            }
        }
        format!("{before} {}", added_code::rest_of_head(self.tree, function, &parameters))
    }

    /// Sets up the work-item and the arguments' objects, and makes the kernel's plan.
    fn kernel_start(&mut self, function: &Function) -> String {
        let habits = self.program.functions.habits(&function.name);
        let is_global = |variable: &Variable| {
            variable.storage == Storage::Program
                && variable.of.space == Some(Space::Global)
                && variable.of.base != Type::Sampler
        };
        let mut freedoms = Freedoms::default();
        freedoms.add_declarations(self.tree);
        for (unit, reached) in self.program.functions.definitions_from(&function.name) {
            freedoms.add(&self.program.trees[unit], reached);
        }
        let anywhere = self.program.pointers.fate(Holder::Anywhere);
        let mut plan = KernelPlan {
            freedoms: Arc::new(freedoms),
            has_barrier: habits.has_barrier,
            has_global_variables: self.program.trees.iter().any(|tree| tree.variables.iter().any(is_global)),
            orders_by_atomics: habits.orders_by_atomics(),
            shared_variables: self.program.shared_variables.len() as u64,
            stores_anywhere: anywhere.smallest_store.is_some() && !anywhere.escapes,
            global_shift: anywhere.shift(),
            ..KernelPlan::default()
        };
        let mut code = String::new();
        if habits.orders_by_atomics() || habits.has_sub_group_barrier {
            code += "clt_c->local_epoch = clt_c->global_epoch = CLT_EPOCH_MASK;\n";
            plan.gap = Some(if habits.orders_by_atomics() {
                "was not checked for races, since its atomic operations may order its accesses"
            } else {
                "was not checked for races within a work-group, since it has barriers for sub-groups"
            });
        }
        if habits.has_barrier {
            code += "clt_c->meeting = clt_group_cells(clt_c, 1);\n";
        }
        for &parameter in &function.parameters {
            if self.parameter_space(parameter) == Some(Space::Global) {
                let fate = self.program.pointers.fate(Holder::Variable(self.unit, parameter));
                plan.global_shift = plan.global_shift.min(fate.shift());
            }
        }
        let global_shift = plan.global_shift;
        self.program.kernels.insert(function.name.clone(), plan);
        for (position, &parameter) in function.parameters.iter().enumerate() {
            let planned = self.set_up_argument(position, parameter, global_shift, &mut code);
            self.plan().parameters.push(planned);
        }
        code
    }

    fn plan(&mut self) -> &mut KernelPlan {
        let name = self.function.map(|function| function.name.clone()).unwrap_or_default();
        self.program.kernels.entry(name).or_default()
    }

    fn set_up_argument(
        &mut self,
        position: usize,
        parameter: usize,
        global_shift: u32,
        code: &mut String,
    ) -> ParameterPlan {
        let variable = &self.tree.variables[parameter];
        let row = format!("(clt_table + {})", ROW_WORDS * (1 + position as u64));
        if variable.of.base == Type::Sampler {
            *code += &format!("{} = clt_host_sampler(*{row});\n", self.companion_of(parameter, Companion::Sampler));
            return ParameterPlan::Sampler;
        }
        if let Type::Image(_) = variable.of.base {
            let is_written =
                self.program.pointers.fate(Holder::Variable(self.unit, parameter)).smallest_store.is_some();
            if is_written {
                let object = self.object_of(parameter);
                let site = self.object_site(parameter, Space::Global, Some(position));
                *code += &format!("clt_argument(clt_c, {object}, 0, {row}, {global_shift}, 0, {site});\n");
                *code += &format!("{} = {object};\n", self.companion_of(parameter, Companion::Object));
            }
            return ParameterPlan::Image { is_written };
        }
        let (Some(space), Some(pointee)) = (self.parameter_space(parameter), variable.of.base.pointee()) else {
            return ParameterPlan::Other;
        };
        let object = format!("(clt_objects + {})", self.listed.len());
        self.listed.push(parameter);
        *code += &format!("{} = {object};\n", self.companion_of(parameter, Companion::Object));
        let fate = self.program.pointers.fate(Holder::Variable(self.unit, parameter));
        let site = self.object_site(parameter, space, Some(position));
        let pointer = address(&variable.name, pointee);
        if space == Space::Local {
            *code += &format!(
                "clt_variable({object}, {pointer}, {row}[CLT_SIZE], {}, CLT_IN_LOCAL, {site});\n",
                fate.shift()
            );
            *code += &self.share(&object, fate);
            return ParameterPlan::Local;
        }
        *code += &format!(
            "clt_argument(clt_c, {object}, {pointer}, {row}, {global_shift}, clt_unwritten_{position}, {site});\n"
        );
        if fate.escapes {
            self.note_escape();
        }
        let is_written = space == Space::Global && (fate.smallest_store.is_some() || fate.escapes);
        ParameterPlan::Buffer { is_written, is_followed: !fate.escapes }
    }

    /// The statement that gives a local variable its cells.
    pub fn share_local(&mut self, variable: usize, fate: Fate) -> String {
        let object = self.object_of(variable);
        self.share(&object, fate)
    }

    fn share(&mut self, object: &str, fate: Fate) -> String {
        if fate.escapes {
            self.note_escape();
            return String::new();
        }
        let plan = self.plan();
        plan.local_shift = Some(fate.shift().min(plan.local_shift.unwrap_or(u32::MAX)));
        format!("clt_share(clt_c, {object});\n")
    }

    fn note_escape(&mut self) {
        self.plan().gap.get_or_insert("was checked only for bounds in memory that it gives to built-in functions");
    }

    /// What comes before all else in a kernel.
    fn kernel_objects(&self) -> String {
        let count = self.listed.len();
        let mut code = format!(
            "clt_item clt_me; __private clt_item *clt_c = &clt_me; clt_object clt_objects[{}];\n",
            count.max(1)
        );
        code += "clt_begin(clt_c, clt_log, clt_table, clt_cells, clt_launch);\n";
        if self.program.looks_up {
            code += &format!("clt_c->objects = clt_objects; clt_c->object_count = {count};\n");
            code.extend((0..count).map(|position| format!("clt_objects[{position}].flags = 0; ")));
        }
        code
    }
}
