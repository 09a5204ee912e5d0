/* Transfers that outlive their call, and transfers with gaps. */
#include "hazard.h"
#include <sys/mman.h>

static void write_later(cl_mem buffer, const int *from, cl_event gate)
{
    CHECK(clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, BYTES, from, gate != NULL, gate ? &gate : NULL, NULL));
}

static void read_later(cl_mem buffer, int *to, cl_event *event)
{
    CHECK(clEnqueueReadBuffer(queue, buffer, CL_FALSE, 0, BYTES, to, 0, NULL, event));
}

/* The source is filled after the write was enqueued, just before its user event is set. */
static void gated_write(void)
{
    int *values = ramp(0);
    cl_mem buffer = empty_buffer(BYTES);
    cl_event gate = MADE(clCreateUserEvent(context, &err));
    write_later(buffer, values, gate);
    step(buffer);
    CHECK(clFlush(queue));
    EACH(i) values[i] = 500 + i;
    CHECK(clSetUserEventStatus(gate, CL_COMPLETE));
    expect_stepped(buffer, 500);
}

static void write_fed_by_read(void)
{
    int *staging = ramp(-7);
    cl_mem first = copy_buffer(BYTES, ramp(0)), second = empty_buffer(BYTES);
    cl_event gate = MADE(clCreateUserEvent(context, &err));
    CHECK(clEnqueueBarrierWithWaitList(queue, 1, &gate, NULL));
    step(first);
    read_later(first, staging, NULL);
    write_later(second, staging, NULL);
    CHECK(clSetUserEventStatus(gate, CL_COMPLETE));
    expect_stepped(second, 0);
}

/* Two reads fill the halves of an array, and one write sends all of it on. */
static void write_fed_by_two_reads(void)
{
    int *staging = ramp(-7);
    cl_mem first = copy_buffer(BYTES, ramp(0)), second = empty_buffer(BYTES);
    cl_event gate = MADE(clCreateUserEvent(context, &err));
    CHECK(clEnqueueBarrierWithWaitList(queue, 1, &gate, NULL));
    step(first);
    for (int half = 0; half < 2; half++)
        CHECK(clEnqueueReadBuffer(queue, first, CL_FALSE, half * BYTES / 2, BYTES / 2, staging + half * N / 2, 0, NULL, NULL));
    write_later(second, staging, NULL);
    CHECK(clSetUserEventStatus(gate, CL_COMPLETE));
    expect_stepped(second, 0);
}

