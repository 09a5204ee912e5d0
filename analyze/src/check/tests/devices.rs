//! What one device takes and another does not.

use cltrace_proto::cl::*;
use cltrace_proto::{Api, Id, Kind, Param, Value};

use super::recording::*;

const IDLE: &str = "kernel void k(global int *v) {}";

fn launch_in_groups(program: &mut Recording, kernel: Id, items: u64, group: u64) {
    program.launch(kernel, items).set(Param::local_size, Value::of_numbers([group]));
}

/// A query with an answer.
fn ask(program: &mut Recording, api: Api, kernel: Id, name: u32) {
    let answer = Value::of_bytes(8192u64.to_le_bytes());
    program.call(api, [(Param::kernel, object(kernel)), (Param::name, number(name)), (Param::value, answer)]);
}

fn image(program: &mut Recording, order: u32, width: u64) {
    let arguments = [
        (Param::context, object(CONTEXT)),
        (Param::format, Value::of_numbers([order.into(), CL_FLOAT.into()])),
        (Param::width, number(width)),
        (Param::height, number(1u64)),
    ];
    program.create(Kind::Mem, Api::clCreateImage2D, arguments);
}

#[test]
fn a_work_group_may_be_as_large_as_the_limit() {
    let mut program = Recording::on("intel");
    let kernel = program.kernel_on(IDLE, Id::NULL);
    launch_in_groups(&mut program, kernel, 1024, 1024);
    assert_no_fault(program.check_on("oclgrind"));
    launch_in_groups(&mut program, kernel, 1025, 1025);
    assert_fault(program.check_on("oclgrind"), "work-group-too-large", "allows 1024");
}

