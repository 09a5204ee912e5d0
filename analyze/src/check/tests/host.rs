//! What the specification leaves undefined on the host's side.

use cltrace_proto::cl::*;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::schema::{KernelParameter, Payload};
use cltrace_proto::{Api, Data, Id, Kind, Param, Pointer, Value};

use super::recording::*;

const COPY: &str = "kernel void k(global int *in, global int *out) { out[get_global_id(0)] = in[get_global_id(0)]; }";

fn pointer(object: Id, offset: u64) -> Value {
    Value::of_pointers([Pointer { object, offset }])
}

fn run_on_two(program: &mut Recording, source: &str, first: Id, second: Id) {
    let kernel = program.kernel(source);
    let info = &mut program.last().facts_mut().kernels[0];
    info.parameter_count = 2;
    if source.contains("restrict") {
        let type_qualifier = CL_KERNEL_ARG_TYPE_RESTRICT.into();
        info.parameters = vec![KernelParameter { type_name: "int*".into(), type_qualifier, ..Default::default() }; 2];
    }
    program.set_argument(kernel, 8, object(first));
    program.set_argument(kernel, 8, object(second));
    program.last().set(Param::index, number(1u64));
    program.launch(kernel, 16);
}

/// Launches a new kernel on a new buffer, and returns the launch's event.
fn start_work(program: &mut Recording) -> Id {
    let buffer = program.buffer(64);
    let kernel = program.kernel_on(INCREMENT, buffer);
    program.launch(kernel, 16);
    program.event()
}

fn flush(program: &mut Recording) {
    program.call(Api::clFlush, [(Param::queue, object(QUEUE))]);
}

fn user_event(program: &mut Recording) -> Id {
    program.create(Kind::Event, Api::clCreateUserEvent, [(Param::context, object(CONTEXT))])
}

/// Returns the number of the call that registers it.
fn set_callback(program: &mut Recording, event: Id) -> u64 {
    program.call(Api::clSetEventCallback, [(Param::event, object(event))]).number
}

/// Runs the callback on thread 1, with one call inside it.
fn call_back(program: &mut Recording, event: Id, registered_by: u64, api: Api, argument: (Param, Value)) {
    let callback =
        program.call(Api::callback, [(Param::registered_by, number(registered_by)), (Param::event, object(event))]);
    callback.thread = 1;
    let parent = callback.number;
    let inner = program.call(api, [argument]);
    inner.thread = 1;
    inner.parent = parent;
}

fn wait_for(program: &mut Recording, event: Id) {
    program.call(Api::clWaitForEvents, [(Param::wait_list, Value::of_objects([event]))]);
}

/// Launches [`INCREMENT`] on new coarse-grained SVM.
fn run_on_svm(program: &mut Recording) -> Id {
    let arguments = [(Param::context, object(CONTEXT)), (Param::size, number(64u64))];
    let allocation = program.create(Kind::Allocation, Api::clSVMAlloc, arguments);
    let fill = [(Param::queue, object(QUEUE)), (Param::pointer, pointer(allocation, 0)), (Param::size, number(64u64))];
    program.call(Api::clEnqueueSVMMemFill, fill);
    let kernel = program.kernel(INCREMENT);
    program
        .call(Api::clSetKernelArgSVMPointer, [(Param::kernel, object(kernel)), (Param::value, pointer(allocation, 0))]);
    program.launch(kernel, 16);
    allocation
}

#[test]
fn threads_may_take_turns_with_a_kernel_but_not_set_it_at_once() {
    let with_overlap = |overlap| {
        let mut program = Recording::on("pocl");
        let buffer = program.buffer(64);
        let kernel = program.kernel_on(INCREMENT, buffer);
        program.last().overlap = overlap;
        program.set_argument(kernel, 8, object(buffer));
        program.last().thread = 1;
        program.check()
    };
    assert_no_fault(with_overlap(0));
    assert_fault(with_overlap(1), "kernel-shared-by-threads", "thread 0 is still in clSetKernelArg");
}

#[test]
fn a_launch_with_another_threads_argument_is_noted() {
    let launched_by = |thread| {
        let mut program = Recording::on("pocl");
        let buffers = [program.buffer(64), program.buffer(64)];
        let kernel = program.kernel_on(INCREMENT, buffers[0]);
        program.set_argument(kernel, 8, object(buffers[1]));
        program.last().thread = 1;
        program.launch(kernel, 16).thread = thread;
        program.check()
    };
    assert!(has_note(launched_by(0), "kernel-shared-by-threads"));
    assert!(!has_note(launched_by(1), "kernel-shared-by-threads"));
}

#[test]
fn a_callback_may_flush_but_not_finish() {
    let calling = |api| {
        let mut program = Recording::on("pocl");
        let event = start_work(&mut program);
        let registered_by = set_callback(&mut program, event);
        call_back(&mut program, event, registered_by, api, (Param::queue, object(QUEUE)));
        program.check()
    };
    assert_no_fault(calling(Api::clFlush));
    assert_fault(calling(Api::clFinish), "blocking-in-callback", "clFinish");
}

