/* Passes 1.6 MB as a __constant argument. Most drivers take that; the specification guarantees only
 * 64 KiB, and Oclgrind allows no more. With any argument, the kernel has the fix: __global const. */
#include "case.h"

#define SOURCE(space)                                                                     \
    "__kernel void scale(" space " float *input, __global float *output, float factor) {\n" \
    "    size_t i = get_global_id(0);\n"                                                  \
    "    output[i] = input[i * 400] * factor;\n"                                          \
    "}\n"

enum { N = 1000, ENTRIES = N * 400 };

int main(int argc, char **argv)
{
    static float input[ENTRIES], output[N];
    float factor = 2;
    (void)argv;
    for (int i = 0; i < ENTRIES; i++)
        input[i] = i / 400;
    setup();
    cl_program program = build(argc > 1 ? SOURCE("__global const") : SOURCE("__constant"), "");
    cl_kernel scale = new_kernel(program, "scale");
    cl_mem from = copy_buffer(sizeof input, input), to = empty_buffer(sizeof output);
    ARG(scale, 0, from);
    ARG(scale, 1, to);
    ARG(scale, 2, factor);
    launch(scale, N, 0);
    read_back(to, sizeof output, output);
    report("sum", sum_floats(output, N), N * (N - 1));
    return 0;
}
