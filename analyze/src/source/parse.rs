//! What a unit says of its kernels, and what it needs of a device.

use std::ops::Range;
use std::sync::Arc;

use cltrace_proto::Device;
use cltrace_proto::cl::*;
use cltrace_proto::schema::KernelParameter;
use rustc_hash::FxHashMap;

use super::constant::evaluate;
use super::outline::{Definition, Item, items, reached_from};
use super::preprocess::{preprocess, preprocess_for};
use super::shape::Shape;
use super::storage::Layout;
use super::token::{Code, Place};
use super::types::{Declared, Types};
use super::unit::Unit;
use super::usage::{Usage, Usages, usages};
use super::{on_large_stack, tree};

#[derive(Debug)]
pub struct Parameter {
    /// As a driver would describe it, but with typedefs resolved.
    pub declared: KernelParameter,
    /// Of the value, or of what a pointer points to.
    pub layout: Option<Layout>,
    pub usage: Usage,
}

#[derive(Debug)]
pub struct Signature {
    pub parameters: Vec<Parameter>,
    /// The head of the kernel depends on no macro of the compiler's.
    pub is_certain: bool,
    pub required_group: Option<[u64; 3]>,
    /// The size of the `__local` variables that the kernel declares and uses, as far as it is known.
    pub local_bytes: u64,
}

#[derive(Debug, Default)]
pub struct Parsed {
    pub kernels: FxHashMap<String, Arc<Signature>>,
    /// The extensions that it enables whatever the device.
    pub extensions: Vec<(String, Place)>,
    /// The first use of each optional feature, by the name of its extension or feature macro.
    pub features: Vec<(&'static str, Place)>,
}

/// Finds nothing in a source whose macros expand beyond all bounds.
pub fn parse(unit: &Unit) -> Parsed {
    let Some(preprocessed) = preprocess(unit) else { return Parsed::default() };
    let code = &preprocessed.code;
    let mut types = Types::new(&preprocessed, &[]);
    let mut parsed = Parsed { extensions: preprocessed.extensions.clone(), ..Parsed::default() };
    let mut kernels = Vec::new();
    // A source may bring its own stand-ins for the functions of groups.
    let mut is_own = false;
    for item in items(code) {
        match item {
            Item::Declaration(range) => drop(types.declaration(code, range)),
            Item::Function(found) if found.is_kernel => {
                kernels.push((found, parameters(code, code.inside(found.name + 1), &mut types)));
            }
            Item::Function(found) => {
                is_own |= code.at(found.name).contains("sub_group_") || code.at(found.name).starts_with("work_group_");
            }
        }
    }
    let usages = on_large_stack(|| usages(&tree::parse_what_can_be(preprocessed.clone())));
    // Enabling an extension that a device lacks is only a warning, so it counts once it is used.
    let enables =
        ["cl_khr_fp16", "cl_khr_int64_base_atomics"].map(|name| parsed.extensions.iter().any(|e| e.0 == name));
    let uses = code.tokens.iter().enumerate().filter(|(_, token)| !token.doubtful && token.is_word());
    let mut features: Vec<_> =
        uses.filter_map(|(at, token)| Some((feature(code, at, enables)?, token.place))).collect();
    for (found, parameters) in kernels {
        let signature = signature(code, found, &parameters, &mut types, &usages);
        let generic = signature.parameters.iter().find_map(|parameter| parameter.usage.made_generic);
        features.extend(generic.map(|place| ("__opencl_c_generic_address_space", place)));
        parsed.kernels.insert(code.at(found.name).into(), Arc::new(signature));
    }
    for feature in features {
        if parsed.features.iter().all(|known| known.0 != feature.0) && !(is_own && feature.0.contains("group")) {
            parsed.features.push(feature);
        }
    }
    parsed
}

/// By a kernel's name: the shape of each parameter, or of what it points to, where that is certain.
pub type KernelShapes = FxHashMap<String, Vec<Option<Arc<Shape>>>>;

/// The shapes that the unit's kernels have on all of these devices.
pub fn kernel_shapes(unit: &Unit, devices: &[Device]) -> KernelShapes {
    let mut shapes = KernelShapes::default();
    let Some(preprocessed) = preprocess_for(unit, devices) else { return shapes };
    let code = &preprocessed.code;
    let mut types = Types::new(&preprocessed, devices);
    for item in items(code) {
        match item {
            Item::Declaration(range) => drop(types.declaration(code, range)),
            Item::Function(found) if found.is_kernel => {
                let declared = parameters(code, code.inside(found.name + 1), &mut types);
                let of_parameters = declared.into_iter().map(|parameter| parameter.of.stored.map(|it| it.shape));
                shapes.insert(code.at(found.name).into(), of_parameters.collect());
            }
            Item::Function(_) => {}
        }
    }
    shapes
}

fn feature(code: &Code, index: usize, [halves, long_atomics]: [bool; 2]) -> Option<&'static str> {
    let word = code.at(index);
    let is_called = code.at(index + 1) == "(";
    let calls = |starts: &[&str]| is_called && starts.iter().any(|start| word.starts_with(start));
    if word.starts_with("double") && super::builtin(word).is_some() {
        Some("cl_khr_fp64")
    } else if halves && word.starts_with("half") && super::builtin(word).is_some() && code.at(index + 1) != "*" {
        Some("cl_khr_fp16")
    } else if long_atomics && calls(&["atom_"]) {
        Some("cl_khr_int64_base_atomics")
    } else if calls(&["intel_sub_group_shuffle", "intel_sub_group_block_"]) {
        Some("cl_intel_subgroups")
    } else if calls(&[
        "sub_group_reduce_",
        "sub_group_scan_",
        "sub_group_broadcast",
        "sub_group_all",
        "sub_group_any",
        "sub_group_barrier",
        "get_sub_group_",
        "get_num_sub_groups",
        "get_max_sub_group_size",
    ]) {
        Some("cl_khr_subgroups")
    } else if calls(&[
        "work_group_reduce_",
        "work_group_scan_",
        "work_group_broadcast",
        "work_group_all",
        "work_group_any",
    ]) {
        Some("__opencl_c_work_group_collective_functions")
    } else {
        None
    }
}

