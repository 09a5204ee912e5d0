//! Creating and building programs: edited sources, include files, options, and source in place of a
//! binary that belongs to another driver.

use std::path::{Component, Path};
use std::time::Duration;

use cltrace_driver::{Object, address, out};
use cltrace_proto::cl::*;
use cltrace_proto::schema::{Includes, Recipe, Unit};
use cltrace_proto::state::Kernel;
use cltrace_proto::{Api, Id, Kind, Param, Value, options, text};
use rustc_hash::FxHashMap;

use super::admit::{Skip, refuse};
use super::player::{Player, Step};

const ARGUMENT_INFO: &[u8] = b"-cl-kernel-arg-info ";
/// The place of `options` among the parameters of a build or a compile.
const OPTIONS_INDEX: usize = 3;
const MAX_LOG_BYTES: usize = 1 << 20;

#[derive(Default)]
pub struct Programs {
    /// Programs that were binaries in the recording, and are made from their source here.
    from_recipe: FxHashMap<Id, Recipe>,
    /// The devices that each program was last built for, with which options.
    built_for: FxHashMap<Id, BuildRequest>,
    /// The kernel whose arguments the one being created is to get.
    pub cloned: Option<Kernel>,
    include_folders: u64,
}

#[derive(Clone)]
struct BuildRequest {
    devices: Value,
    options: Value,
}

impl Programs {
    pub fn forget(&mut self, id: Id) {
        if id.is(Kind::Program) {
            self.from_recipe.remove(&id);
            self.built_for.remove(&id);
        }
    }
}

impl Player {
    pub fn adapt_program(&mut self, step: &mut Step) -> Result<(), Skip> {
        let api = step.call.api();
        let made = Id(step.call.result);
        if let Some(recipe) = step.call.facts().recipe.clone()
            && !made.is_null()
            && self.prefers_source(step)
        {
            step.call = step.call.through(Api::clCreateProgramWithSource);
            step.call.facts = None;
            let source = recipe.units.first().map(|unit| unit.source.clone()).unwrap_or_default();
            step.call.set(Param::sources, Value::of_strings(vec![source]));
            step.call.set(Param::count, Value::of_number(1));
            step.note("a program binary is replaced by the source that it was built from");
            self.programs.from_recipe.insert(made, recipe);
        }
        if step.call.api() == Api::clCreateProgramWithSource && !made.is_null() {
            let edited = self.edit_of(made, "");
            if edited.is_some() || !self.settings.source_prefix.is_empty() {
                let source = edited.unwrap_or_else(|| step.call.get(Param::sources).strings().concat());
                step.call.set(Param::sources, Value::of_strings(vec![self.prefixed(&source)]));
                step.call.set(Param::count, Value::of_number(1));
                step.call.set(Param::lengths, Value::NULL);
            }
        }
        if api.is_build() { self.adapt_build(step) } else { Ok(()) }
    }

    fn prefixed(&self, source: &[u8]) -> Vec<u8> {
        match self.settings.source_prefix.as_bytes() {
            [] => source.into(),
            prefix => [prefix, b"\n#line 1\n", source].concat(),
        }
    }

    fn edit_of(&self, program: Id, file: &str) -> Option<Vec<u8>> {
        self.settings
            .sources
            .iter()
            .find(|edit| edit.program == program.0 && edit.file == file)
            .map(|edit| edit.text.clone())
    }

    fn prefers_source(&self, step: &Step) -> bool {
        let settings = &self.settings;
        let here = &self.device.profile;
        let recorded = step.call.get(Param::devices).objects().find_map(|id| self.trace.device_by_id(id));
        let is_native = recorded.is_some_and(|made| {
            made.is_same_as(here) && made.get("CL_DRIVER_VERSION") == here.get("CL_DRIVER_VERSION")
        });
        let changes_options = !(settings.add_options.is_empty() && settings.remove_options.is_empty());
        let is_edited = settings.sources.iter().any(|edit| edit.program == step.call.result);
        changes_options || is_edited || !settings.source_prefix.is_empty() || !(is_native || settings.strict)
    }

