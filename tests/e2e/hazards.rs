//! Programs that are hard to record: each runs under capture as it does alone, and replays with no
//! finding on the recorded driver and on others.

use crate::harness::*;
use cltrace_proto::Param;

pub fn capture(program: &str, scene: &str, driver: &str, options: &str) -> (Desk, Ran) {
    let desk = Desk::new();
    let ran = desk.capture(driver, options, sample(&format!("hazards/{program}")), &[scene]).exits(0).prints("ok");
    (desk, ran)
}

fn replay(desk: &Desk, drivers: &str) -> Ran {
    desk.cltrace(&format!("replay app.cltrace --json --timeout 60 --device {}", drivers.replace(' ', " --device ")))
}

fn data_kinds(desk: &Desk, kind: &str) -> usize {
    let trace = cltrace_proto::file::Trace::open(&desk.path("app.cltrace")).unwrap();
    trace.calls().flat_map(|call| call.data).filter(|data| data.kind().as_str_name() == kind).count()
}

/// `test: program scene, captured on => replayed on`
macro_rules! faithful {
    ($($test:ident: $program:ident $scene:ident, $recorded:ident => $($driver:ident)+;)*) => {$(
        #[test]
        fn $test() {
            let (desk, _) = capture(stringify!($program), stringify!($scene), stringify!($recorded), "");
            replay(&desk, &[$(stringify!($driver)),+].join(" ")).exits(0);
        }
    )*};
}

faithful! {
    a_write_behind_a_user_event_sends_what_was_stored_last: transfers gated_write, pocl => pocl intel oclgrind rusticl;
    a_write_is_fed_by_an_unfinished_read: transfers write_fed_by_read, intel => intel oclgrind;
    two_pending_reads_may_share_their_destination: transfers shared_destination, oclgrind => oclgrind intel;
    rectangles_touch_rows_and_never_gaps: transfers rectangles, pocl => intel oclgrind;
    sub_buffers_alias_their_parent: transfers sub_buffers, rusticl => rusticl oclgrind;
    a_reused_address_is_a_new_object: transfers reused_addresses, oclgrind => oclgrind intel;
    invalid_arguments_are_not_followed: transfers invalid_arguments, intel => intel;
    stores_into_mappings_are_replayed: maps stores, rusticl => rusticl intel oclgrind pocl;
    stores_that_equal_recycled_memory_are_replayed: maps stores_that_change_nothing, intel => oclgrind;
    nested_maps_end_one_at_a_time: maps nested, intel => intel oclgrind;
    a_mapped_pointer_serves_for_transfers: maps pinned_staging, intel => intel oclgrind pocl;
    host_pointer_storage_outlives_its_buffer: maps host_pointer, pocl => pocl intel oclgrind;
    stores_into_host_pointer_storage_need_no_map: maps host_pointer_without_map, intel => intel oclgrind;
    image_rows_follow_the_replaying_drivers_pitch: maps images, pocl => pocl intel rusticl;
    image_arrays_and_volumes_keep_their_layers: maps layered_images, intel => intel oclgrind pocl;
    a_thread_blocks_until_another_sets_an_event: order blocked_by_another_thread, pocl => pocl intel oclgrind rusticl;
    many_threads_replay_in_order: order many_threads, intel => intel oclgrind pocl;
    an_out_of_order_queue_keeps_its_events: order out_of_order, intel => intel pocl;
    a_callback_may_call_opencl: order callback_calls_opencl, pocl => pocl intel oclgrind;
    an_event_that_is_never_set_does_not_hang_the_replay: order event_never_set, intel => intel oclgrind pocl;
    sub_devices_replay_on_one_device: order sub_devices, intel => intel oclgrind;
    a_context_from_a_type_gets_the_replaying_device: order context_from_type, oclgrind => oclgrind intel;
    newer_and_older_calls_are_adapted: order newer_and_older_calls, intel => intel oclgrind rusticl;
    include_files_travel_in_the_trace: programs includes, pocl => pocl intel oclgrind rusticl;
    source_pieces_are_bytes_with_or_without_a_length: programs source_pieces, intel => intel oclgrind;
    compiled_and_linked_programs_replay: programs compile_and_link, intel => intel pocl;
    kernels_of_a_program_are_matched_by_name: programs all_kernels, intel => oclgrind pocl rusticl;
    eight_byte_arguments_need_no_signature: programs argument_kinds, pocl => pocl intel oclgrind;
    spirv_keeps_its_specialisation_constants: programs spirv, intel => intel;
    pipes_are_filled_by_their_producers: programs pipes, intel => intel;
    coarse_svm_follows_its_maps: shared coarse_svm, pocl => pocl intel;
    a_callback_may_free_svm_in_the_drivers_place: shared freed_by_callback, intel => intel pocl;
    the_host_stores_into_svm_while_a_kernel_reads_it: shared double_buffered, pocl => pocl intel;
    fine_svm_changes_without_calls: shared fine_svm, pocl => pocl intel;
    pointers_inside_svm_move_with_it: shared stored_pointers, intel => intel pocl;
    usm_replays_and_becomes_svm_elsewhere: shared intel_usm, intel => intel pocl;
    command_buffers_replay_and_expand_elsewhere: shared command_buffer, intel => intel oclgrind;
    early_command_buffers_have_other_signatures: shared command_buffer, pocl => pocl intel;
    indirect_usm_exposes_every_allocation: shared indirect_usm, intel => intel pocl;
    a_pointer_in_a_struct_argument_moves_too: shared pointer_in_argument, intel => intel pocl;
    a_failed_link_fails_again: programs failed_link, pocl => pocl intel;
    a_kernel_outlives_its_program_and_an_argument: programs quoted_option_and_dead_argument, intel => oclgrind pocl;
    a_read_behind_a_failed_event_has_no_data: order failed_event, intel => intel pocl oclgrind;
    a_poll_that_saw_completion_becomes_a_wait: order poll_orders_queues, intel => intel oclgrind;
    counts_and_destructors_are_the_programs_own: order counts_and_destructors, intel => intel oclgrind;
    a_packed_pixel_has_its_own_size: maps odd_formats, oclgrind => oclgrind;
    an_image_aliases_its_buffer: maps image_of_buffer, intel => intel oclgrind;
    a_large_mapping_keeps_its_changed_pages: maps large_mapping, intel => intel;
    calls_made_at_exit_are_recorded: life calls_at_exit, pocl => oclgrind;
}

