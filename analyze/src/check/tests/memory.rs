//! What commands do to memory, and in which order.

use cltrace_proto::cl::*;
use cltrace_proto::schema::Payload;
use cltrace_proto::schema::data::Kind as DataKind;
use cltrace_proto::{Api, Data, Id, Param, Value};

use super::recording::*;

const READER: &str = "kernel void k(global int *v) { printf(\"%d\", v[get_global_id(0)]); }";

/// Launches a new kernel over a buffer of 16 ints.
fn run(program: &mut Recording, source: &str, buffer: Id) {
    let kernel = program.kernel_on(source, buffer);
    program.launch(kernel, 16);
}

#[test]
fn surplus_work_items_write_past_the_end_unless_a_condition_stops_them() {
    let mut program = Recording::on("pocl");
    let buffer = program.buffer(60);
    run(&mut program, "kernel void k(global int *v) { int i = get_global_id(0); if (i < 15) v[i] = 1; }", buffer);
    assert_no_fault(program.check());
    run(&mut program, INCREMENT, buffer);
    assert_fault(program.check(), "out-of-bounds-write", "hold 15 elements");
}

#[test]
fn a_kernel_may_read_a_read_only_buffer_but_not_write_it() {
    let mut program = Recording::on("pocl");
    let buffer = program.buffer_with(CL_MEM_READ_ONLY, 64);
    program.transfer(Api::clEnqueueWriteBuffer, buffer, 64);
    run(&mut program, READER, buffer);
    assert_no_fault(program.check());
    run(&mut program, INCREMENT, buffer);
    assert_fault(program.check(), "access-against-flags", "CL_MEM_READ_ONLY");
}

#[test]
fn a_kernel_may_read_what_is_mapped_for_reading_but_not_write_it() {
    let mut program = Recording::on("pocl");
    let buffer = program.buffer(64);
    program.map(buffer, 64, CL_MAP_READ);
    run(&mut program, READER, buffer);
    assert_no_fault(program.check());
    run(&mut program, INCREMENT, buffer);
    assert_fault(program.check(), "used-while-mapped", "mapped for reading by call 4");
}

#[test]
fn fresh_memory_must_be_written_before_a_result_depends_on_it() {
    let mut program = Recording::on("pocl");
    let written = program.buffer_with(0, 64);
    program.transfer(Api::clEnqueueWriteBuffer, written, 64);
    run(&mut program, INCREMENT, written);
    program.transfer(Api::clEnqueueReadBuffer, written, 64);
    assert!(!has_note(program.check(), "uninitialised-read"));

    let fresh = program.buffer_with(0, 64);
    run(&mut program, INCREMENT, fresh);
    assert_no_fault(program.check());
    assert!(has_note(program.check(), "uninitialised-read"));

    program.transfer(Api::clEnqueueReadBuffer, fresh, 64);
    assert_fault(program.check(), "uninitialised-read", "kernel `k` reads");
}

#[test]
fn commands_on_two_queues_need_an_event_or_a_wait() {
    let mut program = Recording::on("pocl");
    let other_queue = program.queue(0);
    let buffer = program.buffer(64);
    run(&mut program, INCREMENT, buffer);
    let launched = program.event();
    program.transfer(Api::clEnqueueReadBuffer, buffer, 64).set(Param::queue, object(other_queue));
    assert_fault(program.check(), "unordered-commands", "they are on queue 3 and queue 2");

    program.last().set(Param::wait_list, Value::of_objects([launched]));
    assert_no_fault(program.check());
}

#[test]
fn finishing_a_queue_orders_its_commands_and_flushing_it_does_not() {
    let with_between = |api| {
        let mut program = Recording::on("pocl");
        let other_queue = program.queue(0);
        let buffer = program.buffer(64);
        run(&mut program, INCREMENT, buffer);
        program.call(api, [(Param::queue, object(QUEUE))]);
        program.transfer(Api::clEnqueueReadBuffer, buffer, 64).set(Param::queue, object(other_queue));
        program.check()
    };
    assert_no_fault(with_between(Api::clFinish));
    assert_fault(with_between(Api::clFlush), "unordered-commands", "no event orders them");
}

#[test]
fn the_host_may_change_a_buffers_own_memory_only_if_it_tells_the_driver() {
    let store = |buffer| Data::new(DataKind::Store, buffer, 0, Payload { size: 4, ..Payload::default() });
    let mut program = Recording::on("pocl");
    let buffer = program.buffer_with(CL_MEM_USE_HOST_PTR, 64);
    program.transfer(Api::clEnqueueWriteBuffer, buffer, 64).data.push(store(buffer));
    run(&mut program, INCREMENT, buffer);
    assert_no_fault(program.check());

    program.last().data.push(store(buffer));
    assert_fault(program.check(), "host-pointer-changed", "without mapping it");
}

#[test]
fn results_in_host_memory_are_to_be_mapped_before_the_release() {
    let with_map = |maps: bool| {
        let mut program = Recording::on("pocl");
        let buffer = program.buffer_with(CL_MEM_USE_HOST_PTR, 64);
        run(&mut program, INCREMENT, buffer);
        if maps {
            program.map(buffer, 64, CL_MAP_READ);
        }
        program.call(Api::clReleaseMemObject, [(Param::mem, object(buffer))]);
        program.exit_status = 1;
        program.check()
    };
    assert!(has_note(with_map(false), "host-pointer-not-mapped"));
    assert!(!has_note(with_map(true), "host-pointer-not-mapped"));
}
