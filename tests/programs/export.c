/* Moves data in each way that an exported test must follow. The argument names the part to run. */
#include "case.h"
#include <pthread.h>
#include <unistd.h>

#define N 256
#define BYTES (N * sizeof(int))
static const char *SOURCE =
    "kernel void add(global int *values, int amount) { values[get_global_id(0)] += amount; }\n"
    "kernel void ramp(global float *values) { values[get_global_id(0)] = get_global_id(0) * 0.5f; }\n"
    "kernel void follow(global ulong *list) { ((global int *)list[0])[get_global_id(0)] *= 3; }\n"
    "kernel void invert(read_only image2d_t from, write_only image2d_t to) {\n"
    "  int2 at = (int2)(get_global_id(0), get_global_id(1));\n"
    "  write_imageui(to, at, 255 - read_imageui(from, at)); }\n";
static int host[N], back[N];
static cl_program program;
static cl_kernel add;
static cl_int err;

static void add_to(cl_mem buffer, int amount, size_t count)
{
    ARG(add, 0, buffer);
    ARG(add, 1, amount);
    launch(add, count, 0);
}

static void buffers(void)
{
    cl_mem a = new_buffer(CL_MEM_USE_HOST_PTR, BYTES, host), b = empty_buffer(BYTES);
    cl_mem part = clCreateSubBuffer(a, 0, CL_BUFFER_CREATE_TYPE_REGION, &(cl_buffer_region){512, 256}, &err);
    size_t origin[] = {8, 1, 0}, host_origin[] = {4, 2, 0}, region[] = {16, 3, 1};
    add_to(part, 7, 64);
    int *mapped = clEnqueueMapBuffer(queue, a, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, BYTES, 0, NULL, NULL, &err);
    for (int i = 0; i < N; i += 20)
        mapped[i] = -i;
    CHECK(clEnqueueUnmapMemObject(queue, a, mapped, 0, NULL, NULL));
    /* The write is fed by a read that has not finished. */
    CHECK(clEnqueueReadBuffer(queue, a, CL_FALSE, 0, BYTES, back, 0, NULL, NULL));
    CHECK(clEnqueueWriteBuffer(queue, b, CL_FALSE, 0, BYTES, back, 0, NULL, NULL));
    CHECK(clFinish(queue));
    CHECK(clEnqueueWriteBufferRect(queue, b, CL_TRUE, origin, host_origin, region, 64, 0, 40, 0, back, 0, NULL, NULL));
    CHECK(clEnqueueFillBuffer(queue, b, &(int){5}, 4, 800, 16, 0, NULL, NULL));
    add_to(b, 1, N);
    CHECK(clEnqueueReadBufferRect(queue, b, CL_TRUE, origin, host_origin, region, 64, 0, 48, 0, back, 0, NULL, NULL));
    read_back(b, BYTES, back);
}

static void images(void)
{
    cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT8};
    cl_image_desc desc = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 13, .image_height = 7};
    size_t origin[3] = {0}, region[] = {13, 7, 1}, pitch;
    cl_mem from = clCreateImage(context, 0, &format, &desc, NULL, &err);
    cl_mem to = clCreateImage(context, 0, &format, &desc, NULL, &err);
    cl_kernel invert = new_kernel(program, "invert");
    CHECK(clEnqueueWriteImage(queue, from, CL_TRUE, origin, region, 80, 0, host, 0, NULL, NULL));
    char *mapped = clEnqueueMapImage(queue, from, CL_TRUE, CL_MAP_WRITE, origin, region, &pitch, NULL, 0, NULL, NULL, &err);
    mapped[3 * pitch + 5] = 99;
    CHECK(clEnqueueUnmapMemObject(queue, from, mapped, 0, NULL, NULL));
    ARG(invert, 0, from);
    ARG(invert, 1, to);
    CHECK(clEnqueueNDRangeKernel(queue, invert, 2, NULL, region, NULL, 0, NULL, NULL));
    CHECK(clEnqueueReadImage(queue, to, CL_TRUE, origin, region, 64, 0, back, 0, NULL, NULL));
    mapped = clEnqueueMapImage(queue, to, CL_TRUE, CL_MAP_READ, origin, region, &pitch, NULL, 0, NULL, NULL, &err);
    CHECK(clEnqueueUnmapMemObject(queue, to, mapped, 0, NULL, NULL));
}

