/* Long runs, of which only a part is to be recorded. Each step brings new data, and each result depends on all
 * steps before it, so a window that opens with anything amiss does not replay. */
#include "hazard.h"
#include <pthread.h>
#include <sys/mman.h>

enum { STEPS = 400, SIDE = 16 };

static const char *SOURCE =
    "kernel void fold(global uint *sum, global const uint *in, uint k) {\n"
    "  size_t i = get_global_id(0);\n"
    "  sum[i] = 3 * sum[i] + in[i] + k;\n"
    "}\n"
    "kernel void sample(global uint *sum, read_only image2d_t in) {\n"
    "  int i = get_global_id(0);\n"
    "  sum[i] += read_imageui(in, (int2)(i % 16, i / 16 % 16)).x;\n"
    "}\n";

static int values[N], out[N];

static int *fresh(void)
{
    EACH(i) values[i] = rand();
    return values;
}

static void upload(cl_mem buffer)
{
    CHECK(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, BYTES, fresh(), 0, NULL, NULL));
}

static cl_kernel folding(cl_program program, cl_mem sum, cl_mem in)
{
    cl_kernel kernel = new_kernel(program, "fold");
    cl_uint k = rand();
    ARG(kernel, 0, sum);
    ARG(kernel, 1, in);
    ARG(kernel, 2, k);
    return kernel;
}

/* Every kind of buffer, set up once and used to the end. */
static void objects(void)
{
    cl_program unit = MADE(clCreateProgramWithSource(context, 1, &SOURCE, NULL, &err));
    CHECK(clCompileProgram(unit, 1, &device, "", 0, NULL, NULL, NULL, NULL));
    cl_program program = MADE(clLinkProgram(context, 1, &device, "", 1, &unit, NULL, NULL, &err));
    CHECK(clReleaseProgram(unit));

    cl_mem in = empty_buffer(BYTES), parent = empty_buffer(2 * BYTES), total = copy_buffer(BYTES, fresh());
    cl_buffer_region half = {BYTES, BYTES};
    cl_mem part = MADE(clCreateSubBuffer(parent, 0, CL_BUFFER_CREATE_TYPE_REGION, &half, &err));
    upload(part);
    CHECK(clReleaseMemObject(parent));
    cl_mem hidden = new_buffer(CL_MEM_HOST_NO_ACCESS | CL_MEM_COPY_HOST_PTR, BYTES, fresh());
    cl_mem hosted = new_buffer(CL_MEM_USE_HOST_PTR, BYTES, ramp(0));
    cl_mem pinned = new_buffer(CL_MEM_ALLOC_HOST_PTR, BYTES, NULL);
    int *staging = MADE(clEnqueueMapBuffer(queue, pinned, CL_TRUE, CL_MAP_WRITE, 0, BYTES, 0, NULL, NULL, &err));
    cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT8};
    cl_image_desc desc = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = SIDE, .image_height = SIDE};
    cl_mem image = MADE(clCreateImage(context, CL_MEM_READ_ONLY, &format, &desc, NULL, &err));
    size_t origin[3] = {0}, region[3] = {SIDE, SIDE, 1}, global = N;
    CHECK(clEnqueueWriteImage(queue, image, CL_TRUE, origin, region, 0, 0, fresh(), 0, NULL, NULL));

    cl_kernel kernels[] = {folding(program, part, in), folding(program, hidden, part), folding(program, hosted, hidden),
                           folding(program, total, hosted), new_kernel(program, "sample")};
    ARG(kernels[4], 0, total);
    ARG(kernels[4], 1, image);
    CHECK(clReleaseProgram(program));

    cl_command_queue reader = new_queue(0);
    cl_event computed, read = NULL;
    for (int step = 0; step < STEPS; step++) {
        memcpy(staging, fresh(), BYTES);
        CHECK(clEnqueueWriteBuffer(queue, in, CL_TRUE, 0, BYTES, staging, read != NULL, read ? &read : NULL, NULL));
        if (read) {
            CHECK(clWaitForEvents(1, &read));
            CHECK(clReleaseEvent(read));
        }
        for (int i = 0; i < 5; i++)
            CHECK(clEnqueueNDRangeKernel(queue, kernels[i], 1, NULL, &global, NULL, 0, NULL, i == 4 ? &computed : NULL));
        CHECK(clFlush(queue));
        CHECK(clEnqueueReadBuffer(reader, total, CL_FALSE, 0, BYTES, out, 1, &computed, &read));
        CHECK(clFlush(reader));
        CHECK(clReleaseEvent(computed));
    }
    CHECK(clEnqueueUnmapMemObject(queue, pinned, staging, 1, &read, NULL));
    CHECK(clFinish(queue));
    CHECK(clFinish(reader));
}