#[test]
fn a_read_is_copied_before_the_program_can_know_that_it_is_over() {
    for driver in ["intel", "pocl", "rusticl"] {
        let (desk, _) = capture("transfers", "completion_leaks", driver, "");
        assert_eq!(data_kinds(&desk, "OUTPUT"), 6, "{driver}");
        replay(&desk, "oclgrind").exits(0);
    }
}

#[test]
fn a_write_map_does_not_hide_the_replaying_drivers_results() {
    let (desk, _) = capture("maps", "results_stay_the_drivers_own", "intel", "");
    let finding = replay(&desk, "oclgrind").exits(1).first_finding();
    assert!(finding["message"].as_str().unwrap().contains("1022 of 1024"), "{finding}");
}

#[test]
fn a_snapshot_reads_a_buffer_that_the_host_may_not() {
    let (desk, _) = capture("maps", "no_host_access", "intel", "--snapshots");
    assert_eq!(data_kinds(&desk, "SNAPSHOT"), 1);
    replay(&desk, "intel oclgrind").exits(0);
}

#[test]
fn a_write_that_is_fed_by_an_unfinished_read_gets_a_note() {
    let (desk, _) = capture("transfers", "write_fed_by_read", "intel", "");
    desk.cltrace("check app.cltrace").exits(0).prints("may not have filled yet");
}

#[test]
fn the_colour_of_a_depth_image_is_one_float() {
    let (desk, _) = capture("maps", "odd_formats", "intel", "");
    desk.cltrace("dump app.cltrace --function clEnqueueFillImage").prints("color=0x3f000000,");
    replay(&desk, "intel").exits(0);
}

#[test]
fn a_call_that_shares_with_opengl_passes_through_and_is_listed() {
    let (desk, captured) = capture("shared", "gl_sharing", "oclgrind", "");
    captured.prints("status -34");
    desk.cltrace("info app.cltrace").prints("clCreateFromGLBuffer (1 call): it shares memory with OpenGL");
}

