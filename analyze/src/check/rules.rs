//! Which rules look at which calls, and with what errors drivers answer their faults.

use cltrace_proto::api::Origin;
use cltrace_proto::cl::*;
use cltrace_proto::{Api, Version};

use super::subject::Subject;
use super::{aliases, arguments, build, features, groups, images, lifetimes, limits, objects, pointers};
use crate::Finding;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// Wrong on every device.
    Misuse,
    /// Beyond a number that the device states, whether or not it enforces it.
    Limit,
    /// Needs something that the device does not list. A device that is seen to take it has it.
    Support,
}

pub struct Rule {
    pub class: Class,
    pub apply: fn(&Subject) -> Option<Finding>,
    /// The errors with which drivers answer this fault.
    statuses: &'static [i32],
}

macro_rules! rules {
    ($($group:ident { $($class:ident $apply:path: $($status:ident)*;)* })*) => {
        $(const $group: &[Rule] = &[$(Rule { class: Class::$class, apply: $apply, statuses: &[$($status),*] }),*];)*
    };
}

rules! {
    EVERY_CALL {
        Misuse lifetimes::released: CL_INVALID_MEM_OBJECT CL_INVALID_KERNEL CL_INVALID_EVENT CL_INVALID_COMMAND_QUEUE
            CL_INVALID_CONTEXT CL_INVALID_PROGRAM CL_INVALID_SAMPLER;
    }
    NEWER {
        Support features::function: CL_INVALID_OPERATION;
        Support features::optional: CL_INVALID_OPERATION;
    }
    LAUNCH {
        Misuse arguments::released: CL_INVALID_MEM_OBJECT CL_INVALID_KERNEL_ARGS;
        Misuse arguments::unset: CL_INVALID_KERNEL_ARGS;
        Misuse objects::other_context: CL_INVALID_CONTEXT;
        Misuse groups::empty: CL_INVALID_GLOBAL_WORK_SIZE CL_INVALID_WORK_DIMENSION;
        Misuse groups::not_as_required: CL_INVALID_WORK_GROUP_SIZE;
        Limit groups::too_large: CL_INVALID_WORK_GROUP_SIZE CL_INVALID_WORK_ITEM_SIZE CL_OUT_OF_RESOURCES;
        Support groups::not_uniform: CL_INVALID_WORK_GROUP_SIZE;
        Limit limits::local_memory: CL_OUT_OF_RESOURCES;
        Limit limits::constant_size: CL_OUT_OF_RESOURCES;
        Limit limits::constant_count: CL_OUT_OF_RESOURCES;
        Limit limits::argument_bytes: CL_OUT_OF_RESOURCES;
        Support limits::device_memory: CL_MEM_OBJECT_ALLOCATION_FAILURE;
        Misuse aliases::image_in_two_roles: ;
    }
    ARGUMENT {
        Misuse arguments::invalid: CL_INVALID_ARG_INDEX CL_INVALID_ARG_VALUE CL_INVALID_MEM_OBJECT;
        Misuse arguments::wrong_size: CL_INVALID_ARG_SIZE;
        Limit limits::local_argument: CL_INVALID_ARG_SIZE CL_OUT_OF_RESOURCES;
    }
    TRANSFER {
        Misuse objects::out_of_range: CL_INVALID_VALUE;
        Misuse objects::copy_overlap: CL_MEM_COPY_OVERLAP;
        Misuse objects::host_access: CL_INVALID_OPERATION;
        Misuse pointers::mapped_twice: CL_INVALID_OPERATION;
        Misuse pointers::not_a_mapping: CL_INVALID_VALUE;
        Misuse objects::other_context: CL_INVALID_CONTEXT;
        Support limits::device_memory: CL_MEM_OBJECT_ALLOCATION_FAILURE;
    }
    BUFFER {
        Misuse objects::out_of_range: CL_INVALID_VALUE CL_INVALID_BUFFER_SIZE;
        Limit limits::allocation: CL_INVALID_BUFFER_SIZE CL_MEM_OBJECT_ALLOCATION_FAILURE;
        Limit limits::alignment: CL_MISALIGNED_SUB_BUFFER_OFFSET;
        Support limits::device_memory: CL_MEM_OBJECT_ALLOCATION_FAILURE;
    }
    IMAGE {
        Support features::optional: CL_INVALID_OPERATION;
        Limit images::size: CL_INVALID_IMAGE_SIZE;
        Support images::format: CL_IMAGE_FORMAT_NOT_SUPPORTED CL_INVALID_IMAGE_FORMAT_DESCRIPTOR;
        Limit limits::allocation: CL_MEM_OBJECT_ALLOCATION_FAILURE;
    }
    FREE {
        Misuse pointers::not_an_allocation: ;
    }
    QUEUE {
        Support features::queue: CL_INVALID_QUEUE_PROPERTIES;
    }
    PROGRAM {
        Support build::binary: CL_INVALID_BINARY;
        Support build::option: CL_INVALID_BUILD_OPTIONS CL_INVALID_COMPILER_OPTIONS;
        Support build::standard: CL_INVALID_BUILD_OPTIONS CL_INVALID_COMPILER_OPTIONS;
        Support features::language: ;
        Support build::failed: ;
    }
    KERNEL {
        Misuse objects::no_such_kernel: CL_INVALID_KERNEL_NAME;
    }
    PROFILING {
        Misuse objects::not_profiled: CL_PROFILING_INFO_NOT_AVAILABLE;
    }
}