/* The kernel reaches its input through a pointer that is stored in another allocation. */
static void shared_memory(void)
{
    cl_kernel kernel = new_kernel(build("typedef struct { global uint *in; } Link;\n"
                                        "kernel void fold(global uint *sum, global Link *link) {\n"
                                        "  sum[get_global_id(0)] = 3 * sum[get_global_id(0)] + link->in[get_global_id(0)];\n"
                                        "}\n",
                                        ""),
                                  "fold");
    cl_mem_flags fine = CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER;
    int **link = clSVMAlloc(context, fine, sizeof *link, 0), *in = clSVMAlloc(context, fine, BYTES, 0);
    int *sum = clSVMAlloc(context, CL_MEM_READ_WRITE, BYTES, 0);
    *link = in;
    CHECK(clEnqueueSVMMemcpy(queue, CL_TRUE, sum, fresh(), BYTES, 0, NULL, NULL));
    CHECK(clSetKernelArgSVMPointer(kernel, 0, sum));
    CHECK(clSetKernelArgSVMPointer(kernel, 1, link));
    CHECK(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_SVM_PTRS, sizeof in, &in));
    memcpy(in, fresh(), BYTES);
    for (int step = 0; step < STEPS; step++) {
        memcpy(in, fresh(), BYTES / 2);
        launch(kernel, N, 0);
        CHECK(clEnqueueSVMMemcpy(queue, CL_TRUE, out, sum, BYTES, 0, NULL, NULL));
    }
}

/* Whenever the program makes a call, a user event is unset, and mostly a command waits for it. */
static void user_events(void)
{
    cl_mem in = empty_buffer(BYTES), sum = copy_buffer(BYTES, fresh());
    cl_kernel kernel = folding(build(SOURCE, ""), sum, in);
    cl_event last = MADE(clCreateUserEvent(context, &err));
    size_t global = N;
    for (int step = 0; step < STEPS; step++) {
        upload(in);
        cl_event go = MADE(clCreateUserEvent(context, &err));
        CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &global, NULL, 1, &go, NULL));
        CHECK(clSetUserEventStatus(go, CL_COMPLETE));
        CHECK(clReleaseEvent(go));
        read_back(sum, BYTES, out);
    }
    CHECK(clSetUserEventStatus(last, CL_COMPLETE));
}

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void CL_CALLBACK take_mutex(cl_event event, cl_int status, void *data)
{
    (void)status, (void)data;
    pthread_mutex_lock(&mutex);
    pthread_mutex_unlock(&mutex);
    CHECK(clReleaseEvent(event));
}

/* At the second launch, a callback waits for a mutex that the launching thread holds. */
static void locked_callback(void)
{
    cl_mem sum = copy_buffer(BYTES, fresh());
    cl_kernel kernel = folding(build(SOURCE, ""), sum, copy_buffer(BYTES, fresh()));
    cl_event go = MADE(clCreateUserEvent(context, &err)), done;
    size_t global = N;
    pthread_mutex_lock(&mutex);
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &global, NULL, 1, &go, &done));
    CHECK(clSetEventCallback(done, CL_COMPLETE, take_mutex, NULL));
    CHECK(clSetUserEventStatus(go, CL_COMPLETE));
    launch(kernel, N, 0);
    pthread_mutex_unlock(&mutex);
    read_back(sum, BYTES, out);
}

