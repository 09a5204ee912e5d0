//! `export` and `completions`: what they write is handed to the tools that it is for.

use crate::harness::*;

/// A desk with a capture of these parts of the program that moves data in every way.
fn tour(driver: &str, options: &str, parts: &[&str]) -> Desk {
    let desk = Desk::new();
    desk.capture(driver, options, build("tests/programs/export.c", &[]), parts).exits(0);
    desk
}

/// Exports the C test, and builds it with no warning.
fn export_c(desk: &Desk, options: &str) -> Ran {
    let exported = desk.cltrace(&format!("export app.cltrace --format c -o test {options}")).exits(0);
    assert_eq!(Ran::of(desk.command("all", "make").args(["-s", "-C", "test"])).exits(0).stderr, "");
    exported
}

fn repro(desk: &Desk, driver: &str) -> Ran {
    Ran::of(&mut desk.command(driver, desk.path("test/repro")))
}

fn read(desk: &Desk, path: &str) -> String {
    std::fs::read_to_string(desk.path(path)).unwrap()
}

fn python(desk: &Desk, script: &str) -> Ran {
    Ran::of(desk.command("all", installed("python/bin/python")).args(["-c", script]))
}

#[test]
fn a_test_follows_maps_rectangles_images_threads_and_binaries_to_other_drivers() {
    let desk = tour("pocl", "", &["buffers", "images", "threads", "programs"]);
    export_c(&desk, "").says("9 comparisons");
    for driver in ["pocl", "intel"] {
        repro(&desk, driver).exits(0).prints("PASS");
    }
    assert!(read(&desk, "test/main.c").contains("sizeof(cl_int), &(cl_int){7})); /* int amount */"));

    let kernels = read(&desk, "test/program1.cl");
    std::fs::write(desk.path("test/program1.cl"), kernels.replace("+= amount", "-= amount")).unwrap();
    repro(&desk, "pocl").exits(1).prints("int 128: got 16377, expected 16391");
}

#[test]
fn a_test_follows_shared_memory_stored_pointers_command_buffers_and_snapshots() {
    let desk = tour("intel", "--snapshots", &["svm", "extensions"]);
    export_c(&desk, "").says("taken for pointers");
    repro(&desk, "intel").exits(0);
    repro(&desk, "oclgrind").exits(1).prints("clSVMAlloc needs OpenCL 2.0");
}

#[test]
fn a_test_tolerates_the_rounding_that_a_replay_tolerates() {
    let desk = tour("oclgrind", "", &["floats"]);
    export_c(&desk, "");
    desk.cltrace("export app.cltrace --format sources -o kernels").exits(0);
    let kernels = read(&desk, "test/program.cl");
    for (factor, status) in [("0.50001f", 0), ("0.50002f", 1)] {
        for path in ["test/program.cl", "kernels/program1.cl"] {
            std::fs::write(desk.path(path), kernels.replace("0.5f", factor)).unwrap();
        }
        repro(&desk, "oclgrind").exits(status);
        desk.cltrace("replay app.cltrace --device oclgrind --sources kernels").exits(status);
    }
}

#[test]
fn a_long_test_is_split_into_functions_and_its_user_picks_the_device() {
    let desk = tour("pocl", "", &["many"]);
    export_c(&desk, "");
    assert!(read(&desk, "test/main.c").contains("static void part3(void)"));
    Ran::of(desk.command("all", desk.path("test/repro")).arg("oclgrind")).exits(0).prints("Oclgrind Simulator");
    Ran::of(desk.command("pocl", desk.path("test/repro")).arg("7")).exits(2).prints("no OpenCL device");
}

#[test]
fn a_refusal_that_was_recorded_on_the_failing_driver_fails_the_test() {
    let desk = Desk::with("cases/constant-buffer-over-limit", "oclgrind");
    export_c(&desk, "").says("the right results come from");
    repro(&desk, "oclgrind").exits(1).prints("clEnqueueNDRangeKernel gave CL_OUT_OF_RESOURCES");
    repro(&desk, "pocl").exits(0);
}

