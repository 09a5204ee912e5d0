/* Two kernels that know the same two buffers by other names. The second has local pointers to types of its own. */
#include "case.h"

static const char *SOURCE =
    "typedef int number;\n"
    "struct pair { number first, second; };\n"
    "kernel void twice(global const int *raw, global int *doubled) {\n"
    "  doubled[get_global_id(0)] = 2 * raw[get_global_id(0)]; }\n"
    "kernel void sum(global const int *terms, global int *summed, local number *one, local struct pair *two) {\n"
    "  size_t i = get_local_id(0);\n"
    "  one[i] = terms[i];\n"
    "  two[i].first = summed[i];\n"
    "  summed[i] = one[i] + two[i].first; }\n";

enum { N = 8 };

int main(void)
{
    int values[N] = {0, 1, 2, 3, 4, 5, 6, 7};
    setup();
    cl_program program = build(SOURCE, NULL);
    cl_mem first = copy_buffer(sizeof values, values);
    cl_mem second = empty_buffer(sizeof values);

    cl_kernel twice = new_kernel(program, "twice");
    ARG(twice, 0, first);
    ARG(twice, 1, second);
    launch(twice, N, N);

    cl_kernel sum = new_kernel(program, "sum");
    ARG(sum, 0, second);
    ARG(sum, 1, first);
    CHECK(clSetKernelArg(sum, 2, N * sizeof(int), NULL));
    CHECK(clSetKernelArg(sum, 3, N * 2 * sizeof(int), NULL));
    launch(sum, N, N);

    read_back(second, sizeof values, values);
    read_back(first, sizeof values, values);
    return values[3] != 9;
}
