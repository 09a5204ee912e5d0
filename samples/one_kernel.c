/* Launches the kernel `k(global const int *in, global int *out)` whose source is the first argument.
 * `in` holds 0, 1, 2 and so on, and `out` zeros; each has one int for each work-item.
 * Further arguments: the global size, the local size (0 lets the driver choose), build options. */
#include "case.h"

int main(int argc, char **argv)
{
    if (argc != 5)
        return 2;
    size_t count = atol(argv[2]), bytes = count * sizeof(int);
    int *values = calloc(count, sizeof(int));
    if (!values)
        return 1;
    setup();
    cl_kernel kernel = new_kernel(build(argv[1], argv[4]), "k");
    cl_mem out = copy_buffer(bytes, values);
    for (size_t i = 0; i < count; i++)
        values[i] = i;
    cl_mem in = copy_buffer(bytes, values);
    ARG(kernel, 0, in);
    ARG(kernel, 1, out);
    launch(kernel, count, atol(argv[3]));
    read_back(out, bytes, values);
    printf("sum %.12g\n", sum_ints(values, count));
    return 0;
}