    fn adapt_build(&mut self, step: &mut Step) -> Result<(), Skip> {
        let program = step.call.id(Param::program);
        let call = &mut step.call;
        let stays_inside = |name: &Vec<u8>| {
            Path::new(&*String::from_utf8_lossy(name))
                .components()
                .all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        };
        if !call.get(Param::header_names).strings().iter().all(stays_inside) {
            return refuse("a header's name leads out of its folder");
        }
        // A program that is built for one device after another is built once for the one here.
        let now = BuildRequest { devices: call.get(Param::devices).clone(), options: call.get(Param::options).clone() };
        let before = self.programs.built_for.insert(program, now.clone());
        let differs_only_in_devices = before.is_some_and(|before| {
            before.devices != now.devices
                && self.devices.are_the_same_here(&before.devices, &now.devices)
                && before.options == now.options
        });
        let last_build = self.state.program(program).and_then(|program| program.build.as_ref());
        let is_built = last_build.is_some_and(|build| build.succeeded);
        if is_built && call.succeeded() && differs_only_in_devices && !now.devices.is_null() {
            return Err(Skip::Done);
        }
        if let Some(unit) = self.programs.from_recipe.get(&program).and_then(|recipe| recipe.units.first()) {
            call.set(Param::options, Value::of_bytes(&unit.options[..]));
            call.facts_mut().includes = unit.includes.clone().filter(|includes| !includes.files.is_empty());
        }
        if let Some(includes) = call.facts.as_mut().and_then(|facts| facts.includes.as_mut()) {
            for number in 1..=includes.files.len() {
                if let Some(text) = includes.flat_name(number as u32).and_then(|name| self.edit_of(program, &name)) {
                    includes.files[number - 1].text = text;
                }
            }
        }
        let given = call.get(Param::options).bytes().to_vec();
        let (options, dropped) = self.adapt_options(&given, call.api() == Api::clLinkProgram, step.recorded_status);
        if options != options::parse(&given) {
            call.set(Param::options, Value::of_bytes(options.join(&b' ')));
        }
        for option in dropped {
            let what = match options::vendor_of(&option) {
                Some(_) => "another vendor's build option",
                None => "a build option of a later OpenCL version",
            };
            step.note(format!("{what} is left out: {}", text::line(&option)));
        }
        Ok(())
    }

    /// The options for this driver, and those of other vendors that were dropped. An option that the
    /// recorded driver refused as well stays: it is the bug.
    fn adapt_options(&self, given: &[u8], is_link: bool, recorded_status: Option<i32>) -> (Vec<Vec<u8>>, Vec<Vec<u8>>) {
        let vendor = self.device.profile.text("CL_PLATFORM_VENDOR");
        let is_recorded_driver = self.trace.device().is_some_and(|recorded| recorded.is_same_as(&self.device.profile));
        let may_drop = !self.settings.strict && !is_recorded_driver && recorded_status == Some(CL_SUCCESS);
        let is_foreign = |option: &Vec<u8>| {
            let is_other_vendors = options::vendor_of(option).is_some_and(|owner| !vendor.contains(owner));
            may_drop && (is_other_vendors || options::is_newer_than(option, self.device.profile.version()))
        };
        let (dropped, mut kept): (Vec<_>, Vec<_>) = options::parse(given).into_iter().partition(is_foreign);
        kept.retain(|option| !self.settings.remove_options.iter().any(|removed| removed.as_bytes() == option));
        if !is_link {
            kept.extend(self.settings.add_options.iter().map(|option| option.as_bytes().to_vec()));
        }
        (kept, dropped)
    }

    /// What the driver gets: the trace's include files in place of the recorded machine's folders, and
    /// the flag without which some drivers do not tell a kernel's parameters.
    fn driver_options(&mut self, given: &[u8], includes: &Includes) -> Vec<u8> {
        let mut all = options::parse(given);
        all.retain(|option| !option.starts_with(b"-I"));
        if !includes.files.is_empty() {
            self.programs.include_folders += 1;
            let folder = format!("include{}", self.programs.include_folders);
            if let Err(error) = write_includes(includes, Path::new(&folder)) {
                self.remark(format!("include files could not be unpacked: {error}"));
            }
            all.insert(0, format!("-I {folder}").into());
        }
        [ARGUMENT_INFO, &all.join(&b' '), &[0]].concat()
    }

