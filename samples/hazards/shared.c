/* SVM, Intel's USM, command buffers, and what cannot be replayed. */
#include "hazard.h"
#include <CL/cl_gl.h>

static void step_pointer(int *values)
{
    cl_kernel kernel = step_kernel();
    CHECK(clSetKernelArgSVMPointer(kernel, 0, values));
    launch(kernel, N, 0);
}

static void coarse_svm(void)
{
    int out[N], five = 5, *values = clSVMAlloc(context, CL_MEM_READ_WRITE, 2 * BYTES, 0);
    CHECK(clEnqueueSVMMemFill(queue, values, &five, sizeof five, BYTES, 0, NULL, NULL));
    CHECK(clEnqueueSVMMemcpy(queue, CL_TRUE, values + N, ramp(0), BYTES, 0, NULL, NULL));
    step_pointer(values + N);
    CHECK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, values, 2 * BYTES, 0, NULL, NULL));
    EXPECT(values[0] == 5 && values[N + 2] == 7);
    values[N] = 100;
    CHECK(clEnqueueSVMUnmap(queue, values, 0, NULL, NULL));
    step_pointer(values + N);
    CHECK(clEnqueueSVMMemcpy(queue, CL_FALSE, out, values + N, BYTES, 0, NULL, NULL));
    CHECK(clEnqueueSVMFree(queue, 1, (void *[]){values}, NULL, NULL, 0, NULL, NULL));
    CHECK(clFinish(queue));
    EXPECT(out[0] == 301 && out[1] == 13);
}

static void fine_svm(void)
{
    int *values = clSVMAlloc(context, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, BYTES, 0);
    EACH(i) values[i] = i;
    step_pointer(values);
    step_pointer(values);
    CHECK(clFinish(queue));
    EXPECT(values[1] == 13);
    values[1] = 50;
    step_pointer(values);
    CHECK(clFinish(queue));
    EXPECT(values[1] == 151);
    clSVMFree(context, values);
}

/* The host fills one half while a kernel reads the other. With build options, PoCL does not describe parameters. */
static void double_buffered(void)
{
    int *halves = clSVMAlloc(context, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, 2 * BYTES, 0), out[N];
    const char *source = "kernel void add(global int *sum, global const int *in) { sum[0] += in[0]; }";
    cl_kernel kernel = new_kernel(build(source, "-w"), "add");
    cl_mem sum = copy_buffer(BYTES, ramp(0));
    memset(halves, 0, 2 * BYTES);
    ARG(kernel, 0, sum);
    for (int round = 0; round < 4; round++) {
        CHECK(clSetKernelArgSVMPointer(kernel, 1, halves + round % 2 * N));
        launch(kernel, 1, 0);
        halves[(round + 1) % 2 * N] = round + 1;
        CHECK(clFinish(queue));
    }
    read_back(sum, BYTES, out);
    EXPECT(out[0] == 6);
}

typedef struct Node {
    struct Node *next;
    cl_long value;
} Node;

/* A list runs through three allocations, and the kernel stores a pointer too. */
static void stored_pointers(void)
{
    Node *nodes[3];
    for (int i = 0; i < 3; i++) {
        nodes[i] = clSVMAlloc(context, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, sizeof(Node), 0);
        *nodes[i] = (Node){i ? nodes[i - 1] : NULL, i + 1};
    }
    cl_kernel kernel = new_kernel(build("typedef struct Node { global struct Node *next; long value; } Node;\n"
                                        "kernel void walk(global Node *head) {\n"
                                        "    for (global Node *n = head->next; n; n = n->next) head->value += n->value, head->next = n;\n}", ""), "walk");
    CHECK(clSetKernelArgSVMPointer(kernel, 0, nodes[2]));
    CHECK(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_SVM_PTRS, 2 * sizeof *nodes, nodes));
    launch(kernel, 1, 0);
    CHECK(clFinish(queue));
    EXPECT(nodes[2]->value == 6 && nodes[2]->next == nodes[0]);
}

/* The headers may be older than the driver, so extensions are called without their types. */
#define CALL(type, name, ...) ((type (*)())extension(#name))(__VA_ARGS__)
#define NO_EVENTS 0, NULL, NULL

static void intel_usm(void)
{
    const size_t size = BYTES;
    int *host = CALL(int *, clHostMemAllocINTEL, context, NULL, size, 0, NULL);
    int *shared = CALL(int *, clSharedMemAllocINTEL, context, device, NULL, size, 0, NULL);
    int *on_device = CALL(int *, clDeviceMemAllocINTEL, context, device, NULL, size, 0, NULL), out[N];
    cl_kernel kernel = step_kernel();
    EACH(i) host[i] = i;
    CHECK(CALL(cl_int, clEnqueueMemcpyINTEL, queue, CL_FALSE, on_device, host, size, NO_EVENTS));
    CHECK(CALL(cl_int, clSetKernelArgMemPointerINTEL, kernel, 0, on_device));
    launch(kernel, N, 0);
    CHECK(CALL(cl_int, clEnqueueMemcpyINTEL, queue, CL_TRUE, shared, on_device, size, NO_EVENTS));
    shared[0] = 10;
    CHECK(CALL(cl_int, clSetKernelArgMemPointerINTEL, kernel, 0, shared));
    launch(kernel, N, 0);
    CHECK(CALL(cl_int, clEnqueueMemcpyINTEL, queue, CL_TRUE, out, shared, size, NO_EVENTS));
    EXPECT(out[0] == 31 && out[1] == 13);
    CHECK(CALL(cl_int, clMemBlockingFreeINTEL, context, on_device));
}

