//! The tracker, on calls that are made up here.

use super::*;
use crate::rect::Rect;
use crate::schema::{KernelInfo, KernelParameter};
use crate::transfer::{Direction, Transfer};
use crate::{Pointer, Value};

const CONTEXT: Id = Id::new(Kind::Context, 1);
const QUEUE: Id = Id::new(Kind::Queue, 1);
const PROGRAM: Id = Id::new(Kind::Program, 1);
const KERNEL: Id = Id::new(Kind::Kernel, 1);
const BUFFER: Id = Id::new(Kind::Mem, 1);
const SECOND_MEM: Id = Id::new(Kind::Mem, 2);
const ALLOCATION: Id = Id::new(Kind::Allocation, 1);
const MAPPING: Id = Id::new(Kind::Mapping, 1);
const COMMANDS: Id = Id::new(Kind::CommandBuffer, 1);

type Given = (Param, Value);

fn object(param: Param, id: Id) -> Given {
    (param, Value::of_object(id))
}

fn number(param: Param, number: u64) -> Given {
    (param, Value::of_number(number))
}

fn numbers(param: Param, numbers: &[u64]) -> Given {
    (param, Value::of_numbers(numbers))
}

fn pointer(param: Param, object: Id, offset: u64) -> Given {
    (param, Value::of_pointers([Pointer { object, offset }]))
}

impl State {
    /// A context with a queue and a buffer of 1024 bytes, which kernels and the host may both change.
    fn with_buffer() -> Self {
        let mut state = Self::default();
        state.create(CONTEXT, Api::clCreateContext, []);
        state.create(QUEUE, Api::clCreateCommandQueue, [object(Param::context, CONTEXT)]);
        let arguments =
            [object(Param::context, CONTEXT), number(Param::flags, CL_MEM_READ_WRITE), number(Param::size, 1024)];
        state.create(BUFFER, Api::clCreateBuffer, arguments);
        state
    }

    fn create<const N: usize>(&mut self, id: Id, api: Api, arguments: [Given; N]) {
        self.apply(&Call { result: id.0, ..Call::with(api, arguments) });
    }

    fn run<const N: usize>(&mut self, api: Api, arguments: [Given; N]) {
        self.apply(&Call::with(api, arguments));
    }

    /// Bytes 256 to 384 of the buffer.
    fn create_sub_buffer(&mut self, flags: u64) {
        let arguments = [object(Param::mem, BUFFER), number(Param::flags, flags), numbers(Param::region, &[256, 128])];
        self.create(SECOND_MEM, Api::clCreateSubBuffer, arguments);
    }

    /// Its first parameter is `__constant`, and its second `__global`.
    fn create_kernel(&mut self) {
        self.create(PROGRAM, Api::clCreateProgramWithSource, [object(Param::context, CONTEXT)]);
        let spaces = [CL_KERNEL_ARG_ADDRESS_CONSTANT, CL_KERNEL_ARG_ADDRESS_GLOBAL];
        let parameters = spaces.map(|address_qualifier| KernelParameter { address_qualifier, ..Default::default() });
        let mut call = Call::with(Api::clCreateKernel, [object(Param::program, PROGRAM)]);
        call.result = KERNEL.0;
        call.facts_mut().kernels.push(KernelInfo {
            kernel: KERNEL.0,
            parameters: parameters.into(),
            ..Default::default()
        });
        self.apply(&call);
    }

    fn pass(&mut self, index: u64, mem: Id) {
        self.run(
            Api::clSetKernelArg,
            [object(Param::kernel, KERNEL), number(Param::index, index), object(Param::value, mem)],
        );
    }

    /// Each access as its root, its range, and whether it writes.
    fn touched<const N: usize>(&self, api: Api, arguments: [Given; N]) -> Vec<(Id, std::ops::Range<u64>, bool)> {
        let accesses = self.accesses(&Call::with(api, arguments));
        accesses.into_iter().map(|access| (access.root, access.range, access.writes)).collect()
    }
}

#[test]
fn an_object_lives_until_its_last_release() {
    let mut state = State::with_buffer();
    assert_eq!(state.describe(BUFFER), "buffer 1");
    state.run(Api::clRetainMemObject, [object(Param::mem, BUFFER)]);
    state.run(Api::clReleaseMemObject, [object(Param::mem, BUFFER)]);
    assert!(state.is_alive(BUFFER));

    state.apply(&Call { number: 9, ..Call::with(Api::clReleaseMemObject, [object(Param::mem, BUFFER)]) });
    assert!(!state.is_alive(BUFFER));
    assert_eq!(state.object(BUFFER).unwrap().released_by, Some(9));

    state.run(Api::clRetainMemObject, [object(Param::mem, BUFFER)]);
    assert!(!state.is_alive(BUFFER), "a retain does not revive it");
}

