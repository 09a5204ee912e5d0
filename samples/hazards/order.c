/* Threads, user events, callbacks, and more than one device. */
#include "hazard.h"
#include <pthread.h>

static void *set_later(void *gate)
{
    usleep(400 * 1000);
    CHECK(clSetUserEventStatus(gate, CL_COMPLETE));
    return NULL;
}

/* A blocking read, clFinish and clWaitForEvents each wait until another thread sets an event. */
static void blocked_by_another_thread(void)
{
    for (int way = 0; way < 3; way++) {
        pthread_t setter;
        cl_mem buffer = copy_buffer(BYTES, ramp(way));
        cl_event gate = MADE(clCreateUserEvent(context, &err)), barrier;
        CHECK(clEnqueueBarrierWithWaitList(queue, 1, &gate, &barrier));
        step(buffer);
        pthread_create(&setter, NULL, set_later, gate);
        if (way == 1)
            CHECK(clFinish(queue));
        if (way == 2)
            CHECK(clWaitForEvents(1, &barrier));
        expect_stepped(buffer, way);
        pthread_join(setter, NULL);
    }
}

static void *work(void *kernel)
{
    cl_command_queue own = new_queue(0);
    cl_int status;
    cl_mem buffer = clCreateBuffer(context, CL_MEM_READ_WRITE, BYTES, NULL, &status);
    size_t global = N;
    int out[N];
    ARG(kernel, 0, buffer);
    for (int round = 0; round < 25; round++) {
        int *in = ramp(round);
        CHECK(clEnqueueWriteBuffer(own, buffer, CL_FALSE, 0, BYTES, in, 0, NULL, NULL));
        CHECK(clEnqueueNDRangeKernel(own, kernel, 1, NULL, &global, NULL, 0, NULL, NULL));
        CHECK(clEnqueueReadBuffer(own, buffer, CL_FALSE, 0, BYTES, out, 0, NULL, NULL));
        CHECK(clFinish(own));
        EACH(i) EXPECT(out[i] == 3 * in[i] + 1);
        free(in);
    }
    return NULL;
}

static void many_threads(void)
{
    pthread_t threads[6];
    for (int i = 0; i < 6; i++)
        pthread_create(&threads[i], NULL, work, step_kernel());
    for (int i = 0; i < 6; i++)
        pthread_join(threads[i], NULL);
}

static void out_of_order(void)
{
    int out[N];
    size_t global = N;
    cl_command_queue loose = new_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    cl_mem buffer = empty_buffer(BYTES);
    cl_kernel kernel = step_kernel();
    cl_event written, stepped, read;
    ARG(kernel, 0, buffer);
    CHECK(clEnqueueWriteBuffer(loose, buffer, CL_FALSE, 0, BYTES, ramp(0), 0, NULL, &written));
    CHECK(clEnqueueNDRangeKernel(loose, kernel, 1, NULL, &global, NULL, 1, &written, &stepped));
    CHECK(clEnqueueReadBuffer(loose, buffer, CL_FALSE, 0, BYTES, out, 1, &stepped, &read));
    CHECK(clWaitForEvents(1, &read));
    EXPECT(out[5] == 16);
}

static int staging[N];
static void CL_CALLBACK open_gate(cl_event event, cl_int status, void *gate)
{
    (void)event, (void)status;
    EXPECT(staging[1] == 4);
    CHECK(clSetUserEventStatus(gate, CL_COMPLETE));
}

/* The main thread blocks on an event that a callback on a driver's thread sets. */
static void callback_calls_opencl(void)
{
    cl_mem buffer = copy_buffer(BYTES, ramp(0));
    cl_event gate = MADE(clCreateUserEvent(context, &err)), read;
    step(buffer);
    CHECK(clEnqueueReadBuffer(queue, buffer, CL_FALSE, 0, BYTES, staging, 0, NULL, &read));
    CHECK(clSetEventCallback(read, CL_COMPLETE, open_gate, gate));
    CHECK(clFlush(queue));
    CHECK(clEnqueueBarrierWithWaitList(queue, 1, &gate, NULL));
    expect_stepped(buffer, 0);
}

/* The program ends with work behind an event that it never sets. */
static void event_never_set(void)
{
    cl_mem buffer = copy_buffer(BYTES, ramp(0));
    step(buffer);
    expect_stepped(buffer, 0);
    cl_event gate = MADE(clCreateUserEvent(context, &err));
    CHECK(clEnqueueBarrierWithWaitList(queue, 1, &gate, NULL));
    step(buffer);
    puts("ok");
    _exit(0);
}

