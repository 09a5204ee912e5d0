//! Misuse of objects and arguments, and failed calls.

use cltrace_proto::cl::*;
use cltrace_proto::{Api, Id, Kind, Param, Value};

use super::recording::*;

fn on_context(program: &mut Recording, api: Api) {
    program.call(api, [(Param::context, object(CONTEXT))]);
}

fn search(program: &mut Recording, device_type: u64) {
    program.call(Api::clGetDeviceIDs, [(Param::device_type, number(device_type))]);
}

#[test]
fn a_buffer_is_dead_after_its_last_release() {
    let mut program = Recording::on("pocl");
    let buffer = program.buffer(64);
    program.call(Api::clRetainMemObject, [(Param::mem, object(buffer))]);
    program.call(Api::clReleaseMemObject, [(Param::mem, object(buffer))]);
    program.transfer(Api::clEnqueueReadBuffer, buffer, 64);
    assert_no_fault(program.check());

    program.call(Api::clReleaseMemObject, [(Param::mem, object(buffer))]);
    program.transfer(Api::clEnqueueReadBuffer, buffer, 64);
    assert_fault(program.check(), "use-after-release", "which call 7 released");
}

#[test]
fn a_context_that_its_queue_keeps_alive_is_a_fault_only_where_it_is_refused() {
    let mut program = Recording::on("intel");
    on_context(&mut program, Api::clReleaseContext);
    on_context(&mut program, Api::clRetainContext);
    assert_no_fault(program.check());

    program.fails_with(CL_INVALID_CONTEXT);
    let finding = assert_fault(program.check(), "use-after-release", "context 1, which call 3 released");
    assert!(finding.details[0].starts_with("queue 2 keeps it alive"), "{finding:#?}");
}

#[test]
fn what_follows_from_a_refused_retain_is_folded_under_it() {
    let mut program = Recording::on("intel");
    on_context(&mut program, Api::clReleaseContext);
    on_context(&mut program, Api::clRetainContext);
    program.fails_with(CL_INVALID_CONTEXT);
    program.buffer(64);
    program.fails_with(CL_INVALID_CONTEXT);
    program.transfer(Api::clEnqueueReadBuffer, Id::NULL, 64);
    program.fails_with(CL_INVALID_MEM_OBJECT);
    on_context(&mut program, Api::clReleaseContext);
    let finding = assert_fault(program.check(), "use-after-release", "clRetainContext is given context 1");
    assert_eq!(finding.folded, 3);
}

#[test]
fn a_release_without_a_retain_is_one_too_many() {
    let mut program = Recording::on("pocl");
    on_context(&mut program, Api::clReleaseContext);
    assert_no_fault(program.check());
    on_context(&mut program, Api::clReleaseContext);
    assert_fault(program.check(), "use-after-release", "released again");
}

#[test]
fn a_search_that_finds_no_device_is_at_most_a_note() {
    let mut program = Recording::empty("pocl");
    search(&mut program, CL_DEVICE_TYPE_GPU);
    program.fails_with(CL_DEVICE_NOT_FOUND);
    assert!(!has_note(program.check(), "call-failed"));

    program.exit_status = 1;
    assert_no_fault(program.check());
    assert!(has_note(program.check(), "call-failed"));

    search(&mut program, CL_DEVICE_TYPE_CPU);
    assert_no_fault(program.check());
    assert!(!has_note(program.check(), "call-failed"));
}

#[test]
fn a_search_with_a_wrong_argument_is_a_fault() {
    let mut program = Recording::empty("pocl");
    search(&mut program, 0);
    program.fails_with(CL_INVALID_DEVICE_TYPE);
    program.exit_status = 1;
    assert_fault(program.check(), "call-failed", "CL_INVALID_DEVICE_TYPE");
}

