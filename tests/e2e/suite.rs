//! `cltrace test`, and `diff --results-only`.

use std::fs;

use crate::harness::*;

/// A launch of this body, captured on Intel.
fn add(desk: &Desk, name: &str, body: &str) {
    let source =
        format!("kernel void k(global const int *in, global int *out) {{ int i = get_global_id(0);\n{body}\n}}");
    fs::create_dir_all(desk.path(name).parent().unwrap()).unwrap();
    desk.capture("intel", &format!("-o {name}"), sample("one_kernel"), &[&source, "8", "0", ""]).exits(0);
}

fn verdicts(ran: &Ran) -> Vec<String> {
    ran.json()["tests"].as_array().unwrap().iter().map(|test| test["verdict"].as_str().unwrap().into()).collect()
}

#[test]
fn failures_are_accepted_once_and_then_only_surprises_count() {
    let desk = Desk::new();
    add(&desk, "traces/a.cltrace", "out[i] = in[i];");
    add(&desk, "traces/more/b<1>.cltrace", "out[i] = __OPENCL_VERSION__;");
    desk.capture("intel", "-o traces/c.cltrace", sample("constant_buffer"), &[]).exits(0);
    let test = |options: &str| desk.cltrace(&format!("test traces -d intel -d oclgrind --retries 0 {options}"));
    let first = test("--json --junit results.xml").exits(1);
    assert_eq!(verdicts(&first), ["pass", "pass", "pass", "skipped", "pass", "fail"]);
    let count = "import xml.etree.ElementTree as xml; print([[case[0].tag for case in suite if len(case)] for suite in xml.parse('results.xml').getroot()])";
    Ran::of(desk.command("all", installed("python/bin/python")).args(["-c", count]))
        .prints("[[], ['skipped', 'failure']]");

    test("--expect traces/expect.toml").exits(2).says("traces/expect.toml");
    test("--expect traces/expect.toml --update --junit results.xml").exits(0).says("1 new result accepted");
    let accepted = fs::read_to_string(desk.path("traces/expect.toml")).unwrap();
    assert!(accepted.contains("trace = \"more/b<1>.cltrace\"\ndevice = \"oclgrind\"\nexpect = \"fail\""), "{accepted}");
    let one = || desk.cltrace("test traces/more -d oclgrind --expect traces/expect.toml");
    one().exits(0).prints("known failure: data-differs");
    fs::write(desk.path("traces/expect.toml"), accepted.replace("data-differs", "crash")).unwrap();
    one().exits(1).prints("1 fail");
    add(&desk, "traces/more/b<1>.cltrace", "out[i] = 1;");
    one().exits(1).prints("1 unexpected pass");
}

#[test]
fn a_run_that_is_incomplete_or_skipped_is_no_pass_and_bisect_skips_it() {
    let desk = Desk::with("constant_buffer", "intel");
    let whole = fs::read(desk.path("app.cltrace")).unwrap();
    fs::write(desk.path("cut.cltrace"), &whole[..whole.len() - 20]).unwrap();
    fs::write(desk.path("text.cltrace"), "no trace").unwrap();
    assert_eq!(verdicts(&desk.cltrace("test . -d intel --json").exits(2)), ["pass", "incomplete", "incomplete"]);
    desk.cltrace("test app.cltrace -d oclgrind").exits(2).says("every test was skipped");
    desk.cltrace("test app.cltrace -d intel --bisect").exits(0);
    desk.cltrace("test app.cltrace -d oclgrind --bisect").exits(125);
    desk.cltrace("test app.cltrace -d build/libpocl.so --bisect").exits(125);
    desk.cltrace("test absent.cltrace --bisect").exits(128);
    desk.cltrace("test app.cltrace -d pcol --bisect").exits(128);

    fs::write(desk.path("expect.toml"), "[[case]]\nignore = ['build-failed']\n").unwrap();
    desk.cltrace("test app.cltrace -d 'intel -Dget_global_id=,' --retries 0 --bisect").exits(1);
    desk.cltrace("test app.cltrace -d 'intel -Dget_global_id=,' --expect expect.toml")
        .exits(2)
        .prints("not all of the trace ran");
}

