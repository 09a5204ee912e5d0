//! What the replayer and the C export decide alike about making a recorded call somewhere else.

use opencl_sys::*;

use crate::api::Action;
use crate::extension::CL_MEM_DEVICE_PRIVATE_ADDRESS_EXT;
use crate::image::Image;
use crate::{Api, Call, Id, Kind, Param, Value, text};

impl Call {
    /// Why this call cannot be made again, safe to print.
    #[inline]
    pub fn unreplayable_reason(&self) -> Option<String> {
        let api = self.api();
        if let Some(reason) = api.function().unreplayable {
            let name = text::line(self.get(Param::name).bytes());
            if api == Api::unknownFunction && !name.is_empty() {
                return Some(format!("{reason}, {name}"));
            }
            return Some(reason.into());
        }
        let found_by_capture = &self.facts().unreplayable;
        if found_by_capture.is_empty() { None } else { Some(text::line(found_by_capture.as_bytes())) }
    }

    /// Whether it creates a buffer whose address on the device is fixed.
    pub fn asks_for_device_address(&self) -> bool {
        let asked = self.get(Param::properties).property(CL_MEM_DEVICE_PRIVATE_ADDRESS_EXT.into());
        self.api().creates(Kind::Mem) && asked.is_some_and(|value| value != 0)
    }

    /// A `clCreateContextFromType` as a `clCreateContext` of the first device that it found. Elsewhere
    /// the same type may stand for other devices, or for none.
    pub fn with_explicit_device(&self) -> Self {
        let device = self.facts().devices.first().map_or(Id::new(Kind::Device, 1), |&id| Id(id));
        let mut call = self.through(Api::clCreateContext);
        call.set(Param::devices, Value::of_objects([device]));
        call.set(Param::device_count, Value::of_number(1));
        call
    }

    /// The same call through the nearest function that more drivers have. That call may have a fallback too.
    pub fn fallback(&self) -> Option<Self> {
        use Api::*;
        let through = |api, arguments: &[(Param, Value)]| {
            let mut call = self.through(api);
            for (param, value) in arguments {
                call.set(*param, value.clone());
            }
            call
        };
        let property = |key: u32, default: u32| {
            let given = self.get(Param::properties).property(key.into());
            Value::of_number(given.unwrap_or(default.into()))
        };
        Some(match self.api() {
            clCreateCommandQueueWithPropertiesKHR => self.through(clCreateCommandQueueWithProperties),
            clCreateCommandQueueWithProperties => {
                through(clCreateCommandQueue, &[(Param::flags, property(CL_QUEUE_PROPERTIES, 0))])
            }
            clCreateBufferWithPropertiesINTEL => self.through(clCreateBufferWithProperties),
            clCreateBufferWithProperties => self.through(clCreateBuffer),
            clCreateImageWithProperties => self.through(clCreateImage),
            clCreateImage2D | clCreateImage3D => {
                let desc = Image::of_call(self)?.desc;
                through(clCreateImage, &[(Param::desc, Value::of_numbers(desc.to_numbers()))])
            }
            clCreateSamplerWithProperties => {
                let arguments = [
                    (Param::normalized, property(CL_SAMPLER_NORMALIZED_COORDS, CL_TRUE)),
                    (Param::addressing, property(CL_SAMPLER_ADDRESSING_MODE, CL_ADDRESS_CLAMP)),
                    (Param::filter, property(CL_SAMPLER_FILTER_MODE, CL_FILTER_NEAREST)),
                ];
                through(clCreateSampler, &arguments)
            }
            clCreateProgramWithILKHR => self.through(clCreateProgramWithIL),
            clGetKernelSubGroupInfoKHR => self.through(clGetKernelSubGroupInfo),
            clGetKernelSuggestedLocalWorkSize => self.through(clGetKernelSuggestedLocalWorkSizeKHR),
            clEnqueueTask => {
                let arguments = [
                    (Param::dimensions, Value::of_number(1)),
                    (Param::global_size, Value::of_numbers([1])),
                    (Param::local_size, Value::of_numbers([1])),
                ];
                through(clEnqueueNDRangeKernel, &arguments)
            }
            clEnqueueMarker => self.through(clEnqueueMarkerWithWaitList),
            // A hint changes no contents, so only its wait list and its event matter.
            api if api.action() == Action::Hint => self.through(clEnqueueMarkerWithWaitList),
            clEnqueueBarrier | clEnqueueWaitForEvents => self.through(clEnqueueBarrierWithWaitList),
            clHostMemAllocINTEL | clSharedMemAllocINTEL => {
                let flags = CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER;
                through(clSVMAlloc, &[(Param::flags, Value::of_number(flags))])
            }
            clDeviceMemAllocINTEL => through(clSVMAlloc, &[(Param::flags, Value::of_number(CL_MEM_READ_WRITE))]),
            clMemFreeINTEL | clMemBlockingFreeINTEL => self.through(clSVMFree),
            clSetKernelArgMemPointerINTEL => self.through(clSetKernelArgSVMPointer),
            clEnqueueMemcpyINTEL => self.through(clEnqueueSVMMemcpy),
            clEnqueueMemFillINTEL => self.through(clEnqueueSVMMemFill),
            clEnqueueMemsetINTEL => {
                let pattern = Value::of_bytes([self.int(Param::byte) as u8]);
                through(clEnqueueSVMMemFill, &[(Param::pattern, pattern), (Param::pattern_size, Value::of_number(1))])
            }
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queue_keeps_its_flags_through_two_fallbacks() {
        let properties = Value::of_numbers([CL_QUEUE_PROPERTIES.into(), CL_QUEUE_PROFILING_ENABLE]);
        let call = Call::with(Api::clCreateCommandQueueWithPropertiesKHR, [(Param::properties, properties)]);
        let oldest = call.fallback().unwrap().fallback().unwrap();
        assert_eq!(oldest.api(), Api::clCreateCommandQueue);
        assert_eq!(oldest.int(Param::flags), CL_QUEUE_PROFILING_ENABLE);
        assert_eq!(oldest.fallback(), None);
    }

    #[test]
    fn a_memset_falls_back_to_a_fill_of_one_byte() {
        let arguments = [(Param::byte, Value::of_number(7)), (Param::size, Value::of_number(64))];
        let fill = Call::with(Api::clEnqueueMemsetINTEL, arguments).fallback().unwrap();
        assert_eq!(fill.api(), Api::clEnqueueSVMMemFill);
        assert_eq!(fill.get(Param::pattern).bytes(), [7]);
        assert_eq!([fill.int(Param::pattern_size), fill.int(Param::size)], [1, 64]);
    }

    #[test]
    fn an_unknown_function_is_named_in_its_reason() {
        let call = Call::with(Api::unknownFunction, [(Param::name, Value::of_bytes("clNew\x1b"))]);
        assert_eq!(call.unreplayable_reason().unwrap(), "cltrace does not know this function, clNew\\u{1b}");
        assert_eq!(Call::new(Api::clFinish, []).unreplayable_reason(), None);
    }
}
