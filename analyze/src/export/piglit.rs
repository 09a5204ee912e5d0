//! One launch, or one build, as a test for piglit's `cl-program-tester`: a source with the test in a comment.

use cltrace_proto::api::Names;
use cltrace_proto::cl::*;
use cltrace_proto::file::Trace;
use cltrace_proto::image::Image;
use cltrace_proto::schema::Settings;
use cltrace_proto::state::{Argument, Kernel};
use cltrace_proto::{Api, Call, Id, Kind, Param, text};

use super::launch::{Launch, Source, with_launch};
use super::local_arrays;
use super::oclgrind::only_launch;
use crate::lab::cut;
use crate::lab::good::{self, Good};
use crate::lab::outcome::passes;
use crate::show::{Element, Scalar};
use crate::trace::results::with_results;
use crate::trace::walk;
use crate::{Error, Result, Runner};

/// The tester takes minutes to read more.
const MAX_VALUES: usize = 1 << 16;
const VALUES_IN_LINE: usize = 16;
/// About the relative tolerance of `diff`. The tester has none that is absolute.
const FLOAT_ULPS: u32 = 512;

fn cannot<T>(what: &str) -> Result<T> {
    Err(Error::Cannot(format!("a piglit test cannot describe {what}")))
}

/// The test's text, and remarks for the user. It expects what the good device gives.
pub fn prepare(
    runner: &dyn Runner,
    trace: &Trace,
    failing: Option<usize>,
    good: Option<&Good>,
    launch: Option<u64>,
) -> Result<(String, Vec<String>)> {
    if !has_launch(trace) {
        return Ok((
            of_build(trace)?,
            vec!["the trace launches no kernel, so the test only builds its program".into()],
        ));
    }
    let launch = launch.map_or_else(|| only_launch(trace), Ok)?;
    let reference = good::resolve(runner, trace, failing, good)?;
    let Some(device) = reference.device.filter(|_| reference.is_good) else {
        return Err(Error::Cannot("a piglit test takes a good device on this machine; name one with --good".into()));
    };
    let label = runner.devices()[device].label();
    let remark = reference.remark.unwrap_or(format!("the test expects what {label} gives; --good names another"));
    Ok((of_launch(runner, &reference.trace, device, launch)?, vec![remark]))
}

/// For a reduced trace, whose right results `witness` gives.
pub(crate) fn of_reduced(runner: &dyn Runner, trace: &Trace, witness: Option<usize>) -> Result<String> {
    match (has_launch(trace), only_launch(trace), witness) {
        (false, ..) => of_build(trace),
        (true, Ok(launch), Some(witness)) => of_launch(runner, trace, witness, launch),
        (true, Ok(_), None) => cannot("a launch that no device here runs well"),
        (true, Err(_), _) => cannot("several launches"),
    }
}

fn has_launch(trace: &Trace) -> bool {
    trace.calls().any(|call| call.api().is_launch())
}

fn of_build(trace: &Trace) -> Result<String> {
    let Some(build) = trace.calls().filter(|call| call.api() == Api::clBuildProgram).last() else {
        return cannot("a trace that neither builds nor launches");
    };
    let state = walk(trace, build.number, |_, _| Ok(()))?;
    test_text(Source::of(&state, build.id(Param::program)), "build", Vec::new(), None)
}

fn of_launch(runner: &dyn Runner, trace: &Trace, good: usize, launch: u64) -> Result<String> {
    let alone = cut::launch_alone(runner, trace, good, launch)?;
    // The test starts memory that nothing wrote as zeros too.
    let replay = runner.run(&alone, good, &Settings { fill: Some(0), ..Settings::default() })?;
    if !passes(&alone, &replay) {
        return Err(Error::Cannot(format!("the launch fails on {} too", runner.devices()[good].label())));
    }
    with_launch(&with_results(&alone, &replay)?, |launch| {
        if let Some(what) = launch.entanglement() {
            return cannot(what);
        }
        let name = text::file_name(&launch.kernel.info.name);
        let mut lines = vec![String::new(), "[test]".into(), format!("name: {name}"), format!("kernel_name: {name}")];
        lines.extend(range_lines(launch.call));
        let mut values_left = MAX_VALUES;
        for (index, argument) in launch.kernel.set_arguments() {
            lines.extend(argument_lines(launch, index, argument, &mut values_left)?);
        }
        test_text(Source::of(launch.state, launch.kernel.program), &name, lines, Some(launch.kernel))
    })
}