fn parameters(code: &Code, range: Range<usize>, types: &mut Types) -> Vec<Declared> {
    if range.is_empty() || (range.len() == 1 && code.at(range.start) == "void") {
        return Vec::new();
    }
    let parameter = |range: Range<usize>| {
        let is_array = code.before(range.end) == "]";
        let end = if is_array { code.partner(range.end - 1) } else { range.end };
        let mut declared = types.declaration(code, range.start..end).pop()?;
        declared.of.is_pointer |= is_array;
        Some(declared)
    };
    code.split(range, ",").into_iter().filter_map(parameter).collect()
}

fn signature(code: &Code, found: Definition, declared: &[Declared], types: &mut Types, usages: &Usages) -> Signature {
    let head = found.start..found.body;
    let is_certain = code.slice(head.clone()).iter().all(|token| !token.doubtful);
    let required_group = head.into_iter().find(|&index| code.at(index) == "reqd_work_group_size").and_then(|index| {
        let side = |range| u64::try_from(evaluate(code.slice(range), None)?).ok();
        code.split(code.inside(index + 1), ",").into_iter().map(side).collect::<Option<Vec<_>>>()?.try_into().ok()
    });
    let usages = usages.get(code.at(found.name)).filter(|usages| usages.len() == declared.len());
    // A branch that only some compilers see may store through any parameter.
    let hides_stores = reached_from(code, code.at(found.name)).iter().any(|range| types.has_doubtful_gap(range));
    let mut parameters = Vec::new();
    for (position, declared) in declared.iter().enumerate() {
        let mut usage = usages.map_or_else(Usage::unknown, |usages| usages[position].clone());
        usage.hides_stores |= hides_stores;
        parameters.push(Parameter { declared: describe(declared), layout: declared.of.layout(), usage });
    }
    Signature { parameters, is_certain, required_group, local_bytes: local_bytes(code, found.body, types) }
}

fn local_bytes(code: &Code, body: usize, types: &mut Types) -> u64 {
    let mut mentions = FxHashMap::<&str, u32>::default();
    let mut declared = Vec::new();
    for index in code.inside(body) {
        *mentions.entry(code.at(index)).or_default() += 1;
    }
    for statement in code.split(code.inside(body), ";") {
        let is_local = |&index: &usize| matches!(code.at(index), "local" | "__local");
        if let Some(start) = code.outer(statement.clone()).find(is_local) {
            declared.extend(types.declaration(code, start..statement.end));
        }
    }
    let used = declared.iter().filter(|one| !one.of.is_pointer && mentions.get(&*one.name).is_some_and(|&n| n > 1));
    used.filter_map(|one| one.of.layout()).fold(0, |sum, layout| sum.saturating_add(layout.size))
}

fn describe(Declared { name, of, .. }: &Declared) -> KernelParameter {
    let is_image = of.name.starts_with("image") && of.name.ends_with("_t");
    let is_object = !of.is_pointer && (is_image || of.qualifiers & u64::from(CL_KERNEL_ARG_TYPE_PIPE) != 0);
    let (address_qualifier, access_qualifier) = if of.is_pointer {
        (of.space.unwrap_or(CL_KERNEL_ARG_ADDRESS_GLOBAL), CL_KERNEL_ARG_ACCESS_NONE)
    } else if is_object {
        (CL_KERNEL_ARG_ADDRESS_GLOBAL, of.access.unwrap_or(CL_KERNEL_ARG_ACCESS_READ_ONLY))
    } else {
        (CL_KERNEL_ARG_ADDRESS_PRIVATE, CL_KERNEL_ARG_ACCESS_NONE)
    };
    KernelParameter {
        name: name.clone(),
        type_name: format!("{}{}", of.name.trim_end(), if of.is_pointer { "*" } else { "" }),
        address_qualifier,
        access_qualifier,
        type_qualifier: of.qualifiers & if of.is_pointer { !0 } else { u64::from(CL_KERNEL_ARG_TYPE_PIPE) },
    }
}
