//! The limits that a program asks its device for.
//!
//! A trace shows the calls that the program chose for one device. If it asked for a limit first, it
//! may choose others where the limit is lower, so the recorded calls prove less about it.

use cltrace_proto::api::Names;
use cltrace_proto::cl::*;
use cltrace_proto::state::State;
use cltrace_proto::{Api, Call, Param};
use rustc_hash::FxHashMap;

use crate::Finding;

#[derive(Default)]
pub struct AskedLimits {
    /// The first query of each limit: by the kind of finding that exceeding it gives, and by the
    /// kernel's name where the limit is one kernel's.
    queries: FxHashMap<(&'static str, Option<String>), Query>,
}

struct Query {
    call: u64,
    name: u32,
}

impl AskedLimits {
    pub fn follow(&mut self, state: &State, call: &Call) {
        if !matches!(call.api(), Api::clGetPlatformInfo | Api::clGetDeviceInfo | Api::clGetKernelWorkGroupInfo) {
            return;
        }
        let name = call.int(Param::name) as u32;
        let Some(kind) = kind_of_finding(name) else { return };
        if call.succeeded() && !call.get(Param::value).is_null() {
            let kernel = state.kernel_of(call).map(|kernel| kernel.name.clone());
            self.queries.entry((kind, kernel)).or_insert(Query { call: call.number, name });
        }
    }

    pub fn has_asked_about(&self, finding: &Finding) -> bool {
        self.query_for(finding).is_some()
    }

    /// Rewords a finding on another device, of a call that kept to the recorded device's limit.
    pub fn qualify(&self, finding: &mut Finding) {
        let Some(query) = self.query_for(finding) else { return };
        let name = Names::Constant.spell(query.name.into());
        finding.details.push(format!("the program asked for {name} at call {}, and kept to the answer", query.call));
        if let Some(hint) = &mut finding.hint {
            *hint = format!("capture it on this device, where it may adapt by itself; if it does not, {hint}");
        }
    }

    fn query_for(&self, finding: &Finding) -> Option<&Query> {
        let of_kernel = self.queries.get(&(finding.kind, finding.kernel.clone()));
        of_kernel.or(self.queries.get(&(finding.kind, None)))
    }
}

/// What a program is told when it exceeds the answer to this query.
fn kind_of_finding(query: u32) -> Option<&'static str> {
    Some(match query {
        CL_KERNEL_WORK_GROUP_SIZE | CL_DEVICE_MAX_WORK_GROUP_SIZE => "work-group-too-large",
        CL_DEVICE_LOCAL_MEM_SIZE => "local-memory-too-large",
        CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE => "constant-buffer-too-large",
        CL_DEVICE_MAX_CONSTANT_ARGS => "too-many-constant-arguments",
        CL_DEVICE_MAX_PARAMETER_SIZE => "arguments-too-large",
        CL_DEVICE_MAX_MEM_ALLOC_SIZE => "allocation-too-large",
        CL_DEVICE_MEM_BASE_ADDR_ALIGN => "sub-buffer-misaligned",
        CL_DEVICE_IMAGE2D_MAX_WIDTH..=CL_DEVICE_IMAGE3D_MAX_DEPTH
        | CL_DEVICE_IMAGE_MAX_BUFFER_SIZE
        | CL_DEVICE_IMAGE_MAX_ARRAY_SIZE => "image-too-large",
        CL_PLATFORM_VERSION | CL_DEVICE_VERSION => "api-too-new",
        _ => return None,
    })
}
