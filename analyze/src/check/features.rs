//! Rules on versions, extensions and optional features.

use cltrace_proto::api::Origin;
use cltrace_proto::cl::*;
use cltrace_proto::image::Image;
use cltrace_proto::{Api, Device, Param, Value, Version};

use super::subject::Subject;
use crate::source::{BuildError, Unit};
use crate::{Finding, SourceLine};

const GENERIC: &str = "__opencl_c_generic_address_space";

/// Whether the device has a feature that OpenCL 2.0 brought and 3.0 made optional.
pub fn has(device: &Device, query: &str) -> bool {
    device.limit(query).map_or(device.version().0 == 2, |answer| answer != 0)
}

pub fn function(s: &Subject) -> Option<Finding> {
    let api = s.call.api();
    match api.function().origin {
        Origin::Core(since) if since > s.device.version() && s.device.get("CL_DEVICE_VERSION").is_some() => {
            let has = match s.is_minimum() {
                true => "many drivers stop at 1.2".into(),
                false => format!("{} has OpenCL {}", s.device.label(), s.device.version()),
            };
            let message = format!("{} is a function of OpenCL {since}; {has}, where it may crash or hang", api.name());
            let instead = match api {
                Api::clCreateCommandQueueWithProperties => "call clCreateCommandQueue",
                Api::clCreateSamplerWithProperties => "call clCreateSampler",
                Api::clCreateBufferWithProperties => "call clCreateBuffer",
                Api::clCreateImageWithProperties => "call clCreateImage",
                Api::clCloneKernel => "call clCreateKernel",
                _ => "do without it",
            };
            let hint = format!("look at CL_PLATFORM_VERSION at run time, and {instead} below {since}");
            Some(Finding::new("api-too-new", message).hint(hint))
        }
        Origin::Extension(name) if !s.device.has_extension(name) => {
            let message = format!("{} belongs to the extension {name}, {}", api.name(), s.lacks());
            Some(
                Finding::new("extension-missing", message)
                    .hint(format!("look for {name} in CL_DEVICE_EXTENSIONS first")),
            )
        }
        _ => None,
    }
}

fn unsupported(s: &Subject, feature: &str, query: &str) -> Finding {
    let message = format!("{} needs {feature}, {}", s.actor(), s.lacks());
    Finding::new("feature-unsupported", message).hint(format!("ask for {query} first, and keep a way without it"))
}

pub fn optional(s: &Subject) -> Option<Finding> {
    const SVM: &str = "CL_DEVICE_SVM_CAPABILITIES";
    let flags = s.call.int(Param::flags);
    let api = s.call.api();
    let (feature, query, bits) = match api {
        Api::clSVMAlloc if flags & CL_MEM_SVM_ATOMICS != 0 => ("SVM with atomics", SVM, CL_DEVICE_SVM_ATOMICS),
        Api::clSVMAlloc if flags & CL_MEM_SVM_FINE_GRAIN_BUFFER != 0 => {
            ("fine-grained SVM", SVM, CL_DEVICE_SVM_FINE_GRAIN_BUFFER)
        }
        Api::clSVMAlloc => ("shared virtual memory", SVM, !0),
        Api::clCreatePipe => ("pipes", "CL_DEVICE_PIPE_SUPPORT", !0),
        Api::clCreateProgramWithIL => {
            let is_lacking = s.device.get("CL_DEVICE_IL_VERSION")?.bytes().trim_ascii().is_empty();
            return is_lacking.then(|| unsupported(s, "SPIR-V", "CL_DEVICE_IL_VERSION"));
        }
        _ => Image::of_call(s.call).map(|_| ("images", "CL_DEVICE_IMAGE_SUPPORT", !0))?,
    };
    (s.device.limit(query)? & bits == 0).then(|| unsupported(s, feature, query))
}

pub fn queue(s: &Subject) -> Option<Finding> {
    const QUERY: &str = "CL_DEVICE_QUEUE_PROPERTIES";
    let flags = s.call.get(Param::properties).property(CL_QUEUE_PROPERTIES.into()).unwrap_or(s.call.int(Param::flags));
    let lacking = flags & !s.device.limit(QUERY)? & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE;
    (lacking != 0 && flags & CL_QUEUE_ON_DEVICE == 0).then(|| unsupported(s, "out-of-order queues", QUERY))
}