/* A CPU driver's device memory is plain memory: all of it is stored, then a part, then a new allocation. */
static void stores_into_device_usm(void)
{
    const size_t size = BYTES;
    int out[N], *values = NULL;
    cl_kernel kernel = step_kernel();
    for (int round = 0; round < 3; round++) {
        if (round == 2)
            CHECK(CALL(cl_int, clMemBlockingFreeINTEL, context, values));
        if (round != 1)
            values = CALL(int *, clDeviceMemAllocINTEL, context, device, NULL, size, 0, NULL);
        if (round == 0)
            EACH(i) values[i] = i;
        else if (round == 1)
            values[2] = values[N - 1] = 10;
        else
            memcpy(values, out, size);
        CHECK(CALL(cl_int, clSetKernelArgMemPointerINTEL, kernel, 0, values));
        launch(kernel, N, 0);
        CHECK(CALL(cl_int, clEnqueueMemcpyINTEL, queue, CL_TRUE, out, values, size, NO_EVENTS));
    }
    EXPECT(out[2] == 94);
}

/* Before revision 0.9.5, a command had no list of properties. */
static int has_early_command_buffers(void)
{
    static cl_name_version extensions[256];
    CHECK(clGetDeviceInfo(device, CL_DEVICE_EXTENSIONS_WITH_VERSION, sizeof extensions, extensions, NULL));
    for (int i = 0; i < 256; i++)
        if (!strcmp(extensions[i].name, "cl_khr_command_buffer"))
            return extensions[i].version < CL_MAKE_VERSION(0, 9, 5);
    return 0;
}

/* The kernel's argument is changed after the launch was recorded, which must not affect it.
 * With PoCL 3.1's early revision it does, so there it is left alone. */
static void command_buffer(void)
{
    const size_t size = BYTES, zero = 0, global = N;
    cl_mem from = copy_buffer(BYTES, ramp(0)), to = empty_buffer(BYTES);
    cl_kernel kernel = step_kernel();
    cl_uint copied;
    void *commands = CALL(void *, clCreateCommandBufferKHR, 1, &queue, NULL, NULL);
    if (has_early_command_buffers())
        CHECK(CALL(cl_int, clCommandCopyBufferKHR, commands, NULL, from, to, zero, zero, size, 0, NULL, &copied, NULL));
    else
        CHECK(CALL(cl_int, clCommandCopyBufferKHR, commands, NULL, NULL, from, to, zero, zero, size, 0, NULL, &copied, NULL));
    ARG(kernel, 0, to);
    CHECK(CALL(cl_int, clCommandNDRangeKernelKHR, commands, NULL, NULL, kernel, 1, NULL, &global, NULL, 1, &copied, NULL, NULL));
    CHECK(CALL(cl_int, clFinalizeCommandBufferKHR, commands));
    if (!has_early_command_buffers())
        ARG(kernel, 0, from);
    for (int round = 0; round < 2; round++) {
        CHECK(CALL(cl_int, clEnqueueCommandBufferKHR, 0, NULL, commands, NO_EVENTS));
        CHECK(clFinish(queue));
        expect_stepped(to, 0);
    }
    CHECK(CALL(cl_int, clReleaseCommandBufferKHR, commands));
}

static _Atomic int is_freed;

static void CL_CALLBACK free_both(cl_command_queue on, cl_uint count, void **pointers, void *data)
{
    clSVMFree(context, pointers[0]);
    free(pointers[1]);
    is_freed = 1;
}

static void freed_by_callback(void)
{
    int out[N], *values = clSVMAlloc(context, CL_MEM_READ_WRITE, BYTES, 0);
    CHECK(clEnqueueSVMMemcpy(queue, CL_TRUE, values, ramp(0), BYTES, 0, NULL, NULL));
    step_pointer(values);
    CHECK(clEnqueueSVMMemcpy(queue, CL_FALSE, out, values, BYTES, 0, NULL, NULL));
    CHECK(clEnqueueSVMFree(queue, 2, (void *[]){values, malloc(BYTES)}, free_both, NULL, NO_EVENTS));
    CHECK(clFinish(queue));
    while (!is_freed)
        usleep(1000);
    EXPECT(out[2] == 7);
}

