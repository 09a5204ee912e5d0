/* What the specification leaves undefined on the host's side. With a second argument, each mode is put right. */
#include "modes.h"
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

#define COPY(qualifier) \
    "kernel void k(global const int *" qualifier " in, global int *" qualifier " out) {\n" \
    "    int i = get_global_id(0);\n" \
    "    if (i < 256) out[i] = in[i] + 1;\n" \
    "}"

static int is_right;
static atomic_int called;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t start;

static void *set_arguments(void *kernel)
{
    pthread_barrier_wait(&start);
    for (int by = 0; by < 200000; by++) {
        if (is_right)
            pthread_mutex_lock(&lock);
        ARG(kernel, 1, by);
        if (is_right)
            pthread_mutex_unlock(&lock);
    }
    return NULL;
}

static void CL_CALLBACK go_on(cl_event event, cl_int status, void *other)
{
    CHECK(is_right ? clFlush(other) : clFinish(other));
    called = 1;
}

static void copy(const char *source, cl_mem in, cl_mem out)
{
    cl_kernel k = kernel_on(source, &in);
    ARG(k, 1, out);
    launch(k, N, 0);
    read_back(out, BYTES, host);
}

static void *map(cl_mem buffer, size_t offset)
{
    return clEnqueueMapBuffer(queue, buffer, CL_TRUE, CL_MAP_WRITE, offset, BYTES / 2, 0, NULL, NULL, &err);
}

int main(int argc, char **argv)
{
    static _Alignas(4096) int storage[2 * N];
    cl_event event;
    is_right = argc > 2;
    setup();
    cl_mem v = copy_buffer(BYTES, host);
    MODE("threads") {
        pthread_t thread;
        cl_kernel k = kernel_on(SCALE, &v);
        pthread_barrier_init(&start, NULL, 2);
        pthread_create(&thread, NULL, set_arguments, k);
        set_arguments(k);
        pthread_join(thread, NULL);
    }
    MODE("callback") {
        CHECK(enqueue(queue, kernel_on(ADD, &v), NULL, &event));
        CHECK(clSetEventCallback(event, CL_COMPLETE, go_on, new_queue(0)));
        CHECK(clFlush(queue));
        while (!called)
            usleep(1000);
    }
    MODE("other-queue") {
        cl_command_queue other = new_queue(0);
        CHECK(enqueue(other, kernel_on(ADD, &v), NULL, &event));
        if (is_right)
            CHECK(clFlush(other));
        CHECK(clEnqueueReadBuffer(queue, v, CL_TRUE, 0, BYTES, host, 1, &event, NULL));
    }
    MODE("polling") {
        CHECK(enqueue(queue, kernel_on(ADD, &v), NULL, &event));
        if (is_right)
            CHECK(clFlush(queue));
        alarm(is_right ? 60 : 1);
        for (cl_int status = CL_QUEUED; status != CL_COMPLETE; usleep(1000))
            CHECK(clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, NULL));
    }
    MODE("restrict") copy(is_right ? COPY("") : COPY("restrict"), v, v);
    MODE("sub-buffer") {
        cl_mem whole = copy_buffer(sizeof storage, storage);
        cl_buffer_region region = {is_right ? BYTES : 0, BYTES};
        copy(COPY(""), whole, clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &err));
    }
    MODE("host-memory") {
        cl_mem in = new_buffer(CL_MEM_USE_HOST_PTR, BYTES, storage);
        copy(COPY(""), in, new_buffer(CL_MEM_USE_HOST_PTR, BYTES, storage + (is_right ? N : 0)));
    }
    MODE("two-maps") {
        map(v, 0);
        map(v, is_right ? BYTES / 2 : BYTES / 4);
    }
    MODE("unmap") {
        int *view = map(v, 0);
        CHECK(clEnqueueUnmapMemObject(queue, v, is_right ? view : view + 1, 0, NULL, NULL));
    }
    MODE("free") {
        int *values = clSVMAlloc(context, CL_MEM_READ_WRITE, BYTES, 0);
        CHECK(clEnqueueSVMMemcpy(queue, CL_FALSE, values, host, BYTES, 0, NULL, NULL));
        if (is_right)
            CHECK(clFinish(queue));
        clSVMFree(context, values);
        clSVMFree(context, NULL);
    }
    MODE("svm") {
        int *values = clSVMAlloc(context, CL_MEM_READ_WRITE, BYTES, 0);
        cl_kernel k = new_kernel(build(ADD, ""), "k");
        CHECK(clSetKernelArgSVMPointer(k, 0, values));
        if (is_right)
            CHECK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_WRITE, values, BYTES, 0, NULL, NULL));
        memset(values, 1, BYTES);
        if (is_right)
            CHECK(clEnqueueSVMUnmap(queue, values, 0, NULL, NULL));
        launch(k, N, 0);
        CHECK(clEnqueueSVMMemcpy(queue, CL_TRUE, host, values, BYTES, 0, NULL, NULL));
    }
    MODE("release") {
        event = clCreateUserEvent(context, &err);
        CHECK(enqueue(queue, kernel_on(ADD, &v), event, NULL));
        if (!is_right)
            CHECK(clReleaseMemObject(v));
        CHECK(clSetUserEventStatus(event, CL_COMPLETE));
    }
    CHECK(clFinish(queue));
    return 0;
}
