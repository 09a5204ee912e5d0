/* Programs that work on one device and ask too much of another. */
#include "modes.h"

static void image(cl_channel_order order, size_t width)
{
    cl_image_format format = {order, CL_FLOAT};
    cl_image_desc desc = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = width, .image_height = 1};
    clCreateImage(context, CL_MEM_READ_ONLY, &format, &desc, NULL, &err);
    check(err, "clCreateImage");
}

int main(int argc, char **argv)
{
    cl_mem v = NULL;
    setup();
    MODE("constant-count") {
        cl_kernel k = kernel_on("#define C(n) constant int *c##n\n"
                                "kernel void k(global int *v, C(1), C(2), C(3), C(4), C(5), C(6), C(7), C(8), C(9)) {}", &v);
        for (int i = 1; i <= 9; i++)
            ARG(k, i, v);
        launch(k, N, 0);
    }
    MODE("local-memory") {
        cl_kernel k = kernel_on("kernel void k(global int *v, local int *more) {\n"
                                "    local int tile[6 * 1024];\n"
                                "    tile[v[0]] = more[0] = 1;\n"
                                "    v[1] = tile[v[2]];\n"
                                "}", &v);
        CHECK(clSetKernelArg(k, 1, 16384, NULL));
        launch(k, 1, 1);
    }
    MODE("argument-bytes") {
        int table[400] = {0};
        cl_kernel k = kernel_on("typedef struct { int at[400]; } Table;\n"
                                "kernel void k(global int *v, Table t) { v[0] = t.at[1]; }", &v);
        ARG(k, 1, table);
        launch(k, 1, 1);
    }
    MODE("alignment") {
        cl_buffer_region region = {128, 128};
        clCreateSubBuffer(empty_buffer(BYTES), 0, CL_BUFFER_CREATE_TYPE_REGION, &region, &err);
        check(err, "clCreateSubBuffer");
    }
    MODE("image-size") image(CL_RGBA, 9000);
    MODE("doubles") build("kernel void k(global double *v) {}", "");
    MODE("halves") build("#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n"
                         "kernel void k(global float *v) { half h = v[0]; v[1] = h * h; }", "");
    MODE("language") build(ADD, "-cl-std=CL3.0");
    MODE("sub-group-option") build(ADD, "-cl-no-subgroup-ifp");
    MODE("empty-local") {
        cl_kernel kernel = new_kernel(build("kernel void k(local int *unused) {}", ""), "k");
        CHECK(clSetKernelArg(kernel, 0, 0, NULL));
    }
    MODE("out-of-order") new_queue(CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE);
    MODE("svm") clSVMFree(context, clSVMAlloc(context, CL_MEM_READ_WRITE, BYTES, 0));
    CHECK(clFinish(queue));
    return 0;
}
