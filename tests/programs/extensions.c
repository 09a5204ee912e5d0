/* extensions SCENE: uses one extension, or two devices, and checks its results.
 * The declarations are its own, since headers that have these revisions are not everywhere. */
#include "case.h"

#include <string.h>

#define COUNT 64
#define BYTES (COUNT * sizeof(int))

static const char *source =
    "kernel void scale(global const int *in, global int *out, int factor) {\n"
    "    out[get_global_id(0)] = in[get_global_id(0)] * factor;\n"
    "}\n"
    "kernel void gather(global const ulong *table, global int *out) {\n"
    "    out[get_global_id(0)] += ((global const int *)table[0])[get_global_id(0)];\n"
    "}\n";

static int values[COUNT];
static cl_program program;
static cl_kernel scale;

static void *function(const char *name)
{
    cl_platform_id platform;
    CHECK(clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL));
    void *address = clGetExtensionFunctionAddressForPlatform(platform, name);
    check(address ? CL_SUCCESS : CL_INVALID_OPERATION, name);
    return address;
}

/* Calls an extension's function that returns this type, with arguments of the types in brackets. */
#define EXTENSION(returns, name, types) ((returns(*) types)function(#name))

static void expect_sum(cl_mem buffer, int expected)
{
    int results[COUNT];
    read_back(buffer, BYTES, results);
    check(sum_ints(results, COUNT) == expected ? CL_SUCCESS : CL_INVALID_VALUE, "the sum");
}

static cl_mem zeros(void)
{
    int none[COUNT] = {0};
    return copy_buffer(BYTES, none);
}

static void set_arguments(cl_mem in, cl_mem out, int factor)
{
    ARG(scale, 0, in);
    ARG(scale, 1, out);
    ARG(scale, 2, factor);
}

static void mutable_commands(void)
{
    struct argument { cl_uint index; size_t size; const void *value; };
    struct config {
        void *command;
        cl_uint argument_count, pointer_count, exec_info_count, dimensions;
        const struct argument *arguments, *pointers;
        const void *exec_infos;
        const size_t *offset, *global, *local;
    };
    const cl_ulong FLAGS = 0x1293, MUTABLE = 2, UPDATABLE_FIELDS = 0x12B1, SIZE_AND_ARGUMENTS = 2 | 8;
    cl_ulong of_buffer[] = {FLAGS, MUTABLE, 0}, of_command[] = {UPDATABLE_FIELDS, SIZE_AND_ARGUMENTS, 0};
    cl_mem first = zeros(), second = zeros();
    size_t count = COUNT, half = COUNT / 2;
    cl_int status;
    void *command;
    set_arguments(copy_buffer(BYTES, values), first, 2);
    void *commands = EXTENSION(void *, clCreateCommandBufferKHR, (cl_uint, void *, void *, cl_int *))(1, &queue, of_buffer, &status);
    check(status, "clCreateCommandBufferKHR");
    CHECK(EXTENSION(cl_int, clCommandNDRangeKernelKHR, (void *, void *, void *, void *, cl_uint, void *, void *, void *, cl_uint, void *, void *, void *))(
        commands, NULL, of_command, scale, 1, NULL, &count, NULL, 0, NULL, NULL, &command));
    CHECK(EXTENSION(cl_int, clFinalizeCommandBufferKHR, (void *))(commands));
    cl_int (*enqueue)(cl_uint, void *, void *, cl_uint, void *, void *) = function("clEnqueueCommandBufferKHR");
    CHECK(enqueue(0, NULL, commands, 0, NULL, NULL));
    expect_sum(first, 2 * 2016);
    CHECK(clFinish(queue));

    int factor = 5;
    struct argument arguments[] = {{1, sizeof second, &second}, {2, sizeof factor, &factor}};
    struct config config = {.command = command, .argument_count = 2, .arguments = arguments, .global = &half};
    cl_uint type = 0;
    void *configs[] = {&config};
    CHECK(EXTENSION(cl_int, clUpdateMutableCommandsKHR, (void *, cl_uint, void *, void *))(commands, 1, &type, configs));
    CHECK(enqueue(0, NULL, commands, 0, NULL, NULL));
    expect_sum(second, 5 * 496);
    expect_sum(first, 2 * 2016);
}

