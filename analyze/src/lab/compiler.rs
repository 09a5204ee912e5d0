//! Asks a device's compiler for its macros, so that the code which is checked is the code that it would run.

use std::collections::{BTreeMap, BTreeSet};

use cltrace_proto::cl::CL_MEM_READ_WRITE;
use cltrace_proto::file::Trace;
use cltrace_proto::schema::{KernelParameter, Settings};
use cltrace_proto::{Api, Call, Id, Kind, Param, Value, options};

use crate::source::tree::Tree;
use crate::source::{CompilerMacros, Unit, names_in_conditions, on_large_stack, parse_unit, preprocess_with};
use crate::trace::edit::Editor;
use crate::trace::script::Script;
use crate::trace::slice;
use crate::{Result, Runner};

/// An answer may lead to branches that ask about further names.
const MAX_ROUNDS: usize = 3;
const MAX_NAMES: usize = 4096;
const ANSWER_BYTES: u64 = 1 << 20;

/// What has to be known of a compiler to read some sources as it does.
pub struct Compiler {
    /// By the options that it is given. Options that it refuses have no entry.
    macros: BTreeMap<Vec<u8>, CompilerMacros>,
    pub address_bytes: usize,
}

impl Compiler {
    /// Gives `look` the trees of units that the compiler has been asked about. The error says why there are none.
    pub fn read<T: Send>(
        &self,
        units: &[Unit],
        look: impl FnOnce(&[Tree]) -> T + Send,
    ) -> std::result::Result<T, String> {
        on_large_stack(|| {
            let mut trees = Vec::new();
            for unit in units {
                let macros = self.macros.get(&options_without_macros(unit));
                let macros = macros.ok_or("the device builds nothing with its options")?;
                trees.push(parse_unit(unit, macros, self.address_bytes)?);
            }
            Ok(look(&trees))
        })
    }
}

/// The options for a source that has been preprocessed. Its new code is not to fail on a warning.
pub fn options_without_macros(unit: &Unit) -> Vec<u8> {
    let mut kept = options::parse(unit.options);
    kept.retain(|option| !["-D", "-U", "-I", "-W", "-w"].iter().any(|start| option.starts_with(start.as_bytes())));
    kept.push(b"-w".into());
    kept.join(&b' ')
}

/// The options for a source with added code, which needs `static` functions and so OpenCL C 1.2.
pub fn options_with_added_code(unit: &Unit) -> Vec<u8> {
    let mut all = options::parse(&options_without_macros(unit));
    for option in &mut all {
        if option == b"-cl-std=CL1.0" || option == b"-cl-std=CL1.1" {
            *option = b"-cl-std=CL1.2".into();
        }
    }
    all.join(&b' ')
}

/// It takes a run only where the units have conditions on macros that they do not define.
pub fn ask(runner: &dyn Runner, trace: &Trace, device: usize, units: &[Unit]) -> Result<Compiler> {
    let mut answers: BTreeMap<_, _> =
        units.iter().map(|unit| (options_without_macros(unit), CompilerMacros::new())).collect();
    for _ in 0..MAX_ROUNDS {
        let mut questions = BTreeMap::<Vec<u8>, BTreeSet<String>>::new();
        for unit in units {
            let options = options_without_macros(unit);
            let Some(known) = answers.get(&options) else { continue };
            let Some(preprocessed) = preprocess_with(unit, known) else { continue };
            if preprocessed.unasked.iter().any(|name| may_be_compilers(name)) {
                let names = preprocessed.unasked.into_iter().chain(names_in_conditions(unit));
                questions.entry(options).or_default().extend(names.filter(|name| !known.contains_key(name)));
            }
        }
        if questions.is_empty() {
            break;
        }
        runner.progress("asking the compiler for its macros");
        for (options, macros) in probe(runner, trace, device, &questions)? {
            match macros {
                Some(macros) => answers.entry(options).or_default().extend(macros),
                None => drop(answers.remove(&options)),
            }
        }
    }
    let address_bits = runner.devices()[device].limit("CL_DEVICE_ADDRESS_BITS").unwrap_or(64);
    Ok(Compiler { macros: answers, address_bytes: (address_bits / 8) as usize })
}

