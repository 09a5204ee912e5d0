/* A correct program that does, in turn, many things that look like faults. */
#include "modes.h"
#include <stdatomic.h>
#include <unistd.h>

static const char *source =
    "kernel void add(global int *v) { v[get_global_id(0)] += 1; }\n"
    "kernel void blend(global int *v, int keep) { int i = get_global_id(0); v[i] = keep ? v[i] : 0; }\n"
    "kernel void sum(global int *v, global const int *more, int n) {\n"
    "    for (int j = 0; j < n; j++) v[get_global_id(0)] += more[j];\n"
    "}\n";

static atomic_int called;

static void CL_CALLBACK tell(cl_event event, cl_int status, void *data)
{
    called = 1;
}

/* Each launch is on the other queue than the one before, and is ordered after it in another way. */
static void take_turns(cl_kernel add, cl_command_queue other)
{
    cl_event event, gate = clCreateUserEvent(context, &err);
    cl_int status = CL_QUEUED;
    CHECK(enqueue(queue, add, NULL, &event));
    CHECK(clFlush(queue));
    CHECK(enqueue(other, add, event, NULL));
    CHECK(clFinish(other));
    CHECK(enqueue(queue, add, NULL, &event));
    CHECK(clFlush(queue));
    for (; status != CL_COMPLETE; usleep(1000))
        CHECK(clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
    CHECK(enqueue(other, add, NULL, &event));
    CHECK(clSetEventCallback(event, CL_COMPLETE, tell, NULL));
    CHECK(clReleaseEvent(event));
    CHECK(clFlush(other));
    while (!called)
        usleep(1000);
    CHECK(enqueue(queue, add, NULL, NULL));
    CHECK(clEnqueueMarkerWithWaitList(queue, 0, NULL, &event));
    CHECK(clFlush(queue));
    CHECK(clEnqueueBarrierWithWaitList(other, 1, &event, NULL));
    CHECK(enqueue(other, add, NULL, NULL));
    CHECK(clEnqueueBarrierWithWaitList(other, 0, NULL, NULL));
    CHECK(enqueue(other, add, NULL, NULL));
    CHECK(enqueue(queue, add, gate, NULL));
    CHECK(clFinish(other));
    CHECK(clSetUserEventStatus(gate, CL_COMPLETE));
    CHECK(clFinish(queue));
}

int main(void)
{
    int zero = 0;
    size_t half = N / 2, too_many = 1 << 20;
    setup();
    cl_command_queue other = new_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);

    /* It tries for more than it gets, and falls back. */
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, &err);
    if (clBuildProgram(program, 1, &device, "-cl-nv-verbose", NULL, NULL) != CL_SUCCESS)
        program = build(source, "");
    cl_mem v = clCreateBuffer(context, 0, (size_t)1 << 60, NULL, &err), spare = v;
    v = empty_buffer(BYTES);
    spare = empty_buffer(BYTES);
    cl_kernel add = new_kernel(program, "add"), blend = new_kernel(program, "blend"), sum = new_kernel(program, "sum");

    /* Arguments switch off the reads of memory that nothing wrote. */
    ARG(blend, 0, v);
    ARG(blend, 1, zero);
    if (clEnqueueNDRangeKernel(queue, blend, 1, NULL, &global, &too_many, 0, NULL, NULL) != CL_SUCCESS)
        launch(blend, N, 0);
    ARG(sum, 0, v);
    ARG(sum, 1, spare);
    ARG(sum, 2, zero);
    launch(sum, N, 0);

    ARG(add, 0, v);
    take_turns(add, other);

    /* Two queues work on the two halves of one buffer. */
    CHECK(clEnqueueNDRangeKernel(queue, add, 1, NULL, &half, NULL, 0, NULL, NULL));
    CHECK(clEnqueueNDRangeKernel(other, add, 1, &half, &half, NULL, 0, NULL, NULL));
    CHECK(clFinish(other));
    read_back(v, BYTES, host);

    /* The host tells the driver of its change to a buffer's own memory. */
    cl_mem shared = new_buffer(CL_MEM_USE_HOST_PTR, BYTES, host);
    host[0] = 5;
    CHECK(clEnqueueWriteBuffer(queue, shared, CL_TRUE, 0, BYTES, host, 0, NULL, NULL));
    ARG(add, 0, shared);
    launch(add, N, 0);
    int *view = clEnqueueMapBuffer(queue, shared, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0, BYTES, 0, NULL, NULL, &err);
    view[1] = 3;
    CHECK(clEnqueueUnmapMemObject(queue, shared, view, 0, NULL, NULL));
    launch(add, N, 0);
    read_back(shared, BYTES, host);
    report("first", host[0], 7);
    return 0;
}