static void device_addresses(void)
{
    const cl_uint FIXED_ADDRESS = 0x5000, ADDRESS = 0x5001, POINTERS = 0x5002;
    cl_mem_properties properties[] = {FIXED_ADDRESS, CL_TRUE, 0};
    cl_int status;
    cl_ulong address;
    cl_mem in = clCreateBufferWithProperties(context, properties, CL_MEM_COPY_HOST_PTR, BYTES, values, &status), out = zeros();
    check(status, "clCreateBufferWithProperties");
    CHECK(clGetMemObjectInfo(in, ADDRESS, sizeof address, &address, NULL));
    int factor = 3;
    CHECK(EXTENSION(cl_int, clSetKernelArgDevicePointerEXT, (cl_kernel, cl_uint, cl_ulong))(scale, 0, address + BYTES / 2));
    ARG(scale, 1, out);
    ARG(scale, 2, factor);
    launch(scale, COUNT / 2, 0);
    expect_sum(out, 3 * (2016 - 496));

    cl_kernel gather = new_kernel(program, "gather");
    cl_mem table = copy_buffer(sizeof address, &address);
    ARG(gather, 0, table);
    ARG(gather, 1, out);
    CHECK(clSetKernelExecInfo(gather, POINTERS, sizeof address, &address));
    launch(gather, COUNT, 0);
    expect_sum(out, 3 * (2016 - 496) + 2016);
}

static void intel_properties(void)
{
    cl_ulong none[] = {0};
    cl_int status;
    cl_mem in = EXTENSION(cl_mem, clCreateBufferWithPropertiesINTEL, (cl_context, void *, cl_mem_flags, size_t, void *, cl_int *))(
        context, none, CL_MEM_COPY_HOST_PTR, BYTES, values, &status);
    check(status, "clCreateBufferWithPropertiesINTEL");
    cl_mem out = zeros();
    set_arguments(in, out, 2);
    launch(scale, COUNT, 0);
    expect_sum(out, 2 * 2016);
}

/* Each device runs a program of its own on one buffer. */
static void two_devices(void)
{
    const char *text = "kernel void mark(global int *out) { out[get_global_id(0)] += STEP; }";
    cl_device_id devices[2];
    cl_uint count;
    cl_int status;
    cl_platform_id platform;
    CHECK(clGetPlatformIDs(1, &platform, NULL));
    CHECK(clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 2, devices, &count));
    context = clCreateContext(NULL, count, devices, NULL, NULL, &status);
    check(status, "clCreateContext");
    cl_mem out = zeros();
    for (cl_uint index = 0; index < count; index++) {
        device = devices[index];
        queue = new_queue(0);
        cl_program own = clCreateProgramWithSource(context, 1, &text, NULL, &status);
        CHECK(clBuildProgram(own, count, devices, index == 0 ? "-DSTEP=1" : "-DSTEP=2", NULL, NULL));
        cl_kernel mark = new_kernel(own, "mark");
        ARG(mark, 0, out);
        launch(mark, COUNT, 0);
        CHECK(clFinish(queue));
    }
    expect_sum(out, 3 * COUNT);
}

/* After PoCL's own function, which cltrace does not know, it reads a buffer that nothing seems to have written. */
static void unknown_function(void)
{
    cl_mem in = empty_buffer(BYTES), out = zeros();
    CHECK(EXTENSION(cl_int, clSetContentSizeBufferPoCL, (cl_mem, cl_mem))(empty_buffer(BYTES), zeros()));
    set_arguments(in, out, 0);
    launch(scale, COUNT, 0);
    expect_sum(out, 0);
}

int main(int argc, char **argv)
{
    const char *scene = argc == 2 ? argv[1] : "";
    for (int index = 0; index < COUNT; index++)
        values[index] = index;
    if (!strcmp(scene, "two_devices")) {
        two_devices();
        return 0;
    }
    setup();
    program = build(source, "");
    scale = new_kernel(program, "scale");
    if (!strcmp(scene, "mutable_commands"))
        mutable_commands();
    else if (!strcmp(scene, "device_addresses"))
        device_addresses();
    else if (!strcmp(scene, "intel_properties"))
        intel_properties();
    else if (!strcmp(scene, "unknown_function"))
        unknown_function();
    else
        return 2;
    return 0;
}
