/* One launch with an offset, whose kernel takes an argument of every kind. */
#include "case.h"

static const char *source =
    "typedef struct { int count; float weight; } Pair;\n"
    "kernel void k(global float *out, constant short *table, local float *tile, global int *absent, float3 scale,\n"
    "              Pair pair, read_only image2d_t in, sampler_t sampler, write_only image2d_t painted) {\n"
    "    int i = get_global_id(0) - 4, l = get_local_id(0);\n"
    "    tile[l] = read_imagef(in, sampler, (float2)(i, 0.5f)).y * table[i] * pair.weight * FACTOR;\n"
    "    barrier(CLK_LOCAL_MEM_FENCE);\n"
    "    float sum = tile[l ^ 1] + (absent ? 1 : 0);\n"
    "    out[i] = i == 7 ? -INFINITY : sum + scale.z;\n"
    "    write_imageui(painted, (int2)(i % 4, i / 4), (uint4)(pair.count, i, 2, 3));\n"
    "}\n";

static cl_mem image(cl_mem_flags flags, cl_channel_type type, void *pixels)
{
    cl_int status;
    cl_image_format format = {CL_RGBA, type};
    cl_image_desc desc = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 4, .image_height = 2};
    cl_mem made = clCreateImage(context, flags, &format, &desc, pixels, &status);
    check(status, "clCreateImage");
    return made;
}

int main(void)
{
    float pixels[32], out[8];
    cl_short table[8] = {1, -2, 3, -4, 5, -6, 7, -8};
    cl_float3 scale = {{1e-5f, 2, 30}};
    struct { cl_int count; float weight; } pair = {9, 0.25f};
    size_t offset = 4, global = 8, local = 4;
    cl_int status;
    for (int i = 0; i < 32; i++)
        pixels[i] = i / 3.0f;
    setup();
    cl_kernel kernel = new_kernel(build(source, "-DFACTOR=3"), "k");
    cl_mem results = empty_buffer(sizeof out), constants = copy_buffer(sizeof table, table), absent = NULL;
    cl_mem in = image(CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, CL_FLOAT, pixels);
    cl_mem painted = image(CL_MEM_WRITE_ONLY, CL_UNSIGNED_INT8, NULL);
    cl_sampler sampler = clCreateSampler(context, CL_FALSE, CL_ADDRESS_CLAMP_TO_EDGE, CL_FILTER_NEAREST, &status);
    check(status, "clCreateSampler");
    ARG(kernel, 0, results);
    ARG(kernel, 1, constants);
    check(clSetKernelArg(kernel, 2, local * sizeof(float), NULL), "clSetKernelArg");
    ARG(kernel, 3, absent);
    ARG(kernel, 4, scale);
    ARG(kernel, 5, pair);
    ARG(kernel, 6, in);
    ARG(kernel, 7, sampler);
    ARG(kernel, 8, painted);
    check(clEnqueueNDRangeKernel(queue, kernel, 1, &offset, &global, &local, 0, NULL, NULL), "clEnqueueNDRangeKernel");
    read_back(results, sizeof out, out);
    return 0;
}
