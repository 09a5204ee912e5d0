/* A two-kernel dot product chains its kernels with an event and never releases it, so every call leaks one.
 * Memory grows with the run, and some drivers end with CL_OUT_OF_HOST_MEMORY. */
#include "case.h"
#include <sys/resource.h>

static const char *source =
    "kernel void products(global const int *v, global int *part) {\n"
    "    part[get_global_id(0)] = v[get_global_id(0)] * v[get_global_id(0)];\n"
    "}\n"
    "kernel void total(global const int *part, global int *out) {\n"
    "    out[0] = part[0] + part[1] + part[2] + part[3];\n"
    "}\n";

enum { CALLS = 200 };

static long peak_kib(void)
{
    struct rusage u;
    getrusage(RUSAGE_SELF, &u);
    return u.ru_maxrss;
}

int main(void)
{
    int in[4] = {1, 2, 3, 4}, out = 0;
    size_t four = 4, one = 1;
    long before = 0;
    setup();
    cl_program p = build(source, "");
    cl_kernel products = new_kernel(p, "products"), total = new_kernel(p, "total");
    cl_mem v = copy_buffer(sizeof in, in), part = empty_buffer(sizeof in), o = empty_buffer(sizeof out);
    ARG(products, 0, v);
    ARG(products, 1, part);
    ARG(total, 0, part);
    ARG(total, 1, o);
    for (int c = 0; c < CALLS; c++) {
        cl_event first, second;
        CHECK(clEnqueueNDRangeKernel(queue, products, 1, NULL, &four, NULL, 0, NULL, &first));
        CHECK(clEnqueueNDRangeKernel(queue, total, 1, NULL, &one, NULL, 1, &first, &second));
        CHECK(clWaitForEvents(1, &second));
        CHECK(clReleaseEvent(second));
        if (c == 100)
            before = peak_kib();
    }
    read_back(o, sizeof out, &out);
    report("dot", out, 30);
    report("growth in MiB", (peak_kib() - before) / 1024, 0);
    clReleaseMemObject(v);
    clReleaseMemObject(part);
    clReleaseMemObject(o);
    clReleaseKernel(products);
    clReleaseKernel(total);
    clReleaseProgram(p);
    clReleaseCommandQueue(queue);
    clReleaseContext(context);
    return 0;
}
