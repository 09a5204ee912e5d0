/* shapes MODE N: programs whose memory is large, or in many parts, for tests/benchmark_memory.py.
 * It prints the seconds of its loop. */
#include "case.h"
#include <time.h>

enum { LAUNCHES = 2000, SMALL = 64, FINE = CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER };

static cl_kernel kernel;
static double started;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static void launch_and_wait(void)
{
    launch(kernel, SMALL / sizeof(int), 0);
    CHECK(clFinish(queue));
}

/* The first launch records all of the memory, and is not timed. */
static void small_launches(int *memory)
{
    launch_and_wait();
    started = now();
    for (int i = 0; i < LAUNCHES; i++) {
        memory[i * 4099] = i;
        launch_and_wait();
    }
}

static void large_svm(size_t megabytes)
{
    int *memory = memset(clSVMAlloc(context, FINE, megabytes << 20, 0), 1, megabytes << 20);
    CHECK(clSetKernelArgSVMPointer(kernel, 0, memory));
    small_launches(memory);
}

static void large_host_memory(size_t megabytes)
{
    int *memory = memset(aligned_alloc(4096, megabytes << 20), 1, megabytes << 20);
    cl_mem buffer = new_buffer(CL_MEM_USE_HOST_PTR, megabytes << 20, memory);
    ARG(kernel, 0, buffer);
    small_launches(memory);
}

static void many_allocations(size_t count)
{
    void **all = malloc(count * sizeof *all);
    for (size_t i = 0; i < count; i++)
        all[i] = memset(clSVMAlloc(context, FINE, SMALL, 0), 0, SMALL);
    for (size_t i = 0; i < count; i++) {
        CHECK(clSetKernelArgSVMPointer(kernel, 0, all[i]));
        launch_and_wait();
    }
}

static void many_host_buffers(size_t count)
{
    char *memory = calloc(count, 2 * SMALL), out[SMALL];
    cl_mem *all = malloc(count * sizeof *all);
    for (size_t i = 0; i < count; i++)
        all[i] = new_buffer(CL_MEM_USE_HOST_PTR, SMALL, memory + i * 2 * SMALL);
    for (size_t i = 0; i < count; i++) {
        ARG(kernel, 0, all[i]);
        launch(kernel, SMALL / sizeof(int), 0);
        read_back(all[i], SMALL, out);
    }
}

/* One launch fills a buffer, with other values on Intel's driver than on the rest, and one read takes all of it. */
static void large_result(size_t megabytes)
{
    const char *source = "kernel void fill(global uint *v) {\n#ifdef cl_intel_subgroups\nuint step = 3;\n#else\n"
                         "uint step = 2;\n#endif\nv[get_global_id(0)] = get_global_id(0) * step; }";
    cl_kernel fill = new_kernel(build(source, ""), "fill");
    cl_mem buffer = empty_buffer(megabytes << 20);
    ARG(fill, 0, buffer);
    launch(fill, (megabytes << 20) / sizeof(int), 0);
    read_back(buffer, megabytes << 20, malloc(megabytes << 20));
}

static const struct {
    const char *name;
    void (*run)(size_t);
} MODES[] = {{"large-svm", large_svm},
             {"large-host-memory", large_host_memory},
             {"many-allocations", many_allocations},
             {"many-host-buffers", many_host_buffers},
             {"large-result", large_result}};

int main(int argc, char **argv)
{
    for (size_t i = 0; argc == 3 && i < sizeof MODES / sizeof *MODES; i++) {
        if (strcmp(argv[1], MODES[i].name) != 0)
            continue;
        setup();
        kernel = new_kernel(build("kernel void add(global int *v) { v[get_global_id(0)] += 1; }", ""), "add");
        cl_mem first = empty_buffer(SMALL);
        ARG(kernel, 0, first);
        launch_and_wait();
        started = now();
        MODES[i].run(atol(argv[2]));
        printf("seconds=%.6f launches=%d\n", now() - started, LAUNCHES);
        return 0;
    }
    fputs("usage: shapes MODE N\n", stderr);
    return 2;
}