static void *open_gate(void *gate)
{
    usleep(200000);
    clSetUserEventStatus(gate, CL_COMPLETE);
    return NULL;
}

static void CL_CALLBACK release(cl_event event, cl_int status, void *done)
{
    clReleaseEvent(event);
    *(volatile int *)done = status + 1;
}

static void threads(void)
{
    static volatile int done;
    cl_mem buffer = copy_buffer(BYTES, host);
    cl_event gate = clCreateUserEvent(context, &err), event;
    pthread_t thread;
    add_to(buffer, 2, N);
    pthread_create(&thread, NULL, open_gate, gate);
    CHECK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, BYTES, back, 1, &gate, NULL));
    pthread_join(thread, NULL);
    add_to(buffer, 3, N);
    CHECK(clEnqueueReadBuffer(queue, buffer, CL_FALSE, 0, BYTES, back, 0, NULL, &event));
    CHECK(clSetEventCallback(event, CL_COMPLETE, release, (void *)&done));
    CHECK(clFlush(queue));
    while (!done)
        usleep(1000);
}

static void svm(void)
{
    int *coarse = clSVMAlloc(context, CL_MEM_READ_WRITE, BYTES, 0);
    int **fine = clSVMAlloc(context, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, 64, 0);
    cl_kernel follow = new_kernel(program, "follow");
    CHECK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_WRITE, coarse, BYTES, 0, NULL, NULL));
    memcpy(coarse, host, BYTES);
    CHECK(clEnqueueSVMUnmap(queue, coarse, 0, NULL, NULL));
    fine[0] = coarse + 16;
    CHECK(clSetKernelArgSVMPointer(follow, 0, fine));
    CHECK(clSetKernelExecInfo(follow, CL_KERNEL_EXEC_INFO_SVM_PTRS, sizeof coarse, &coarse));
    launch(follow, 100, 0);
    CHECK(clEnqueueSVMMemcpy(queue, CL_TRUE, back, coarse, BYTES, 0, NULL, NULL));
    clSVMFree(context, coarse);
}

static void *find(const char *name)
{
    cl_platform_id platform;
    CHECK(clGetPlatformIDs(1, &platform, NULL));
    return clGetExtensionFunctionAddressForPlatform(platform, name);
}

/* Intel's driver only. */
static void extensions(void)
{
    typedef void *P;
    cl_mem buffer = copy_buffer(BYTES, host);
    cl_uint point;
    size_t n = N;
    int *shared = ((P(*)(P, P, P, size_t, cl_uint, P))find("clSharedMemAllocINTEL"))(context, device, NULL, BYTES, 0, &err);
    P commands = ((P(*)(cl_uint, P, P, P))find("clCreateCommandBufferKHR"))(1, &queue, NULL, &err);
    memcpy(shared, host, BYTES);
    add_to(buffer, 4, N);
    CHECK(((cl_int(*)(P, P, P, P, cl_uint, P, P, P, cl_uint, P, P, P))find("clCommandNDRangeKernelKHR"))(
        commands, NULL, NULL, add, 1, NULL, &n, NULL, 0, NULL, &point, NULL));
    CHECK(((cl_int(*)(P, P, P, P, P, size_t, size_t, size_t, cl_uint, P, P, P))find("clCommandCopyBufferKHR"))(
        commands, NULL, NULL, buffer, buffer, 0, 512, 64, 1, &point, NULL, NULL));
    CHECK(((cl_int(*)(P))find("clFinalizeCommandBufferKHR"))(commands));
    CHECK(((cl_int(*)(cl_uint, P, P, cl_uint, P, P))find("clEnqueueCommandBufferKHR"))(0, NULL, commands, 0, NULL, NULL));
    read_back(buffer, BYTES, back);
    CHECK(((cl_int(*)(P, cl_uint, P))find("clSetKernelArgMemPointerINTEL"))(add, 0, shared));
    launch(add, N, 0);
}

