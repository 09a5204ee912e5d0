//! Makes a function callable: a newer core function is guarded, and one of an extension is looked up.

use cltrace_proto::api::Origin;
use cltrace_proto::{Api, Param, Version};

use super::{Exporter, literal};

macro_rules! words {
    ($($id:literal $name:ident $since:literal ($($parameter:ident: $role:ident $([$length:ident])?),*)
       -> $returns:ident $(, $unreplayable:literal)?;)*) => {
        /// The table's words for a function's result and parameters. A role does not tell a number's width.
        fn words(api: Api) -> (&'static str, &'static [&'static str]) {
            match api {
                $(Api::$name => (stringify!($returns), &[$(stringify!($role)),*]),)*
            }
        }
    };
}
cltrace_proto::api_table!(words);

/// Headers differ in the extensions that they declare, so main.c has its own prototypes.
fn c_type(word: &str) -> &'static str {
    match word {
        "Uint" | "Bool" | "Enum" => "cl_uint",
        "Int" | "Status" => "cl_int",
        "Size" => "size_t",
        "Ulong" | "MemFlags" | "MigrationFlags" => "cl_ulong",
        "Context" => "cl_context",
        "Device" => "cl_device_id",
        "Queue" => "cl_command_queue",
        "Mem" => "cl_mem",
        "Program" => "cl_program",
        "Kernel" => "cl_kernel",
        "NewEvent" => "cl_event *",
        "OutStatus" => "cl_int *",
        "Allocation" | "CommandBuffer" => "void *",
        output if output.starts_with("Out") => "void *",
        _ => "const void *",
    }
}

impl Exporter<'_> {
    /// The expression that calls the function.
    pub(super) fn invocation(&mut self, api: Api, arguments: Vec<String>) -> String {
        let name = api.name();
        match api.function().origin {
            Origin::Core(version @ Version(major, minor)) if version > Version(1, 2) && self.code.is_new(name) => {
                self.code.statement(format!("need_version({major}, {minor}, \"{name}\");"));
            }
            Origin::Extension(_) => self.find(api, name, None),
            _ => {}
        }
        let whole = format!("{name}({})", arguments.join(", "));
        // Before revision 0.9.5 of command buffers, only a launch had `properties`. The test can call either form.
        if !api.records_command() || api == Api::clCommandNDRangeKernelKHR {
            return whole;
        }
        let early = format!("{name}_early");
        let properties = api.position(Param::properties);
        self.find(api, &early, properties);
        let fewer = arguments.into_iter().enumerate().filter(|(index, _)| Some(*index) != properties);
        format!(
            "commands_take_properties() ? {whole} : {early}({})",
            literal::list(fewer.map(|(_, argument)| argument))
        )
    }

    /// Declares a function pointer, `without` one of its parameters, and looks it up once.
    fn find(&mut self, api: Api, pointer: &str, without: Option<usize>) {
        if !self.code.is_new(pointer) {
            return;
        }
        let (result, parameters) = words(api);
        let kept = parameters.iter().enumerate().filter(|(index, _)| Some(*index) != without);
        let types = literal::list(kept.map(|(_, word)| c_type(word).to_owned()));
        self.code.define(format!("static {} (CL_API_CALL *{pointer})({types});", c_type(result)));
        self.code.statement(format!("find_function(&{pointer}, \"{}\");", api.name()));
    }
}
