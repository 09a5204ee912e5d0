/* Programs that are wrong on every device, whether or not a driver says so. */
#include "modes.h"
#include <unistd.h>

int main(int argc, char **argv)
{
    int two = 2;
    cl_mem v = NULL;
    cl_event event;
    setup();
    MODE("unset") launch(kernel_on(SCALE, &v), N, 0);
    MODE("no-such-argument") ARG(kernel_on(ADD, &v), 1, two);
    MODE("no-such-kernel") new_kernel(build(ADD, ""), "add");
    MODE("no-dimensions") CHECK(clEnqueueNDRangeKernel(queue, kernel_on(ADD, &v), 0, NULL, &global, NULL, 0, NULL, NULL));
    MODE("required-group") launch(kernel_on("__attribute__((reqd_work_group_size(64, 1, 1))) " ADD, &v), N, 32);
    MODE("syntax") build("kernel void k(global int *v) {\n    v[0] = missing;\n}", "");
    MODE("struct") {
        float body[4] = {0};
        ARG(kernel_on("typedef struct { float3 at; float mass; } Body;\nkernel void k(global int *v, Body b) {}", &v), 1, body);
    }
    MODE("ignored-launch") {
        size_t local = 100;
        clEnqueueNDRangeKernel(queue, kernel_on(ADD, &v), 1, NULL, &global, &local, 0, NULL, NULL);
    }
    MODE("ignored-buffer") {
        cl_mem none = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, BYTES, NULL, NULL);
        clEnqueueWriteBuffer(queue, none, CL_TRUE, 0, BYTES, host, 0, NULL, NULL);
    }
    MODE("fatal") new_buffer(CL_MEM_COPY_HOST_PTR, BYTES, NULL);
    MODE("past-the-end") read_back(copy_buffer(BYTES / 2, host), BYTES, host);
    MODE("overlap") {
        v = copy_buffer(BYTES, host);
        CHECK(clEnqueueCopyBuffer(queue, v, v, 0, 16, 64, 0, NULL, NULL));
    }
    MODE("other-context") {
        cl_context other = clCreateContext(NULL, 1, &device, NULL, NULL, &err);
        v = clCreateBuffer(other, CL_MEM_COPY_HOST_PTR, BYTES, host, &err);
    }
    MODE("unprofiled") {
        cl_ulong end;
        CHECK(enqueue(queue, kernel_on(ADD, &v), NULL, &event));
        CHECK(clWaitForEvents(1, &event));
        CHECK(clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof end, &end, NULL));
    }
    MODE("released") {
        v = copy_buffer(BYTES, host);
        CHECK(clReleaseMemObject(v));
    }
    MODE("released-twice") {
        cl_mem part = clCreateSubBuffer(v = copy_buffer(BYTES, host), 0, CL_BUFFER_CREATE_TYPE_REGION, &(cl_buffer_region){0, 64}, &err);
        clReleaseMemObject(v);
        clReleaseMemObject(v);
        _exit(!part);
    }
    MODE("destroyed-twice") {
        v = copy_buffer(BYTES, host);
        clReleaseMemObject(v);
        clReleaseMemObject(v);
    }
    MODE("many-faults") {
        enum { KERNELS = 101 };
        char source[KERNELS * 64], name[16], *end = source;
        for (int i = 0; i < KERNELS; i++)
            end += sprintf(end, "kernel void k%d(global int *v) { v[0] = VALUE; }\n", i);
        cl_program program = build(source, "-DVALUE=1");
        for (int i = 0; i < KERNELS; i++) {
            sprintf(name, "k%d", i);
            cl_kernel k = new_kernel(program, name);
            v = new_buffer((argc > 2 ? CL_MEM_READ_ONLY : 0) | CL_MEM_COPY_HOST_PTR, BYTES, host);
            ARG(k, 0, v);
            launch(k, 1, 0);
            read_back(v, sizeof(int), &two);
        }
    }
    MODE("read-only") {
        v = new_buffer(CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, BYTES, host);
        launch(kernel_on(ADD, &v), N, 0);
    }
    MODE("no-host-access") v = new_buffer(CL_MEM_HOST_NO_ACCESS | CL_MEM_COPY_HOST_PTR, BYTES, host);
    MODE("never-written") v = empty_buffer(BYTES);
    MODE("still-mapped") {
        cl_kernel k = kernel_on("kernel void k(global const int *in, global int *out) { out[0] = in[0]; }", &v);
        cl_mem out = empty_buffer(BYTES);
        ARG(k, 1, out);
        clEnqueueMapBuffer(queue, v, CL_TRUE, CL_MAP_WRITE, 0, BYTES, 0, NULL, NULL, &err);
        launch(k, 1, 0);
    }
    MODE("host-pointer") {
        static int storage[N];
        v = new_buffer(CL_MEM_USE_HOST_PTR, BYTES, storage);
        storage[3] = 7;
        launch(kernel_on(ADD, &v), N, 0);
    }
    MODE("out-of-order") {
        queue = new_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
        launch(kernel_on(ADD, &v), N, 0);
    }
    MODE("gated") {
        cl_kernel k = kernel_on(ADD, &v);
        event = clCreateUserEvent(context, &err);
        CHECK(enqueue(queue, k, event, NULL));
        CHECK(enqueue(new_queue(0), k, event, NULL));
        CHECK(clSetUserEventStatus(event, CL_COMPLETE));
    }
    MODE("never-set") {
        CHECK(enqueue(queue, kernel_on(ADD, &v), clCreateUserEvent(context, &err), NULL));
        alarm(1);
    }
    MODE("never-awaited") {
        CHECK(clEnqueueReadBuffer(queue, copy_buffer(BYTES, host), CL_FALSE, 0, BYTES, host, 0, NULL, NULL));
        return 0;
    }
    if (v)
        read_back(v, BYTES, host);
    CHECK(clFinish(queue));
    return 0;
}