/* An include file, a separate compile and link, and the result loaded again as a binary. */
static void programs(void)
{
    static unsigned char binary[1 << 20];
    const unsigned char *binaries = binary;
    const char *sources[] = {"#include \"twice.h\"\nint twice(int x) { return FACTOR * x; }",
                             "int twice(int);\nkernel void add(global int *v, int amount) { v[get_global_id(0)] += twice(amount); }"};
    cl_program parts[2];
    size_t size;
    FILE *header = fopen("twice.h", "w");
    fputs("#define FACTOR 2\n", header);
    fclose(header);
    for (int i = 0; i < 2; i++) {
        parts[i] = clCreateProgramWithSource(context, 1, &sources[i], NULL, &err);
        CHECK(clCompileProgram(parts[i], 0, NULL, "-I .", 0, NULL, NULL, NULL, NULL));
    }
    remove("twice.h");
    cl_program linked = clLinkProgram(context, 0, NULL, "", 2, parts, NULL, NULL, &err);
    CHECK(clGetProgramInfo(linked, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL));
    CHECK(clGetProgramInfo(linked, CL_PROGRAM_BINARIES, sizeof binaries, &binaries, NULL));
    cl_program loaded = clCreateProgramWithBinary(context, 1, &device, &size, &binaries, NULL, &err);
    CHECK(clBuildProgram(loaded, 0, NULL, NULL, NULL, NULL));
    CHECK(clCreateKernelsInProgram(loaded, 1, &add, NULL));
    cl_mem buffer = copy_buffer(BYTES, host);
    add_to(buffer, 5, N);
    read_back(buffer, BYTES, back);
}

static void floats(void)
{
    cl_mem buffer = empty_buffer(BYTES);
    cl_kernel ramp = new_kernel(program, "ramp");
    ARG(ramp, 0, buffer);
    launch(ramp, N, 0);
    read_back(buffer, BYTES, back);
}

static void many(void)
{
    cl_mem buffer = copy_buffer(BYTES, host);
    for (int i = 0; i < 400; i++)
        add_to(buffer, i, N);
    read_back(buffer, BYTES, back);
}

/* Text that would be code if it were pasted into C. */
static void text(void)
{
    clBuildProgram(program, 0, NULL, "-DA=\"\\\"); puts(\\\"injected\\\"); /*\" -DB=*/?" "?/", NULL, NULL);
    clCreateKernel(program, "x\", 0); puts(\"injected\"); */\n#error injected\n", &err);
}

static void CL_CALLBACK nothing(void *arguments) { (void)arguments; }

static void native(void) { CHECK(clEnqueueNativeKernel(queue, nothing, host, 4, 0, NULL, NULL, 0, NULL, NULL)); }

int main(int argc, char **argv)
{
#define PART(name) {#name, name}
    struct { const char *name; void (*run)(void); } parts[] = {
        PART(buffers), PART(images), PART(threads), PART(svm), PART(extensions), PART(programs),
        PART(floats), PART(many), PART(text), PART(native)};
    for (int i = 0; i < N; i++)
        host[i] = i * i;
    setup();
    program = build(SOURCE, NULL);
    add = new_kernel(program, "add");
    for (int word = 1; word < argc; word++)
        for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
            if (!strcmp(argv[word], parts[i].name))
                parts[i].run();
    CHECK(clFinish(queue));
    return 0;
}
