/* How a process can end, multiply and misbehave. */
#include "hazard.h"
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>

static void compute(void)
{
    cl_mem buffer = copy_buffer(BYTES, ramp(0));
    step(buffer);
    expect_stepped(buffer, 0);
}

/* Says so, and then never returns from clWaitForEvents. */
static void waits_for_ever(void)
{
    cl_event never = MADE(clCreateUserEvent(context, &err)), marker;
    compute();
    CHECK(clEnqueueMarkerWithWaitList(queue, 1, &never, &marker));
    printf("waiting %d\n", getpid());
    clWaitForEvents(1, &marker);
}

static void segfault_in_driver(void)
{
    clEnqueueReadBuffer(queue, copy_buffer(BYTES, ramp(0)), CL_TRUE, 0, BYTES, (void *)8192, 0, NULL, NULL);
}

static void aborts(void)
{
    compute();
    abort();
}

static void kernel_never_ends(void)
{
    cl_kernel kernel = new_kernel(build("kernel void spin(volatile global int *v) { while (__OPENCL_VERSION__ == 120 && v[0] == 0) {} }", ""), "spin");
    cl_mem buffer = copy_buffer(BYTES, ramp(0));
    ARG(kernel, 0, buffer);
    launch(kernel, 1, 0);
    CHECK(clFinish(queue));
}

static void forks(void)
{
    int status;
    compute();
    if (fork() == 0) {
        cl_uint units;
        exit(clGetDeviceInfo(device, CL_DEVICE_MAX_COMPUTE_UNITS, sizeof units, &units, NULL) == CL_SUCCESS ? 7 : 1);
    }
    EXPECT(wait(&status) > 0 && WEXITSTATUS(status) == 7);
    compute();
}

static void execs(void)
{
    compute();
    execl("/proc/self/exe", "life", "compute", NULL);
}

static void release_queue(void)
{
    CHECK(clFinish(queue));
    CHECK(clReleaseCommandQueue(queue));
}

static void calls_at_exit(void)
{
    compute();
    atexit(release_queue);
}

static void closes_descriptors(void)
{
    compute();
    for (int descriptor = 3; descriptor < 1024; descriptor++)
        close(descriptor);
    for (int i = 0; i < 200000; i++)
        CHECK(clFlush(queue));
    compute();
}

/* Stops half way until a line comes, and then sends far more than the layer's shared memory holds. */
static void pauses(void)
{
    cl_mem buffer = empty_buffer(BYTES);
    int *values = ramp(0);
    compute();
    printf("waiting %d\n", getpid());
    getchar();
    for (int round = 0; round < 4000; round++) {
        EACH(i) values[i] = rand();
        CHECK(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, BYTES, values, 0, NULL, NULL));
    }
    compute();
}

static void only_transfers(void)
{
    int out[N];
    read_back(copy_buffer(BYTES, ramp(0)), BYTES, out);
}

SCENES(SCENE(compute), SCENE(waits_for_ever), SCENE(segfault_in_driver), SCENE(aborts), SCENE(kernel_never_ends),
       SCENE(forks), SCENE(execs), SCENE(calls_at_exit), SCENE(closes_descriptors), SCENE(pauses),
       SCENE(only_transfers))