/* It holds a buffer whose host memory it has protected, and one whose file it has cut short. */
static void unreadable(void)
{
    enum { FILE_BYTES = 32 << 20 };
    int file = fileno(tmpfile());
    EXPECT(ftruncate(file, FILE_BYTES) == 0);
    void *memory = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    new_buffer(CL_MEM_USE_HOST_PTR, BYTES, memory);
    new_buffer(CL_MEM_USE_HOST_PTR, FILE_BYTES, mmap(NULL, FILE_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
    EXPECT(mprotect(memory, BYTES, PROT_NONE) == 0 && ftruncate(file, 0) == 0);
    cl_kernel kernel = new_kernel(build("kernel void k() {}", ""), "k");
    launch(kernel, 1, 0);
    CHECK(clFinish(queue));
}

/* Its second launch would crash without the variable that the first one sets. */
static void variable(void)
{
    const char *source = "global ulong place = 1ul << 45;\n"
                         "kernel void k(global int *v, int is_first) { if (is_first) place = 0; else v[place] = 1; }";
    cl_kernel kernel = new_kernel(build(source, "-cl-std=CL2.0"), "k");
    cl_mem values = copy_buffer(BYTES, fresh());
    ARG(kernel, 0, values);
    for (int is_first = 1; is_first >= 0; is_first--) {
        ARG(kernel, 1, is_first);
        launch(kernel, 1, 0);
    }
    CHECK(clFinish(queue));
}

static void CL_CALLBACK clear(void *arguments)
{
    memset(*(void **)arguments, 0, BYTES);
}

/* Only a native kernel writes what the launch reads. */
static void native(void)
{
    cl_mem values = empty_buffer(BYTES), argument = values;
    const void *place = &argument;
    CHECK(clEnqueueNativeKernel(queue, clear, &argument, sizeof argument, 1, &values, &place, 0, NULL, NULL));
    cl_kernel kernel = new_kernel(build("kernel void k(global int *v) { v[0]++; }", ""), "k");
    int out[N];
    ARG(kernel, 0, values);
    launch(kernel, 1, 0);
    read_back(values, BYTES, out);
}

/* Makes some steps for each line of its input, and says so. */
static void on_request(void)
{
    cl_mem in = empty_buffer(BYTES), sum = copy_buffer(BYTES, fresh());
    cl_kernel kernel = folding(build(SOURCE, ""), sum, in);
    do {
        for (int step = 0; step < STEPS / 4; step++) {
            upload(in);
            launch(kernel, N, 0);
            read_back(sum, BYTES, out);
        }
        printf("waiting %d\n", getpid());
    } while (getchar() != EOF);
}

/* Its buffers hold a megabyte that does not compress, and its last launch reads far past one. */
static void crashes(void)
{
    enum { COUNT = 256 * N };
    static int noise[COUNT];
    for (int i = 0; i < COUNT; i++)
        noise[i] = rand();
    cl_mem in = copy_buffer(sizeof noise, noise), sum = copy_buffer(BYTES, fresh());
    cl_kernel kernel = new_kernel(build("kernel void add(global int *sum, global const int *in, ulong offset) {\n"
                                        "  sum[get_global_id(0)] += in[get_global_id(0) + offset];\n"
                                        "}\n",
                                        ""),
                                  "add");
    ARG(kernel, 0, sum);
    ARG(kernel, 1, in);
    for (int step = 1; step <= STEPS; step++) {
        cl_ulong offset = step == STEPS ? 1ul << 45 : 0;
        upload(in);
        ARG(kernel, 2, offset);
        CHECK(clReleaseMemObject(empty_buffer(4)));
        launch(kernel, N, 0);
    }
    /* The crash finds it between calls, soon after a release. */
    CHECK(clFlush(queue));
    sleep(20);
}

SCENES(SCENE(objects), SCENE(shared_memory), SCENE(user_events), SCENE(locked_callback), SCENE(unreadable),
       SCENE(variable), SCENE(native), SCENE(on_request), SCENE(crashes))
