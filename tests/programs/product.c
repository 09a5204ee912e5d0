/* A tiled matrix product. Usage: product SIDE LAUNCHES. It prints the seconds that its quickest launch took. */
#include "case.h"
#include <time.h>

static const char *source =
    "#define TILE 16\n"
    "kernel void product(global const float *a, global const float *b, global float *c, int n) {\n"
    "    local float of_a[TILE][TILE], of_b[TILE][TILE];\n"
    "    int x = get_local_id(0), y = get_local_id(1), column = get_global_id(0), row = get_global_id(1);\n"
    "    float sum = 0;\n"
    "    for (int start = 0; start < n; start += TILE) {\n"
    "        of_a[y][x] = a[row * n + start + x];\n"
    "        of_b[y][x] = b[(start + y) * n + column];\n"
    "        barrier(CLK_LOCAL_MEM_FENCE);\n"
    "        for (int k = 0; k < TILE; k++)\n"
    "            sum += of_a[y][k] * of_b[k][x];\n"
    "        barrier(CLK_LOCAL_MEM_FENCE);\n"
    "    }\n"
    "    c[row * n + column] = sum;\n"
    "}\n";

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;
    int n = atoi(argv[1]);
    size_t count = (size_t)n * n, global[] = {n, n}, local[] = {16, 16};
    float *values = malloc(count * sizeof(float));
    double quickest = INFINITY;
    for (size_t i = 0; i < count; i++)
        values[i] = i % 7;
    setup();
    cl_kernel kernel = new_kernel(build(source, ""), "product");
    cl_mem a = copy_buffer(count * sizeof(float), values), b = copy_buffer(count * sizeof(float), values);
    cl_mem c = empty_buffer(count * sizeof(float));
    ARG(kernel, 0, a);
    ARG(kernel, 1, b);
    ARG(kernel, 2, c);
    ARG(kernel, 3, n);
    for (int i = 0; i < atoi(argv[2]); i++) {
        double start = now();
        CHECK(clEnqueueNDRangeKernel(queue, kernel, 2, NULL, global, local, 0, NULL, NULL));
        CHECK(clFinish(queue));
        quickest = fmin(quickest, now() - start);
    }
    read_back(c, count * sizeof(float), values);
    printf("%.6f\n", quickest);
    return 0;
}