#[test]
fn a_missing_image_format_or_function_of_the_language_is_a_skip() {
    let desk = Desk::with("cases/image-format-unsupported", "intel");
    let source =
        "kernel void k(global const int *in, global int *out) { out[get_global_id(0)] = sub_group_any(1) != 0; }";
    desk.capture("intel", "-o any.cltrace", sample("one_kernel"), &[source, "8", "0", "-cl-std=CL3.0"]).exits(0);
    desk.cltrace("test . -d pocl").prints("skipped: extension-missing").prints("skipped: image-format-unsupported");
}

#[test]
fn a_kernel_has_its_own_tolerance_and_sanitize_adds_its_findings() {
    let desk = Desk::new();
    let source = "kernel void k(global const int *in, global float *out) { int i = get_global_id(0);\n\
                  local int last; last = i; out[i] = 1.0f + (__OPENCL_VERSION__ == 120) * 0x1p-13f; }";
    desk.capture("intel", "", sample("one_kernel"), &[source, "8", "8", ""]).exits(0);
    let with = |case: &str, options: &str| {
        fs::write(desk.path("expect.toml"), format!("[[case]]\n{case}\n")).unwrap();
        desk.cltrace(&format!("test app.cltrace --expect expect.toml --retries 0 {options}"))
    };
    with("kernel = 'other'\nulp = 1024", "-d oclgrind").exits(1).says("`other`, which its traces do not have");
    with("device = 'pcol*'\nexpect = 'skip'", "").exits(0).says("these cases' devices: pcol*");
    with("expect = 'fail'\nfindings = ['data-race']", "").exits(0).prints("1 pass");
    with("kernel = 'k'\nulp = 1023", "-d oclgrind").exits(1);
    with("kernel = 'k'\nulp = 1024", "-d oclgrind").exits(0);
    with("kernel = 'other'\nignore = ['data-race']", "--sanitize").exits(1).prints("fail: data-race on intel");
    with("kernel = 'k'\nignore = ['data-race']", "--sanitize").exits(0);
    with("kernel = 'k'\nulps = 4", "").exits(2).says("expect.toml:3: unknown field `ulps`");
}

#[test]
fn a_result_that_comes_and_goes_is_flaky() {
    let desk = Desk::new();
    add(&desk, "app.cltrace", "#ifdef IN_FIRST_RUN\nout[i] = 1;\n#endif");
    let plugin = build("tests/fakes/fickle_plugin.c", &["-shared", "-fPIC"]);
    let device = format!("'LD_PRELOAD={} OPENCL_TEST_FOLDER={} oclgrind'", plugin.display(), desk.path("").display());
    let ran = desk.cltrace(&format!("test app.cltrace -d {device} --allow-write . --json")).exits(1);
    assert_eq!(verdicts(&ran), ["flaky"]);
}

#[test]
fn results_alone_are_compared_whatever_kernels_made_them() {
    let desk = Desk::new();
    add(&desk, "old.cltrace", "out[i] = in[i] * 2;");
    add(&desk, "new.cltrace", "out[i] = in[i] + in[i];");
    add(&desk, "wrong.cltrace", "out[i] = in[i] + in[i] + (i == 5);");
    desk.cltrace("diff old.cltrace new.cltrace").exits(1).prints("calls-differ");
    desk.cltrace("diff old.cltrace new.cltrace --results-only").exits(0).prints("no difference in 1 result");
    desk.cltrace("diff old.cltrace wrong.cltrace --results-only").exits(1).prints("[5] first 10, second 11");

    let simulation = build("tests/programs/simulation.c", &[]);
    for (name, steps) in [("long", "20"), ("short", "19")] {
        desk.capture("intel", &format!("-o {name}.cltrace"), &simulation, &[steps, "64", "-1"]).exits(0);
    }
    desk.cltrace("diff long.cltrace short.cltrace --results-only")
        .exits(1)
        .prints("reads back 3 times, and the second 2");
}