#[test]
fn a_call_that_failed_or_never_returned_changes_nothing() {
    let mut state = State::with_buffer();
    for status in [Some(CL_INVALID_VALUE), None] {
        state.apply(&Call { status, ..Call::with(Api::clReleaseMemObject, [object(Param::mem, BUFFER)]) });
        assert_eq!(state.object(BUFFER).unwrap().references, 1);
    }
}

#[test]
fn a_failed_build_is_remembered() {
    let mut state = State::with_buffer();
    state.create_kernel();
    let build =
        Call::with(Api::clBuildProgram, [object(Param::program, PROGRAM), (Param::options, Value::of_bytes("-w"))]);
    state.apply(&Call { status: Some(CL_BUILD_PROGRAM_FAILURE), ..build });
    let build = state.program(PROGRAM).unwrap().build.as_ref().unwrap();
    assert!(!build.succeeded);
    assert_eq!(build.options, b"-w");
}

#[test]
fn an_event_keeps_its_queue_alive_and_the_queue_its_context() {
    let mut state = State::with_buffer();
    let event = Id::new(Kind::Event, 1);
    state.run(Api::clEnqueueMarker, [object(Param::queue, QUEUE), object(Param::event, event)]);
    state.run(Api::clReleaseMemObject, [object(Param::mem, BUFFER)]);
    state.run(Api::clReleaseCommandQueue, [object(Param::queue, QUEUE)]);
    state.run(Api::clReleaseContext, [object(Param::context, CONTEXT)]);
    assert!(state.is_alive(QUEUE) && state.is_alive(CONTEXT));

    state.run(Api::clReleaseEvent, [object(Param::event, event)]);
    assert!(!state.is_alive(QUEUE) && !state.is_alive(CONTEXT));
}

#[test]
fn dead_events_are_forgotten_without_pushing_other_objects_out() {
    let mut state = State::with_buffer();
    state.run(Api::clReleaseMemObject, [object(Param::mem, BUFFER)]);
    for index in 1..=REMEMBERED_DEAD as u64 + 1 {
        let event = Id::new(Kind::Event, index);
        state.create(event, Api::clCreateUserEvent, [object(Param::context, CONTEXT)]);
        state.run(Api::clReleaseEvent, [object(Param::event, event)]);
    }
    assert!(state.object(Id::new(Kind::Event, 1)).is_none());
    assert!(state.object(Id::new(Kind::Event, 2)).is_some());
    assert!(state.object(BUFFER).is_some());
}

#[test]
fn a_sub_buffer_is_part_of_its_parent() {
    let mut state = State::with_buffer();
    state.create_sub_buffer(0);
    assert_eq!(state.mem(SECOND_MEM).unwrap().flags, CL_MEM_READ_WRITE);
    let write = [object(Param::mem, SECOND_MEM), number(Param::offset, 8), number(Param::size, 16)];
    assert_eq!(state.touched(Api::clEnqueueWriteBuffer, write), [(BUFFER, 264..280, true)]);

    state.run(Api::clReleaseMemObject, [object(Param::mem, BUFFER)]);
    assert!(state.is_alive(BUFFER));
    state.run(Api::clReleaseMemObject, [object(Param::mem, SECOND_MEM)]);
    assert!(!state.is_alive(BUFFER));
}

#[test]
fn the_access_flags_of_a_sub_buffer_replace_its_parents() {
    let mut state = State::with_buffer();
    state.create_sub_buffer(CL_MEM_READ_ONLY);
    assert_eq!(state.mem(SECOND_MEM).unwrap().flags, CL_MEM_READ_ONLY);
}

#[test]
fn a_mapping_for_writing_writes_when_it_is_unmapped() {
    let mut state = State::with_buffer();
    let map = [
        object(Param::mem, BUFFER),
        number(Param::flags, CL_MAP_WRITE),
        number(Param::offset, 64),
        number(Param::size, 32),
    ];
    assert_eq!(state.touched(Api::clEnqueueMapBuffer, map.clone()), []);
    state.create(MAPPING, Api::clEnqueueMapBuffer, map);
    assert_eq!(state.mem(BUFFER).unwrap().mappings, [MAPPING]);

    let unmap = [object(Param::mem, BUFFER), pointer(Param::mapping, MAPPING, 0)];
    assert_eq!(state.touched(Api::clEnqueueUnmapMemObject, unmap.clone()), [(BUFFER, 64..96, true)]);
    state.run(Api::clEnqueueUnmapMemObject, unmap);
    assert!(state.mem(BUFFER).unwrap().mappings.is_empty());
    assert!(!state.is_alive(MAPPING));
}

#[test]
fn a_launch_writes_only_what_its_declarations_allow() {
    let mut state = State::with_buffer();
    state.create_sub_buffer(0);
    state.create_kernel();
    state.pass(0, SECOND_MEM);
    state.pass(1, BUFFER);
    let touched = state.touched(Api::clEnqueueNDRangeKernel, [object(Param::kernel, KERNEL)]);
    assert_eq!(touched, [(BUFFER, 256..384, false), (BUFFER, 0..1024, true)]);
}