#[test]
fn a_strict_replay_adapts_nothing_and_jumps_through_no_empty_slot() {
    let (desk, _) = capture("order", "newer_and_older_calls", "intel", "");
    let finding = desk.cltrace("replay app.cltrace --device oclgrind --strict --json").exits(1).first_finding();
    assert_eq!(finding["function"], "clCreateCommandQueueWithProperties");
}

#[test]
fn another_vendors_option_is_dropped_with_a_note() {
    let desk = Desk::new();
    std::fs::copy(repository("tests/traces/v1-nvidia-build-vendor-option.cltrace"), desk.path("app.cltrace")).unwrap();
    replay(&desk, "oclgrind").exits(0).prints("-cl-nv-verbose");
    desk.cltrace("replay app.cltrace --device oclgrind --strict").exits(1);
}

#[test]
fn spirv_is_a_finding_on_a_driver_without_it() {
    let (desk, _) = capture("programs", "spirv", "intel", "");
    assert_eq!(replay(&desk, "pocl").exits(1).first_finding()["function"], "clCreateProgramWithIL");
}

#[test]
fn a_cached_binary_travels_where_its_source_was_seen_or_with_from_source() {
    let desk = Desk::new();
    let program = sample("hazards/programs");
    let run = |cache: &str, options: &[&str]| {
        let mut command = desk.command("intel", CLTRACE);
        command.env("XDG_CACHE_HOME", desk.path(cache)).args(["capture", "-o", "app.cltrace"]).args(options);
        Ran::of(command.arg("--").arg(&program).arg("binary_cache")).exits(0)
    };
    run("first", &[]);
    run("first", &[]);
    desk.cltrace("dump app.cltrace").prints("clCreateProgramWithBinary");
    replay(&desk, "intel oclgrind").exits(0);

    run("second", &[]).says("--from-source");
    replay(&desk, "oclgrind").exits(1).prints("--from-source");

    run("third", &["--from-source"]);
    replay(&desk, "intel oclgrind").exits(0);
}

/// Runs a Python sample once to fill its binary cache, captures it, and then does what capture suggests.
fn follow_advice_on_warm_cache(script: &str, argument: &str) {
    let desk = Desk::new();
    let python = installed("python/bin/python");
    let script = repository(script);
    let command = |program: &std::path::Path| {
        let mut command = desk.command("intel", program);
        command.env("XDG_CACHE_HOME", desk.path("cache"));
        command
    };
    std::fs::create_dir(desk.path("cache")).unwrap();
    let alone = Ran::of(command(&python).arg(&script).arg(argument)).exits(0);

    let mut capture = command(CLTRACE.as_ref());
    capture.args(["capture", "-o", "app.cltrace", "--"]).arg(&python).arg(&script).arg(argument);
    let warm = Ran::of(&mut capture).exits(0).says("They cannot be checked");
    assert_eq!(warm.stdout, alone.stdout);
    assert_eq!(warm.stderr.matches("--from-source").count(), 1, "{}", warm.stderr);

    let (_, advice) = warm.stderr.split_once("capture again with: cltrace ").unwrap();
    let words = shlex::split(advice.lines().next().unwrap()).unwrap();
    let again = Ran::of(command(CLTRACE.as_ref()).args(words)).exits(0);
    assert_eq!(again.stdout, alone.stdout);
    assert!(!again.stderr.contains("warning"), "{}", again.stderr);
    let calls = desk.cltrace("dump app.cltrace").prints("clCreateProgramWithSource");
    assert!(!calls.stdout.contains("clCreateProgramWithBinary"));
    replay(&desk, "pocl").exits(0);
}

#[test]
fn opencv_with_a_warm_cache_is_captured_from_source_by_the_suggested_command() {
    follow_advice_on_warm_cache("samples/python/opencv_blur.py", "an ignored argument");
}

#[test]
fn pyopencl_with_a_warm_cache_is_captured_from_source_by_the_suggested_command() {
    follow_advice_on_warm_cache("samples/python/pyopencl_job.py", "array");
}