fn test_text(source: Option<Source>, name: &str, test: Vec<String>, kernel: Option<&Kernel>) -> Result<String> {
    let Some(mut source) = source else { return cannot("a program that is not built from one source") };
    if !source.includes.files.is_empty() {
        return cannot("a source that includes other files; `cltrace reduce` makes one file of them");
    }
    if let Some(kernel) = kernel {
        source.text = local_arrays::declared_in(&source.text, kernel).or_else(|what| cannot(&what))?;
    }
    let mut lines = vec!["/*!".into(), "[config]".into(), format!("name: {name}, exported by cltrace")];
    let options = source.portable_options();
    if !options.is_empty() {
        lines.push(format!("build_options: {options}"));
    }
    lines.extend(test);
    // The tester takes all up to the last such mark for the test.
    let code = String::from_utf8_lossy(&source.with_definitions()).replace("!*/", "! */");
    Ok(format!("{}\n!*/\n\n{code}", lines.join("\n")))
}

fn range_lines(launch: &Call) -> Vec<String> {
    let dimensions = launch.get(Param::global_size).numbers().len();
    let mut lines = vec![format!("dimensions: {}", dimensions.max(1))];
    let keys = [
        (Param::global_size, "global_size"),
        (Param::local_size, "local_size"),
        (Param::global_offset, "global_offset"),
    ];
    for (param, key) in keys {
        let sizes = match launch.get(param).triple() {
            // A task is one work-item.
            _ if dimensions == 0 && param != Param::global_offset => "1 0 0".into(),
            [0, 0, 0] => "NULL".into(),
            sizes => sizes.map(|size| size.to_string()).join(" "),
        };
        lines.push(format!("{key}: {sizes}"));
    }
    lines
}

fn argument_lines(launch: &Launch, index: usize, argument: &Argument, left: &mut usize) -> Result<Vec<String>> {
    let declared = launch.kernel.parameter(index);
    let element = declared.and_then(Element::of_parameter);
    let mut lines =
        vec![format!("# {}", declared.map_or(format!("argument {index}"), |one| one.declaration()).replace("*/", ""))];
    let Some((mem, range)) = launch.memory_of(argument) else {
        lines.push(format!("arg_in: {index} {}", without_memory(launch, argument, element, left)?));
        return Ok(lines);
    };
    let size = range.end - range.start;
    if size / 16 > 256 * MAX_VALUES as u64 || mem.noun() == "pipe" {
        return cannot(&format!("a {} of {}; `cltrace reduce` may make it smaller", mem.noun(), text::size(size)));
    }
    let input = launch.input_of(argument)?.unwrap_or_else(|| vec![0; size as usize]);
    let output = if launch.is_written(index) { output_of(launch, argument)? } else { None };
    let mut describe = |bytes: &[u8], is_output: bool| match &mem.image {
        Some(image) => image_text(image, bytes, is_output, left),
        None => {
            let scalar = scalar_for(bytes, element);
            let values = values(bytes, scalar, left)?;
            Ok(format!(
                "buffer {}[{}] {values}{}",
                scalar.name(),
                bytes.len() / scalar.size(),
                tolerance(scalar, is_output)
            ))
        }
    };
    // The tester's images are read or written, but not both.
    if mem.image.is_none() || output.is_none() {
        lines.push(format!("arg_in: {index} {}", describe(&input, false)?));
    }
    if let Some(output) = output {
        lines.push(format!("arg_out: {index} {}", describe(&output, true)?));
    }
    Ok(lines)
}

/// The part of a read's result that the kernel was given.
fn output_of(launch: &Launch, argument: &Argument) -> Result<Option<Vec<u8>>> {
    let results = launch.trace.calls().flat_map(|call| call.data);
    let Some(data) = results.filter(|data| data.is_result() && Some(Id(data.object)) == argument.memory()).last()
    else {
        return Ok(None);
    };
    let skipped = argument.value.pointer().map_or(0, |pointer| pointer.offset).min(data.payload().size);
    Ok(Some(launch.trace.contents().read_range(data.payload(), skipped..data.payload().size)?))
}

