/* Shared by the programs that are hard to record. Each file has scenes, and its first argument names
 * one. A scene checks its own results, and prints "ok" at its end. */
#ifndef HAZARD_H
#define HAZARD_H

#define _GNU_SOURCE
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#include "case.h"
#include <unistd.h>

enum { N = 1024, BYTES = N * sizeof(int) };

static cl_int err;
#define MADE(call) ({ __auto_type made = call; check(err, #call); made; })
#define EXPECT(condition) ((condition) ? (void)0 : (printf("line %d: not so: %s\n", __LINE__, #condition), exit(1)))
#define EACH(i) for (int i = 0; i < N; i++)

/* v[i] = 3 * v[i] + 1, so that every result depends on its input. */
static inline cl_kernel step_kernel(void)
{
    static cl_program program;
    if (!program)
        program = build("kernel void step3(global int *v) { v[get_global_id(0)] = 3 * v[get_global_id(0)] + 1; }", "");
    return new_kernel(program, "step3");
}

static inline void step(cl_mem buffer)
{
    cl_kernel kernel = step_kernel();
    ARG(kernel, 0, buffer);
    launch(kernel, N, 0);
    CHECK(clReleaseKernel(kernel));
}

/* first, first + 1, ... */
static inline int *ramp(int first)
{
    int *values = aligned_alloc(4096, BYTES);
    EACH(i) values[i] = first + i;
    return values;
}

static inline void expect_stepped(cl_mem buffer, int first)
{
    int out[N];
    read_back(buffer, BYTES, out);
    EACH(i) EXPECT(out[i] == 3 * (first + i) + 1);
}

static inline void *extension(const char *name)
{
    cl_platform_id platform;
    CHECK(clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL));
    void *function = clGetExtensionFunctionAddressForPlatform(platform, name);
    EXPECT(function);
    return function;
}

typedef struct {
    const char *name;
    void (*play)(void);
} Scene;

#ifdef SCENES_DO_THEIR_OWN_SETUP
#define SETUP()
#else
#define SETUP() setup()
#endif

#define SCENE(name) {#name, name}
#define SCENES(...)                                                     \
    int main(int argc, char **argv)                                     \
    {                                                                   \
        const Scene scenes[] = {__VA_ARGS__};                           \
        for (size_t i = 0; i < sizeof scenes / sizeof *scenes; i++)     \
            if (argc > 1 && !strcmp(argv[1], scenes[i].name)) {         \
                SETUP();                                                \
                scenes[i].play();                                       \
                return puts("ok") < 0;                                  \
            }                                                           \
        return fputs("name a scene\n", stderr), 2;                      \
    }

#endif
