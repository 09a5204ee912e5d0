/* Each program here does one of several things, named by its first argument. */
#include "case.h"

enum { N = 256, BYTES = N * sizeof(int) };

static int host[N];
static const size_t global = N;
static cl_int err;

#define MODE(name) if (argc > 1 && strcmp(argv[1], name) == 0)

/* Builds a source whose kernel is called `k`, and gives it a new buffer as its first argument. */
static inline cl_kernel kernel_on(const char *source, cl_mem *buffer)
{
    cl_kernel kernel = new_kernel(build(source, ""), "k");
    if (!*buffer)
        *buffer = copy_buffer(BYTES, host);
    ARG(kernel, 0, *buffer);
    return kernel;
}

static inline cl_int enqueue(cl_command_queue on, cl_kernel kernel, cl_event after, cl_event *event)
{
    return clEnqueueNDRangeKernel(on, kernel, 1, NULL, &global, NULL, after != NULL, after ? &after : NULL, event);
}

#define ADD "kernel void k(global int *v) { v[get_global_id(0)] += 1; }"
#define SCALE "kernel void k(global int *v, int by) { v[get_global_id(0)] *= by; }"