/// Local memory, a null pointer, a sampler or a value.
fn without_memory(launch: &Launch, argument: &Argument, element: Option<Element>, left: &mut usize) -> Result<String> {
    if let Some(sampler) = argument.value.objects().find(|id| id.is(Kind::Sampler)) {
        return sampler_text(&launch.trace.calls().find(|call| call.result == sampler.0).unwrap_or_default());
    }
    let bytes = argument.value.bytes();
    if bytes.is_empty() {
        return Ok(format!("buffer uchar[{}] NULL", argument.size));
    }
    // The tester passes any value as bytes, so a struct can go as a vector of its size.
    let stand_ins = [Scalar::Uchar, Scalar::Uint, Scalar::Ulong]
        .map(|scalar| Element { scalar, lanes: bytes.len() / scalar.size() });
    let fits = |one: &Element| {
        one.size() == bytes.len() && one.scalar != Scalar::Half && matches!(one.lanes, 1 | 2 | 3 | 4 | 8 | 16)
    };
    let Some(element) =
        element.into_iter().chain(stand_ins).find(|one| fits(one) && one.lanes * one.scalar.size() <= bytes.len())
    else {
        return cannot(&format!("a struct of {} bytes that is passed by value", bytes.len()));
    };
    *left = left.saturating_sub(element.lanes);
    Ok(format!("{} {}", element.name(), spelled(&bytes[..element.lanes * element.scalar.size()], element.scalar)))
}

fn sampler_text(creation: &Call) -> Result<String> {
    let setting = |param: Param, key: u32, default: u32| match creation.api() {
        Api::clCreateSampler => creation.int(param),
        _ => creation.get(Param::properties).property(key.into()).unwrap_or(default.into()),
    };
    let normalized = setting(Param::normalized, CL_SAMPLER_NORMALIZED_COORDS, CL_TRUE);
    let addressing = constant(setting(Param::addressing, CL_SAMPLER_ADDRESSING_MODE, CL_ADDRESS_CLAMP), "CL_ADDRESS_");
    let filter = constant(setting(Param::filter, CL_SAMPLER_FILTER_MODE, CL_FILTER_NEAREST), "CL_FILTER_");
    if addressing.contains("REPEAT") {
        return cannot("a sampler argument that repeats");
    }
    Ok(format!("sampler normalized_coords {} addressing_mode {addressing} filter_mode {filter}", normalized.min(1)))
}

fn constant(value: u64, prefix: &str) -> String {
    Names::Constant.spell(value).trim_start_matches(prefix).into()
}

fn image_text(image: &Image, bytes: &[u8], is_output: bool, left: &mut usize) -> Result<String> {
    let element = Element::of_image(image.format).filter(|element| element.size() as u64 == image.pixel_size);
    let (Some(element), true) = (element, image.desc.image_type == CL_MEM_OBJECT_IMAGE2D) else {
        return cannot("an image that is not two-dimensional, or has three channels");
    };
    let element = Element { scalar: scalar_for(bytes, Some(element)), ..element };
    Ok(format!(
        "image {} {} \\\n    image_type 2d image_width {} image_height {} image_channel_order {} image_channel_data_type {}{}",
        element.name(),
        values(bytes, element.scalar, left)?,
        image.desc.width,
        image.desc.height,
        constant(image.format.order.into(), "CL_"),
        constant(image.format.channel_type.into(), "CL_"),
        tolerance(element.scalar, is_output),
    ))
}

/// Vectors go as their lanes, and halves and structs as their bits.
fn scalar_for(bytes: &[u8], element: Option<Element>) -> Scalar {
    let scalar = match element.map(|element| element.scalar) {
        Some(Scalar::Half) => Scalar::Ushort,
        other => other.unwrap_or(Scalar::Uint),
    };
    if bytes.len().is_multiple_of(scalar.size()) { scalar } else { Scalar::Uchar }
}

fn tolerance(scalar: Scalar, is_output: bool) -> String {
    if is_output && scalar.is_float() { format!(" tolerance {FLOAT_ULPS} ulp") } else { String::new() }
}

/// `left` is how many more values the test has room for.
fn values(bytes: &[u8], scalar: Scalar, left: &mut usize) -> Result<String> {
    let width = scalar.size();
    if bytes.len() > width && bytes.chunks(width).all(|value| value == &bytes[..width]) {
        return Ok(format!("repeat {}", spelled(&bytes[..width], scalar)));
    }
    let Some(rest) = left.checked_sub(bytes.len() / width) else {
        return cannot(&format!("more than {MAX_VALUES} values; `cltrace reduce` may make them fewer"));
    };
    *left = rest;
    let lines: Vec<_> = bytes.chunks(VALUES_IN_LINE * width).map(|line| spelled(line, scalar)).collect();
    Ok(lines.join(" \\\n    "))
}

fn spelled(bytes: &[u8], scalar: Scalar) -> String {
    let values: Vec<_> = bytes.chunks(scalar.size()).map(|value| scalar.format(scalar.bits(value))).collect();
    values.join(" ").to_lowercase()
}