#[test]
fn a_wait_for_a_callback_needs_a_flush_whenever_the_callback_runs() {
    for runs_before_wait in [false, true] {
        let mut program = Recording::on("pocl");
        let done = user_event(&mut program);
        let event = start_work(&mut program);
        let registered_by = set_callback(&mut program, event);
        if !runs_before_wait {
            wait_for(&mut program, done);
        }
        call_back(&mut program, event, registered_by, Api::clSetUserEventStatus, (Param::event, object(done)));
        if runs_before_wait {
            wait_for(&mut program, done);
        }
        flush(&mut program);
        assert_fault(program.check(), "queue-not-flushed", "which the callback of clEnqueueNDRangeKernel");

        program.last().thread = 2;
        assert_no_fault(program.check());
    }
}

#[test]
fn the_event_of_another_queue_needs_a_flush_of_that_queue() {
    let with_flush = |flushes: bool| {
        let mut program = Recording::on("pocl");
        let other_queue = program.queue(0);
        let event = start_work(&mut program);
        let marker = [(Param::queue, object(other_queue)), (Param::wait_list, Value::of_objects([event]))];
        program.call(Api::clEnqueueMarkerWithWaitList, marker);
        if flushes {
            flush(&mut program);
        }
        program.call(Api::clFinish, [(Param::queue, object(other_queue))]);
        program.check()
    };
    assert!(has_note(with_flush(false), "queue-not-flushed"));
    assert!(!has_note(with_flush(true), "queue-not-flushed"));
}

#[test]
fn polling_to_the_end_needs_a_flush() {
    let ending_with = |last: i32| {
        let mut program = Recording::on("pocl");
        let event = start_work(&mut program);
        for status in [CL_QUEUED, CL_RUNNING, last] {
            let arguments = [
                (Param::event, object(event)),
                (Param::name, number(CL_EVENT_COMMAND_EXECUTION_STATUS)),
                (Param::value, Value::of_bytes(status.to_le_bytes())),
            ];
            program.call(Api::clGetEventInfo, arguments);
        }
        wait_for(&mut program, event);
        program.check()
    };
    assert!(has_note(ending_with(CL_COMPLETE), "queue-not-flushed"));
    assert!(!has_note(ending_with(CL_RUNNING), "queue-not-flushed"));
}

#[test]
fn a_release_is_to_come_after_the_user_event_is_set() {
    let with_status = |is_set: bool| {
        let mut program = Recording::on("pocl");
        let buffer = program.buffer(64);
        let gate = user_event(&mut program);
        start_work(&mut program);
        program.last().set(Param::wait_list, Value::of_objects([gate]));
        if is_set {
            program.call(Api::clSetUserEventStatus, [(Param::event, object(gate))]);
        }
        program.call(Api::clReleaseMemObject, [(Param::mem, object(buffer))]);
        program.check()
    };
    assert!(has_note(with_status(false), "released-before-user-event"));
    assert!(!has_note(with_status(true), "released-before-user-event"));
}

#[test]
fn mappings_for_writing_may_touch_but_not_overlap() {
    let mut program = Recording::on("pocl");
    let buffer = program.buffer(64);
    program.map(buffer, 32, CL_MAP_WRITE);
    program.map(buffer, 32, CL_MAP_WRITE);
    assert_fault(program.check(), "mappings-overlap", "where call 4 still has it");
    program.last().set(Param::offset, number(32u64));
    assert_no_fault(program.check());
}

#[test]
fn only_a_mapping_can_be_unmapped() {
    let mut program = Recording::on("pocl");
    let buffer = program.buffer(64);
    program.map(buffer, 64, CL_MAP_READ);
    let mapping = pointer(Id(program.last().result), 0);
    let arguments = [(Param::queue, object(QUEUE)), (Param::mem, object(buffer)), (Param::mapping, mapping)];
    program.call(Api::clEnqueueUnmapMemObject, arguments);
    assert_no_fault(program.check());
    program.last().set(Param::mapping, pointer(Id::NULL, 0));
    assert_fault(program.check(), "pointer-invalid", "no open mapping of buffer 3");
}

#[test]
fn svm_is_freed_by_its_start_and_after_a_wait() {
    let freed = |api, offset| {
        let mut program = Recording::on("pocl");
        let allocation = run_on_svm(&mut program);
        program.call(api, [(Param::queue, object(QUEUE))]);
        program
            .call(Api::clSVMFree, [(Param::context, object(CONTEXT)), (Param::pointer, pointer(allocation, offset))]);
        program.check()
    };
    assert_no_fault(freed(Api::clFinish, 0));
    assert_fault(freed(Api::clFlush, 0), "freed-while-in-use", "clEnqueueNDRangeKernel");
    assert_fault(freed(Api::clFinish, 4), "pointer-invalid", "the start of no allocation");
}

