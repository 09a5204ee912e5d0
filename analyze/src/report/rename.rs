//! Takes the comments out of a trace's sources, and gives what they declare names that tell nothing.

use cltrace_proto::file::Trace;
use cltrace_proto::{Api, Call, Param, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::Result;
use crate::source::element::{Element, Scalar};
use crate::source::tree::builtins::works_lane_by_lane;
use crate::source::tree::{Tree, lanes_named};
use crate::source::{CompilerMacros, Unit, on_large_stack, parse_unit, tokenize};
use crate::trace::edit::Editor;
use crate::trace::sources::set_source;

/// The new name for each old one.
#[derive(Default)]
pub struct Renaming {
    names: FxHashMap<String, String>,
    functions: FxHashSet<String>,
    members: FxHashSet<String>,
}

impl Renaming {
    /// It is empty unless all sources can be read and are free of macros, which could paste a name together.
    pub fn of(trace: &Trace) -> Self {
        let has_other_code = |call: Call| {
            let has_macros = !cltrace_proto::options::definitions(call.get(Param::options).bytes()).is_empty();
            has_macros || matches!(call.api(), Api::clCreateProgramWithBinary | Api::clCreateProgramWithIL)
        };
        let sources: Vec<Vec<u8>> = trace.calls().map(|call| call.get(Param::sources).strings().concat()).collect();
        if trace.calls().any(has_other_code) || !sources.iter().all(|source| has_only_pragmas(source)) {
            return Self::default();
        }
        on_large_stack(|| {
            let units: Vec<_> = sources.iter().map(|source| Unit::of_text(source, b"")).collect();
            let macros = CompilerMacros::new();
            let trees = units.iter().map(|unit| parse_unit(unit, &macros, size_of::<u64>()));
            trees.collect::<std::result::Result<Vec<_>, _>>().map_or(Self::default(), |trees| Self::of_trees(&trees))
        })
    }

    fn of_trees(trees: &[Tree]) -> Self {
        let mut renaming = Self::default();
        let functions = || trees.iter().flat_map(|tree| &tree.functions);
        let defined = functions().filter(|function| function.body.is_some() && !works_lane_by_lane(&function.name));
        renaming.functions = defined.map(|function| function.name.clone()).collect();
        let any_vector = Element { scalar: Scalar::Int, lanes: 16 };
        let members = trees.iter().flat_map(|tree| &tree.records).flat_map(|record| &record.members);
        let members =
            members.filter(|member| !member.name.is_empty() && lanes_named(&member.name, any_vector).is_none());
        let members: Vec<&String> = members.map(|member| &member.name).collect();
        renaming.members = members.iter().map(|&name| name.clone()).collect();

        let words: FxHashSet<&str> = trees.iter().flat_map(|tree| &tree.tokens).map(|token| &*token.text).collect();
        let mut free = (1..).map(|number| format!("n{number}")).filter(|name| !words.contains(name.as_str()));
        let declared = trees.iter().flat_map(|tree| &tree.declared).map(|declared| &declared.name);
        for name in declared.chain(members) {
            // Without a body it is a vendor's function, and a member such as `x` may be a vector's lane.
            let is_foreign = functions().any(|function| function.name == *name) && !renaming.functions.contains(name);
            let mut all_members = trees.iter().flat_map(|tree| &tree.records).flat_map(|record| &record.members);
            let is_lane = !renaming.members.contains(name) && all_members.any(|member| member.name == *name);
            if !is_foreign && !is_lane && !renaming.names.contains_key(name) {
                renaming.names.insert(name.clone(), free.next().unwrap_or_default());
            }
        }
        renaming
    }

    pub fn is_empty(&self) -> bool {
        self.names.is_empty()
    }

    /// For a name alone, or for a message that quotes names.
    pub fn apply_to_quoted(&self, text: &mut String) {
        let parts = text.split_inclusive(['`', '\'']).map(|part| {
            let name = part.trim_end_matches(['`', '\'']);
            format!("{}{}", self.names.get(name).map_or(name, String::as_str), &part[name.len()..])
        });
        *text = parts.collect();
    }

    fn name(&self, name: &[u8]) -> Vec<u8> {
        self.names.get(&*String::from_utf8_lossy(name)).map_or(name.into(), |new| new.clone().into())
    }

    /// The source without comments, and with the new names. Its lines keep their numbers.
    fn source(&self, source: &[u8]) -> Vec<u8> {
        let tokens: Vec<_> = tokenize(source, 0).collect();
        let text_at = |index: usize| tokens.get(index).map_or("", |token| &token.text);
        let mut result = Vec::new();
        let mut end = 0;
        let mut is_directive = false;
        for (index, token) in tokens.iter().enumerate() {
            let start = token.offset as usize;
            result.extend(without_comments(&source[end..start], token.starts_line));
            // Bytes that are not UTF-8 stand only in strings, and the token's text is longer than they are.
            end = tokens.get(index + 1).map_or(source.len(), |next| next.offset as usize).min(start + token.text.len());
            is_directive = if token.starts_line { token.text == "#" } else { is_directive };
            let is_ours = match (text_at(index.wrapping_sub(1)), text_at(index + 1)) {
                _ if is_directive || text_at(index.wrapping_sub(3)) == "__attribute__" => false,
                ("." | "->", _) => self.members.contains(&*token.text),
                (_, "(") => self.functions.contains(&*token.text),
                _ => true,
            };
            result.extend(if is_ours { self.name(&source[start..end]) } else { source[start..end].into() });
        }
        result.push(b'\n');
        result
    }

    pub fn apply(&self, trace: &Trace) -> Result<Trace> {
        let mut editor = Editor::new(trace)?;
        for mut call in trace.calls() {
            if call.api() == Api::clCreateProgramWithSource {
                let source = self.source(&call.get(Param::sources).strings().concat());
                set_source(&mut call, source);
            } else if call.api() == Api::clCreateKernel {
                call.set(Param::name, Value::of_bytes(self.name(call.get(Param::name).bytes())));
            }
            if let Some(facts) = call.facts.as_deref_mut() {
                // It quotes lines of the source.
                facts.build_log.clear();
                for file in facts.includes.iter_mut().flat_map(|includes| &mut includes.files) {
                    file.text = self.source(&file.text);
                }
                for kernel in &mut facts.kernels {
                    kernel.name = self.name(&kernel.name);
                    for parameter in &mut kernel.parameters {
                        self.apply_to_quoted(&mut parameter.name);
                        parameter.type_name =
                            String::from_utf8_lossy(&self.source(parameter.type_name.as_bytes())).trim().into();
                    }
                }
            }
            editor.keep_as_is(call, Vec::new())?;
        }
        editor.finish()
    }
}

fn has_only_pragmas(source: &[u8]) -> bool {
    let tokens: Vec<_> = tokenize(source, 0).collect();
    tokens.windows(2).all(|pair| pair[0].text != "#" || matches!(&*pair[1].text, "pragma" | "undef"))
}

pub fn has_comments(source: &[u8]) -> bool {
    let slashes = |text: &[u8]| text.iter().filter(|&&byte| byte == b'/').count();
    slashes(source) > tokenize(source, 0).map(|token| slashes(token.text.as_bytes())).sum()
}

/// What stands between two tokens. `ends_line` says that a directive before it would end there.
fn without_comments(gap: &[u8], ends_line: bool) -> Vec<u8> {
    if !gap.contains(&b'/') {
        return gap.into();
    }
    let count = gap.iter().filter(|&&byte| byte == b'\n').count();
    let last_line = gap.rsplit(|&byte| byte == b'\n').next().unwrap_or_default();
    let indent = last_line.iter().take_while(|byte| matches!(byte, b' ' | b'\t'));
    let mut kept = if ends_line { b"\n".repeat(count) } else { [&b" "[..], &b"\\\n".repeat(count)].concat() };
    if count > 0 {
        kept.extend(indent);
    }
    kept
}

#[cfg(test)]
mod tests {
    use super::*;

    fn renamed(source: &str) -> String {
        let (unit, macros) = (Unit::of_text(source.as_bytes(), b""), CompilerMacros::new());
        let renaming = Renaming::of_trees(&[parse_unit(&unit, &macros, 8).unwrap()]);
        String::from_utf8(renaming.source(source.as_bytes())).unwrap()
    }

    #[test]
    fn what_the_language_names_keeps_its_name() {
        let source = "typedef struct { float x, price; } Offer; // secret\n\
            kernel void bid(global Offer *o, float4 v, float length) { o->price = o->x + v.y * length; }\n\
            float other(float4 y) { return length(y); }";
        let expected = "typedef struct { float x, n8; } n1;\n\
            kernel void n5(global n1 *n2, float4 n3, float n4) { n2->n8 = n2->x + n3.y * n4; }\n\
            float n7(float4 n6) { return length(n6); }\n";
        assert_eq!(renamed(source), expected);
    }

    #[test]
    fn a_comment_inside_a_macro_does_not_end_it() {
        let plain = Renaming::default().source(b"#define A 1 /* one\n two */ + 2 // three\n  int a = \"//\";");
        assert_eq!(String::from_utf8_lossy(&plain), "#define A 1 \\\n + 2\n  int a = \"//\";\n");
        assert!(!has_comments(&plain) && has_comments(b"a /* b */"));
    }
}
