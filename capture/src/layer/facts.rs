//! What the layer finds out beyond a call's arguments: device profiles, kernel signatures, build
//! logs, include files and the sources of binaries.

use cltrace_driver::Object;
use cltrace_proto::cl::*;
use cltrace_proto::schema::Trace;
use cltrace_proto::{Api, Call, Id, Kind, Param, Value};

use super::arguments::{bytes, words};
use super::record::{Detail, Passage};
use super::{includes, lock, recipes};

const MAX_LOG_BYTES: usize = 1 << 20;

impl Passage<'_> {
    pub fn add_entry_facts(&self, call: &mut Call) {
        match self.api {
            Api::clBuildProgram | Api::clCompileProgram => {
                let source = lock(&self.layer.objects).state.program(call.id(Param::program)).map(|p| p.source.clone());
                let found = includes::gather(&source.unwrap_or_default(), call.get(Param::options).bytes());
                for operand in found.unresolved {
                    let text = format!(
                        "`#include {operand}` is made by a macro that cltrace cannot expand; if it was used, the trace lacks that file"
                    );
                    self.layer.remark(text, false);
                }
                if !found.includes.files.is_empty() {
                    call.facts_mut().includes = Some(found.includes);
                }
            }
            Api::clCreateProgramWithBinary => {
                match call.get(Param::binaries).strings().iter().find_map(|binary| recipes::recall(binary)) {
                    Some(recipe) => call.facts_mut().recipe = Some(recipe),
                    // The refusal will be the layer's, so a replay has nothing to try.
                    None if self.layer.settings.from_source => call.set(Param::binaries, Value::OPAQUE),
                    None => {}
                }
            }
            Api::clSetUserEventStatus => {
                lock(&self.layer.objects).unset_user_events.remove(&call.id(Param::event));
            }
            _ => {}
        }
    }

    /// With `--from-source`, fails the call as a driver does with a stale cache, so that the program rebuilds.
    pub fn refuses_binary(&self, call: &Call) -> bool {
        let refuses = self.layer.settings.from_source
            && self.api == Api::clCreateProgramWithBinary
            && call.facts().recipe.is_none();
        if refuses {
            let statuses = self.word(Param::binary_status) as *mut i32;
            let errcode = self.words[self.api.parameters().len() - 1];
            // SAFETY: both are the call's outputs; the layer has supplied the second where the program did not.
            unsafe {
                (errcode as *mut i32).write_unaligned(CL_INVALID_BINARY);
                let count = if statuses.is_null() { 0 } else { call.get(Param::devices).objects().count() };
                (0..count).for_each(|index| statuses.add(index).write_unaligned(CL_INVALID_BINARY));
            }
        }
        refuses
    }

    pub fn add_return_facts(&self, Detail { call, rest, .. }: &mut Detail) {
        let result = Id(call.result);
        let has_built = matches!(
            self.status,
            CL_SUCCESS | CL_BUILD_PROGRAM_FAILURE | CL_COMPILE_PROGRAM_FAILURE | CL_LINK_PROGRAM_FAILURE
        );
        let program = if self.api == Api::clLinkProgram { self.returned } else { self.word(Param::program) };
        if self.api.is_build() && (has_built || self.status == CL_INVALID_BUILD_OPTIONS) && program != 0 {
            let program = self.object(Kind::Program, program);
            // The log of a build that runs on is not there yet, and its callback may have released the program.
            if self.word(Param::callback) == 0
                || (self.api != Api::clLinkProgram && self.still_has(call.id(Param::program)) && !program.is_building())
            {
                rest.facts_mut().build_log = program.build_log();
                rest.facts_mut().build_log.truncate(MAX_LOG_BYTES);
            }
        }
        if self.status != CL_SUCCESS {
            return;
        }
        let listed = |param: Param| {
            let ids: Vec<_> = call.get(param).objects().collect();
            words(self.word(param), ids.len() as u64).unwrap_or_default().into_iter().zip(ids)
        };
        match (self.api, result.kind()) {
            (Api::clGetDeviceIDs, _) => listed(Param::devices)
                .for_each(|(handle, _)| _ = self.profile(self.object(Kind::Device, handle), 0, None)),
            (Api::clCreateKernelsInProgram, _) => {
                rest.facts_mut().kernels = listed(Param::kernels)
                    .map(|(handle, id)| self.object(Kind::Kernel, handle).kernel_info(id))
                    .collect();
            }
            (Api::clCreateKernel, _) => {
                rest.facts_mut().kernels = vec![self.object(Kind::Kernel, self.returned).kernel_info(result)]
            }
            // Only now, since a program whose stale binary is refused builds from source by itself.
            (Api::clCreateProgramWithBinary, _) if call.facts().recipe.is_none() => {
                self.layer.remark(crate::UNKNOWN_SOURCE_REMARK.into(), false);
            }
            (Api::clGetProgramInfo, _) => self.remember_binaries(call.id(Param::program)),
            (Api::clCreateUserEvent, _) => drop(lock(&self.layer.objects).unset_user_events.insert(result)),
            (_, Some(Kind::Context)) => {
                let context = self.object(Kind::Context, self.returned);
                let devices = context.related(CL_CONTEXT_DEVICES).into_iter();
                rest.facts_mut().devices = devices.map(|device| self.profile(device, 1, Some(context)).0).collect();
            }
            (_, Some(Kind::Queue)) => _ = self.profile(self.object(Kind::Device, self.word(Param::device)), 2, None),
            (_, Some(Kind::Allocation)) => rest.facts_mut().address = self.returned,
            (_, Some(Kind::Mem)) if !call.get(Param::format).is_null() => {
                rest.facts_mut().pixel_size =
                    self.object(Kind::Mem, self.returned).number(CL_IMAGE_ELEMENT_SIZE).unwrap_or(0) as u32;
            }
            _ => {}
        }
    }

    fn still_has(&self, id: Id) -> bool {
        lock(&self.layer.objects).state.is_alive(id)
    }

    /// Records the device's profile, again each time that the program makes more use of it.
    fn profile(&self, device: Object<'_>, usage: u32, context: Option<Object<'_>>) -> Id {
        let (id, known) = {
            let mut objects = lock(&self.layer.objects);
            let id = objects.meet(Kind::Device, device.handle());
            (id, objects.profiles.get(&id).map(|known| (known.usage < usage).then(|| known.clone())))
        };
        let mut profile = match known {
            Some(None) => return id,
            Some(Some(known)) if context.is_none() => known,
            _ => device.profile(self.driver.name(), context),
        };
        (profile.id, profile.usage) = (id.0, usage);
        let mut objects = lock(&self.layer.objects);
        // A program that splits devices in a loop must not fill the trace with profiles.
        if objects.profiles.len() < 64 || objects.profiles.contains_key(&id) {
            objects.profiles.insert(id, profile.clone());
            self.layer.spool.meta(&Trace { devices: vec![profile], ..Trace::default() });
        }
        id
    }

    /// The program may cache these binaries, and load them in a later run.
    fn remember_binaries(&self, program: Id) {
        let Some(recipe) = recipes::of_program(&lock(&self.layer.objects).state, program) else { return };
        let sizes = self.object(Kind::Program, self.word(Param::program)).sizes(CL_PROGRAM_BINARY_SIZES);
        let count = (sizes.len() as u64).min(self.word(Param::capacity) / size_of::<usize>() as u64);
        for (address, size) in words(self.word(Param::value), count).unwrap_or_default().into_iter().zip(sizes) {
            if let Some(binary) = bytes(address, size).filter(|binary| !binary.is_empty()) {
                recipes::remember(binary, &recipe);
            }
        }
    }
}
