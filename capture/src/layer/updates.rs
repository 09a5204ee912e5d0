//! Records what a `clUpdateMutableCommandsKHR` has changed, as one marker for each change.

use cltrace_driver::mutable::{Config, DISPATCH_CONFIG, NewArgument};
use cltrace_proto::{Api, Call, Id, Kind, Param, Value};

use super::arguments::{bytes, numbers, object_argument, words};
use super::lock;
use super::objects::Objects;
use super::record::InterceptedCall;
use super::thread::Thread;

impl InterceptedCall<'_> {
    /// For a call that has succeeded.
    pub fn record_updates(&self, thread: &Thread) {
        let mut objects = lock(&self.layer.objects);
        // SAFETY: the driver has just accepted these arguments, and the call has not returned to the program.
        let markers = unsafe { self.read_updates(&objects) };
        for marker in markers.iter().flatten() {
            objects.state.apply(marker);
        }
        drop(objects);
        let unknown = || {
            let text = "clUpdateMutableCommandsKHR cannot be replayed: it changes more than arguments and sizes";
            self.layer.remark(text.into(), true);
            vec![Call::with(Api::unknownFunction, [(Param::name, Value::of_bytes(self.api.name()))])]
        };
        for marker in markers.unwrap_or_else(unknown) {
            self.layer.spool.leave_with_status(self.layer.enter_marker(thread, marker), 0);
        }
    }

    /// # Safety
    /// The call's arguments are valid.
    unsafe fn read_updates(&self, objects: &Objects) -> Option<Vec<Call>> {
        let commands = objects.id(Kind::CommandBuffer, self.word(Param::commands));
        let count = self.word(Param::count);
        let mut markers = Vec::new();
        // SAFETY: both arrays have that many items, and each of this type points to a config.
        unsafe {
            if count > 0
                && numbers(self.word(Param::types), count, 4)?.iter().any(|&kind| kind != u64::from(DISPATCH_CONFIG))
            {
                return None;
            }
            for address in words(self.word(Param::configs), count).unwrap_or_default() {
                markers.extend(markers_of(&*(address as *const Config), commands, objects)?);
            }
        }
        Some(markers)
    }
}

/// # Safety
/// A driver has just accepted the config.
unsafe fn markers_of(config: &Config, commands: Id, objects: &Objects) -> Option<Vec<Call>> {
    if config.exec_info_count > 0 {
        return None;
    }
    let (launch, kernel) = objects.state.commands(commands)?.mutable(config.command as u64)?;
    let marker = |api: Api, arguments: Vec<(Param, Value)>| {
        let mut call = Call::with(
            api,
            [
                (Param::commands, Value::of_object(commands)),
                (Param::mutable_handle, Value::of_number(config.command as u64)),
            ],
        );
        for (param, value) in arguments {
            call.set(param, value);
        }
        call
    };
    let number = |number: usize| Value::of_number(number as u64);
    let mut markers = Vec::new();
    for position in 0..config.argument_count as usize {
        // SAFETY: the list has that many items, each with a value of its size or NULL.
        let (&NewArgument { index, size, value }, given) = unsafe {
            let argument = &*(config.arguments as *const NewArgument).add(position);
            (argument, bytes(argument.value as u64, argument.size as u64))
        };
        let declared = kernel.as_ref().and_then(|kernel| kernel.parameter(index as usize));
        let value = object_argument(declared, given, value as u64, objects).or(given.map(Value::of_bytes))?;
        let arguments =
            vec![(Param::index, number(index as usize)), (Param::size, number(size)), (Param::value, value)];
        markers.push(marker(Api::updateArgument, arguments));
    }
    for position in 0..config.pointer_count as usize {
        // SAFETY: the list has that many items.
        let &NewArgument { index, value, .. } = unsafe { &*(config.pointers as *const NewArgument).add(position) };
        let pointer = if value == 0 { Value::NULL } else { Value::of_pointers([objects.pointer(value as u64)]) };
        markers.push(marker(Api::updatePointer, vec![(Param::index, number(index as usize)), (Param::value, pointer)]));
    }
    if config.range != [0; 3] {
        let dimensions = launch.int(Param::dimensions).min(3);
        let mut arguments = vec![(Param::dimensions, Value::of_number(dimensions))];
        for (param, address) in
            [Param::global_offset, Param::global_size, Param::local_size].into_iter().zip(config.range)
        {
            // SAFETY: each array that is given has a size for each of the launch's dimensions.
            arguments
                .extend(unsafe { words(address as u64, dimensions) }.map(|sizes| (param, Value::of_numbers(sizes))));
        }
        markers.push(marker(Api::updateRange, arguments));
    }
    Some(markers)
}
