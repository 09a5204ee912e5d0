/* Programs whose faults take an experiment to find. A mode that takes a kernel has it as its second argument. */
#include "modes.h"
#include <CL/cl_ext.h>

enum { SIDE = 32 };

static const size_t origin[3], square[] = {SIDE, SIDE, 1};
static unsigned char pixels[SIDE * SIDE * 4];

/* The quick kernel mirrors the wrong row below the picture. */
static const char *blurs =
    "kernel void plain(global const uchar *in, global uchar *out, int rows) {\n"
    "    int x = get_global_id(0), y = get_global_id(1);\n"
    "    out[y * rows + x] = (in[y * rows + x] + in[min(y + 1, 2 * rows - 3 - y) * rows + x]) / 2;\n"
    "}\n"
    "kernel void quick(global const uchar *in, global uchar *out, int rows) {\n"
    "    int x = get_global_id(0), y = get_global_id(1);\n"
    "#ifdef MIRROR\n"
    "    int below = y == rows - 1 ? y : y + 1;\n"
    "#endif\n"
    "    out[y * rows + x] = (in[y * rows + x] + in[below * rows + x]) / 2;\n"
    "}\n";

static cl_mem new_image(void)
{
    cl_image_format format = {CL_RGBA, CL_UNORM_INT8};
    cl_image_desc desc = {CL_MEM_OBJECT_IMAGE2D, SIDE, SIDE};
    cl_mem image = clCreateImage(context, CL_MEM_COPY_HOST_PTR, &format, &desc, pixels, &err);
    check(err, "clCreateImage");
    return image;
}

static void launch_on_square(cl_kernel kernel, cl_mem in, cl_mem out)
{
    ARG(kernel, 0, in);
    ARG(kernel, 1, out);
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 2, NULL, square, NULL, 0, NULL, NULL));
}