fn has_in_language(device: &Device, feature: &str) -> bool {
    let features = device.get("CL_DEVICE_OPENCL_C_FEATURES").map_or(&[][..], Value::bytes);
    let lists = |name: &str| features.split(|&byte| byte == b' ').any(|word| word == name.as_bytes());
    match feature {
        "cl_khr_fp64" if device.limit("CL_DEVICE_DOUBLE_FP_CONFIG").is_some_and(|config| config != 0) => true,
        "cl_khr_subgroups" if device.has_extension("cl_intel_subgroups") || lists("__opencl_c_subgroups") => true,
        // NVIDIA's compiler infers address spaces, though its devices do not list the feature.
        GENERIC if device.text("CL_PLATFORM_VENDOR").contains("NVIDIA") => true,
        _ if feature.starts_with("__") => device.version().0 == 2 || lists(feature),
        _ => device.has_extension(feature),
    }
}

/// Words by which a compiler's error shows that it is about this feature.
fn marks(feature: &str) -> &'static [&'static str] {
    match feature {
        GENERIC => &["address space"],
        "cl_khr_fp64" => &["double", "fp64"],
        "cl_khr_fp16" => &["half", "fp16"],
        "cl_khr_int64_base_atomics" => &["atom"],
        _ => &["_group_"],
    }
}

/// What a source needs of the compiler. Where the build is known to fail, its log must agree.
pub fn language(s: &Subject) -> Option<Finding> {
    let units = Unit::of_build(s.state, s.call);
    let error = s.refusal.and_then(|_| BuildError::first_in(s.log));
    let agrees = |feature| error.as_ref().is_none_or(|e| marks(feature).iter().any(|mark| e.message.contains(mark)));
    let needs = units.iter().zip(&s.source.built).flat_map(|(unit, parsed)| {
        let logged =
            parsed.extensions.iter().filter(|(name, _)| error.as_ref().is_some_and(|e| e.message.contains(name)));
        let used = parsed.features.iter().copied().filter(|(feature, _)| agrees(feature));
        used.chain(logged.map(|(name, place)| (&**name, *place))).map(move |(name, place)| (name, unit, Some(place)))
    });
    // The compiler sees passings of pointers that the parser does not.
    let is_passing = |e: &BuildError| e.message.contains("changes address space") && e.message.contains("__private");
    let passing = error.as_ref().filter(|e| is_passing(e)).and(units.first()).map(|unit| (GENERIC, unit, None));
    let is_lacking = |feature| !has_in_language(s.device, feature) || (feature == GENERIC && error.is_some());
    let (feature, unit, place) = needs.chain(passing).find(|need| is_lacking(need.0))?;
    let line = error.as_ref().and_then(|error| error.line(unit)).or_else(|| unit.line(place?));
    let details = error.iter().map(|error| format!("the compiler says: {}", error.message)).collect();
    Some(Finding { details, ..lacking(s, feature, line.as_ref()) }.quoting(line))
}

fn lacking(s: &Subject, feature: &str, line: Option<&SourceLine>) -> Finding {
    let place = line.map_or("the source".into(), |line| format!("line {}", line.line));
    let (kind, needs, hint) = match feature {
        GENERIC => (
            "generic-address-space",
            "gives a pointer to one that names no address space; that needs the generic address space".into(),
            "name the address space (`__global` or `__local`) in the parameter or variable that takes the pointer"
                .into(),
        ),
        "cl_khr_fp64" => (
            "doubles-unsupported",
            "uses `double`; that needs cl_khr_fp64".into(),
            "use `float`, or put the code under `#ifdef cl_khr_fp64`".into(),
        ),
        _ => ("extension-missing", format!("needs {feature}"), format!("put the code under `#ifdef {feature}`")),
    };
    let is_only_off = has_in_language(s.device, feature) && s.device.version() >= Version(2, 0);
    let lacks = if is_only_off { "which is off without -cl-std=CL2.0 or later".into() } else { s.lacks() };
    Finding::new(kind, format!("{place} {needs}, {lacks}")).hint(hint)
}