#[test]
fn several_processes_with_a_warm_cache_get_one_warning() {
    let desk = Desk::new();
    let program = sample("hazards/programs");
    Ran::of(desk.command("intel", &program).arg("binary_cache")).exits(0);

    let mut command = desk.command("intel", CLTRACE);
    command.env("XDG_CACHE_HOME", desk.path("cache"));
    command.args(["capture", "-o", "app.cltrace", "sh", "-c", "$0 binary_cache; $0 binary_cache"]).arg(&program);
    let ran = Ran::of(&mut command).exits(0).says("wrote app.2.cltrace");
    assert_eq!(ran.stderr.matches("--from-source").count(), 1, "{}", ran.stderr);
    desk.cltrace("info app.2.cltrace").prints("--from-source");
}

#[test]
fn kernel_printf_is_compared_between_replays() {
    let (desk, _) = capture("programs", "prints", "intel", "");
    for (driver, output) in [("intel", "a"), ("intel", "b"), ("oclgrind", "c")] {
        desk.cltrace(&format!("replay app.cltrace --device {driver} -o {output}.cltrace")).exits(0);
    }
    desk.cltrace("diff a.cltrace b.cltrace").exits(0);
    assert_eq!(desk.cltrace("diff a.cltrace c.cltrace --json").exits(1).first_finding()["kind"], "printf-differs");
}

#[test]
fn what_cannot_be_replayed_passes_through_and_is_said_plainly() {
    for (program, scene, why) in [
        ("shared", "native_kernel", "a native kernel"),
        ("shared", "system_svm", "system SVM"),
        ("shared", "unknown_extension", "clEnableTracingINTEL"),
        ("transfers", "write_fed_by_two_reads", "partly filled"),
    ] {
        let (desk, captured) = capture(program, scene, "intel", "");
        captured.says("warning").says(why);
        desk.cltrace("info app.cltrace").prints(why);
        assert_ne!(replay(&desk, "intel").prints(why).status, 0);
    }
}

#[test]
fn an_exception_passes_through_the_layer_and_recording_goes_on() {
    let desk = Desk::new();
    desk.capture("oclgrind", "", build("samples/hazards/throws.cpp", &[]), &[])
        .exits(0)
        .prints("caught 42")
        .says("clBuildProgram, never returned");
    desk.cltrace("dump app.cltrace").prints("clFinish");
}

#[test]
fn fill_values_are_inputs_and_are_left_out_with_all_other_contents() {
    for (contents, expected) in [("inputs", 6), ("none", 0)] {
        let (desk, _) = capture("shared", "fills", "intel", &format!("--contents {contents}"));
        let trace = cltrace_proto::file::Trace::open(&desk.path("app.cltrace")).unwrap();
        let has_value = |call: &cltrace_proto::Call| {
            let mut texts = call.arguments.iter().map(|value| value.bytes());
            texts.any(|text| text.starts_with(b"SECRET")) || call.int(Param::byte) == u64::from(b'S')
        };
        assert_eq!(trace.calls().filter(has_value).count(), expected, "{contents}");

        let bytes = zstd::decode_all(std::fs::File::open(desk.path("app.cltrace")).unwrap()).unwrap();
        assert_eq!(String::from_utf8_lossy(&bytes).contains("SECRET"), expected > 0, "{contents}");
        desk.cltrace("check app.cltrace").exits(0);
    }
}

#[test]
fn a_replay_does_not_ask_for_binaries() {
    let (desk, _) = capture("programs", "binary_cache", "oclgrind", "");
    desk.cltrace("replay app.cltrace --device pocl -o replay.cltrace").exits(0);
    let binary_size = |name: &str| {
        let trace = cltrace_proto::file::Trace::open(&desk.path(name)).unwrap();
        let query =
            trace.calls().find(|call| call.int(Param::name) == u64::from(cltrace_proto::cl::CL_PROGRAM_BINARY_SIZES));
        query.unwrap().get(Param::value).clone()
    };
    // PoCL's own answer would be another.
    assert_eq!(binary_size("replay.cltrace"), binary_size("app.cltrace"));
}

#[test]
fn a_blocking_read_ends_the_writes_before_it_whatever_their_events_say() {
    let (desk, _) = capture("transfers", "source_reused_after_read", "rusticl", "");
    desk.cltrace("check").exits(0);
}