#[test]
fn coarse_svm_needs_a_map_for_stores_and_for_results() {
    let mut program = Recording::on("pocl");
    let allocation = run_on_svm(&mut program);
    assert_no_fault(program.check());
    assert!(has_note(program.check(), "svm-not-mapped"));

    program.last().data.push(Data::new(DataKind::Store, allocation, 0, Payload { size: 64, ..Payload::default() }));
    assert_fault(program.check(), "svm-not-mapped", "without mapping it");

    program.last().data.clear();
    let map =
        [(Param::queue, object(QUEUE)), (Param::flags, number(CL_MAP_READ)), (Param::pointer, pointer(allocation, 0))];
    program.call(Api::clEnqueueSVMMap, map);
    assert!(!has_note(program.check(), "svm-not-mapped"));
}

#[test]
fn one_image_may_be_read_twice_but_not_read_and_written() {
    let passed_as = |access: &str| {
        let mut program = Recording::on("pocl");
        let arguments = [
            (Param::context, object(CONTEXT)),
            (Param::format, Value::of_numbers([CL_RGBA.into(), CL_FLOAT.into()])),
            (Param::width, number(4u64)),
            (Param::height, number(4u64)),
        ];
        let image = program.create(Kind::Mem, Api::clCreateImage2D, arguments);
        run_on_two(
            &mut program,
            &format!("kernel void k(read_only image2d_t a, {access} image2d_t b) {{}}"),
            image,
            image,
        );
        program.check()
    };
    assert_no_fault(passed_as("read_only"));
    assert_fault(passed_as("write_only"), "image-read-and-written", "as both argument 0");
}

#[test]
fn restrict_pointers_may_share_a_buffer_but_not_an_element() {
    let in_place = |source: &str| {
        let mut program = Recording::on("pocl");
        let buffer = program.buffer(128);
        run_on_two(&mut program, source, buffer, buffer);
        program.check()
    };
    let restricted = COPY.replace('*', "*restrict ");
    assert_no_fault(in_place(COPY));
    assert_no_fault(in_place(&restricted.replace("out[", "out[16 + ")));
    assert_fault(in_place(&restricted), "aliased-arguments", "`restrict` promises");
}

#[test]
fn a_kernel_may_not_write_a_sub_buffer_where_it_reads_the_parent() {
    let at_origin = |origin: u64| {
        let mut program = Recording::on("pocl");
        let whole = program.buffer(2048);
        let arguments = [(Param::mem, object(whole)), (Param::region, Value::of_numbers([origin, 64]))];
        let part = program.create(Kind::Mem, Api::clCreateSubBuffer, arguments);
        run_on_two(&mut program, COPY, whole, part);
        program.check()
    };
    assert_no_fault(at_origin(1024));
    assert_fault(at_origin(0), "aliased-arguments", "share memory");
}

#[test]
fn buffers_on_host_memory_may_be_neighbours_but_not_overlap() {
    let apart = |distance: u64| {
        let mut program = Recording::on("pocl");
        let first = program.buffer_with(CL_MEM_USE_HOST_PTR, 64);
        program.last().facts_mut().host_address = 4096;
        let second = program.buffer_with(CL_MEM_USE_HOST_PTR, 64);
        program.last().facts_mut().host_address = 4096 + distance;
        run_on_two(&mut program, COPY, first, second);
        program.check()
    };
    assert_no_fault(apart(64));
    assert_fault(apart(60), "aliased-arguments", "overlapping host memory");
}

#[test]
fn a_buffer_that_holds_no_whole_number_of_structs_is_noted() {
    let of_size = |bytes: u64| {
        let mut program = Recording::on("pocl");
        let buffer = program.buffer(bytes);
        let source = "typedef struct { int a, b, c; } S; kernel void k(global S *v) { v[get_global_id(0)].a = 1; }";
        let kernel = program.kernel_on(source, buffer);
        program.launch(kernel, 16);
        program.check()
    };
    assert!(has_note(of_size(16 * 16), "struct-size-differs"));
    assert!(!has_note(of_size(16 * 12), "struct-size-differs"));
    assert!(!has_note(of_size(20 * 12), "struct-size-differs"));
}

#[test]
fn objects_that_are_dropped_one_by_one_are_a_growing_leak_and_a_pool_is_not() {
    let mut program = Recording::on("pocl");
    let buffers: Vec<_> = (0..200).map(|_| program.buffer(64)).collect();
    assert!(has_note(program.check(), "growing-leak"));
    for buffer in buffers {
        program.transfer(Api::clEnqueueReadBuffer, buffer, 64);
    }
    assert!(!has_note(program.check(), "growing-leak"));
}