/* Each kind of fill, with a value that can be searched for. */
static void fills(void)
{
    static const char secret[16] = "SECRET__SECRET__";
    const size_t size = BYTES, zero = 0, origin[3] = {0}, region[3] = {4, 4, 1};
    cl_image_desc desc = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 4, .image_height = 4};
    cl_mem image = MADE(clCreateImage(context, 0, &(cl_image_format){CL_RGBA, CL_UNSIGNED_INT32}, &desc, NULL, &err));
    cl_mem buffer = empty_buffer(BYTES);
    void *svm = clSVMAlloc(context, CL_MEM_READ_WRITE, BYTES, 0);
    void *usm = CALL(void *, clHostMemAllocINTEL, context, NULL, size, 0, NULL);
    void *commands = CALL(void *, clCreateCommandBufferKHR, 1, &queue, NULL, NULL);
    CHECK(clEnqueueFillBuffer(queue, buffer, secret, sizeof secret, 0, BYTES, NO_EVENTS));
    CHECK(clEnqueueFillImage(queue, image, secret, origin, region, NO_EVENTS));
    CHECK(clEnqueueSVMMemFill(queue, svm, secret, sizeof secret, BYTES, NO_EVENTS));
    CHECK(CALL(cl_int, clEnqueueMemFillINTEL, queue, usm, secret, sizeof secret, size, NO_EVENTS));
    CHECK(CALL(cl_int, clEnqueueMemsetINTEL, queue, usm, 'S', size, NO_EVENTS));
    CHECK(CALL(cl_int, clCommandFillBufferKHR, commands, NULL, NULL, buffer, secret, sizeof secret, zero, size, 0, NULL, NULL, NULL));
    CHECK(clFinish(queue));
}

static void CL_CALLBACK count(void *arguments)
{
    ++**(int **)arguments;
}

static void native_kernel(void)
{
    int calls = 0, *place = &calls;
    CHECK(clEnqueueNativeKernel(queue, count, &place, sizeof place, 0, NULL, NULL, NO_EVENTS));
    CHECK(clFinish(queue));
    EXPECT(calls == 1);
}

static void system_svm(void)
{
    int *values = ramp(0);
    step_pointer(values);
    CHECK(clFinish(queue));
    EXPECT(values[2] == 7);
}

static void unknown_extension(void)
{
    EXPECT(CALL(cl_int, clEnableTracingINTEL, NULL) != CL_SUCCESS);
}

/* The kernel's only argument leads to a shared allocation that no call names. */
static void indirect_usm(void)
{
    const cl_uint indirect_shared_access = 0x4202;
    const cl_bool yes = CL_TRUE;
    int *values = CALL(int *, clSharedMemAllocINTEL, context, device, NULL, (size_t)BYTES, 0, NULL);
    int **table = CALL(int **, clHostMemAllocINTEL, context, NULL, sizeof *table, 0, NULL);
    cl_kernel kernel = new_kernel(build("typedef struct { global int *v; } Table;\n"
                                        "kernel void k(global Table *t) { t->v[get_global_id(0)] = 3 * t->v[get_global_id(0)] + 1; }", ""), "k");
    *table = values;
    CHECK(CALL(cl_int, clSetKernelArgMemPointerINTEL, kernel, 0, table));
    CHECK(clSetKernelExecInfo(kernel, indirect_shared_access, sizeof yes, &yes));
    for (int round = 0; round < 2; round++) {
        EACH(i) values[i] = round + i;
        launch(kernel, N, 0);
        CHECK(clFinish(queue));
        EXPECT(values[2] == 3 * (round + 2) + 1);
    }
}

/* A pointer into an allocation, in a struct that is passed by value. */
static void pointer_in_argument(void)
{
    struct { cl_long add; int *values; } job = {1, clSVMAlloc(context, CL_MEM_READ_WRITE, BYTES, 0)};
    int out[N];
    cl_kernel kernel = new_kernel(build("typedef struct { long add; ulong address; } Job;\n"
                                        "kernel void k(Job job) { ((global int *)job.address)[get_global_id(0)] += job.add; }", ""), "k");
    CHECK(clEnqueueSVMMemcpy(queue, CL_TRUE, job.values, ramp(0), BYTES, NO_EVENTS));
    CHECK(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_SVM_PTRS, sizeof job.values, &job.values));
    ARG(kernel, 0, job);
    launch(kernel, N, 0);
    CHECK(clEnqueueSVMMemcpy(queue, CL_TRUE, out, job.values, BYTES, NO_EVENTS));
    EXPECT(out[5] == 6);
}

/* The context has no OpenGL, so the driver's answer is a refusal. */
static void gl_sharing(void)
{
    EXPECT(!clCreateFromGLBuffer(context, CL_MEM_READ_WRITE, 1, &err));
    printf("status %d\n", err);
}

SCENES(SCENE(coarse_svm), SCENE(fine_svm), SCENE(stored_pointers), SCENE(intel_usm), SCENE(command_buffer),
       SCENE(native_kernel), SCENE(system_svm), SCENE(unknown_extension), SCENE(indirect_usm),
       SCENE(pointer_in_argument), SCENE(gl_sharing), SCENE(freed_by_callback), SCENE(fills),
       SCENE(stores_into_device_usm), SCENE(double_buffered))