/// Include guards need no run.
fn may_be_compilers(name: &str) -> bool {
    !["_H", "_HPP", "_CL", "_INCLUDED"].iter().any(|end| name.trim_end_matches('_').ends_with(end))
}

/// A kernel that writes a line for each name: `-`, or what the name expands to, in parentheses.
/// Those keep commas together, since NVIDIA's compiler may refuse variadic macros.
fn probing_source(names: &BTreeSet<String>) -> String {
    let mut source = String::from("#define CLT_QUOTE(text) #text\n#define CLT_TEXT(text) CLT_QUOTE(text)\n");
    source += "__constant char clt_lines[] = \"\"\n";
    for name in names.iter().take(MAX_NAMES) {
        // Those that ask about a feature cannot stand without their argument.
        let text = if name.starts_with("__has_") { "\"()\"".into() } else { format!("CLT_TEXT(({name}))") };
        source += &format!("#ifdef {name}\n{text} \"\\n\"\n#else\n\"-\\n\"\n#endif\n");
    }
    source += &format!(
        ";\n__kernel void clt_macros(__global char *out) {{ size_t i = get_global_id(0); \
         for (; i < sizeof clt_lines && i < {ANSWER_BYTES}; i += get_global_size(0)) out[i] = clt_lines[i]; }}\n"
    );
    source
}

fn probe(
    runner: &dyn Runner,
    trace: &Trace,
    device: usize,
    questions: &BTreeMap<Vec<u8>, BTreeSet<String>>,
) -> Result<Vec<(Vec<u8>, Option<CompilerMacros>)>> {
    let mut script = Script::new(Editor::new(trace)?);
    let device_id = trace.device().map_or(Id::new(Kind::Device, 1), |device| Id(device.id));
    let devices = [(Param::device_count, Value::of_number(1)), (Param::devices, Value::of_objects([device_id]))];
    let context = script.create(Kind::Context, Call::with(Api::clCreateContext, devices))?;
    let on_device = [(Param::context, Value::of_object(context)), (Param::device, Value::of_object(device_id))];
    let queue = script.create(Kind::Queue, Call::with(Api::clCreateCommandQueue, on_device))?;
    let mut reads = Vec::new();
    for (options, names) in questions {
        let program = script.built(context, [(&probing_source(names), options.clone())], None)?;
        let kernel = script.kernel(program, "clt_macros", vec![KernelParameter::default()])?;
        let answer = script.buffer(context, CL_MEM_READ_WRITE, ANSWER_BYTES)?;
        script.set_object(kernel, 0, answer)?;
        let range = [(Param::dimensions, Value::of_number(1)), (Param::global_size, Value::of_numbers([64]))];
        let on_queue = [(Param::queue, Value::of_object(queue)), (Param::kernel, Value::of_object(kernel))];
        script.editor.add(Call::with(Api::clEnqueueNDRangeKernel, on_queue.into_iter().chain(range)))?;
        let read = slice::transfer(script.editor.state(), answer, Some(queue), None).unwrap_or_default();
        reads.push(script.editor.add(read)?);
    }
    let replay = runner.run(&script.editor.finish()?, device, &Settings { fill: Some(0), ..Settings::default() })?;
    let mut answers = Vec::new();
    for ((options, names), read) in questions.iter().zip(reads) {
        let payload =
            replay.calls().find(|call| call.origin == read).and_then(|call| Some(call.data.first()?.payload().clone()));
        let bytes = payload.and_then(|payload| replay.contents().read(&payload).ok()).unwrap_or_default();
        let text = String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default());
        let expansions = text.lines().map(|line| Some(line.strip_prefix('(')?.strip_suffix(')')?.trim().to_owned()));
        let macros: CompilerMacros = names.iter().cloned().zip(expansions).collect();
        answers.push((options.clone(), if macros.is_empty() { None } else { Some(macros) }));
    }
    Ok(answers)
}