static void sub_devices(void)
{
    cl_device_partition_property equally[] = {CL_DEVICE_PARTITION_EQUALLY, 1, 0};
    cl_device_id parts[512];
    cl_uint count;
    CHECK(clCreateSubDevices(device, equally, 512, parts, &count));
    EXPECT(count >= 2);
    context = MADE(clCreateContext(NULL, 2, parts, NULL, NULL, &err));
    cl_program program = MADE(clCreateProgramWithSource(context, 1, (const char *[]){"kernel void k(global int *v) { v[get_global_id(0)] += 2; }"}, NULL, &err));
    CHECK(clBuildProgram(program, 2, parts, "", NULL, NULL));
    cl_kernel kernel = new_kernel(program, "k");
    cl_mem buffer = copy_buffer(BYTES, ramp(0));
    ARG(kernel, 0, buffer);
    for (int part = 0; part < 2; part++) {
        device = parts[part];
        queue = new_queue(0);
        launch(kernel, N, 0);
        CHECK(clFinish(queue));
    }
    read_back(buffer, BYTES, staging);
    EXPECT(staging[1] == 5);
}

static void context_from_type(void)
{
    cl_platform_id platform;
    CHECK(clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL));
    cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform, 0};
    context = MADE(clCreateContextFromType(properties, CL_DEVICE_TYPE_ALL, NULL, NULL, &err));
    CHECK(clGetContextInfo(context, CL_CONTEXT_DEVICES, sizeof device, &device, NULL));
    queue = new_queue(0);
    cl_mem buffer = copy_buffer(BYTES, ramp(3));
    step(buffer);
    expect_stepped(buffer, 3);
}

/* Calls of OpenCL 2.0 to 3.0 that have a twin in 1.2, and calls of 1.0 that newer drivers have dropped. */
static void newer_and_older_calls(void)
{
    cl_event marker;
    size_t global = N;
    queue = MADE(clCreateCommandQueueWithProperties(context, device, (cl_queue_properties[]){CL_QUEUE_PROPERTIES, CL_QUEUE_PROFILING_ENABLE, 0}, &err));
    cl_mem buffer = MADE(clCreateBufferWithProperties(context, NULL, CL_MEM_COPY_HOST_PTR, BYTES, ramp(0), &err));
    MADE(clCreateSamplerWithProperties(context, (cl_sampler_properties[]){CL_SAMPLER_NORMALIZED_COORDS, CL_FALSE, 0}, &err));
    cl_kernel kernel = step_kernel();
    ARG(kernel, 0, buffer);
    CHECK(clEnqueueNDRangeKernel(queue, MADE(clCloneKernel(kernel, &err)), 1, NULL, &global, NULL, 0, NULL, NULL));
    CHECK(clEnqueueMarker(queue, &marker));
    CHECK(clEnqueueBarrier(queue));
    expect_stepped(buffer, 0);
}

/* A user event fails, and the read behind it never gives data. */
static void failed_event(void)
{
    cl_mem buffer = copy_buffer(BYTES, ramp(0));
    cl_event gate = MADE(clCreateUserEvent(context, &err)), read;
    CHECK(clEnqueueReadBuffer(new_queue(0), buffer, CL_FALSE, 0, BYTES, staging, 1, &gate, &read));
    CHECK(clSetUserEventStatus(gate, -1));
    EXPECT(clWaitForEvents(1, &read) != CL_SUCCESS);
    step(buffer);
    expect_stepped(buffer, 0);
}

/* Only a poll orders the second queue's read after the first queue's slow kernel. */
static void poll_orders_queues(void)
{
    cl_mem buffer = copy_buffer(BYTES, ramp(0));
    cl_kernel slow = new_kernel(build("kernel void slow(global volatile int *v) { for (int i = 0; i < 20000; i++) v[0]++; }", ""), "slow");
    cl_event done;
    cl_int status = CL_QUEUED;
    ARG(slow, 0, buffer);
    CHECK(clEnqueueTask(queue, slow, 0, NULL, &done));
    CHECK(clFlush(queue));
    while (status != CL_COMPLETE)
        CHECK(clGetEventInfo(done, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
    queue = new_queue(0);
    read_back(buffer, BYTES, staging);
    EXPECT(staging[0] == 20000);
}

static int volatile destroyed;
static void CL_CALLBACK on_destruction(cl_mem buffer, void *other)
{
    (void)buffer;
    CHECK(clReleaseMemObject(other));
    destroyed = 1;
}

/* The program counts references, and its destructor makes a call from inside the last release. */
static void counts_and_destructors(void)
{
    cl_uint count;
    cl_mem buffer = copy_buffer(BYTES, ramp(0));
    CHECK(clSetMemObjectDestructorCallback(buffer, on_destruction, empty_buffer(4)));
    CHECK(clGetMemObjectInfo(buffer, CL_MEM_REFERENCE_COUNT, sizeof count, &count, NULL));
    CHECK(clReleaseMemObject(buffer));
    EXPECT(count == 1 && destroyed);
}

SCENES(SCENE(blocked_by_another_thread), SCENE(many_threads), SCENE(out_of_order), SCENE(callback_calls_opencl),
       SCENE(event_never_set), SCENE(sub_devices), SCENE(context_from_type), SCENE(newer_and_older_calls),
       SCENE(failed_event), SCENE(poll_orders_queues), SCENE(counts_and_destructors))