#[test]
fn a_wrong_result_is_held_against_the_good_device() {
    // Its kernel is wrong by an `#ifndef`, and so on any processor.
    let desk = Desk::new();
    desk.capture("pocl", "", build("tests/programs/secrets.c", &[]), &[]).exits(0);
    export_c(&desk, "--good intel");
    repro(&desk, "pocl").exits(1).prints("differs in");
    repro(&desk, "intel").exits(0);
}

#[test]
fn a_crash_fails_the_test() {
    let desk = Desk::with("cases/misaligned-vector-load", "intel");
    export_c(&desk, "--kernel pack_rows");
    repro(&desk, "pocl").exits(1).prints("FAIL: crashed");
    repro(&desk, "intel").exits(0);
}

#[test]
fn bytes_that_nothing_wrote_are_not_expected() {
    let desk = Desk::with("cases/ok-partly-written-buffer", "pocl");
    export_c(&desk, "");
    assert!(read(&desk, "test/main.c").contains("COMPARE_EXCEPT"));
    Ran::of(desk.command("pocl", desk.path("test/repro")).env("MALLOC_PERTURB_", "77")).exits(0);
}

#[test]
fn text_of_a_trace_stays_text_and_an_expected_failure_is_told() {
    let desk = tour("pocl", "", &["text"]);
    export_c(&desk, "--good pocl").says("expects the failures that the good run had");
    assert!(!repro(&desk, "pocl").exits(0).stdout.contains("injected"));
}

#[test]
fn what_c_cannot_express_is_refused() {
    let desk = tour("pocl", "", &["native"]);
    desk.cltrace("export app.cltrace --format c -o test").exits(2).says("a native kernel is code of the program");
    assert!(!desk.path("test/main.c").exists());
}

#[test]
fn a_timeline_has_calls_by_thread_and_commands_by_queue() {
    let desk = tour("pocl", "", &["threads"]);
    let timeline = desk.cltrace("export app.cltrace --format perfetto -o -").exits(0).json();
    let named =
        |name: &'static str| timeline["traceEvents"].as_array().unwrap().iter().filter(move |e| e["name"] == name);
    assert_eq!(named("add").filter(|event| event["cat"] == "device" && event["dur"].as_f64() > Some(0.0)).count(), 2);
    assert_ne!(named("clSetUserEventStatus").next().unwrap()["tid"], named("clFinish").next().unwrap()["tid"]);
    assert!(named("thread_name").any(|event| event["args"]["name"] == "queue 1"));
}

#[test]
fn oclgrind_kernel_runs_a_launch_on_what_earlier_calls_left() {
    let desk = tour("pocl", "", &["threads", "images"]);
    let dump = desk.cltrace("dump app.cltrace --json").json_lines();
    let launches: Vec<_> = dump.iter().filter(|call| call["function"] == "clEnqueueNDRangeKernel").collect();
    desk.cltrace(&format!("export app.cltrace --format oclgrind --call {} -o add.sim", launches[1]["call"])).exits(0);
    Ran::of(desk.command("all", "oclgrind-kernel").arg("add.sim")).exits(0).prints("values[10] = 105");
    desk.cltrace("export app.cltrace --format oclgrind -o x.sim").exits(2).says("--kernel NAME or --call N");
    desk.cltrace("export app.cltrace --format oclgrind --kernel invert -o x.sim").exits(2).says("an image");
}

#[test]
fn numpy_loads_typed_buffers_and_images() {
    let desk = tour("pocl", "", &["threads", "images"]);
    desk.cltrace("export app.cltrace --format npy -o data").exits(0);
    let script = "import glob, numpy
first = lambda pattern: sorted(glob.glob('data/*' + pattern))[0]
values, image = numpy.load(first('values_buffer-output.npy')), numpy.load(first('to_image-output.npy'))
print(values.dtype, values[10], image.dtype, image.shape, image[3, 1, 1], open(first('to_image-output.png'), 'rb').read(24)[16:].hex())";
    python(&desk, script).exits(0).prints("int32 102 uint8 (7, 13, 4) 156 0000000d00000007");
}