pub fn for_function(api: Api) -> impl Iterator<Item = &'static Rule> {
    use Api::*;
    let own = match api {
        clEnqueueNDRangeKernel | clEnqueueTask | clCommandNDRangeKernelKHR => LAUNCH,
        clSetKernelArg => ARGUMENT,
        clCreateBuffer
        | clCreateBufferWithProperties
        | clCreateBufferWithPropertiesINTEL
        | clCreateSubBuffer
        | clSVMAlloc => BUFFER,
        clHostMemAllocINTEL | clDeviceMemAllocINTEL | clSharedMemAllocINTEL => BUFFER,
        clCreateImage | clCreateImageWithProperties | clCreateImage2D | clCreateImage3D => IMAGE,
        clCreateCommandQueue | clCreateCommandQueueWithProperties | clCreateCommandQueueWithPropertiesKHR => QUEUE,
        clCreateProgramWithBinary | clBuildProgram | clCompileProgram | clLinkProgram => PROGRAM,
        clSVMFree => FREE,
        clCreateKernel => KERNEL,
        clGetEventProfilingInfo => PROFILING,
        _ if api.is_command() => TRANSFER,
        _ => &[],
    };
    let is_everywhere = matches!(api.function().origin, Origin::Core(Version(1, 0)) | Origin::Marker);
    let newer = if is_everywhere { &[] } else { NEWER };
    EVERY_CALL.iter().chain(newer).chain(own)
}

/// Why the subject's device refused the call. Drivers differ in their errors, so a rule that goes
/// with this one is only preferred.
pub fn cause(subject: &Subject) -> Option<Finding> {
    let fits = |rule: &&Rule| subject.refusal.is_some_and(|status| rule.statuses.contains(&status));
    let rules = || for_function(subject.call.api());
    rules().filter(fits).chain(rules()).find_map(|rule| apply(rule, subject))
}

/// The rule's finding, placed at the call unless the rule has blamed another.
pub fn apply(rule: &Rule, subject: &Subject) -> Option<Finding> {
    let mut finding = (rule.apply)(subject)?;
    if finding.call.is_none() {
        finding = finding.at(subject.call, subject.state);
    }
    if rule.class != Class::Misuse && !subject.is_minimum() {
        finding.device = Some(subject.device.label());
    }
    Some(finding)
}
