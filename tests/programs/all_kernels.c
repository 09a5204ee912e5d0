/* Launches each kernel of a file once, on 256 work-items in groups of 64, and reads its results.
 * Usage: all_kernels FILE.cl [BUILD OPTIONS]
 *
 * A parameter gets its value by its name:
 *   in       256 ints: 0, 1, 2 and so on          out      256 ints that are zero
 *   fresh    256 ints that nothing has written    frozen   the same as `out`, but CL_MEM_READ_ONLY
 *   part     the second half of `out`, as a sub-buffer     scratch  64 ints of local memory
 *   picture  16 by 16 pixels of four floats       canvas   another such image
 *   copied   256 ints into which such ints were copied
 *   sampler  unnormalised, nearest, CLK_ADDRESS_NONE       n        the int 256 */
#include "case.h"

enum { COUNT = 256, BYTES = COUNT * sizeof(int), MAX_KERNELS = 128 };

static int counting[COUNT], zeros[4 * COUNT], result[COUNT];

static cl_mem new_image(void)
{
    cl_image_format format = {CL_RGBA, CL_FLOAT};
    cl_image_desc desc = {CL_MEM_OBJECT_IMAGE2D, 16, 16};
    return clCreateImage(context, CL_MEM_COPY_HOST_PTR, &format, &desc, zeros, NULL);
}

static void set_by_name(cl_kernel kernel, cl_uint index, cl_mem out)
{
    char name[64];
    cl_buffer_region second_half = {BYTES / 2, BYTES / 2};
    cl_mem memory = out;
    int n = COUNT;
    CHECK(clGetKernelArgInfo(kernel, index, CL_KERNEL_ARG_NAME, sizeof name, name, NULL));
    if (!strcmp(name, "n")) {
        ARG(kernel, index, n);
    } else if (!strcmp(name, "scratch")) {
        CHECK(clSetKernelArg(kernel, index, 64 * sizeof(int), NULL));
    } else if (!strcmp(name, "sampler")) {
        cl_sampler sampler = clCreateSampler(context, CL_FALSE, CL_ADDRESS_NONE, CL_FILTER_NEAREST, NULL);
        ARG(kernel, index, sampler);
    } else {
        if (!strcmp(name, "in"))
            memory = copy_buffer(BYTES, counting);
        if (!strcmp(name, "fresh"))
            memory = empty_buffer(BYTES);
        if (!strcmp(name, "copied")) {
            memory = empty_buffer(BYTES);
            CHECK(clEnqueueCopyBuffer(queue, empty_buffer(BYTES), memory, 0, 0, BYTES, 0, NULL, NULL));
        }
        if (!strcmp(name, "frozen"))
            memory = new_buffer(CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, BYTES, zeros);
        if (!strcmp(name, "part"))
            memory = clCreateSubBuffer(out, 0, CL_BUFFER_CREATE_TYPE_REGION, &second_half, NULL);
        if (!strcmp(name, "picture") || !strcmp(name, "canvas"))
            memory = new_image();
        ARG(kernel, index, memory);
    }
}

int main(int argc, char **argv)
{
    static char source[1 << 16];
    char options[256];
    cl_kernel kernels[MAX_KERNELS];
    cl_uint kernel_count, parameter_count;
    FILE *file = argc > 1 ? fopen(argv[1], "r") : NULL;
    if (!file || !fread(source, 1, sizeof source - 1, file))
        return 2;
    for (int i = 0; i < COUNT; i++)
        counting[i] = i;
    setup();
    snprintf(options, sizeof options, "-cl-kernel-arg-info %s", argc > 2 ? argv[2] : "");
    CHECK(clCreateKernelsInProgram(build(source, options), MAX_KERNELS, kernels, &kernel_count));
    for (cl_uint k = 0; k < kernel_count; k++) {
        cl_mem out = copy_buffer(BYTES, zeros);
        CHECK(clGetKernelInfo(kernels[k], CL_KERNEL_NUM_ARGS, sizeof parameter_count, &parameter_count, NULL));
        for (cl_uint index = 0; index < parameter_count; index++)
            set_by_name(kernels[k], index, out);
        launch(kernels[k], COUNT, 64);
        read_back(out, BYTES, result);
    }
    return 0;
}