int main(int argc, char **argv)
{
    setup();
    for (size_t i = 0; i < sizeof pixels; i++)
        pixels[i] = i * i / 7;
    MODE("images") {
        cl_mem out = new_image();
        launch_on_square(new_kernel(build(argv[2], ""), "k"), new_image(), out);
        CHECK(clEnqueueReadImage(queue, out, CL_TRUE, origin, square, 0, 0, pixels, 0, NULL, NULL));
    }
    MODE("sub-buffer") {
        cl_buffer_region first_half = {0, BYTES};
        cl_mem whole = copy_buffer(2 * BYTES, pixels);
        cl_mem part = clCreateSubBuffer(whole, 0, CL_BUFFER_CREATE_TYPE_REGION, &first_half, &err);
        launch(kernel_on(argv[2], &part), N, 0);
        read_back(whole, 2 * BYTES, pixels);
    }
    MODE("then-add") {
        cl_mem v = NULL;
        launch(kernel_on(argv[2], &v), N, 64);
        cl_kernel add = new_kernel(build("kernel void add(global int *v) { v[get_global_id(0)]++; }", ""), "add");
        ARG(add, 0, v);
        launch(add, N, 64);
        read_back(v, BYTES, host);
    }
    MODE("blur") {
        char name[256];
        int rows = SIDE;
        CHECK(clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof name, name, NULL));
        cl_kernel blur = new_kernel(build(blurs, "-DMIRROR"), strstr(name, "Oclgrind") ? "quick" : "plain");
        cl_mem out = empty_buffer(SIDE * SIDE);
        ARG(blur, 2, rows);
        launch_on_square(blur, copy_buffer(SIDE * SIDE, pixels), out);
        read_back(out, SIDE * SIDE, pixels);
    }
    MODE("two-kernels") {
        cl_program program = build(argv[2], "");
        for (int i = 0; i < 2; i++) {
            cl_kernel kernel = new_kernel(program, i == 0 ? "first" : "second");
            cl_mem v = copy_buffer(BYTES, host), fresh = empty_buffer(BYTES), unread = empty_buffer(BYTES);
            ARG(kernel, 0, v);
            ARG(kernel, 1, fresh);
            ARG(kernel, 2, unread);
            launch(kernel, N, 64);
            read_back(v, BYTES, pixels);
        }
    }
    MODE("one-input") {
        cl_program program = build(argv[2], "");
        cl_mem in = copy_buffer(BYTES, host);
        for (int i = 0; i < 2; i++) {
            cl_kernel kernel = new_kernel(program, i == 0 ? "first" : "second");
            cl_mem out = copy_buffer(BYTES, host);
            ARG(kernel, 0, in);
            ARG(kernel, 1, out);
            launch(kernel, N, 64);
            read_back(out, BYTES, pixels);
        }
    }
    MODE("linked") {
        const char *source = argv[2];
        cl_program unit = clCreateProgramWithSource(context, 1, &source, NULL, &err);
        CHECK(clCompileProgram(unit, 1, &device, "", 0, NULL, NULL, NULL, NULL));
        cl_kernel kernel = new_kernel(clLinkProgram(context, 1, &device, "", 1, &unit, NULL, NULL, &err), "k");
        cl_mem v = copy_buffer(BYTES, host);
        ARG(kernel, 0, v);
        launch(kernel, N, 64);
        read_back(v, BYTES, host);
    }
    MODE("command-buffer") {
        cl_platform_id platform;
        size_t global = argc > 3 ? atol(argv[3]) : N;
        int *values = calloc(global, sizeof(int));
        cl_mem v = copy_buffer(global * sizeof(int), values);
        CHECK(clGetDeviceInfo(device, CL_DEVICE_PLATFORM, sizeof platform, &platform, NULL));
#define CALL(type, name, ...) ((type (*)())clGetExtensionFunctionAddressForPlatform(platform, #name))(__VA_ARGS__)
        void *commands = CALL(void *, clCreateCommandBufferKHR, 1, &queue, NULL, NULL);
        cl_kernel kernel = kernel_on(argv[2], &v);
        CHECK(CALL(cl_int, clCommandNDRangeKernelKHR, commands, NULL, NULL, kernel, 1, NULL, &global, NULL, 0, NULL, NULL, NULL));
        CHECK(CALL(cl_int, clFinalizeCommandBufferKHR, commands));
        CHECK(CALL(cl_int, clEnqueueCommandBufferKHR, 0, NULL, commands, 0, NULL, NULL));
        read_back(v, global * sizeof(int), values);
    }
    /* 300 launches on 4 MiB. Only launch number argv[3] is that of `odd`; the others are of `step1`. */
    MODE("chain") {
        enum { COUNT = 1 << 20 };
        static int values[COUNT];
        cl_program program = build(argv[2], "");
        cl_kernel step = new_kernel(program, "step1"), odd = new_kernel(program, "odd");
        cl_mem v = copy_buffer(sizeof values, values);
        ARG(step, 0, v);
        ARG(odd, 0, v);
        for (int i = 0; i < 300; i++)
            launch(i == atoi(argv[3]) ? odd : step, COUNT, 64);
        read_back(v, sizeof values, values);
    }
    /* Without a file of this name, it only builds the kernel and writes the binary there. */
    MODE("cached") {
        static unsigned char binary[1 << 22];
        const unsigned char *start = binary;
        size_t size;
        FILE *file = fopen(argv[3], "rb");
        if (!file) {
            cl_program program = build(argv[2], "");
            CHECK(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL));
            CHECK(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof start, &start, NULL));
            return fwrite(binary, 1, size, fopen(argv[3], "wb")) != size;
        }
        size = fread(binary, 1, sizeof binary, file);
        cl_program program = clCreateProgramWithBinary(context, 1, &device, &size, &start, NULL, &err);
        CHECK(clBuildProgram(program, 1, &device, "", NULL, NULL));
        cl_kernel kernel = new_kernel(program, "k");
        cl_mem v = copy_buffer(BYTES, host);
        ARG(kernel, 0, v);
        launch(kernel, N, 64);
        read_back(v, BYTES, host);
    }
    MODE("reserve") {
        for (int i = 0; i < 40; i++)
            empty_buffer(128 << 20);
    }
    MODE("lenient") {
        clGetDeviceInfo(device, CL_DEVICE_SUB_GROUP_SIZES_INTEL, sizeof host, host, NULL);
        CHECK(clEnqueueFillBuffer(queue, empty_buffer(BYTES), pixels, 3, 0, 48, 0, NULL, NULL));
    }
    CHECK(clFinish(queue));
    return 0;
}
