use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::parser::SyntaxError;
use super::*;
use crate::source::preprocess::preprocess_with;
use crate::source::{CompilerMacros, Unit, on_large_stack};

fn with_tree<T>(source: &str, look: impl FnOnce(Result<Tree, SyntaxError>) -> T) -> T {
    let unit = Unit::of_text(source.as_bytes(), b"");
    look(parse(preprocess_with(&unit, &CompilerMacros::default()).unwrap(), 8))
}

fn type_of(expression: &str) -> Qualified {
    let source = format!(
        "typedef struct {{ int id; union {{ float weights[3]; uint bits; }}; }} Node;
         typedef struct __attribute__((packed)) {{ char a; int b; }} Packed;
         float twice(float x);
         kernel void k(global Node *nodes, local float (*rows)[4], constant Packed *packed, uchar c, float4 v, int i) {{
             {expression};
         }}"
    );
    with_tree(&source, |tree| {
        let tree = tree.unwrap();
        tree.functions[1].body.as_ref().unwrap().children()[0].expressions()[0].of.clone()
    })
}

#[test]
fn expressions_have_the_types_that_the_language_gives() {
    for (expression, name) in [
        ("c + c", "int"),
        ("i + 1u", "uint"),
        ("i + get_global_id(0)", "ulong"),
        ("0x80000000", "uint"),
        ("2147483648", "long"),
        ("c << 1L", "int"),
        ("v * 2", "float4"),
        ("v > 0", "int4"),
        ("v.hi.x", "float"),
        ("(float4)(v.xy, 1, 2).s210", "float3"),
        ("(float)i / 2", "float"),
        ("nodes[1].weights[2]", "float"),
        ("rows[1][2]", "float"),
        ("vload8(0, rows[0])", "float8"),
        ("convert_uchar4_sat_rte(v)", "uchar4"),
        ("dot(v, v)", "float"),
        ("abs(i)", "uint"),
        ("twice(i)", "float"),
        ("i ? 1 : 2.0f", "float"),
        ("({ int i = 2; i; })", "int"),
    ] {
        assert_eq!(type_of(expression).base.element().map(|element| element.name()), Some(name.into()), "{expression}");
    }
    assert_eq!(type_of("vendor_function(i) + 1").base, Type::Unknown);
}

#[test]
fn a_part_of_an_object_lies_where_the_object_does() {
    assert_eq!(type_of("nodes->weights[0]").space, Some(Space::Global));
    assert_eq!(type_of("*rows[1]").space, Some(Space::Local));
    assert!(type_of("packed->b").is_packed && !type_of("nodes->id").is_packed);
}

#[test]
fn a_variable_hides_a_type_only_in_its_scope() {
    with_tree("typedef int T; void f(int x) { { int T = 2; T * x; } T * y; }", |tree| {
        let tree = tree.unwrap();
        let names: Vec<_> = tree.variables.iter().map(|variable| variable.name.as_str()).collect();
        assert_eq!(names, ["x", "T", "y"]);
    });
}

#[test]
fn pragmas_and_strings_are_printed_as_the_compiler_needs_them() {
    let source = "#define N 4\n#define S(x) #x\n#define P(x) _Pragma(#x)\nvoid f() {\n#pragma unroll N\nfor (;;) \
        { P(unroll 2) while (1) printf(S(a \"b\"), __LINE__); } }";
    let printed = with_tree(source, |tree| tree.map(|tree| tree.print(0..tree.tokens.len())).unwrap());
    assert!(
        printed.contains("\n#pragma unroll 4\n for") && printed.contains("\n#pragma unroll 2\n while"),
        "{printed}"
    );
    assert!(printed.contains(r#"printf ( "a \"b\"" , 6 )"#), "{printed}");
}

#[test]
fn what_cannot_be_read_is_an_error_with_its_line() {
    let error = with_tree("kernel void k() {\nint x = 1 +;\n}", |tree| tree.err().unwrap());
    assert_eq!((error.place.line, error.message.as_str()), (2, "`;` stands where an expression is expected"));
}

#[test]
fn nesting_is_bounded() {
    for piece in ["(", "{", "-", "x+", "x=", "x?x:", "x[", "f(", "(int)", "if(x)", "({", "struct{", "int*", "x,"] {
        let source = format!("void f(int x) {{ {} x; }}", piece.repeat(20_000));
        assert!(on_large_stack(|| with_tree(&source, |tree| tree.is_err())), "{piece}");
    }
}

const WORDS: &str = "( ) { } [ ] ; , * & = + ? : . -> int float4 struct enum typedef global x y f 1 if else for do \
    while case return sizeof __attribute__ kernel void";

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_items_of_any_tree_are_all_its_tokens(picks in prop::collection::vec(0usize..35, 0..12)) {
        let words: Vec<&str> = WORDS.split_whitespace().collect();
        let body: Vec<&str> = picks.iter().map(|&pick| words[pick % words.len()]).collect();
        with_tree(&format!("void f(int x, float4 *y) {{ {}; }}", body.join(" ")), |tree| {
            let Ok(tree) = tree else { return };
            let length = |item: &Item| tree.span_of(item).len();
            assert_eq!(tree.items.iter().map(length).sum::<usize>(), tree.tokens.len());
        });
    }
}
