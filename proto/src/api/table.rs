//! One entry a function: `id name "since" Action (parameters) -> result, "why it cannot be replayed";`
//!
//! The id is written to traces and never changes; below 150 it is the function's dispatch slot.
//! [`Action`](super::Action) says what the function does. `[name]` is the parameter that gives an array's
//! length. `@read` and `@written` mark the memory that the function reads and writes; a launch or a map
//! has no mark, since its arguments or flags decide that.
//!
//! Three endings stand for common tails: `+ event` (wait list and event), `? value` (the three last
//! parameters of a query) and `& sync_point` (the tail of a command in a command buffer).

/// Calls the macro `$with` on every function's signature, with the endings written out.
#[macro_export]
macro_rules! api_table {
    ($with:ident) => {
        $crate::api_entries! { $crate::spell_out_api_table, $with }
    };
}

/// Calls the macro `$callback` on the entries as they stand here, after the token `$first` if there is one.
#[doc(hidden)]
#[macro_export]
macro_rules! api_entries {
    ($callback:path $(, $first:ident)?) => { $callback! { $($first)?
// Platforms and devices
0 clGetPlatformIDs "1.0" Query (capacity: Uint, platforms: OutPlatforms[capacity], count_ret: OutUint) -> Status;
1 clGetPlatformInfo "1.0" Query (platform: Platform, name: Enum ? value) -> Status;
2 clGetDeviceIDs "1.0" Query (platform: Platform, device_type: DeviceType, capacity: Uint, devices: OutDevices[capacity], count_ret: OutUint) -> Status;
3 clGetDeviceInfo "1.0" Query (device: Device, name: Enum ? value) -> Status;
93 clCreateSubDevices "1.2" Create (device: Device, properties: PartitionProperties, capacity: Uint, devices: NewDevices[capacity], count_ret: OutUint) -> Status;
94 clRetainDevice "1.2" Retain (device: Device) -> Status;
95 clReleaseDevice "1.2" Release (device: Device) -> Status;
140 clGetDeviceAndHostTimer "2.1" Query (device: Device, device_time: OutUlong, host_time: OutUlong) -> Status;
141 clGetHostTimer "2.1" Query (device: Device, host_time: OutUlong) -> Status;
65 clGetExtensionFunctionAddress "1.0" Query (name: Text) -> Address;
107 clGetExtensionFunctionAddressForPlatform "1.2" Query (platform: Platform, name: Text) -> Address;

// Contexts and queues
4 clCreateContext "1.0" Create (properties: ContextProperties, device_count: Uint, devices: Devices[device_count], callback: OnError, user_data: Opaque, errcode: OutStatus) -> Context;
5 clCreateContextFromType "1.0" Create (properties: ContextProperties, device_type: DeviceType, callback: OnError, user_data: Opaque, errcode: OutStatus) -> Context;
6 clRetainContext "1.0" Retain (context: Context) -> Status;
7 clReleaseContext "1.0" Release (context: Context) -> Status;
8 clGetContextInfo "1.0" Query (context: Context, name: Enum ? value) -> Status;
148 clSetContextDestructorCallback "3.0" SetCallback (context: Context, callback: OnContext, user_data: Opaque) -> Status;
9 clCreateCommandQueue "1.0" Create (context: Context, device: Device, flags: QueueFlags, errcode: OutStatus) -> Queue;
123 clCreateCommandQueueWithProperties "2.0" Create (context: Context, device: Device, properties: Properties, errcode: OutStatus) -> Queue;
10 clRetainCommandQueue "1.0" Retain (queue: Queue) -> Status;
11 clReleaseCommandQueue "1.0" Release (queue: Queue) -> Status;
12 clGetCommandQueueInfo "1.0" Query (queue: Queue, name: Enum ? value) -> Status;
13 clSetCommandQueueProperty "1.0" Configure (queue: Queue, flags: QueueFlags, enable: Bool, old_flags: OutUlong) -> Status;
143 clSetDefaultDeviceCommandQueue "2.1" Configure (context: Context, device: Device, queue: Queue) -> Status;
46 clFlush "1.0" Synchronize (queue: Queue) -> Status;
47 clFinish "1.0" Synchronize (queue: Queue) -> Status;

// Memory objects and samplers
14 clCreateBuffer "1.0" Create (context: Context, flags: MemFlags, size: Size, host: Pointer @read, errcode: OutStatus) -> Mem;
146 clCreateBufferWithProperties "3.0" Create (context: Context, properties: Properties, flags: MemFlags, size: Size, host: Pointer @read, errcode: OutStatus) -> Mem;
82 clCreateSubBuffer "1.1" Create (mem: Mem, flags: MemFlags, create_type: Enum, region: BufferRegion, errcode: OutStatus) -> Mem;
96 clCreateImage "1.2" Create (context: Context, flags: MemFlags, format: ImageFormat, desc: ImageDesc, host: Pointer @read, errcode: OutStatus) -> Mem;
147 clCreateImageWithProperties "3.0" Create (context: Context, properties: Properties, flags: MemFlags, format: ImageFormat, desc: ImageDesc, host: Pointer @read, errcode: OutStatus) -> Mem;
15 clCreateImage2D "1.0" Create (context: Context, flags: MemFlags, format: ImageFormat, width: Size, height: Size, row_pitch: Size, host: Pointer @read, errcode: OutStatus) -> Mem;
16 clCreateImage3D "1.0" Create (context: Context, flags: MemFlags, format: ImageFormat, width: Size, height: Size, depth: Size, row_pitch: Size, slice_pitch: Size, host: Pointer @read, errcode: OutStatus) -> Mem;
124 clCreatePipe "2.0" Create (context: Context, flags: MemFlags, packet_size: Uint, packets: Uint, properties: ContextProperties, errcode: OutStatus) -> Mem;
17 clRetainMemObject "1.0" Retain (mem: Mem) -> Status;
18 clReleaseMemObject "1.0" Release (mem: Mem) -> Status;
83 clSetMemObjectDestructorCallback "1.1" SetCallback (mem: Mem, callback: OnMem, user_data: Opaque) -> Status;
19 clGetSupportedImageFormats "1.0" Query (context: Context, flags: MemFlags, image_type: Enum, capacity: Uint, formats: OutFormats[capacity], count_ret: OutUint) -> Status;
20 clGetMemObjectInfo "1.0" Query (mem: Mem, name: Enum ? value) -> Status;
21 clGetImageInfo "1.0" Query (mem: Mem, name: Enum ? value) -> Status;
125 clGetPipeInfo "2.0" Query (mem: Mem, name: Enum ? value) -> Status;
22 clCreateSampler "1.0" Create (context: Context, normalized: Bool, addressing: Enum, filter: Enum, errcode: OutStatus) -> Sampler;
133 clCreateSamplerWithProperties "2.0" Create (context: Context, properties: Properties, errcode: OutStatus) -> Sampler;
23 clRetainSampler "1.0" Retain (sampler: Sampler) -> Status;
24 clReleaseSampler "1.0" Release (sampler: Sampler) -> Status;
25 clGetSamplerInfo "1.0" Query (sampler: Sampler, name: Enum ? value) -> Status;

// Programs
26 clCreateProgramWithSource "1.0" Create (context: Context, count: Uint, sources: Texts[count], lengths: Lengths[count], errcode: OutStatus) -> Program;
27 clCreateProgramWithBinary "1.0" Create (context: Context, device_count: Uint, devices: Devices[device_count], lengths: Lengths[device_count], binaries: Texts[device_count], binary_status: OutStatuses[device_count], errcode: OutStatus) -> Program;
97 clCreateProgramWithBuiltInKernels "1.2" Create (context: Context, device_count: Uint, devices: Devices[device_count], names: Text, errcode: OutStatus) -> Program;
138 clCreateProgramWithIL "2.1" Create (context: Context, il: Bytes[size], size: Size, errcode: OutStatus) -> Program;
28 clRetainProgram "1.0" Retain (program: Program) -> Status;
29 clReleaseProgram "1.0" Release (program: Program) -> Status;
30 clBuildProgram "1.0" Build (program: Program, device_count: Uint, devices: Devices[device_count], options: Text, callback: OnProgram, user_data: Opaque) -> Status;
98 clCompileProgram "1.2" Build (program: Program, device_count: Uint, devices: Devices[device_count], options: Text, header_count: Uint, headers: Programs[header_count], header_names: Texts[header_count], callback: OnProgram, user_data: Opaque) -> Status;
99 clLinkProgram "1.2" Build (context: Context, device_count: Uint, devices: Devices[device_count], options: Text, program_count: Uint, programs: Programs[program_count], callback: OnProgram, user_data: Opaque, errcode: OutStatus) -> Program;
145 clSetProgramSpecializationConstant "2.2" Configure (program: Program, constant_id: Uint, size: Size, value: Bytes[size]) -> Status;
144 clSetProgramReleaseCallback "2.2" SetCallback (program: Program, callback: OnProgram, user_data: Opaque) -> Status;
31 clUnloadCompiler "1.0" Other () -> Status;
100 clUnloadPlatformCompiler "1.2" Other (platform: Platform) -> Status;
32 clGetProgramInfo "1.0" Query (program: Program, name: Enum ? value) -> Status;
33 clGetProgramBuildInfo "1.0" Query (program: Program, device: Device, name: Enum ? value) -> Status;

// Kernels
34 clCreateKernel "1.0" Create (program: Program, name: Text, errcode: OutStatus) -> Kernel;
35 clCreateKernelsInProgram "1.0" Create (program: Program, capacity: Uint, kernels: NewKernels[capacity], count_ret: OutUint) -> Status;
137 clCloneKernel "2.1" Create (kernel: Kernel, errcode: OutStatus) -> Kernel;
36 clRetainKernel "1.0" Retain (kernel: Kernel) -> Status;
37 clReleaseKernel "1.0" Release (kernel: Kernel) -> Status;
38 clSetKernelArg "1.0" SetArgument (kernel: Kernel, index: Uint, size: Size, value: KernelArgument[size]) -> Status;
134 clSetKernelArgSVMPointer "2.0" SetArgument (kernel: Kernel, index: Uint, value: Pointer) -> Status;
135 clSetKernelExecInfo "2.0" Configure (kernel: Kernel, name: Enum, size: Size, value: ExecInfo[size]) -> Status;
39 clGetKernelInfo "1.0" Query (kernel: Kernel, name: Enum ? value) -> Status;
101 clGetKernelArgInfo "1.2" Query (kernel: Kernel, index: Uint, name: Enum ? value) -> Status;
40 clGetKernelWorkGroupInfo "1.0" Query (kernel: Kernel, device: Device, name: Enum ? value) -> Status;
142 clGetKernelSubGroupInfo "2.1" Query (kernel: Kernel, device: Device, name: Enum, input_size: Size, input: Bytes[input_size] ? value) -> Status;
149 clGetKernelSuggestedLocalWorkSize "3.1" Query (queue: Queue, kernel: Kernel, dimensions: Uint, global_offset: Sizes[dimensions], global_size: Sizes[dimensions], local_size: OutSizes[dimensions]) -> Status;
59 clEnqueueNDRangeKernel "1.0" Launch (queue: Queue, kernel: Kernel, dimensions: Uint, global_offset: Sizes[dimensions], global_size: Sizes[dimensions], local_size: Sizes[dimensions] + event) -> Status;
60 clEnqueueTask "1.0" Launch (queue: Queue, kernel: Kernel + event) -> Status;
61 clEnqueueNativeKernel "1.0" Other (queue: Queue, function: Opaque, arguments: Opaque, size: Size, mem_count: Uint, mems: Mems[mem_count], mem_places: Opaque + event) -> Status, "a native kernel is code of the program";

// Events
41 clWaitForEvents "1.0" Synchronize (wait_count: Uint, wait_list: Events[wait_count]) -> Status;
84 clCreateUserEvent "1.1" Create (context: Context, errcode: OutStatus) -> Event;
85 clSetUserEventStatus "1.1" Synchronize (event: Event, execution_status: Int) -> Status;
81 clSetEventCallback "1.1" SetCallback (event: Event, execution_status: Int, callback: OnEvent, user_data: Opaque) -> Status;
43 clRetainEvent "1.0" Retain (event: Event) -> Status;
44 clReleaseEvent "1.0" Release (event: Event) -> Status;
42 clGetEventInfo "1.0" Query (event: Event, name: Enum ? value) -> Status;
45 clGetEventProfilingInfo "1.0" Query (event: Event, name: Enum ? value) -> Status;
62 clEnqueueMarker "1.0" Synchronize (queue: Queue, event: NewEvent) -> Status;
63 clEnqueueWaitForEvents "1.0" Synchronize (queue: Queue, wait_count: Uint, wait_list: Events[wait_count]) -> Status;
64 clEnqueueBarrier "1.0" Synchronize (queue: Queue) -> Status;
105 clEnqueueMarkerWithWaitList "1.2" Synchronize (queue: Queue + event) -> Status;
106 clEnqueueBarrierWithWaitList "1.2" Synchronize (queue: Queue + event) -> Status;

// Transfers
48 clEnqueueReadBuffer "1.0" Transfer (queue: Queue, mem: Mem @read, blocking: Bool, offset: Size, size: Size, host: Pointer @written + event) -> Status;
49 clEnqueueWriteBuffer "1.0" Transfer (queue: Queue, mem: Mem @written, blocking: Bool, offset: Size, size: Size, host: Pointer @read + event) -> Status;
86 clEnqueueReadBufferRect "1.1" Transfer (queue: Queue, mem: Mem @read, blocking: Bool, buffer_origin: Sizes, host_origin: Sizes, region: Sizes, buffer_row_pitch: Size, buffer_slice_pitch: Size, host_row_pitch: Size, host_slice_pitch: Size, host: Pointer @written + event) -> Status;
87 clEnqueueWriteBufferRect "1.1" Transfer (queue: Queue, mem: Mem @written, blocking: Bool, buffer_origin: Sizes, host_origin: Sizes, region: Sizes, buffer_row_pitch: Size, buffer_slice_pitch: Size, host_row_pitch: Size, host_slice_pitch: Size, host: Pointer @read + event) -> Status;
51 clEnqueueReadImage "1.0" Transfer (queue: Queue, mem: Mem @read, blocking: Bool, origin: Sizes, region: Sizes, row_pitch: Size, slice_pitch: Size, host: Pointer @written + event) -> Status;
52 clEnqueueWriteImage "1.0" Transfer (queue: Queue, mem: Mem @written, blocking: Bool, origin: Sizes, region: Sizes, row_pitch: Size, slice_pitch: Size, host: Pointer @read + event) -> Status;
102 clEnqueueFillBuffer "1.2" Fill (queue: Queue, mem: Mem @written, pattern: Bytes[pattern_size], pattern_size: Size, offset: Size, size: Size + event) -> Status;
103 clEnqueueFillImage "1.2" Fill (queue: Queue, mem: Mem @written, color: FillColor, origin: Sizes, region: Sizes + event) -> Status;
50 clEnqueueCopyBuffer "1.0" Transfer (queue: Queue, source: Mem @read, destination: Mem @written, source_offset: Size, destination_offset: Size, size: Size + event) -> Status;
88 clEnqueueCopyBufferRect "1.1" Transfer (queue: Queue, source: Mem @read, destination: Mem @written, source_origin: Sizes, destination_origin: Sizes, region: Sizes, source_row_pitch: Size, source_slice_pitch: Size, destination_row_pitch: Size, destination_slice_pitch: Size + event) -> Status;
53 clEnqueueCopyImage "1.0" Transfer (queue: Queue, source: Mem @read, destination: Mem @written, source_origin: Sizes, destination_origin: Sizes, region: Sizes + event) -> Status;
54 clEnqueueCopyImageToBuffer "1.0" Transfer (queue: Queue, source: Mem @read, destination: Mem @written, source_origin: Sizes, region: Sizes, destination_offset: Size + event) -> Status;
55 clEnqueueCopyBufferToImage "1.0" Transfer (queue: Queue, source: Mem @read, destination: Mem @written, source_offset: Size, destination_origin: Sizes, region: Sizes + event) -> Status;
56 clEnqueueMapBuffer "1.0" Map (queue: Queue, mem: Mem, blocking: Bool, flags: MapFlags, offset: Size, size: Size + event, errcode) -> Mapping;
57 clEnqueueMapImage "1.0" Map (queue: Queue, mem: Mem, blocking: Bool, flags: MapFlags, origin: Sizes, region: Sizes, row_pitch: OutSize, slice_pitch: OutSize + event, errcode) -> Mapping;
58 clEnqueueUnmapMemObject "1.0" Unmap (queue: Queue, mem: Mem, mapping: Pointer + event) -> Status;
104 clEnqueueMigrateMemObjects "1.2" Hint (queue: Queue, mem_count: Uint, mems: Mems[mem_count], flags: MigrationFlags + event) -> Status;

// Shared virtual memory. A successful clEnqueueSVMMap has its mapping as its result in the trace.
126 clSVMAlloc "2.0" Create (context: Context, flags: MemFlags, size: Size, alignment: Uint) -> Allocation;
127 clSVMFree "2.0" Free (context: Context, pointer: Pointer) -> Void;
128 clEnqueueSVMFree "2.0" Free (queue: Queue, count: Uint, pointers: Pointers[count], callback: OnSvmFree, user_data: Opaque + event) -> Status;
129 clEnqueueSVMMemcpy "2.0" Transfer (queue: Queue, blocking: Bool, destination: Pointer @written, source: Pointer @read, size: Size + event) -> Status;
130 clEnqueueSVMMemFill "2.0" Fill (queue: Queue, pointer: Pointer @written, pattern: Bytes[pattern_size], pattern_size: Size, size: Size + event) -> Status;
131 clEnqueueSVMMap "2.0" Map (queue: Queue, blocking: Bool, flags: MapFlags, pointer: Pointer, size: Size + event) -> Status;
132 clEnqueueSVMUnmap "2.0" Unmap (queue: Queue, mapping: Pointer + event) -> Status;
139 clEnqueueSVMMigrateMem "2.1" Hint (queue: Queue, count: Uint, pointers: Pointers[count], sizes: Sizes[count], flags: MigrationFlags + event) -> Status;

// Extensions that later became core
136 clGetKernelSubGroupInfoKHR "cl_khr_subgroups" Query (kernel: Kernel, device: Device, name: Enum, input_size: Size, input: Bytes[input_size] ? value) -> Status;
200 clCreateProgramWithILKHR "cl_khr_il_program" Create (context: Context, il: Bytes[size], size: Size, errcode: OutStatus) -> Program;
201 clCreateCommandQueueWithPropertiesKHR "cl_khr_create_command_queue" Create (context: Context, device: Device, properties: Properties, errcode: OutStatus) -> Queue;
202 clGetKernelSuggestedLocalWorkSizeKHR "cl_khr_suggested_local_work_size" Query (queue: Queue, kernel: Kernel, dimensions: Uint, global_offset: Sizes[dimensions], global_size: Sizes[dimensions], local_size: OutSizes[dimensions]) -> Status;
89 clCreateSubDevicesEXT "cl_ext_device_fission" Create (device: Device, properties: Opaque, capacity: Uint, devices: NewDevices[capacity], count_ret: OutUint) -> Status;
90 clRetainDeviceEXT "cl_ext_device_fission" Retain (device: Device) -> Status;
91 clReleaseDeviceEXT "cl_ext_device_fission" Release (device: Device) -> Status;
203 clCreateBufferWithPropertiesINTEL "cl_intel_create_buffer_with_properties" Create (context: Context, properties: Properties, flags: MemFlags, size: Size, host: Pointer @read, errcode: OutStatus) -> Mem;

// Buffers with a fixed address on the device. The value is a place in such a buffer.
204 clSetKernelArgDevicePointerEXT "cl_ext_buffer_device_address" SetArgument (kernel: Kernel, index: Uint, value: DeviceAddress) -> Status;

// Intel's unified shared memory
210 clHostMemAllocINTEL "cl_intel_unified_shared_memory" Create (context: Context, properties: Properties, size: Size, alignment: Uint, errcode: OutStatus) -> Allocation;
211 clDeviceMemAllocINTEL "cl_intel_unified_shared_memory" Create (context: Context, device: Device, properties: Properties, size: Size, alignment: Uint, errcode: OutStatus) -> Allocation;
212 clSharedMemAllocINTEL "cl_intel_unified_shared_memory" Create (context: Context, device: Device, properties: Properties, size: Size, alignment: Uint, errcode: OutStatus) -> Allocation;
213 clMemFreeINTEL "cl_intel_unified_shared_memory" Free (context: Context, pointer: Pointer) -> Status;
214 clMemBlockingFreeINTEL "cl_intel_unified_shared_memory" Free (context: Context, pointer: Pointer) -> Status;
215 clGetMemAllocInfoINTEL "cl_intel_unified_shared_memory" Query (context: Context, pointer: Pointer, name: Enum ? value) -> Status;
216 clSetKernelArgMemPointerINTEL "cl_intel_unified_shared_memory" SetArgument (kernel: Kernel, index: Uint, value: Pointer) -> Status;
217 clEnqueueMemFillINTEL "cl_intel_unified_shared_memory" Fill (queue: Queue, pointer: Pointer @written, pattern: Bytes[pattern_size], pattern_size: Size, size: Size + event) -> Status;
218 clEnqueueMemsetINTEL "cl_intel_unified_shared_memory" Fill (queue: Queue, pointer: Pointer @written, byte: Int, size: Size + event) -> Status;
219 clEnqueueMemcpyINTEL "cl_intel_unified_shared_memory" Transfer (queue: Queue, blocking: Bool, destination: Pointer @written, source: Pointer @read, size: Size + event) -> Status;
220 clEnqueueMemAdviseINTEL "cl_intel_unified_shared_memory" Hint (queue: Queue, pointer: Pointer, size: Size, advice: Uint + event) -> Status;
221 clEnqueueMigrateMemINTEL "cl_intel_unified_shared_memory" Hint (queue: Queue, pointer: Pointer, size: Size, flags: MigrationFlags + event) -> Status;

// Command buffers, as of revision 0.9.5
230 clCreateCommandBufferKHR "cl_khr_command_buffer" Create (queue_count: Uint, queues: Queues[queue_count], properties: Properties, errcode: OutStatus) -> CommandBuffer;
231 clFinalizeCommandBufferKHR "cl_khr_command_buffer" Configure (commands: CommandBuffer) -> Status;
232 clRetainCommandBufferKHR "cl_khr_command_buffer" Retain (commands: CommandBuffer) -> Status;
233 clReleaseCommandBufferKHR "cl_khr_command_buffer" Release (commands: CommandBuffer) -> Status;
234 clEnqueueCommandBufferKHR "cl_khr_command_buffer" Other (queue_count: Uint, queues: Queues[queue_count], commands: CommandBuffer + event) -> Status;
235 clGetCommandBufferInfoKHR "cl_khr_command_buffer" Query (commands: CommandBuffer, name: Enum ? value) -> Status;
236 clCommandNDRangeKernelKHR "cl_khr_command_buffer" Record (commands: CommandBuffer, queue: Queue, properties: Properties, kernel: Kernel, dimensions: Uint, global_offset: Sizes[dimensions], global_size: Sizes[dimensions], local_size: Sizes[dimensions] & sync_point) -> Status;
237 clCommandBarrierWithWaitListKHR "cl_khr_command_buffer" Record (commands: CommandBuffer, queue: Queue, properties: Properties & sync_point) -> Status;
238 clCommandCopyBufferKHR "cl_khr_command_buffer" Record (commands: CommandBuffer, queue: Queue, properties: Properties, source: Mem @read, destination: Mem @written, source_offset: Size, destination_offset: Size, size: Size & sync_point) -> Status;
239 clCommandCopyBufferRectKHR "cl_khr_command_buffer" Record (commands: CommandBuffer, queue: Queue, properties: Properties, source: Mem @read, destination: Mem @written, source_origin: Sizes, destination_origin: Sizes, region: Sizes, source_row_pitch: Size, source_slice_pitch: Size, destination_row_pitch: Size, destination_slice_pitch: Size & sync_point) -> Status;
240 clCommandCopyBufferToImageKHR "cl_khr_command_buffer" Record (commands: CommandBuffer, queue: Queue, properties: Properties, source: Mem @read, destination: Mem @written, source_offset: Size, destination_origin: Sizes, region: Sizes & sync_point) -> Status;
241 clCommandCopyImageKHR "cl_khr_command_buffer" Record (commands: CommandBuffer, queue: Queue, properties: Properties, source: Mem @read, destination: Mem @written, source_origin: Sizes, destination_origin: Sizes, region: Sizes & sync_point) -> Status;
242 clCommandCopyImageToBufferKHR "cl_khr_command_buffer" Record (commands: CommandBuffer, queue: Queue, properties: Properties, source: Mem @read, destination: Mem @written, source_origin: Sizes, region: Sizes, destination_offset: Size & sync_point) -> Status;
243 clCommandFillBufferKHR "cl_khr_command_buffer" Record (commands: CommandBuffer, queue: Queue, properties: Properties, mem: Mem @written, pattern: Bytes[pattern_size], pattern_size: Size, offset: Size, size: Size & sync_point) -> Status;
244 clCommandFillImageKHR "cl_khr_command_buffer" Record (commands: CommandBuffer, queue: Queue, properties: Properties, mem: Mem @written, color: FillColor, origin: Sizes, region: Sizes & sync_point) -> Status;
245 clCommandSVMMemcpyKHR "cl_khr_command_buffer" Record (commands: CommandBuffer, queue: Queue, properties: Properties, destination: Pointer @written, source: Pointer @read, size: Size & sync_point) -> Status;
246 clCommandSVMMemFillKHR "cl_khr_command_buffer" Record (commands: CommandBuffer, queue: Queue, properties: Properties, pointer: Pointer @written, pattern: Bytes[pattern_size], pattern_size: Size, size: Size & sync_point) -> Status;

// Mutable commands. A call that succeeds is followed by a record for each change, and those are what is replayed.
// `mutable_handle` is the number that the recorded driver gave the command.
247 clUpdateMutableCommandsKHR "cl_khr_command_buffer_mutable_dispatch" Other (commands: CommandBuffer, count: Uint, types: Opaque, configs: Opaque) -> Status;
250 updateArgument "" Configure (commands: CommandBuffer, mutable_handle: Size, index: Uint, size: Size, value: KernelArgument[size]) -> Status;
251 updatePointer "" Configure (commands: CommandBuffer, mutable_handle: Size, index: Uint, value: Pointer) -> Status;
252 updateRange "" Configure (commands: CommandBuffer, mutable_handle: Size, dimensions: Uint, global_offset: Sizes[dimensions], global_size: Sizes[dimensions], local_size: Sizes[dimensions]) -> Status;

// Sharing with OpenGL and EGL
66 clCreateFromGLBuffer "cl_khr_gl_sharing" Create (context: Context, flags: MemFlags, buffer: Uint, errcode: OutStatus) -> Mem, "it shares memory with OpenGL";
67 clCreateFromGLTexture2D "cl_khr_gl_sharing" Create (context: Context, flags: MemFlags, target: Uint, level: Int, texture: Uint, errcode: OutStatus) -> Mem, "it shares memory with OpenGL";
68 clCreateFromGLTexture3D "cl_khr_gl_sharing" Create (context: Context, flags: MemFlags, target: Uint, level: Int, texture: Uint, errcode: OutStatus) -> Mem, "it shares memory with OpenGL";
108 clCreateFromGLTexture "cl_khr_gl_sharing" Create (context: Context, flags: MemFlags, target: Uint, level: Int, texture: Uint, errcode: OutStatus) -> Mem, "it shares memory with OpenGL";
69 clCreateFromGLRenderbuffer "cl_khr_gl_sharing" Create (context: Context, flags: MemFlags, buffer: Uint, errcode: OutStatus) -> Mem, "it shares memory with OpenGL";
72 clEnqueueAcquireGLObjects "cl_khr_gl_sharing" Other (queue: Queue, mem_count: Uint, mems: Mems[mem_count] + event) -> Status, "it shares memory with OpenGL";
73 clEnqueueReleaseGLObjects "cl_khr_gl_sharing" Other (queue: Queue, mem_count: Uint, mems: Mems[mem_count] + event) -> Status, "it shares memory with OpenGL";
92 clCreateEventFromGLsyncKHR "cl_khr_gl_event" Create (context: Context, sync: Opaque, errcode: OutStatus) -> Event, "it waits for OpenGL";
119 clCreateFromEGLImageKHR "cl_khr_egl_image" Create (context: Context, display: Opaque, image: Opaque, flags: MemFlags, properties: Opaque, errcode: OutStatus) -> Mem, "it shares memory with EGL";
120 clEnqueueAcquireEGLObjectsKHR "cl_khr_egl_image" Other (queue: Queue, mem_count: Uint, mems: Mems[mem_count] + event) -> Status, "it shares memory with EGL";
121 clEnqueueReleaseEGLObjectsKHR "cl_khr_egl_image" Other (queue: Queue, mem_count: Uint, mems: Mems[mem_count] + event) -> Status, "it shares memory with EGL";
122 clCreateEventFromEGLSyncKHR "cl_khr_egl_event" Create (context: Context, sync: Opaque, display: Opaque, errcode: OutStatus) -> Event, "it waits for EGL";

// Sharing with Direct3D
76 clCreateFromD3D10BufferKHR "cl_khr_d3d10_sharing" Create (context: Context, flags: MemFlags, resource: Opaque, errcode: OutStatus) -> Mem, "it shares memory with Direct3D";
77 clCreateFromD3D10Texture2DKHR "cl_khr_d3d10_sharing" Create (context: Context, flags: MemFlags, resource: Opaque, level: Uint, errcode: OutStatus) -> Mem, "it shares memory with Direct3D";
78 clCreateFromD3D10Texture3DKHR "cl_khr_d3d10_sharing" Create (context: Context, flags: MemFlags, resource: Opaque, level: Uint, errcode: OutStatus) -> Mem, "it shares memory with Direct3D";
79 clEnqueueAcquireD3D10ObjectsKHR "cl_khr_d3d10_sharing" Other (queue: Queue, mem_count: Uint, mems: Mems[mem_count] + event) -> Status, "it shares memory with Direct3D";
80 clEnqueueReleaseD3D10ObjectsKHR "cl_khr_d3d10_sharing" Other (queue: Queue, mem_count: Uint, mems: Mems[mem_count] + event) -> Status, "it shares memory with Direct3D";
110 clCreateFromD3D11BufferKHR "cl_khr_d3d11_sharing" Create (context: Context, flags: MemFlags, resource: Opaque, errcode: OutStatus) -> Mem, "it shares memory with Direct3D";
111 clCreateFromD3D11Texture2DKHR "cl_khr_d3d11_sharing" Create (context: Context, flags: MemFlags, resource: Opaque, level: Uint, errcode: OutStatus) -> Mem, "it shares memory with Direct3D";
112 clCreateFromD3D11Texture3DKHR "cl_khr_d3d11_sharing" Create (context: Context, flags: MemFlags, resource: Opaque, level: Uint, errcode: OutStatus) -> Mem, "it shares memory with Direct3D";
114 clEnqueueAcquireD3D11ObjectsKHR "cl_khr_d3d11_sharing" Other (queue: Queue, mem_count: Uint, mems: Mems[mem_count] + event) -> Status, "it shares memory with Direct3D";
115 clEnqueueReleaseD3D11ObjectsKHR "cl_khr_d3d11_sharing" Other (queue: Queue, mem_count: Uint, mems: Mems[mem_count] + event) -> Status, "it shares memory with Direct3D";
113 clCreateFromDX9MediaSurfaceKHR "cl_khr_dx9_media_sharing" Create (context: Context, flags: MemFlags, target: Uint, resource: Opaque, level: Uint, errcode: OutStatus) -> Mem, "it shares memory with Direct3D";
117 clEnqueueAcquireDX9MediaSurfacesKHR "cl_khr_dx9_media_sharing" Other (queue: Queue, mem_count: Uint, mems: Mems[mem_count] + event) -> Status, "it shares memory with Direct3D";
118 clEnqueueReleaseDX9MediaSurfacesKHR "cl_khr_dx9_media_sharing" Other (queue: Queue, mem_count: Uint, mems: Mems[mem_count] + event) -> Status, "it shares memory with Direct3D";

// Records that are no function: the driver runs a callback of the program; the program calls a
// function that this table lacks.
1000 callback "" Other (registered_by: Ulong, event: Event, execution_status: Int) -> Void;
1001 unknownFunction "" Other (name: Text) -> Void, "cltrace does not know this function";
    } };
}

/// Writes the endings out, and drops the actions and marks.
#[doc(hidden)]
#[macro_export]
macro_rules! spell_out_api_table {
    ($with:ident $($id:literal $name:ident $since:literal $action:ident (
        $($parameter:ident: $role:ident $([$length:ident])? $(@$mark:ident)?),*
        $(+ $event:ident $(, $errcode:ident)?)? $(? $value:ident)? $(& $sync_point:ident)?
    ) -> $returns:ident $(, $unreplayable:literal)?;)*) => {
        $with! { $($id $name $since (
            $($parameter: $role $([$length])?),*
            $(, wait_count: Uint, wait_list: Events[wait_count], $event: NewEvent $(, $errcode: OutStatus)?)?
            $(, capacity: Size, $value: OutInfo[capacity], size_ret: OutSize)?
            $(, sync_count: Uint, sync_list: Uints[sync_count], $sync_point: OutUint, mutable_handle: OutSize)?
        ) -> $returns $(, $unreplayable)?;)* }
    };
}
