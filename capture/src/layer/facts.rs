//! What the layer finds out beyond a call's arguments: device profiles, kernel signatures, build
//! logs, include files and the sources of binaries.

use cltrace_driver::Object;
use cltrace_proto::cl::*;
use cltrace_proto::schema::Trace;
use cltrace_proto::{Api, Call, Id, Kind, Param, Value};

use super::arguments::{bytes, words};
use super::record::{DecodedCall, InterceptedCall};
use super::{includes, lock, recipes};

const MAX_LOG_BYTES: usize = 1 << 20;

/// A program that splits devices in a loop must not fill the trace with profiles.
const MAX_PROFILES: usize = 64;

/// How much use the program has made of a device. A profile holds this as a number.
#[derive(Clone, Copy)]
enum Usage {
    Listed = 0,
    InContext = 1,
    HasQueue = 2,
}

impl InterceptedCall<'_> {
    pub fn add_entry_facts(&self, call: &mut Call) {
        match self.api {
            Api::clBuildProgram | Api::clCompileProgram => self.add_includes(call),
            Api::clCreateProgramWithBinary => self.add_recipe(call),
            // Its flags may come as a property too.
            Api::clCreateBufferWithPropertiesINTEL => {
                let listed = call.get(Param::properties).property(CL_MEM_FLAGS.into()).unwrap_or(0);
                call.set(Param::flags, Value::of_number(call.int(Param::flags) | listed));
            }
            Api::clSetUserEventStatus => {
                lock(&self.layer.objects).unset_user_events.remove(&call.id(Param::event));
            }
            _ => {}
        }
    }

    fn add_includes(&self, call: &mut Call) {
        let program = call.id(Param::program);
        let source = lock(&self.layer.objects).state.program(program).map(|program| program.source.clone());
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

    fn add_recipe(&self, call: &mut Call) {
        let recipe = call.get(Param::binaries).strings().iter().find_map(|binary| recipes::recall(binary));
        if recipe.is_some() {
            call.facts_mut().recipe = recipe;
        } else if self.layer.settings.from_source {
            // The layer will refuse the binary, so a replay has nothing to try.
            call.set(Param::binaries, Value::OPAQUE);
        }
    }

    /// With `--from-source`, fails the call as a driver does with a stale cache, so that the program builds
    /// from source. Returns whether it has done so.
    pub fn refuse_unknown_binary(&self, call: &Call) -> bool {
        let loads_binary = self.api == Api::clCreateProgramWithBinary;
        if !self.layer.settings.from_source || !loads_binary || call.facts().recipe.is_some() {
            return false;
        }
        let errcode = self.driver_words[self.api.parameters().len() - 1] as *mut i32;
        // SAFETY: this is the call's place for its status. The layer has supplied one where the program did not.
        unsafe { errcode.write_unaligned(CL_INVALID_BINARY) };
        let statuses = self.word(Param::binary_status) as *mut i32;
        if !statuses.is_null() {
            for index in 0..call.get(Param::devices).objects().count() {
                // SAFETY: the program passed room for one status for each device.
                unsafe { statuses.add(index).write_unaligned(CL_INVALID_BINARY) };
            }
        }
        true
    }

    pub fn add_return_facts(&self, DecodedCall { call, rest, .. }: &mut DecodedCall) {
        if self.api.is_build() {
            self.add_build_log(call, rest);
        }
        if self.status != CL_SUCCESS {
            return;
        }
        let result = Id(call.result);
        let is_buffer = matches!(
            self.api,
            Api::clCreateBuffer | Api::clCreateBufferWithProperties | Api::clCreateBufferWithPropertiesINTEL
        );
        if is_buffer && call.int(Param::flags) & CL_MEM_USE_HOST_PTR != 0 {
            rest.facts_mut().host_address = self.word(Param::host);
        }
        match (self.api, result.kind()) {
            (Api::clGetDeviceIDs, _) => {
                for (device, _) in self.listed_objects(call, Param::devices, Kind::Device) {
                    self.record_profile(device, Usage::Listed, None);
                }
            }
            (Api::clCreateKernelsInProgram, _) => {
                let kernels = self.listed_objects(call, Param::kernels, Kind::Kernel);
                rest.facts_mut().kernels = kernels.into_iter().map(|(kernel, id)| kernel.kernel_info(id)).collect();
            }
            (Api::clCreateKernel, _) => {
                rest.facts_mut().kernels = vec![self.returned_object(Kind::Kernel).kernel_info(result)];
            }
            // Not at the call's entry, since a program whose stale binary is refused builds from source by itself.
            (Api::clCreateProgramWithBinary, _) if call.facts().recipe.is_none() => {
                self.layer.remark(crate::UNKNOWN_SOURCE_REMARK.into(), false);
            }
            (Api::clGetProgramInfo, _) => self.remember_binaries(call.id(Param::program)),
            (Api::clCreateUserEvent, _) => {
                lock(&self.layer.objects).unset_user_events.insert(result);
            }
            (_, Some(Kind::Context)) => {
                let context = self.returned_object(Kind::Context);
                for device in context.related(CL_CONTEXT_DEVICES) {
                    let id = self.record_profile(device, Usage::InContext, Some(context));
                    rest.facts_mut().devices.push(id.0);
                }
            }
            (_, Some(Kind::Queue)) => {
                self.record_profile(self.argument_object(Kind::Device, Param::device), Usage::HasQueue, None);
            }
            (_, Some(Kind::Allocation)) => rest.facts_mut().address = self.returned,
            (_, Some(Kind::Mem)) if call.asks_for_device_address() => {
                if let Some(address) = self.returned_object(Kind::Mem).device_address() {
                    rest.facts_mut().address = address;
                    lock(&self.layer.objects).device_addresses.insert(address, (result, call.int(Param::size)));
                }
            }
            (_, Some(Kind::Mem)) if !call.get(Param::format).is_null() => {
                let pixel_size = self.returned_object(Kind::Mem).number(CL_IMAGE_ELEMENT_SIZE);
                rest.facts_mut().pixel_size = pixel_size.unwrap_or(0) as u32;
            }
            _ => {}
        }
    }

    fn add_build_log(&self, call: &Call, rest: &mut Call) {
        let has_log = matches!(
            self.status,
            CL_SUCCESS
                | CL_BUILD_PROGRAM_FAILURE
                | CL_COMPILE_PROGRAM_FAILURE
                | CL_LINK_PROGRAM_FAILURE
                | CL_INVALID_BUILD_OPTIONS
        );
        let is_link = self.api == Api::clLinkProgram;
        let program = if is_link {
            self.returned_object(Kind::Program)
        } else {
            self.argument_object(Kind::Program, Param::program)
        };
        if !has_log || program.handle() == 0 {
            return;
        }
        if self.word(Param::callback) != 0 {
            // The callback may have released the program, and a build that runs on has no log yet.
            let is_alive = !is_link && lock(&self.layer.objects).state.is_alive(call.id(Param::program));
            if !is_alive || program.is_building() {
                return;
            }
        }
        let mut log = program.build_log();
        log.truncate(MAX_LOG_BYTES);
        rest.facts_mut().build_log = log;
    }

    /// The objects that a successful call has written to one of its outputs, each with its id.
    fn listed_objects(&self, call: &Call, param: Param, kind: Kind) -> Vec<(Object<'static>, Id)> {
        let ids: Vec<_> = call.get(param).objects().collect();
        // SAFETY: the driver has just written that many handles there.
        let handles = unsafe { words(self.word(param), ids.len() as u64) }.unwrap_or_default();
        // SAFETY: the program cannot release them before the call returns.
        let objects = handles.into_iter().map(|handle| unsafe { self.functions().object(kind, handle) });
        objects.zip(ids).collect()
    }

    /// Records the device's profile, again each time that the program makes more use of it.
    fn record_profile(&self, device: Object<'_>, usage: Usage, context: Option<Object<'_>>) -> Id {
        let mut objects = lock(&self.layer.objects);
        let id = objects.find_or_create(Kind::Device, device.handle());
        let known = objects.profiles.get(&id);
        if known.is_some_and(|known| known.usage >= usage as u32) {
            return id;
        }
        let known = known.cloned();
        // No lock may be held while the driver is asked.
        drop(objects);

        let mut profile = match known {
            // Only a context can add something to a known profile: the image formats.
            Some(known) if context.is_none() => known,
            _ => device.profile(self.driver.name(), context),
        };
        profile.id = id.0;
        profile.usage = usage as u32;
        let mut objects = lock(&self.layer.objects);
        if objects.profiles.len() < MAX_PROFILES || objects.profiles.contains_key(&id) {
            objects.profiles.insert(id, profile.clone());
            self.layer.spool.meta(&Trace { devices: vec![profile], ..Trace::default() });
        }
        id
    }

    /// The program may cache these binaries, and load them in a later run.
    fn remember_binaries(&self, program: Id) {
        let Some(recipe) = recipes::of_program(&lock(&self.layer.objects).state, program) else { return };
        let sizes = self.argument_object(Kind::Program, Param::program).sizes(CL_PROGRAM_BINARY_SIZES);
        let count = (sizes.len() as u64).min(self.word(Param::capacity) / size_of::<usize>() as u64);
        // SAFETY: the program passed an array of that many addresses.
        let addresses = unsafe { words(self.word(Param::value), count) }.unwrap_or_default();
        for (address, size) in addresses.into_iter().zip(sizes) {
            // SAFETY: the driver has just written a binary of that size there.
            let binary = unsafe { bytes(address, size) }.unwrap_or_default();
            if !binary.is_empty() {
                recipes::remember(binary, &recipe);
            }
        }
    }
}