    /// Builds, compiles or links, and returns what the driver returned.
    ///
    /// # Safety
    /// `marshal` has made the step's words.
    pub unsafe fn build(&mut self, step: &mut Step) -> u64 {
        let api = step.call.api();
        let id = step.call.id(Param::program);
        let includes = step.call.facts().includes.clone().unwrap_or_default();
        let program =
            self.state.program(id).map(|program| (program.made_with, program.context, program.source.clone()));
        let mut options = Vec::new();
        if let Some((Api::clCreateProgramWithSource, context, source)) = &program {
            if !includes.files.is_empty() && step.recorded_status != Some(CL_INVALID_OPERATION) {
                // Its directives could not be redirected when it was created: the build brings the files.
                let redirected = self.create_program(*context, &includes.redirect(0, source));
                self.replace_program(id, redirected);
                step.words[0] = self.handle(id);
            }
            options = self.driver_options(step.call.get(Param::options).bytes(), &includes);
            step.words[OPTIONS_INDEX] = address(options.as_ptr());
        }
        let recipe = self.programs.from_recipe.get(&id).filter(|recipe| recipe.units.len() > 1).cloned();
        let is_plain = recipe.is_none() && !options.is_empty();
        let mut returned = match recipe.zip(program) {
            Some((recipe, (_, context, _))) => self.compile_and_link(step, context, &recipe) as u64,
            // SAFETY: the marshalled arguments, with a live program and terminated options.
            None => unsafe { self.device.functions.call(api, &step.words) },
        };
        // The flag must not be the cause: with it, NVIDIA's compiler fails on a kernel that has no parameters.
        if is_plain && returned != 0 && !step.was_refused() {
            step.words[OPTIONS_INDEX] = address(options[ARGUMENT_INFO.len()..].as_ptr());
            // SAFETY: as above.
            returned = unsafe { self.device.functions.call(api, &step.words) };
        }
        let built = if api == Api::clLinkProgram { returned } else { self.handle(id) };
        if built != 0 {
            // SAFETY: the program that the call was given, or that it has just returned.
            let program = unsafe { self.object(Kind::Program, built) };
            while !step.call.get(Param::callback).is_null() && program.is_building() {
                std::thread::sleep(Duration::from_millis(1));
            }
            step.exit.facts_mut().build_log = program.build_log();
            step.exit.facts_mut().build_log.truncate(MAX_LOG_BYTES);
        }
        returned
    }

    fn create_program(&self, context: Id, source: &[u8]) -> Option<Object<'static>> {
        let text = [source, &[0]].concat();
        let length = source.len();
        let pieces = [text.as_ptr()];
        let words = [self.handle(context), 1, address(&pieces), address(&length)];
        // SAFETY: the program keeps its context alive, and the source has that length.
        unsafe { self.call_for_program(Api::clCreateProgramWithSource, &words) }
    }

    /// `None` where the driver returns no program.
    ///
    /// # Safety
    /// `api` returns a program, and `words` are arguments that it may be given.
    unsafe fn call_for_program(&self, api: Api, words: &[u64]) -> Option<Object<'static>> {
        // SAFETY: the caller vouches for the call, and the driver for its result.
        unsafe {
            match self.device.functions.call(api, words) {
                0 => None,
                program => Some(self.object(Kind::Program, program)),
            }
        }
    }

    /// Puts `new` in the place of a program, with as many references.
    fn replace_program(&mut self, id: Id, new: Option<Object<'static>>) {
        let references = self.state.object(id).map_or(0, |object| object.references);
        if references == 0 {
            return;
        }
        let Some(new) = new else { return };
        let Some(old) = self.live_object(id) else { return };
        self.handles.insert(id, new.handle());
        for _ in 1..references {
            new.retain().ok();
        }
        for _ in 0..references {
            // SAFETY: the program's references, which `new` has taken over.
            unsafe { old.release() };
        }
    }

    /// Makes again a binary that was linked from several sources.
    fn compile_and_link(&mut self, step: &Step, context: Id, recipe: &Recipe) -> i32 {
        let id = step.call.id(Param::program);
        let mut objects = Vec::new();
        for (index, Unit { source, options, includes }) in recipe.units.iter().enumerate() {
            let includes = includes.clone().unwrap_or_default();
            let adapted = self.adapt_options(options, false, step.recorded_status).0.join(&b' ');
            let options = self.driver_options(&adapted, &includes);
            // The program itself was made from the first unit's source.
            let created = if index == 0 {
                self.live_object(id)
            } else {
                self.create_program(context, &includes.redirect(0, &self.prefixed(source)))
            };
            let Some(object) = created else { return CL_BUILD_PROGRAM_FAILURE };
            let words = [object.handle(), 0, 0, address(options.as_ptr())];
            // SAFETY: a new program, for all devices, with terminated options and no headers.
            if unsafe { self.device.functions.try_call(Api::clCompileProgram, &words) }.is_err() {
                // The build log is to come from the unit that failed.
                if index > 0 {
                    self.replace_program(id, created);
                }
                return CL_BUILD_PROGRAM_FAILURE;
            }
            objects.push(object.handle() as usize);
        }
        let options = [&recipe.link_options[..], &[0]].concat();
        let mut status = 0i32;
        let words = [
            self.handle(context),
            0,
            0,
            address(options.as_ptr()),
            objects.len() as u64,
            address(objects.as_ptr()),
            0,
            0,
            out(&mut status),
        ];
        // SAFETY: the objects were just compiled in this context.
        let linked = unsafe { self.call_for_program(Api::clLinkProgram, &words) };
        self.replace_program(id, linked);
        if status == CL_SUCCESS { status } else { CL_BUILD_PROGRAM_FAILURE }
    }
}

fn write_includes(includes: &Includes, folder: &Path) -> std::io::Result<()> {
    std::fs::create_dir(folder)?;
    for (name, text) in includes.flat_files() {
        std::fs::write(folder.join(name), text)?;
    }
    Ok(())
}