#[test]
fn going_on_without_the_context_that_was_searched_for_is_a_fault() {
    let mut program = Recording::empty("pocl");
    program.call(Api::clCreateContextFromType, [(Param::device_type, number(CL_DEVICE_TYPE_GPU))]);
    program.fails_with(CL_DEVICE_NOT_FOUND);
    program.exit_status = 1;
    assert_no_fault(program.check());

    program.call(Api::clCreateCommandQueue, [(Param::context, Value::NULL)]);
    program.fails_with(CL_INVALID_CONTEXT);
    assert_fault(program.check(), "ignored-error", "goes on to clCreateCommandQueue");
}

#[test]
fn a_failure_is_a_fault_unless_the_program_recovers() {
    let mut program = Recording::on("pocl");
    program.buffer(64);
    program.fails_with(CL_INVALID_HOST_PTR);
    program.exit_status = 1;
    assert_fault(program.check(), "call-failed", "CL_INVALID_HOST_PTR");

    program.buffer(64);
    assert_no_fault(program.check());
}

#[test]
fn an_argument_has_the_size_of_its_type() {
    let mut program = Recording::on("pocl");
    let kernel = program.kernel("kernel void k(float3 v) {}");
    program.set_argument(kernel, 16, Value::of_bytes([0; 16]));
    assert_no_fault(program.check());
    program.set_argument(kernel, 12, Value::of_bytes([0; 12]));
    assert_fault(program.check(), "argument-wrong-size", "takes 16 bytes");
}

#[test]
fn an_argument_must_be_set_if_only_to_null() {
    let mut program = Recording::on("pocl");
    let set = program.kernel_on(INCREMENT, Id::NULL);
    program.launch(set, 1);
    assert_no_fault(program.check());

    let unset = program.kernel(INCREMENT);
    program.launch(unset, 1);
    assert_fault(program.check(), "argument-unset", "`__global int *v`");
}

#[test]
fn an_argument_may_be_released_after_the_launch_but_not_before() {
    let mut program = Recording::on("pocl");
    let buffer = program.buffer(64);
    let kernel = program.kernel_on(INCREMENT, buffer);
    program.launch(kernel, 16);
    let release = program.call(Api::clReleaseMemObject, [(Param::mem, object(buffer))]).number;
    assert_no_fault(program.check());

    program.launch(kernel, 16);
    let finding = assert_fault(program.check(), "use-after-release", "is still argument 0");
    assert_eq!(finding.call, Some(release));
}

#[test]
fn a_transfer_may_end_at_the_last_byte() {
    let mut program = Recording::on("pocl");
    let buffer = program.buffer(64);
    program.transfer(Api::clEnqueueReadBuffer, buffer, 64);
    assert_no_fault(program.check());
    program.last().set(Param::offset, number(1u64));
    assert_fault(program.check(), "out-of-range", "bytes 1 to 65");
}

#[test]
fn the_host_may_write_a_write_only_buffer_but_not_read_it() {
    let mut program = Recording::on("pocl");
    let buffer = program.buffer_with(CL_MEM_HOST_WRITE_ONLY, 64);
    program.transfer(Api::clEnqueueWriteBuffer, buffer, 64);
    assert_no_fault(program.check());
    program.transfer(Api::clEnqueueReadBuffer, buffer, 64);
    assert_fault(program.check(), "access-against-flags", "CL_MEM_HOST_WRITE_ONLY");
}

#[test]
fn a_buffer_belongs_to_its_context() {
    let mut program = Recording::on("pocl");
    let other = program.create(Kind::Context, Api::clCreateContext, [(Param::devices, Value::of_objects([DEVICE]))]);
    let own_buffer = program.buffer(64);
    let other_buffer = program.buffer(64);
    program.last().set(Param::context, object(other));
    program.transfer(Api::clEnqueueReadBuffer, own_buffer, 64);
    assert_no_fault(program.check());
    program.transfer(Api::clEnqueueReadBuffer, other_buffer, 64);
    assert_fault(program.check(), "context-mismatch", "belongs to context 3");
}
