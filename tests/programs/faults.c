/* Failures to reduce, in each kind of memory.
 *
 *   faults KIND [MEGABYTES]
 *
 * `svm`, `mapped` and `image` hold the data of a correct reduction that PoCL 3.1 compiles wrongly.
 * `hang` loops for ever where the driver chooses work-groups of one item, as Oclgrind does.
 * `heavy` gives a wrong result on Oclgrind from a kernel that needs all of its MEGABYTES. */
#include "case.h"

static const char *SOURCE =
    "#define SUM(value) \\\n"
    "    local uint part[64]; \\\n"
    "    uint mine = 0; \\\n"
    "    for (uint k = get_local_id(0); k < each; k += get_local_size(0)) mine += value; \\\n"
    "    part[get_local_id(0)] = mine; \\\n"
    "    barrier(CLK_LOCAL_MEM_FENCE); \\\n"
    "    for (uint gap = 1; gap < get_local_size(0); gap *= 2) { \\\n"
    "        if (get_local_id(0) + gap < get_local_size(0) && get_local_id(0) % (gap * 2) == 0) \\\n"
    "            part[get_local_id(0)] += part[get_local_id(0) + gap]; \\\n"
    "        barrier(CLK_LOCAL_MEM_FENCE); \\\n"
    "    }\n"
    "kernel void stir(global uint *v) { v[get_global_id(0)] = v[get_global_id(0)] * 33 + 1; }\n"
    "kernel void sums(global const uint *v, global uint *out, uint each) {\n"
    "    SUM(v[get_group_id(0) * each + k])\n"
    "    if (get_local_id(0) == 0) out[get_group_id(0)] = part[0];\n"
    "}\n"
    "kernel void row_sums(read_only image2d_t from, write_only image2d_t to, uint each) {\n"
    "    SUM(read_imageui(from, (int2)(k, get_group_id(0))).x)\n"
    "    if (get_local_id(0) == 0) write_imageui(to, (int2)(0, get_group_id(0)), part[0]);\n"
    "}\n"
    "kernel void by_halves(global uint *v, uint count) {\n"
    "    for (volatile uint k = 0; k < count; k += get_local_size(0) / 2) v[get_global_id(0)] = 1;\n"
    "}\n"
    "kernel void pick(global const uint *v, global uint *out, uint count) {\n"
    "    out[get_global_id(0)] = v[count - 1] + (get_local_size(0) == 1);\n"
    "}\n";

static cl_uint each = 256, *host;
static size_t words, bytes, groups;
static cl_program program;
static cl_int err;

static void stir(cl_mem buffer)
{
    cl_kernel kernel = new_kernel(program, "stir");
    ARG(kernel, 0, buffer);
    launch(kernel, words, 64);
}

static void svm(void)
{
    cl_uint *values = clSVMAlloc(context, CL_MEM_READ_WRITE, bytes, 0);
    cl_uint *out = clSVMAlloc(context, CL_MEM_READ_WRITE, groups * sizeof *out, 0);
    cl_kernel first = new_kernel(program, "stir"), sums = new_kernel(program, "sums");
    CHECK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_WRITE, values, bytes, 0, NULL, NULL));
    memcpy(values, host, bytes);
    CHECK(clEnqueueSVMUnmap(queue, values, 0, NULL, NULL));
    CHECK(clSetKernelArgSVMPointer(first, 0, values));
    launch(first, words, 64);
    CHECK(clSetKernelArgSVMPointer(sums, 0, values));
    CHECK(clSetKernelArgSVMPointer(sums, 1, out));
    ARG(sums, 2, each);
    launch(sums, groups * 64, 64);
    CHECK(clEnqueueSVMMap(queue, CL_TRUE, CL_MAP_READ, out, groups * sizeof *out, 0, NULL, NULL));
    CHECK(clEnqueueSVMUnmap(queue, out, 0, NULL, NULL));
}

static void mapped(void)
{
    cl_mem values = new_buffer(CL_MEM_ALLOC_HOST_PTR, bytes, NULL), out = empty_buffer(groups * sizeof *host);
    cl_kernel sums = new_kernel(program, "sums");
    void *view = clEnqueueMapBuffer(queue, values, CL_TRUE, CL_MAP_WRITE, 0, bytes, 0, NULL, NULL, &err);
    memcpy(view, host, bytes);
    CHECK(clEnqueueUnmapMemObject(queue, values, view, 0, NULL, NULL));
    stir(values);
    ARG(sums, 0, values);
    ARG(sums, 1, out);
    ARG(sums, 2, each);
    launch(sums, groups * 64, 64);
    view = clEnqueueMapBuffer(queue, out, CL_TRUE, CL_MAP_READ, 0, groups * sizeof *host, 0, NULL, NULL, &err);
    CHECK(clEnqueueUnmapMemObject(queue, out, view, 0, NULL, NULL));
}

static cl_mem new_image(size_t width)
{
    cl_image_desc desc = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = width, .image_height = groups};
    cl_mem image = clCreateImage(context, 0, &(cl_image_format){CL_R, CL_UNSIGNED_INT32}, &desc, NULL, &err);
    check(err, "clCreateImage");
    return image;
}

static void image(void)
{
    size_t origin[3] = {0}, pitch;
    cl_mem from = new_image(each), to = new_image(2);
    cl_kernel sums = new_kernel(program, "row_sums");
    CHECK(clEnqueueWriteImage(queue, from, CL_TRUE, origin, (size_t[]){each, groups, 1}, 0, 0, host, 0, NULL, NULL));
    ARG(sums, 0, from);
    ARG(sums, 1, to);
    ARG(sums, 2, each);
    launch(sums, groups * 64, 64);
    void *view = clEnqueueMapImage(queue, to, CL_TRUE, CL_MAP_READ, origin, (size_t[]){1, groups, 1}, &pitch, NULL, 0,
                                   NULL, NULL, &err);
    CHECK(clEnqueueUnmapMemObject(queue, to, view, 0, NULL, NULL));
}

static void hang(void)
{
    cl_mem values = copy_buffer(bytes, host);
    cl_kernel kernel = new_kernel(program, "by_halves");
    stir(values);
    ARG(kernel, 0, values);
    ARG(kernel, 1, each);
    launch(kernel, words, 0);
    stir(values);
    read_back(values, bytes, host);
}

static void heavy(void)
{
    cl_mem values = copy_buffer(bytes, host), out = empty_buffer(256);
    cl_kernel pick = new_kernel(program, "pick");
    cl_uint count = words;
    ARG(pick, 0, values);
    ARG(pick, 1, out);
    ARG(pick, 2, count);
    launch(pick, 64, 0);
    read_back(out, 256, host);
}

int main(int argc, char **argv)
{
#define KIND(name) {#name, name}
    struct { const char *name; void (*run)(void); } kinds[] = {KIND(svm), KIND(mapped), KIND(image), KIND(hang), KIND(heavy)};
    cl_ulong seed = 1;
    groups = (argc > 2 ? atof(argv[2]) : 1) * 1024;
    words = groups * each, bytes = words * sizeof *host;
    host = malloc(bytes);
    for (size_t i = 0; i < words; i++)
        host[i] = (seed = seed * 6364136223846793005u + 1442695040888963407u) >> 32;
    setup();
    program = build(SOURCE, "");
    for (size_t i = 0; argc > 1 && i < sizeof kinds / sizeof *kinds; i++)
        if (!strcmp(argv[1], kinds[i].name))
            kinds[i].run();
    CHECK(clFinish(queue));
    return 0;
}
