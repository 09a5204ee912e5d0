/* A correct program that uses the largest work-group that its device allows. Its kernels store VALUE,
 * which a replay can change; the mode says through how many lines and arguments. */
#include "modes.h"

static const char *source = "kernel void one(global int *v, global int *w) {\n"
                            "    if (get_global_id(0) == 0) w[0] = 0;\n"
                            "    if (get_global_id(0) == 0) v[1] = VALUE;\n"
                            "}\n"
                            "kernel void two(global int *v, global int *w) {\n"
                            "    if (get_global_id(0) == 0) v[0] = 0;\n"
                            "    if (get_global_id(0) == 0) v[1] = VALUE;\n"
                            "}\n";

int main(int argc, char **argv)
{
    const char *name = "one";
    size_t limit;
    setup();
    cl_mem v = copy_buffer(BYTES, host), w = copy_buffer(BYTES, host);
    MODE("two-lines") name = "two";
    MODE("two-arguments") w = v;
    cl_kernel kernel = new_kernel(build(source, "-DVALUE=1"), name);
    CHECK(clGetKernelWorkGroupInfo(kernel, device, CL_KERNEL_WORK_GROUP_SIZE, sizeof limit, &limit, NULL));
    ARG(kernel, 0, v);
    ARG(kernel, 1, w);
    launch(kernel, limit, limit);
    read_back(v, BYTES, host);
    return 0;
}