#[test]
fn a_clone_keeps_the_arguments_that_were_set_before_it() {
    let mut state = State::with_buffer();
    state.create_kernel();
    state.pass(1, BUFFER);
    let clone = Id::new(Kind::Kernel, 2);
    state.create(clone, Api::clCloneKernel, [object(Param::kernel, KERNEL)]);
    state.pass(0, BUFFER);
    state.pass(MAX_KERNEL_ARGUMENTS, BUFFER);
    let set = |id| state.kernel(id).unwrap().set_arguments().map(|(index, _)| index).collect::<Vec<_>>();
    assert_eq!(set(KERNEL), [0, 1]);
    assert_eq!(set(clone), [1]);
}

#[test]
fn a_command_buffer_keeps_the_arguments_that_it_was_recorded_with() {
    let mut state = State::with_buffer();
    state.create_kernel();
    state.pass(1, BUFFER);
    state.create(COMMANDS, Api::clCreateCommandBufferKHR, [(Param::queues, Value::of_objects([QUEUE]))]);
    let record = [object(Param::commands, COMMANDS), object(Param::kernel, KERNEL)];
    assert_eq!(state.touched(Api::clCommandNDRangeKernelKHR, record.clone()), []);
    state.run(Api::clCommandNDRangeKernelKHR, record);
    state.pass(1, Id::NULL);
    state.run(Api::clReleaseMemObject, [object(Param::mem, BUFFER)]);

    assert!(state.is_alive(BUFFER));
    let touched = state.touched(Api::clEnqueueCommandBufferKHR, [object(Param::commands, COMMANDS)]);
    assert_eq!(touched, [(BUFFER, 0..1024, true)]);
    state.run(Api::clReleaseCommandBufferKHR, [object(Param::commands, COMMANDS)]);
    assert!(!state.is_alive(BUFFER));
}

#[test]
fn a_copy_to_an_image_reads_packed_pixels() {
    let mut state = State::with_buffer();
    let format = numbers(Param::format, &[CL_RGBA.into(), CL_UNORM_INT8.into()]);
    state.create(SECOND_MEM, Api::clCreateImage2D, [format, number(Param::width, 8), number(Param::height, 8)]);
    let copy = [
        object(Param::source, BUFFER),
        object(Param::destination, SECOND_MEM),
        number(Param::source_offset, 100),
        numbers(Param::destination_origin, &[1, 1, 0]),
        numbers(Param::region, &[2, 2, 1]),
    ];
    let touched = state.touched(Api::clEnqueueCopyBufferToImage, copy);
    assert_eq!(touched, [(BUFFER, 100..116, false), (SECOND_MEM, 36..76, true)]);
}

#[test]
fn a_copy_from_the_host_touches_only_the_allocation() {
    let mut state = State::with_buffer();
    state.create(ALLOCATION, Api::clSVMAlloc, [object(Param::context, CONTEXT), number(Param::size, 64)]);
    let copy =
        [pointer(Param::destination, ALLOCATION, 16), pointer(Param::source, Id::NULL, 0), number(Param::size, 8)];
    assert_eq!(state.touched(Api::clEnqueueSVMMemcpy, copy), [(ALLOCATION, 16..24, true)]);
    state.run(Api::clSVMFree, [object(Param::context, CONTEXT), pointer(Param::pointer, ALLOCATION, 0)]);
    assert!(!state.is_alive(ALLOCATION) && state.is_alive(CONTEXT));
}

#[test]
fn the_host_side_of_a_rectangular_read_has_its_own_pitch() {
    let state = State::with_buffer();
    let arguments = [
        object(Param::mem, BUFFER),
        numbers(Param::host_origin, &[2, 1, 0]),
        numbers(Param::region, &[4, 2, 1]),
        number(Param::buffer_row_pitch, 64),
        number(Param::host_row_pitch, 10),
        pointer(Param::host, Id::NULL, 0),
    ];
    let read = Call::with(Api::clEnqueueReadBufferRect, arguments);
    assert_eq!(Transfer::of_call(&read, Direction::FromHost, &state), None);
    let transfer = Transfer::of_call(&read, Direction::ToHost, &state).unwrap();
    assert_eq!(transfer.param, Param::host);
    assert_eq!(transfer.rect.unwrap().ranges().collect::<Vec<_>>(), [12..16, 22..26]);
}

#[test]
fn a_new_buffer_is_a_transfer_only_with_a_host_pointer() {
    let state = State::default();
    let mut create = Call::with(Api::clCreateBuffer, [number(Param::size, 48)]);
    assert_eq!(Transfer::of_call(&create, Direction::FromHost, &state), None);
    create.set(Param::host, Value::of_pointers([Pointer::default()]));
    assert_eq!(Transfer::of_call(&create, Direction::FromHost, &state).unwrap().rect, Some(Rect::linear(0, 48)));
}