static int *fresh_pages(void)
{
    return mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static void check_and_unmap(int *out)
{
    EACH(i) EXPECT(out[i] == 3 * i + 1);
    munmap(out, BYTES);
}

static volatile int called_back;
static void CL_CALLBACK on_read(cl_event event, cl_int status, void *out)
{
    EXPECT(status == CL_COMPLETE);
    check_and_unmap(out);
    CHECK(clReleaseEvent(event));
    called_back = 1;
}

/* Each of five reads is found to be over in another way, and its memory is unmapped at once. */
static void completion_leaks(void)
{
    cl_mem buffer = copy_buffer(BYTES, ramp(0));
    cl_event event;
    cl_int status = CL_QUEUED;
    int *out, one;
    step(buffer);

    read_later(buffer, out = fresh_pages(), &event);
    CHECK(clWaitForEvents(1, &event));
    check_and_unmap(out);

    read_later(buffer, out = fresh_pages(), &event);
    CHECK(clFlush(queue));
    while (status != CL_COMPLETE)
        CHECK(clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
    check_and_unmap(out);

    read_later(buffer, out = fresh_pages(), NULL);
    read_back(buffer, sizeof one, &one);
    check_and_unmap(out);

    cl_command_queue other = new_queue(0);
    read_later(buffer, out = fresh_pages(), &event);
    CHECK(clFlush(queue));
    CHECK(clEnqueueMarkerWithWaitList(other, 1, &event, NULL));
    CHECK(clFinish(other));
    check_and_unmap(out);

    read_later(buffer, out = fresh_pages(), &event);
    CHECK(clSetEventCallback(event, CL_COMPLETE, on_read, out));
    CHECK(clFlush(queue));
    while (!called_back)
        usleep(1000);
}

static void shared_destination(void)
{
    int *values = ramp(0);
    cl_mem first = empty_buffer(BYTES), second = copy_buffer(BYTES, ramp(9));
    write_later(first, values, NULL);
    step(first);
    step(second);
    read_later(first, values, NULL);
    read_later(second, values, NULL);
    CHECK(clFinish(queue));
    EACH(i) EXPECT(values[i] == 3 * (9 + i) + 1);
}

/* The host rows end at the very end of their memory, with a page that may not be read after it. */
static void rectangles(void)
{
    char *pages = mmap(NULL, 3 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + 2 * 4096, 4096, PROT_NONE);
    size_t in_buffer[3] = {8, 1, 1}, on_host[3] = {4, 2, 0}, region[3] = {40, 3, 2}, zero[3] = {0};
    int *host = (int *)(pages + 2 * 4096 - (4 + 2 * 64 + 640 + 2 * 64 + 40)), out[60];
    for (int *p = host; p < (int *)(pages + 2 * 4096); p++)
        *p = p - host;
    cl_mem buffer = copy_buffer(BYTES, ramp(0)), copy = empty_buffer(sizeof out);
    CHECK(clEnqueueWriteBufferRect(queue, buffer, CL_TRUE, in_buffer, on_host, region, 128, 1024, 64, 640, host, 0, NULL, NULL));
    step(buffer);
    CHECK(clEnqueueReadBufferRect(queue, buffer, CL_FALSE, in_buffer, on_host, region, 128, 1024, 64, 640, host, 0, NULL, NULL));
    CHECK(clEnqueueCopyBufferRect(queue, buffer, copy, in_buffer, zero, region, 128, 1024, 0, 0, 0, NULL, NULL));
    read_back(copy, sizeof out, out);
    EXPECT(out[0] == 3 * 33 + 1 && host[33] == out[0] && host[32] == 32);
}

static void sub_buffers(void)
{
    int seven = 7, out[2 * N];
    cl_buffer_region second_half = {BYTES, BYTES};
    cl_mem whole = empty_buffer(2 * BYTES);
    cl_mem half = MADE(clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &second_half, &err)), parent;
    CHECK(clEnqueueFillBuffer(queue, whole, &seven, sizeof seven, 0, 2 * BYTES, 0, NULL, NULL));
    step(half);
    /* A query hands the parent back, and the sub-buffer outlives it. */
    CHECK(clGetMemObjectInfo(half, CL_MEM_ASSOCIATED_MEMOBJECT, sizeof parent, &parent, NULL));
    read_back(parent, sizeof out, out);
    CHECK(clReleaseMemObject(whole));
    read_back(half, BYTES, out + N);
    EXPECT(out[N - 1] == 7 && out[N] == 22);
}

static void reused_addresses(void)
{
    for (int round = 0; round < 20; round++) {
        cl_mem buffer = copy_buffer(BYTES, ramp(round));
        step(buffer);
        expect_stepped(buffer, round);
        CHECK(clReleaseMemObject(buffer));
    }
}

/* Drivers refuse all these without reading what is not there. */
static void invalid_arguments(void)
{
    int *page = fresh_pages();
    size_t one = 1;
    cl_mem buffer = copy_buffer(BYTES, ramp(0));
    cl_kernel kernel = step_kernel();
    EXPECT(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, (size_t)1 << 40, page, 0, NULL, NULL) != CL_SUCCESS);
    EXPECT(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 8, BYTES, page, 0, NULL, NULL) != CL_SUCCESS);
    EXPECT(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, BYTES, page, 3, NULL, NULL) != CL_SUCCESS);
    EXPECT(!clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, (size_t)1 << 50, page, NULL));
    EXPECT(clSetKernelArg(kernel, 0, (size_t)1 << 33, page) != CL_SUCCESS);
    ARG(kernel, 0, buffer);
    EXPECT(clEnqueueNDRangeKernel(queue, kernel, 1000, NULL, &one, NULL, 0, NULL, NULL) != CL_SUCCESS);
    step(buffer);
    expect_stepped(buffer, 0);
}

/* A blocking read on an in-order queue shows that the write before it is over. */
static void source_reused_after_read(void)
{
    cl_mem buffer = empty_buffer(BYTES);
    int *values = ramp(0), out[N];
    for (int round = 0; round < 500; round++) {
        values[0] = round;
        CHECK(clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, BYTES, values, 0, NULL, NULL));
        read_back(buffer, BYTES, out);
    }
}

SCENES(SCENE(source_reused_after_read),
       SCENE(gated_write), SCENE(write_fed_by_read), SCENE(write_fed_by_two_reads), SCENE(completion_leaks),
       SCENE(shared_destination), SCENE(rectangles), SCENE(sub_buffers), SCENE(reused_addresses), SCENE(invalid_arguments))