#[test]
fn an_array_is_named_by_the_kernel_that_reads_or_wrote_it() {
    let desk = Desk::new();
    desk.capture("oclgrind", "", build("tests/programs/two_kernels.c", &[]), &[]).exits(0);
    let arrays = |options: &str| {
        desk.cltrace(&format!("export app.cltrace --format npy -o data {options}")).exits(0);
        let listed = Ran::of(desk.command("all", "ls").arg("data")).stdout;
        std::fs::remove_dir_all(desk.path("data")).unwrap();
        listed.lines().map(|name| name.split_once('-').unwrap().1.to_owned()).collect::<Vec<_>>()
    };
    // The first kernel's `raw` is the second's `summed`.
    assert_eq!(arrays(""), ["raw_buffer-input.npy", "doubled_buffer-output.npy", "summed_buffer-output.npy"]);
    assert_eq!(
        arrays("--kernel sum"),
        ["summed_buffer-input.npy", "terms_buffer-input.npy", "summed_buffer-output.npy"]
    );
}

#[test]
fn oclgrind_kernel_loads_local_pointers_to_a_typedef_and_a_struct() {
    let desk = Desk::new();
    desk.capture("oclgrind", "", build("tests/programs/two_kernels.c", &[]), &[]).exits(0);
    desk.cltrace("export app.cltrace --format oclgrind --kernel sum -o sim").exits(0);
    let mut simulate = desk.command("all", "oclgrind-kernel");
    Ran::of(simulate.current_dir(desk.path("sim")).arg("sum.sim")).exits(0).prints("summed[3] = 9");
}

#[test]
fn edited_sources_go_back_into_a_replay() {
    let desk = tour("pocl", "", &["buffers"]);
    desk.cltrace("export app.cltrace --format sources -o kernels").exits(0);
    assert!(read(&desk, "kernels/programs.txt").contains("kernel add"));
    desk.cltrace("replay app.cltrace --sources kernels").exits(0);
    let source = read(&desk, "kernels/program1.cl");
    std::fs::write(desk.path("kernels/program1.cl"), source.replace("+= amount", "-= amount")).unwrap();
    desk.cltrace("replay app.cltrace --sources kernels").exits(1).prints("data-differs");
    std::fs::write(desk.path("kernels/program9.cl"), source).unwrap();
    desk.cltrace("replay app.cltrace --sources kernels").exits(2).says("program9.cl: it matches no program");
}

#[test]
fn bash_takes_the_completions_and_each_command_has_a_manual_page() {
    let desk = Desk::new();
    std::fs::write(desk.path("script"), desk.cltrace("completions bash").exits(0).stdout).unwrap();
    let complete =
        "source ./script; COMP_WORDS=(cltrace exp); COMP_CWORD=1; _cltrace cltrace exp cltrace; echo ${COMPREPLY[*]}";
    Ran::of(desk.command("all", "bash").args(["-c", complete])).exits(0).prints("explain export");
    desk.cltrace("completions man").exits(0).prints(".TH cltrace 1");
    desk.cltrace("completions man -o man").exits(0);
    assert!(read(&desk, "man/cltrace-export.1").contains("perfetto"));
}

#[test]
fn an_output_that_cannot_be_written_is_named_and_no_trace_is_lost() {
    let desk = tour("oclgrind", "", &["floats"]);
    desk.cltrace("export app.cltrace --format sources -o app.cltrace/kernels")
        .exits(2)
        .says("cannot write app.cltrace/");
    for command in ["export --format perfetto", "report"] {
        desk.cltrace(&format!("{command} app.cltrace -o app.cltrace")).exits(2).says("which would be lost");
    }
    desk.cltrace("info app.cltrace").exits(0);
}