#[test]
fn a_limit_that_was_asked_for_and_kept_is_not_held_against_the_program() {
    let with_query = |api, name| {
        let mut program = Recording::on("intel");
        let kernel = program.kernel_on(IDLE, Id::NULL);
        ask(&mut program, api, kernel, name);
        launch_in_groups(&mut program, kernel, 8192, 8192);
        program
    };
    let of_kernel = with_query(Api::clGetKernelWorkGroupInfo, CL_KERNEL_WORK_GROUP_SIZE);
    let of_device = with_query(Api::clGetDeviceInfo, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    for program in [of_kernel, of_device] {
        assert!(!has_note(program.check(), "work-group-too-large"));
        let finding = assert_fault(program.check_on("oclgrind"), "work-group-too-large", "allows 1024");
        assert!(finding.details[0].ends_with("WORK_GROUP_SIZE at call 7, and kept to the answer"), "{finding:#?}");
        assert!(finding.hint.unwrap().starts_with("capture it on this device"));
    }
    let of_other_limit = with_query(Api::clGetDeviceInfo, CL_DEVICE_LOCAL_MEM_SIZE);
    assert!(has_note(of_other_limit.check(), "work-group-too-large"));
}

#[test]
fn asking_for_a_limit_does_not_excuse_exceeding_it() {
    let mut program = Recording::on("pocl");
    let kernel = program.kernel_on(IDLE, Id::NULL);
    ask(&mut program, Api::clGetDeviceInfo, kernel, CL_DEVICE_MAX_WORK_GROUP_SIZE);
    launch_in_groups(&mut program, kernel, 8192, 8192);
    let finding = assert_fault(program.check_on("oclgrind"), "work-group-too-large", "allows 1024");
    assert!(finding.hint.unwrap().starts_with("keep the local size"));
}

#[test]
fn work_groups_must_divide_the_launch() {
    let mut program = Recording::on("intel");
    let kernel = program.kernel_on(IDLE, Id::NULL);
    launch_in_groups(&mut program, kernel, 128, 64);
    assert_no_fault(program.check_on("oclgrind"));
    launch_in_groups(&mut program, kernel, 100, 64);
    assert_fault(program.check_on("oclgrind"), "global-size-not-divisible", "global size 100");
}

#[test]
fn a_constant_buffer_may_be_as_large_as_the_limit() {
    let with_table = |size| {
        let mut program = Recording::on("pocl");
        let table = program.buffer(size);
        let kernel = program.kernel_on("kernel void k(constant int *table) {}", table);
        program.launch(kernel, 1);
        program
    };
    assert_no_fault(with_table(65536).check_on("oclgrind"));
    assert_no_fault(with_table(65540).check());
    assert_fault(with_table(65540).check_on("oclgrind"), "constant-buffer-too-large", "allows 64 KiB");
}

#[test]
fn local_memory_may_be_as_large_as_the_limit() {
    let with_tile = |size| {
        let mut program = Recording::on("pocl");
        let kernel = program.kernel("kernel void k(local int *tile) {}");
        program.set_argument(kernel, size, Value::NULL);
        program.launch(kernel, 1);
        program
    };
    assert_no_fault(with_tile(32768).check_on("oclgrind"));
    assert_fault(with_tile(32772).check_on("oclgrind"), "local-memory-too-large", "allows 32 KiB");
}

#[test]
fn an_image_may_be_as_wide_as_the_limit() {
    let limit = crate::check::profiles::find("oclgrind").unwrap().limit("CL_DEVICE_IMAGE2D_MAX_WIDTH").unwrap();
    let mut program = Recording::on("intel");
    image(&mut program, CL_RGBA, limit);
    assert_no_fault(program.check_on("oclgrind"));
    image(&mut program, CL_RGBA, limit + 1);
    assert_fault(program.check_on("oclgrind"), "image-too-large", "CL_DEVICE_IMAGE2D_MAX_WIDTH");
}

#[test]
fn an_image_format_must_be_listed() {
    let mut program = Recording::on("intel");
    image(&mut program, CL_RGBA, 4);
    assert_no_fault(program.check_on("pocl"));
    image(&mut program, CL_LUMINANCE, 4);
    assert_fault(program.check_on("pocl"), "image-format-unsupported", "CL_LUMINANCE, CL_FLOAT");
}

#[test]
fn doubles_need_support_unless_the_source_tests_for_it() {
    let source = "kernel void k(global double *v) { v[0] = 1; }";
    let mut program = Recording::on("pocl");
    program.build(&format!("#ifdef cl_khr_fp64\n{source}\n#endif\n"), "");
    assert_no_fault(program.check_on("rusticl"));
    program.build(source, "");
    assert_fault(program.check_on("rusticl"), "doubles-unsupported", "line 1");
}

#[test]
fn a_function_needs_its_version() {
    let mut program = Recording::on("intel");
    let arguments = [(Param::context, object(CONTEXT)), (Param::device, object(DEVICE))];
    program.create(Kind::Queue, Api::clCreateCommandQueueWithProperties, arguments);
    assert_no_fault(program.check_on("pocl"));
    assert_fault(program.check_on("oclgrind"), "api-too-new", "has OpenCL 1.2");
}

#[test]
fn a_vendors_option_is_only_for_that_vendor() {
    let mut program = Recording::on("nvidia");
    program.build(IDLE, "-cl-mad-enable -DWIDTH=4");
    assert_no_fault(program.check_on("pocl"));
    program.build(IDLE, "-cl-nv-verbose");
    assert_no_fault(program.check());
    assert_fault(program.check_on("pocl"), "build-option-unsupported", "`-cl-nv-verbose`");
}

#[test]
fn an_error_in_the_source_is_not_put_down_to_an_option() {
    let mut program = Recording::on("pocl");
    program.build("kernel void k(global int *v) {\n v[0] = missing;\n}", "-cl-nv-verbose");
    program.fails_with(CL_BUILD_PROGRAM_FAILURE);
    program.last().facts_mut().build_log = b"input.cl:2:9: error: use of undeclared identifier 'missing'".into();
    let finding = assert_fault(program.check(), "build-failed", "at line 2");
    assert_eq!(finding.source.unwrap().text, "v[0] = missing;");
}
