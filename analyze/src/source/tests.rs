use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn kernel(source: &str, options: &str, name: &str) -> std::sync::Arc<Signature> {
    parse(&Unit::of_text(source.as_bytes(), options.as_bytes())).kernels[name].clone()
}

fn declarations(source: &str, options: &str, name: &str) -> Vec<String> {
    kernel(source, options, name).parameters.iter().map(|parameter| parameter.declared.declaration()).collect()
}

fn usage(body: &str) -> Usage {
    let source = format!(
        "int get(global int *q) {{ return *q; }} kernel void k(global int *p, int n) {{ int i = get_global_id(0); {body} }}"
    );
    kernel(&source, "", "k").parameters[0].usage.clone()
}

#[test]
fn macros_and_options_make_a_signature() {
    let source = "#define CAT(a, b) a##b\n#define V(t, n) CAT(t, n)\n#define KERNEL(name, ...) kernel void name(__VA_ARGS__)\n\
        #if WIDTH > 2 && !defined(SLOW)\ntypedef V(T, WIDTH) real;\n#else\ntypedef T real;\n#endif\n\
        KERNEL(CAT(add_, one), global const real *restrict in, local unsigned short s[], write_only image2d_t out) {}";
    let expected = ["__global const float4 *in", "__local ushort *s", "__write_only image2d_t out"];
    assert_eq!(declarations(source, "-D T=float -DWIDTH=4", "add_one"), expected);
    assert_eq!(declarations(source, "-DT=int -DWIDTH=4 -DSLOW", "add_one")[0], "__global const int *in");
}

#[test]
fn structs_have_the_devices_layout() {
    let source = "typedef struct { float3 at; float mass; } Body; struct Pair { char a, b[2 * 3]; union { long l; int i; } u; };\n\
        typedef struct __attribute__((packed)) { char a; int b; } Packed;\n\
        __attribute__((reqd_work_group_size(8 * 2, 1, 1))) kernel void k(Body b, struct Pair p, Packed q) {\n\
        local float tile[16][17], unused[9]; tile[0][0] = 1; }";
    let signature = kernel(source, "", "k");
    let sizes: Vec<_> = signature.parameters.iter().map(|p| p.layout.map(|layout| layout.size)).collect();
    assert_eq!(sizes, [Some(32), Some(16), Some(5)]);
    assert_eq!((signature.required_group, signature.local_bytes), (Some([16, 1, 1]), 16 * 17 * 4));
}

#[test]
fn what_depends_on_the_device_is_not_certain() {
    let source = "#ifdef cl_khr_fp64\n#define WIDE\n#endif\n#ifdef WIDE\ntypedef double real;\n#else\ntypedef float real;\n#endif\n\
        kernel void k(real x) {}";
    let parsed = parse(&Unit::of_text(source.as_bytes(), b""));
    assert_eq!((parsed.kernels["k"].parameters[0].layout, parsed.features.len()), (None, 0));
}

#[test]
fn reads_and_writes_are_told_apart() {
    let sure = |body: &str| (usage(body).read.is_some(), usage(body).write.is_some(), usage(body).reads_first);
    assert_eq!(sure("p[i] = 1;"), (false, true, false));
    assert_eq!(sure("if (i < n) p[i] = p[i] + 1;"), (true, true, true));
    assert_eq!(sure("atomic_inc(&p[i % 4]);"), (true, true, true));
    assert_eq!(sure("p[i] = 0; for (;;) p[i] += 2;"), (true, true, false));
    assert_eq!(sure("*(global short *)(p + i) = sizeof(p[0]);"), (false, true, false));
    assert_eq!(sure("global int *row = p + i; n = vload4(0, row).x;"), (true, false, true));
    assert_eq!(sure("n = get(p + 1);"), (true, false, true));
    assert_eq!(sure("if (n) p[i]++;"), (false, false, false));
    assert_eq!(sure("if (!n) return; n = p[i];"), (false, false, false));
    assert_eq!(sure("clear(p); n = p[i];"), (true, false, false));
}

#[test]
fn pointers_are_followed_by_scope_and_through_loops() {
    assert!(!usage("{ int p[4]; p[0] = 1; }").may_write);
    let later = usage("global int *q = 0; for (; n > 0; n--) { if (q) *q = 1; q = p + n; }");
    assert!(later.may_write && later.write.is_none());
    assert!(usage("n = (n > 0 ? p : p + 1)[i];").is_input());
}

