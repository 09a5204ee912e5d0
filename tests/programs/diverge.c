/* Small runs that differ, or must not seem to, each in one way: diverge SCENE [NUMBER]. */
#include "case.h"
#include <pthread.h>

static const char *source =
    "#ifndef BIAS\n"
    "#define BIAS 0\n"
    "#endif\n"
    "typedef float real;\n"
    "typedef struct { char tag; int value; } record;\n"
    "kernel void add(global int *v, int n) { v[get_global_id(0)] += n + BIAS; }\n"
    "kernel void copy(global int *from, global int *to) { to[get_global_id(0)] = from[get_global_id(0)]; }\n"
    "kernel void scale(global real *v) { v[get_global_id(0)] *= 1.0f + BIAS * 1e-6f; }\n"
    "kernel void root(global real *v) { v[get_global_id(0)] = sqrt(v[get_global_id(0)] - BIAS); }\n"
    "kernel void tag(global record *r) { r[get_global_id(0)].tag = 1; r[get_global_id(0)].value = 7; }\n"
    "kernel void append(global int *v) { v[1 + (atomic_inc(v) + BIAS) % get_global_size(0)] = get_global_id(0); }\n"
    "kernel void say(global int *v) { printf(\"item %d\\n\", (int)get_global_id(0) + BIAS); }\n"
    "kernel void spin(volatile global int *v) { while (BIAS && v[0] >= 0) v[1] = 1; }\n"
    "kernel void paint(write_only image2d_t image) {\n"
    "    int2 at = (int2)(get_global_id(0) % 32, get_global_id(0) / 32);\n"
    "    write_imageui(image, at, (uint4)(at.x * 8, at.y * 8, BIAS && at.x >= 3 && at.y >= 5 ? 200 : 0, 255));\n"
    "}\n";

enum { N = 1024, RECORDS = 1 << 20 };

static cl_program program;
static int ints[N];
static float floats[N];

static cl_mem run(const char *name, cl_mem buffer, size_t items)
{
    cl_kernel kernel = new_kernel(program, name);
    ARG(kernel, 0, buffer);
    launch(kernel, items, 0);
    return buffer;
}

static void *add_and_read(void *number)
{
    int out[N], n = (int)(size_t)number;
    cl_kernel add = new_kernel(program, "add");
    cl_mem v = copy_buffer(sizeof ints, ints);
    ARG(add, 0, v);
    ARG(add, 1, n);
    launch(add, N, 0);
    read_back(v, sizeof out, out);
    return v;
}

/* Long enough that no window of calls holds the start of two threads. */
static void *add_often(void *number)
{
    cl_kernel add = new_kernel(program, "add");
    for (int i = 0; i < 10000; i++) {
        int n = i + 10000 * (int)(size_t)number;
        ARG(add, 1, n);
    }
    return add_and_read(number);
}

int main(int argc, char **argv)
{
    static int out[2 * RECORDS];
    const char *scene = argv[1];
    size_t number = argc > 2 ? atoi(argv[2]) : 0;
    setup();
    program = build(source, getenv("OPTIONS"));
    for (int i = 0; i < N; i++)
        floats[i] = ints[i] = i;

    if (!strcmp(scene, "add")) {
        add_and_read((void *)number);
    } else if (!strcmp(scene, "queries")) {
        for (size_t i = 0; i < number; i++) {
            CHECK(clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof out, out, NULL));
            CHECK(clRetainContext(context));
        }
        add_and_read(NULL);
    } else if (!strcmp(scene, "buffers")) {
        for (size_t i = 0; i < number; i++)
            empty_buffer(64);
        add_and_read(NULL);
    } else if (strstr(scene, "threads")) {
        for (size_t i = 0; i < 3; i++) {
            pthread_t thread;
            pthread_create(&thread, NULL, strstr(scene, "long") ? add_often : add_and_read, (void *)((i + number) % 3));
            pthread_join(thread, NULL);
        }
    } else if (!strcmp(scene, "two-faults")) {
        cl_kernel copy = new_kernel(program, "copy");
        cl_mem from = add_and_read(NULL), to = empty_buffer(sizeof ints);
        ARG(copy, 0, from);
        ARG(copy, 1, to);
        launch(copy, N, 0);
        read_back(to, sizeof ints, out);
        read_back(run("root", copy_buffer(sizeof floats, floats), N), sizeof floats, out);
        add_and_read(NULL);
    } else if (!strcmp(scene, "scale")) {
        read_back(run("scale", copy_buffer(sizeof floats, floats), N), sizeof floats, out);
    } else if (!strcmp(scene, "append")) {
        read_back(run("append", copy_buffer(sizeof ints, ints), 64), sizeof ints, out);
    } else if (!strcmp(scene, "tag")) {
        read_back(run("tag", empty_buffer(sizeof out), RECORDS), sizeof out, out);
    } else if (!strcmp(scene, "paint")) {
        cl_int err;
        cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT8};
        cl_image_desc desc = {CL_MEM_OBJECT_IMAGE2D, 32, 32};
        cl_mem image = clCreateImage(context, CL_MEM_WRITE_ONLY, &format, &desc, NULL, &err);
        size_t origin[3] = {0}, region[] = {32, 32, 1};
        check(err, "clCreateImage");
        CHECK(clEnqueueReadImage(queue, run("paint", image, N), CL_FALSE, origin, region, 0, 0, out, 0, NULL, NULL));
    } else {
        run(scene, copy_buffer(sizeof ints, ints), 2);
    }
    CHECK(clFinish(queue));
    return 0;
}
