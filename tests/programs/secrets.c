/* Puts the word SECRET into memory in every way there is, prints it from a kernel, and has it in paths.
 *
 *   secrets              The kernel's last result is wrong on any driver but Intel's.
 *   secrets extensions   Also fills USM and records fills in a command buffer, and ends in a launch that is refused. */
#include "case.h"

enum { BYTES = 256, PARTS = 7 };

static const char *SOURCE =
    "#line 1 \"/home/someone/Client Work/secret merger/k.cl\"\n"
    "kernel void gather(global uchar *out, global uchar *shared, global uchar *filled_svm, global uchar *in_host,\n"
    "                   global uchar *rect, global uchar *filled, read_only image2d_t image,\n"
    "                   read_only image2d_t filled_image) {\n"
    "  // From \\\\fileserver\\secret share\\k.cl\n"
    "  #warning a line for the build log\n"
    "  int i = get_global_id(0);\n"
    "  out[i] = shared[i];\n"
    "  out[256 + i] = filled_svm[i];\n"
    "  out[512 + i] = in_host[i];\n"
    "  out[768 + i] = rect[i];\n"
    "  out[1024 + i] = filled[i];\n"
    "  if (i < 16) {\n"
    "    vstore4(read_imageui(image, (int2)(i, 0)), i, (global uint *)(out + 1280));\n"
    "    vstore4(read_imageui(filled_image, (int2)(i, 0)), i, (global uint *)(out + 1536));\n"
    "  }\n"
    "  if (i == 0) printf(\"%c%c%c%c%c%c\\n\", filled[0], filled[1], filled[2], filled[3], filled[4], filled[5]);\n"
    "#ifndef cl_intel_subgroups\n"
    "  if (i == 0) out[0] = shared[0] + 1;\n"
    "#endif\n"
    "}\n";

static const size_t ORIGIN[3] = {0, 0, 0}, PIXELS[3] = {16, 1, 1};
static char secret[BYTES] __attribute__((aligned(4096)));
static cl_int err;

static cl_mem new_image(cl_mem_flags flags, void *host)
{
    cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT32};
    cl_image_desc desc = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 16, .image_height = 1};
    cl_mem image = clCreateImage(context, flags, &format, &desc, host, &err);
    CHECK(err);
    return image;
}

static void *find(const char *name)
{
    cl_platform_id platform;
    CHECK(clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL));
    return clGetExtensionFunctionAddressForPlatform(platform, name);
}

static void fill_through_extensions(cl_mem buffer, cl_mem image, void *svm)
{
    typedef void *P;
    P (*allocate)(P, P, size_t, cl_uint, P) = find("clHostMemAllocINTEL");
    cl_int (*fill)(P, P, P, size_t, size_t, cl_uint, P, P) = find("clEnqueueMemFillINTEL");
    cl_int (*set)(P, P, cl_int, size_t, cl_uint, P, P) = find("clEnqueueMemsetINTEL");
    P usm = allocate(context, NULL, BYTES, 0, &err);
    CHECK(fill(queue, usm, secret, 16, BYTES, 0, NULL, NULL));
    CHECK(set(queue, usm, 'S', 16, 0, NULL, NULL));
    CHECK(clFinish(queue));

    P (*create)(cl_uint, P, P, P) = find("clCreateCommandBufferKHR");
    cl_int (*fill_buffer)(P, P, P, P, P, size_t, size_t, size_t, cl_uint, P, P, P) = find("clCommandFillBufferKHR");
    cl_int (*fill_image)(P, P, P, P, P, const size_t *, const size_t *, cl_uint, P, P, P) = find("clCommandFillImageKHR");
    cl_int (*fill_svm)(P, P, P, P, P, size_t, size_t, cl_uint, P, P, P) = find("clCommandSVMMemFillKHR");
    P commands = create(1, &queue, NULL, &err);
    CHECK(fill_buffer(commands, NULL, NULL, buffer, secret, 16, 0, BYTES, 0, NULL, NULL, NULL));
    CHECK(fill_image(commands, NULL, NULL, image, secret, ORIGIN, PIXELS, 0, NULL, NULL, NULL));
    CHECK(fill_svm(commands, NULL, NULL, svm, secret, 16, BYTES, 0, NULL, NULL, NULL));
}

int main(int argc, char **argv)
{
    static char results[PARTS * BYTES];
    int with_extensions = argc > 1 && !strcmp(argv[1], "extensions");
    for (int i = 0; i < BYTES; i++)
        secret[i] = "SECRET__"[i % 8];
    setup();
    cl_kernel gather = new_kernel(build(SOURCE, NULL), "gather");

    char *shared = clSVMAlloc(context, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, BYTES, 0);
    memcpy(shared, secret, BYTES);
    char *filled_svm = clSVMAlloc(context, CL_MEM_READ_WRITE, BYTES, 0);
    CHECK(clEnqueueSVMMemFill(queue, filled_svm, secret, 16, BYTES, 0, NULL, NULL));
    cl_mem rect = empty_buffer(BYTES);
    CHECK(clEnqueueWriteBufferRect(queue, rect, CL_TRUE, ORIGIN, ORIGIN, (size_t[]){16, 16, 1}, 0, 0, 0, 0, secret, 0,
                                   NULL, NULL));
    cl_mem filled = empty_buffer(BYTES);
    CHECK(clEnqueueFillBuffer(queue, filled, secret, 16, 0, BYTES, 0, NULL, NULL));
    cl_mem image = new_image(CL_MEM_COPY_HOST_PTR, secret);
    cl_mem filled_image = new_image(0, NULL);
    CHECK(clEnqueueFillImage(queue, filled_image, secret, ORIGIN, PIXELS, 0, NULL, NULL));
    CHECK(clFinish(queue));
    if (with_extensions)
        fill_through_extensions(filled, filled_image, filled_svm);
    cl_mem in_host = new_buffer(CL_MEM_USE_HOST_PTR, BYTES, secret);
    cl_mem out = copy_buffer(sizeof results, results);

    ARG(gather, 0, out);
    CHECK(clSetKernelArgSVMPointer(gather, 1, shared));
    CHECK(clSetKernelArgSVMPointer(gather, 2, filled_svm));
    ARG(gather, 3, in_host);
    ARG(gather, 4, rect);
    ARG(gather, 5, filled);
    ARG(gather, 6, image);
    ARG(gather, 7, filled_image);
    if (with_extensions)
        launch(gather, 1 << 20, 1 << 20);
    launch(gather, BYTES, 0);
    read_back(out, sizeof results, results);
    return 0;
}