#[test]
fn a_function_that_cannot_be_read_spoils_no_other() {
    let source =
        "void broken(global int *q) { q[0] = = 1; } kernel void k(global int *p, global int *q) { *p = 1; broken(q); }";
    let parameters = &kernel(source, "", "k").parameters;
    assert!(parameters[0].usage.write.is_some() && parameters[1].usage.hides_stores);
}

#[test]
fn only_a_plain_index_is_the_work_items_own() {
    assert!(usage("p[i] = 1;").write.unwrap().by_every_item);
    assert!(!usage("if (i >= n) return; p[i] = 1;").write.unwrap().by_every_item);
    assert!(["p += n; p[i] = 1;", "i *= 2; p[i] = 1;", "p[i + 1] = 1;"].iter().all(|body| usage(body).strays));
}

#[test]
fn functions_have_their_names_and_bytes() {
    let source = "#define K(n) kernel void n(void)\nstruct S { int a; };\n#ifdef X\nint f(int a) { return a; }\n#endif\nK(go) { /* } */ }\n";
    let found: Vec<_> = functions(source).into_iter().map(|f| (f.name, &source[f.range], f.is_kernel)).collect();
    assert_eq!(found, [("f".into(), "int f(int a) { return a; }", false), ("go".into(), "K(go) { /* } */ }", true)]);
}

#[test]
fn each_compilers_log_gives_its_line() {
    for log in [
        "Compilation started\n1:8:39: error: bad thing\n",
        "warning: x\nerror: /tmp/pocl/tempfile_a.cl:8:39 <Spelling=/tmp/a.cl:2:1>: bad thing\n",
        "input.cl:8:39: fatal error: bad thing",
        "<kernel>(8): error: bad thing",
        "\"/tmp/OCL1.cl\", line 8: error: bad thing",
    ] {
        let error = BuildError::first_in(log.as_bytes()).unwrap();
        assert_eq!((&*error.message, error.place.unwrap().1), ("bad thing", 8), "{log}");
    }
}

#[test]
fn a_name_that_only_starts_like_an_attribute_is_a_name() {
    assert_eq!(declarations("kernel void k(int __attributes) {}", "", "k"), ["int __attributes"]);
}

#[test]
fn runaway_expansion_and_nesting_end() {
    let doubling: String = (0..60).map(|n| format!("#define M{n} M{0} M{0}\n", n + 1)).collect();
    assert!(parse(&Unit::of_text(format!("{doubling}kernel void k() {{ M0 }}").as_bytes(), b"")).kernels.is_empty());
    let nested = format!("kernel void k(global int *p) {}{}", "{".repeat(50_000), "}".repeat(50_000));
    assert!(kernel(&nested, "", "k").parameters[0].usage.may_write);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn functions_of_any_text_lie_within_it(words in prop::collection::vec(prop::sample::select(&[
        "kernel", "void", "k", "p", "(", ")", "{", "}", "[", "]", "*", "&", ",", ";", "=", "\n#define", "\n#if", "\n#else",
        "\n", "##", "struct", "typedef", "if", "\"", "/*", "kernel void k(global int *p) {",
    ][..]), 0..60)) {
        let text = words.join(" ");
        parse(&Unit::of_text(text.as_bytes(), b""));
        prop_assert!(functions(&text).iter().all(|function| text.get(function.range.clone()).is_some()));
    }
}

#[test]
fn every_line_that_may_store_is_listed() {
    let lines = |body| usage(body).stores.iter().map(|place| place.line).collect::<Vec<_>>();
    assert_eq!(
        lines("p[i] = 1;\n if (n) p[0] = 2;\n n = p[1] + get(p);\n global int *q = p + 4;\n *q = 3;"),
        [1, 2, 5]
    );
    assert_eq!(lines("n = p[0];\n if (n) { p[1] = 1; p[2] = 2; }"), [2]);
}

#[test]
fn stores_are_hidden_by_a_pointer_that_escapes_or_by_the_compilers_macros() {
    assert!(!usage("p[i] = get(p);").hides_stores);
    assert!(!usage("global int *q; q = p + 1;\n *q = 1; p[0] = 2;").hides_stores);
    assert!(usage("global int *all[] = {p};\n *all[0] = 1; p[0] = 2;").hides_stores);
    assert!(usage("*(global int *)(ulong)p = 1;").hides_stores);
    assert!(usage("\n#ifdef cl_khr_fp64\n p[0] = 1;\n#else\n p[0] = 2;\n#endif\n").hides_stores);
    assert!(usage("p[0] = 1;\n#ifdef __NV_CL_C_VERSION\n p[1] = 2;\n#endif\n").hides_stores);
    assert!(!usage("p[0] = 1;\n#ifdef DEBUG\n p[1] = 2;\n#endif\n").hides_stores);
}
