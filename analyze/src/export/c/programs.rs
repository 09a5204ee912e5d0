//! Programs: their sources and includes as files, and the options that find these.

use std::fs;

use cltrace_proto::schema::{Includes, Recipe};
use cltrace_proto::{Api, Call, Id, Kind, Param, Value, options};

use super::{Exporter, cannot, literal};
use crate::Result;

impl Exporter<'_> {
    pub(super) fn create_program(&mut self, call: &Call) -> Result<()> {
        let id = Id(call.result);
        let name = if id.is_null() { format!("refused{}", call.number) } else { self.survey.name(id) };

        match (call.get(Param::binaries).strings().first(), self.recipe(call.facts().recipe.as_ref())) {
            (Some(_), Some(recipe)) if !id.is_null() => self.create_from_recipe(call, &name, &recipe),
            (Some(binary), _) => {
                fs::write(self.folder.join(format!("{name}.bin")), binary)?;
                self.note("it loads a program binary, which only the driver that made it will take".into());
                let binaries = format!("(const unsigned char *[]){{load(\"{name}.bin\")}}");
                let given = vec![
                    (Param::device_count, "1".into()),
                    (Param::devices, "&device".into()),
                    (Param::lengths, literal::sizes(&[binary.len() as u64])),
                    (Param::binaries, binaries),
                ];
                self.emit(call, given)
            }
            (None, _) if call.get(Param::sources).strings().is_empty() => self.emit(call, Vec::new()),
            (None, _) => {
                self.write_source(&name, &call.get(Param::sources).strings().concat(), &Includes::default())?;
                self.create_from_source(call, &name)
            }
        }
    }

    /// Source lets the test travel. But where nothing is launched, loading the binary is what is tested.
    fn recipe(&self, recipe: Option<&Recipe>) -> Option<Recipe> {
        recipe.filter(|recipe| self.survey.launches && !recipe.units.is_empty()).cloned()
    }

    fn create_from_source(&mut self, call: &Call, name: &str) -> Result<()> {
        let given = [
            (Param::count, "1".into()),
            (Param::sources, format!("SOURCE(\"{name}.cl\")")),
            (Param::lengths, "NULL".into()),
        ];
        self.emit(&call.through(Api::clCreateProgramWithSource), given.into())
    }

    /// Does at once all that the binary had behind it, short of the build that the trace makes itself.
    fn create_from_recipe(&mut self, call: &Call, name: &str, recipe: &Recipe) -> Result<()> {
        self.note("programs that were loaded as binaries are built from their sources".into());
        let is_built = self.survey.built.contains(&Id(call.result));
        let program = self.declare(Id(call.result))?;
        let context = self.object(call.id(Param::context), Kind::Context)?;
        let mut parts = Vec::new();
        for (number, unit) in (1..).zip(&recipe.units) {
            let is_alone = recipe.units.len() == 1;
            let part = if is_alone {
                program.clone()
            } else {
                self.code.variable("cl_program", format!("{name}_part{number}"))
            };
            let includes = unit.includes.clone().unwrap_or_default();
            self.write_source(&part, &unit.source, &includes)?;
            let options = build_options(&part, &unit.options, &includes);
            self.code.statement(format!(
                "{part} = clCreateProgramWithSource({context}, 1, SOURCE(\"{part}.cl\"), NULL, &status);"
            ));
            self.code.statement("CHECK_STATUS(clCreateProgramWithSource);".into());
            let build = if is_alone && is_built {
                format!("clBuildProgram({part}, 0, NULL, {options}, NULL, NULL)")
            } else {
                format!("clCompileProgram({part}, 0, NULL, {options}, 0, NULL, NULL, NULL, NULL)")
            };
            self.code.statement(format!("CHECK_BUILD({part}, {build});"));
            parts.push(part);
        }
        if parts.len() > 1 {
            let options = literal::string(&recipe.link_options);
            let count = parts.len();
            let parts = parts.join(", ");
            let inputs = format!("{count}, (cl_program[]){{{parts}}}");
            self.code.statement(format!(
                "{program} = clLinkProgram({context}, 0, NULL, {options}, {inputs}, NULL, NULL, &status);"
            ));
            self.code.statement(format!("CHECK_LINK({program});"));
        }
        self.code.blank_line();
        self.written.calls += 1;
        Ok(())
    }

    pub(super) fn build(&mut self, call: &Call) -> Result<()> {
        let id = call.id(Param::program);
        let mut call = call.clone();
        let name = self.survey.name(id);
        let program = self.state.program(id).cloned();
        if self.recipe(program.as_ref().and_then(|program| program.recipe.as_deref())).is_some() {
            return Ok(());
        }
        let includes = call.facts().includes.clone().unwrap_or_default();
        if let Some(program) = program
            && !includes.files.is_empty()
        {
            if program.build.is_some_and(|build| !build.includes.files.is_empty() && build.includes != includes) {
                return cannot("the program is built again with other include files");
            }
            self.write_source(&name, &program.source, &includes)?;
        }
        if call.get(Param::options).is_null() && includes.files.is_empty() {
            return self.emit(&call, Vec::new());
        }
        let options = build_options(&name, call.get(Param::options).bytes(), &includes);
        call.set(Param::options, Value::NULL);
        self.emit(&call, vec![(Param::options, options)])
    }

    fn write_source(&mut self, name: &str, source: &[u8], includes: &Includes) -> Result<()> {
        let mut text = includes.redirect(0, source);
        // A piece's length may have counted its terminator.
        text.retain(|&byte| byte != 0);
        if text.windows(7).any(|word| word == b"printf(") {
            self.note("what kernels print is not compared".into());
        }
        fs::write(self.folder.join(format!("{name}.cl")), text)?;
        let folder = self.folder.join(format!("{name}-include"));
        for (file, text) in includes.flat_files() {
            fs::create_dir_all(&folder)?;
            fs::write(folder.join(file), text)?;
        }
        Ok(())
    }
}

/// The options as a literal, with the test's own include folder in place of the recorded machine's.
fn build_options(name: &str, recorded: &[u8], includes: &Includes) -> String {
    let mut options = options::parse(recorded);
    options.retain(|option| !option.starts_with(b"-I"));
    if !includes.files.is_empty() {
        options.push(format!("-I {name}-include").into_bytes());
    }
    let options = options.join(&b' ');
    // C99 compilers need not take a longer string.
    if options.len() < 4000 {
        return literal::string(&options);
    }
    format!("(const char *)(const unsigned char[]){{{}, 0}}", literal::list(options.iter().map(u8::to_string)))
}
