use rustc_hash::FxHashSet;

use super::candidate::Candidate;
use super::choice::Experience;
use super::declarations::with_zeros;
use super::draft::{Draft, Kind};
use super::expressions::Values;
use super::program::kept_parameters;
use crate::source::{CompilerMacros, Unit, on_large_stack, parse_unit};

fn needed() -> FxHashSet<String> {
    ["k".to_owned()].into_iter().collect()
}

fn draft(source: &str) -> Draft {
    let (unit, macros) = (Unit::of_text(source.as_bytes(), b""), CompilerMacros::new());
    Draft::of(&parse_unit(&unit, &macros, 8).unwrap(), 8)
}

fn candidate(source: &str) -> Candidate {
    Candidate::of(draft(source), &needed()).unwrap()
}

fn on_one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn tidied(source: &str) -> String {
    on_one_line(&candidate(source).all_tidied(&needed()).unwrap().text)
}

/// What each cut of a kind makes of a source.
fn outcomes(source: &str, kind: Kind) -> Vec<Candidate> {
    let before = candidate(source);
    let offers = before.offers(&needed(), &Values::default()).into_iter().filter(|(_, cut)| cut.kind == kind);
    offers.map(|offer| before.after(&vec![offer], &needed()).unwrap()).collect()
}

fn texts(source: &str, kind: Kind) -> Vec<String> {
    outcomes(source, kind).iter().map(|outcome| on_one_line(&outcome.text)).collect()
}

#[test]
fn a_source_is_laid_out_as_a_person_would() {
    let source = "#pragma OPENCL FP_CONTRACT OFF\nconstant int t[2*2]={1,-2};kernel void k(global int*p,int n){\n\
        #pragma unroll\nfor(int i=0;i<n;++i)if(!i)*p=- -n*(int)p[i]&3;else if(n){p++;}else do n--;while(n?1:0);\
        switch(n){case 1:p[0]=((int2)(1,2)).x;default:;}}";
    let expected = "\
#pragma OPENCL FP_CONTRACT OFF
constant int t[2 * 2] = { 1, -2 };

kernel void k(global int *p, int n) {
#pragma unroll
    for (int i = 0; i < n; ++i)
        if (!i)
            *p = - -n * (int)p[i] & 3;
        else if (n) {
            p++;
        } else
            do
                n--;
            while (n ? 1 : 0);
    switch (n) {
    case 1:
        p[0] = ((int2)(1, 2)).x;
    default:
        ;
    }
}
";
    assert_eq!(candidate(source).text, expected);
}

#[test]
fn tidying_takes_what_nothing_uses_and_keeps_what_has_effects() {
    let source = "typedef struct { int a; } Unused; enum { ONE = 1 }; int g(int x) { return x; }
        int f(int x, int spare) { return g(x); } int never(int x) { return f(x, 1); }
        kernel void k(global int *in, global int *out, int n) {
            int dead = in[0], sized[3], old = atomic_inc(out); dead += 2;
            for (int i = 0; i < n; i++) { }
            if (2 > 1) { out[(1)] = (f(ONE, 5) + 0) * (sizeof sized); } else out[2] = 1;
        }";
    let expected = "enum { ONE = 1 }; int g(int x) { return x; } int f(int x) { return g(x); } \
        kernel void k(global int *out) { int sized[3], old = atomic_inc(out); out[1] = f(ONE) * sizeof sized; }";
    assert_eq!(tidied(source), expected);
    let before = candidate(source);
    assert_eq!(kept_parameters(&before, &before.all_tidied(&needed()).unwrap())[&b"k"[..]], [1]);
}

#[test]
fn tidying_keeps_the_meaning_of_braces_and_parentheses() {
    let source = "kernel void k(global int *p) { int x = p[0]; { int x = p[1]; p[2] = x; } \
        if (x) { if (p[3]) p[4] = x - (p[5] - 1); } else p[6] = (x + 1) * -(x << 1); }";
    assert_eq!(tidied(source), on_one_line(source));
}

#[test]
fn a_loop_is_run_once_without_its_own_jumps() {
    let source = "kernel void k(global int *p) { for (int i = 1; i < 9; i++) { p[i] = 1; if (p[0]) break; } }";
    assert_eq!(texts(source, Kind::Loop), ["kernel void k(global int *p) { int i = 1; p[i] = 1; }"]);
}

#[test]
fn a_helper_is_inlined_without_taking_its_callers_names() {
    let source = "float f(float x) { float y = x; y *= x; return y; } \
        kernel void k(global int *p, int x) { p[0] = f(x + 1); }";
    let expected = "kernel void k(global int *p, int x) { float x_2 = x + 1; float y = x_2; y *= x_2; p[0] = y; }";
    assert_eq!(texts(source, Kind::Inlining), [expected]);
    let short = "float twice(float x) { return x * 2; } kernel void k(global float *p, int n) { p[0] = twice(n + 1); }";
    assert_eq!(texts(short, Kind::Inlining), ["kernel void k(global float *p, int n) { p[0] = (float)(n + 1) * 2; }"]);
}

#[test]
fn a_cut_that_spoils_the_kernel_is_known_without_a_run() {
    let source =
        "int f() { return 1; } kernel void k(global int *p) { int x, i = 0; x = f(); while (i < 3) i++; p[i] = x; }";
    let flaws = candidate(source).flaws;
    let spoilt: Vec<bool> = outcomes(source, Kind::Statement).iter().map(|one| one.flaws.exceed(flaws, true)).collect();
    assert_eq!(spoilt, [true, true, false, true]);
}

#[test]
fn private_structs_start_as_zeros() {
    let source = "struct S { int a; }; kernel void k() { local int t[2]; struct S s, u = { 1 }; int x; }";
    let text = on_one_line(&Candidate::of(with_zeros(draft(source)), &needed()).unwrap().text);
    assert!(text.ends_with("{ local int t[2]; struct S s = { 0 }, u = { 1 }; int x; }"), "{text}");
}

#[test]
fn the_search_finds_two_needed_statements_among_hundreds_in_few_runs() {
    let statements: String = (0..300).map(|index| format!("p[{index}] = {index};\n")).collect();
    let mut best = candidate(&format!("kernel void k(global int *p) {{ {statements} }}"));
    let mut experience = Experience::default();
    let mut runs = 0;
    loop {
        let batch = experience.choose(&mut best.offers(&needed(), &Values::default()));
        if batch.is_empty() {
            break;
        }
        runs += 1;
        match best.after(&batch, &needed()) {
            Some(next) if next.text.contains("p[7] ") && next.text.contains("p[200] ") => {
                experience.add_win(&batch);
                best = next;
            }
            _ => experience.add_loss(&batch),
        }
    }
    assert_eq!(on_one_line(&best.text), "kernel void k(global int *p) { p[7] = 7; p[200] = 200; }");
    assert!(runs < 45, "{runs}");
}

#[test]
fn every_cut_in_the_test_kernels_leaves_a_source_that_can_be_read() {
    on_large_stack(|| {
        let before = candidate(include_str!("../../../../tests/kernels/correct.cl"));
        let offers = before.offers(&needed(), &Values::default());
        assert!(offers.len() > 500);
        for (key, cut) in offers.into_iter().step_by(3) {
            assert!(before.draft.after(&[cut]).read(|_| ()).is_some(), "{key:?}");
        }
    });
}
