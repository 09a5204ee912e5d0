//! Rules on versions, extensions and optional features.

use std::sync::Arc;

use cltrace_proto::api::Origin;
use cltrace_proto::cl::*;
use cltrace_proto::image::Image;
use cltrace_proto::{Api, Device, Param, Value, Version};

use super::subject::Subject;
use crate::source::{BuildError, Parsed, Place, Unit};
use crate::{Finding, SourceLine};

const GENERIC: &str = "__opencl_c_generic_address_space";

/// Whether the device has a feature that OpenCL 2.0 brought and 3.0 made optional.
pub fn has(device: &Device, query: &str) -> bool {
    device.limit(query).map_or(device.version().0 == 2, |answer| answer != 0)
}

pub fn function(subject: &Subject) -> Option<Finding> {
    const DEVICE_ADDRESSES: &str = "cl_ext_buffer_device_address";
    let api = subject.call.api();
    match api.function().origin {
        _ if subject.call.asks_for_device_address() && !subject.device.has_extension(DEVICE_ADDRESSES) => {
            let message =
                format!("a buffer with a fixed address needs the extension {DEVICE_ADDRESSES}, {}", subject.lacks());
            Some(
                Finding::new("extension-missing", message)
                    .hint(format!("look for {DEVICE_ADDRESSES} in CL_DEVICE_EXTENSIONS first")),
            )
        }
        Origin::Core(since)
            if since > subject.device.version() && subject.device.get("CL_DEVICE_VERSION").is_some() =>
        {
            let has = if subject.is_minimum() {
                "many drivers stop at 1.2".into()
            } else {
                format!("{} has OpenCL {}", subject.device.label(), subject.device.version())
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
        Origin::Extension(name) if !subject.device.has_extension(name) => {
            let message = format!("{} belongs to the extension {name}, {}", api.name(), subject.lacks());
            let hint = format!("look for {name} in CL_DEVICE_EXTENSIONS first");
            Some(Finding::new("extension-missing", message).hint(hint))
        }
        _ => None,
    }
}

fn unsupported(subject: &Subject, feature: &str, query: &str) -> Finding {
    let message = format!("{} needs {feature}, {}", subject.actor(), subject.lacks());
    Finding::new("feature-unsupported", message).hint(format!("ask for {query} first, and keep a way without it"))
}

pub fn optional(subject: &Subject) -> Option<Finding> {
    const SVM: &str = "CL_DEVICE_SVM_CAPABILITIES";
    let flags = subject.call.int(Param::flags);
    let api = subject.call.api();
    // The device has the feature if its answer to the query has one of the bits.
    let (feature, query, bits) = match api {
        Api::clSVMAlloc if flags & CL_MEM_SVM_ATOMICS != 0 => ("SVM with atomics", SVM, CL_DEVICE_SVM_ATOMICS),
        Api::clSVMAlloc if flags & CL_MEM_SVM_FINE_GRAIN_BUFFER != 0 => {
            ("fine-grained SVM", SVM, CL_DEVICE_SVM_FINE_GRAIN_BUFFER)
        }
        Api::clSVMAlloc => ("shared virtual memory", SVM, !0),
        Api::clCreatePipe => ("pipes", "CL_DEVICE_PIPE_SUPPORT", !0),
        Api::clCreateProgramWithIL => {
            let versions = subject.device.get("CL_DEVICE_IL_VERSION")?.bytes();
            if !versions.trim_ascii().is_empty() {
                return None;
            }
            return Some(unsupported(subject, "SPIR-V", "CL_DEVICE_IL_VERSION"));
        }
        _ if Image::of_call(subject.call).is_some() => ("images", "CL_DEVICE_IMAGE_SUPPORT", !0),
        _ => return None,
    };
    if subject.device.limit(query)? & bits != 0 {
        return None;
    }
    Some(unsupported(subject, feature, query))
}

pub fn queue(subject: &Subject) -> Option<Finding> {
    const QUERY: &str = "CL_DEVICE_QUEUE_PROPERTIES";
    let call = subject.call;
    let flags = call.get(Param::properties).property(CL_QUEUE_PROPERTIES.into()).unwrap_or(call.int(Param::flags));
    // A queue on the device is always out of order, and has a query of its own.
    let is_wanted = flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0 && flags & CL_QUEUE_ON_DEVICE == 0;
    let is_supported = subject.device.limit(QUERY)? & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE != 0;
    if !is_wanted || is_supported {
        return None;
    }
    Some(unsupported(subject, "out-of-order queues", QUERY))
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

/// An optional feature that a source uses.
struct Need<'a> {
    feature: &'a str,
    unit: &'a Unit<'a>,
    place: Option<Place>,
}

/// What a source needs of the compiler. Where the build is known to fail, its log must agree.
pub fn language(subject: &Subject) -> Option<Finding> {
    let units = Unit::of_build(subject.state, subject.call);
    let error = if subject.refusal.is_some() { BuildError::first_in(subject.log) } else { None };
    // A device may have the generic address space, and its compiler still leave it off.
    let is_lacking =
        |need: &Need| !has_in_language(subject.device, need.feature) || (need.feature == GENERIC && error.is_some());
    let need = needs(&units, &subject.source.built, error.as_ref()).into_iter().find(is_lacking)?;
    let logged_line = error.as_ref().and_then(|error| error.line(need.unit));
    let line = logged_line.or_else(|| need.unit.line(need.place?));
    let mut finding = lacking(subject, need.feature, line.as_ref());
    if let Some(error) = &error {
        finding.details.push(format!("the compiler says: {}", error.message));
    }
    Some(finding.quoting(line))
}

/// The features that the units use. With the compiler's error, only those that it may be about.
fn needs<'a>(units: &'a [Unit<'a>], parsed: &'a [Arc<Parsed>], error: Option<&BuildError>) -> Vec<Need<'a>> {
    let error_has = |word: &str| error.is_some_and(|error| error.message.contains(word));
    let mut needs = Vec::new();
    for (unit, parsed) in units.iter().zip(parsed) {
        for &(feature, place) in &parsed.features {
            if error.is_none() || marks(feature).iter().any(|mark| error_has(mark)) {
                needs.push(Need { feature, unit, place: Some(place) });
            }
        }
        for (extension, place) in &parsed.extensions {
            if error_has(extension) {
                needs.push(Need { feature: extension, unit, place: Some(*place) });
            }
        }
    }
    // The compiler sees pointers being passed where the parser does not.
    if error_has("changes address space")
        && error_has("__private")
        && let Some(unit) = units.first()
    {
        needs.push(Need { feature: GENERIC, unit, place: None });
    }
    needs
}

fn lacking(subject: &Subject, feature: &str, line: Option<&SourceLine>) -> Finding {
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
    let is_only_off = has_in_language(subject.device, feature) && subject.device.version() >= Version(2, 0);
    let lacks = if is_only_off { "which is off without -cl-std=CL2.0 or later".into() } else { subject.lacks() };
    Finding::new(kind, format!("{place} {needs}, {lacks}")).hint(hint)
}
