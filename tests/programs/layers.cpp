// A fault that is made two functions deep, and one failed query. The tests know these lines by their numbers.
#include "case.h"

namespace filters {
template <typename T> __attribute__((always_inline)) inline void run_twice(cl_kernel kernel, T factor)
{
    clSetKernelArg(kernel, 1, sizeof factor, &factor);
}
}

__attribute__((noinline)) static void process_secretly(cl_kernel kernel, cl_mem buffer)
{
    ARG(kernel, 0, buffer);
    filters::run_twice(kernel, 2.0);
    filters::run_twice(kernel, 2.0f);
    size_t items = 16;
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &items, NULL, 0, NULL, NULL));
}

int main()
{
    float values[16] = {1};
    setup();
    clGetDeviceInfo(device, 1, 0, NULL, NULL);
    cl_program program = build("kernel void k(global float *v, float f) {\n#ifdef cl_intel_subgroups\nf = 3;\n#endif\n"
                               "v[get_global_id(0)] *= f; }", "");
    cl_mem buffer = copy_buffer(sizeof values, values);
    process_secretly(new_kernel(program, "k"), buffer);
    read_back(buffer, sizeof values, values);
}
