/* Memory that the host changes with no call: mappings, and the storage of CL_MEM_USE_HOST_PTR. */
#include "hazard.h"
#include <sys/mman.h>

static int *map(cl_mem buffer, cl_map_flags flags)
{
    return MADE(clEnqueueMapBuffer(queue, buffer, CL_TRUE, flags, 0, BYTES, 0, NULL, NULL, &err));
}

static void unmap(cl_mem memory, void *view)
{
    CHECK(clEnqueueUnmapMemObject(queue, memory, view, 0, NULL, NULL));
}

static void stores(void)
{
    cl_mem buffer = empty_buffer(BYTES);
    int *view = map(buffer, CL_MAP_WRITE_INVALIDATE_REGION);
    EACH(i) view[i] = i;
    unmap(buffer, view);
    step(buffer);
    cl_event mapped;
    view = MADE(clEnqueueMapBuffer(queue, buffer, CL_FALSE, CL_MAP_READ | CL_MAP_WRITE, 512, 1024, 0, NULL, &mapped, &err));
    CHECK(clWaitForEvents(1, &mapped));
    EXPECT(view[0] == 3 * 128 + 1);
    view[5] = 1000;
    unmap(buffer, view);
    step(buffer);
    view = map(buffer, CL_MAP_READ);
    EXPECT(view[133] == 3001 && view[1] == 13);
    unmap(buffer, view);
}

/* Each round stores what the driver's recycled memory may hold already. */
static void stores_that_change_nothing(void)
{
    for (int round = 0; round < 4; round++) {
        cl_mem buffer = empty_buffer(BYTES), result = empty_buffer(BYTES);
        int *view = map(buffer, CL_MAP_WRITE);
        EACH(i) view[i] = i;
        unmap(buffer, view);
        CHECK(clEnqueueCopyBuffer(queue, buffer, result, 0, 0, BYTES, 0, NULL, NULL));
        step(result);
        expect_stepped(result, 0);
        CHECK(clReleaseMemObject(buffer));
    }
}

/* The kernel's result differs by driver, and a write map of one word must not carry it over. */
static void results_stay_the_drivers_own(void)
{
    int out[N];
    cl_kernel kernel = new_kernel(build("kernel void version(global int *v) { v[get_global_id(0)] = __OPENCL_VERSION__; }", ""), "version");
    cl_mem buffer = empty_buffer(BYTES);
    ARG(kernel, 0, buffer);
    launch(kernel, N, 0);
    int *view = map(buffer, CL_MAP_WRITE);
    view[0] = view[1] = -1;
    unmap(buffer, view);
    read_back(buffer, BYTES, out);
}

static void nested(void)
{
    cl_mem buffer = copy_buffer(BYTES, ramp(0));
    step(buffer);
    int *outer = map(buffer, CL_MAP_READ), *inner = map(buffer, CL_MAP_READ);
    unmap(buffer, inner);
    EXPECT(outer[2] == 7);
    unmap(buffer, outer);
    expect_stepped(buffer, 0);
}

/* A buffer stays mapped, and its pointer is the host side of transfers. */
static void pinned_staging(void)
{
    cl_mem pinned = new_buffer(CL_MEM_ALLOC_HOST_PTR, BYTES, NULL), buffer = empty_buffer(BYTES);
    int *view = map(pinned, CL_MAP_READ | CL_MAP_WRITE);
    EACH(i) view[i] = 4 + i;
    CHECK(clEnqueueWriteBuffer(queue, buffer, CL_FALSE, 0, BYTES, view, 0, NULL, NULL));
    step(buffer);
    CHECK(clEnqueueReadBuffer(queue, buffer, CL_FALSE, 0, BYTES, view, 0, NULL, NULL));
    unmap(pinned, view);
    expect_stepped(pinned, 4);
}

static void CL_CALLBACK free_storage(cl_mem buffer, void *storage)
{
    (void)buffer;
    free(storage);
}

static void host_pointer(void)
{
    char *storage = malloc(BYTES + 4096);
    int *values = (int *)(storage + 4096 - (size_t)storage % 4096);
    EACH(i) values[i] = i;
    cl_mem buffer = new_buffer(CL_MEM_USE_HOST_PTR, BYTES, values);
    CHECK(clSetMemObjectDestructorCallback(buffer, free_storage, storage));
    step(buffer);
    int *view = map(buffer, CL_MAP_READ | CL_MAP_WRITE);
    EXPECT(view == values && view[3] == 10);
    EACH(i) view[i] = 20 + i;
    unmap(buffer, view);
    step(buffer);
    expect_stepped(buffer, 20);
    step(buffer);
    CHECK(clReleaseMemObject(buffer));
    CHECK(clFinish(queue));
}

/* Against the specification, but it works where the device's memory is the host's. */
static void host_pointer_without_map(void)
{
    int *values = ramp(0);
    cl_mem buffer = new_buffer(CL_MEM_USE_HOST_PTR, BYTES, values);
    step(buffer);
    CHECK(clFinish(queue));
    EACH(i) values[i] = 70 + i;
    step(buffer);
    expect_stepped(buffer, 70);
}

/* 13 pixels a row, which drivers pad differently. */
static void images(void)
{
    enum { W = 13, H = 5, PITCH = 16 };
    static cl_uchar pixels[H][PITCH][4], out[H][PITCH][4];
    for (size_t i = 0; i < sizeof pixels; i++)
        ((cl_uchar *)pixels)[i] = i;
    cl_image_format format = {CL_RGBA, CL_UNSIGNED_INT8};
    cl_image_desc desc = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = W, .image_height = H, .image_row_pitch = sizeof *pixels};
    cl_mem from = MADE(clCreateImage(context, CL_MEM_COPY_HOST_PTR, &format, &desc, pixels, &err));
    cl_mem to = MADE(clCreateImage2D(context, CL_MEM_READ_WRITE, &format, W, H, 0, NULL, &err));
    cl_sampler sampler = MADE(clCreateSampler(context, CL_FALSE, CL_ADDRESS_CLAMP_TO_EDGE, CL_FILTER_NEAREST, &err));
    size_t zero[3] = {0}, all[3] = {W, H, 1}, corner[3] = {1, 1, 0}, patch[3] = {2, 2, 1}, pitch;
    cl_uint nine[4] = {9, 9, 9, 9};
    CHECK(clEnqueueFillImage(queue, from, nine, corner, patch, 0, NULL, NULL));
    CHECK(clEnqueueWriteImage(queue, from, CL_TRUE, zero, (size_t[]){1, 2, 1}, sizeof *pixels, 0, pixels[2], 0, NULL, NULL));
    cl_uchar *view = MADE(clEnqueueMapImage(queue, from, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, zero, all, &pitch, NULL, 0, NULL, NULL, &err));
    view[4 * pitch + 48] = 100;
    unmap(from, view);

    cl_kernel kernel = new_kernel(build("kernel void half_of(read_only image2d_t from, sampler_t s, write_only image2d_t to) {\n"
                                        "    int2 at = (int2)(get_global_id(0), get_global_id(1));\n"
                                        "    write_imageui(to, at, read_imageui(from, s, at) / 2);\n}", ""), "half_of");
    ARG(kernel, 0, from);
    ARG(kernel, 1, sampler);
    ARG(kernel, 2, to);
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 2, NULL, all, NULL, 0, NULL, NULL));
    CHECK(clEnqueueReadImage(queue, to, CL_TRUE, zero, all, sizeof *out, 0, out, 0, NULL, NULL));
    EXPECT(out[4][12][0] == 50 && out[2][2][1] == 4 && out[0][0][0] == 64);
}

static void layered_images(void)
{
    static float texels[3][4][8], out[3][4][8];
    for (int i = 0; i < 96; i++)
        ((float *)texels)[i] = i;
    cl_image_format format = {CL_RGBA, CL_FLOAT};
    cl_image_desc rows = {.image_type = CL_MEM_OBJECT_IMAGE1D_ARRAY, .image_width = 2, .image_array_size = 3};
    cl_image_desc block = {.image_type = CL_MEM_OBJECT_IMAGE3D, .image_width = 2, .image_height = 4, .image_depth = 3};
    cl_mem array = MADE(clCreateImage(context, CL_MEM_COPY_HOST_PTR, &format, &rows, texels, &err));
    cl_mem volume = MADE(clCreateImage(context, CL_MEM_COPY_HOST_PTR, &format, &block, texels, &err));
    cl_mem buffer = empty_buffer(sizeof out);
    size_t zero[3] = {0};
    CHECK(clEnqueueReadImage(queue, array, CL_TRUE, zero, (size_t[]){2, 3, 1}, 0, 0, out, 0, NULL, NULL));
    EXPECT(out[0][2][7] == 23);
    CHECK(clEnqueueCopyImageToBuffer(queue, volume, buffer, zero, (size_t[]){2, 4, 3}, 0, 0, NULL, NULL));
    read_back(buffer, sizeof out, out);
    EXPECT(out[2][3][7] == 95);
}

/* The host may not read the middle buffer, but a snapshot must. */
static void no_host_access(void)
{
    cl_mem hidden = new_buffer(CL_MEM_HOST_NO_ACCESS | CL_MEM_COPY_HOST_PTR, BYTES, ramp(0)), open = empty_buffer(BYTES);
    step(hidden);
    CHECK(clEnqueueCopyBuffer(queue, hidden, open, 0, 0, BYTES, 0, NULL, NULL));
    expect_stepped(open, 0);
}

/* A packed pixel is not channels times size, and the colour of a depth image is one float. */
static void odd_formats(void)
{
    size_t zero[3] = {0}, all[3] = {8, 4, 1};
    cl_image_desc desc = {.image_type = CL_MEM_OBJECT_IMAGE2D, .image_width = 8, .image_height = 4};
    char *pages = mmap(NULL, 2 * 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *end = pages + 4096;
    mprotect(end, 4096, PROT_NONE);
    memset(pages, 0x3c, 4096);
    float out[32];
    int made = 0;
    cl_mem packed = clCreateImage(context, CL_MEM_COPY_HOST_PTR, &(cl_image_format){CL_RGB, CL_UNORM_SHORT_565}, &desc, end - 64, NULL);
    if (packed && ++made)
        CHECK(clEnqueueReadImage(queue, packed, CL_TRUE, zero, all, 0, 0, end - 64, 0, NULL, NULL));
    cl_mem depth = clCreateImage(context, CL_MEM_COPY_HOST_PTR, &(cl_image_format){CL_DEPTH, CL_FLOAT}, &desc, end - 128, NULL);
    if (depth && ++made) {
        CHECK(clEnqueueFillImage(queue, depth, (float[]){0.5f, 9, 9, 9}, zero, (size_t[]){2, 2, 1}, 0, NULL, NULL));
        CHECK(clEnqueueReadImage(queue, depth, CL_TRUE, zero, all, 0, 0, out, 0, NULL, NULL));
    }
    EXPECT(made);
}

/* An image that is made from a buffer has the buffer's memory. */
static void image_of_buffer(void)
{
    int out[N];
    cl_mem buffer = copy_buffer(BYTES, ramp(0));
    cl_image_desc desc = {.image_type = CL_MEM_OBJECT_IMAGE1D_BUFFER, .image_width = N / 4, .buffer = buffer};
    cl_mem image = MADE(clCreateImage(context, CL_MEM_READ_WRITE, &(cl_image_format){CL_RGBA, CL_SIGNED_INT32}, &desc, NULL, &err));
    step(buffer);
    CHECK(clEnqueueReadImage(queue, image, CL_TRUE, (size_t[3]){0}, (size_t[]){N / 4, 1, 1}, 0, 0, out, 0, NULL, NULL));
    EXPECT(out[7] == 22);
}

/* Past 4 MiB, changes are found by the hashes of pages. */
static void large_mapping(void)
{
    enum { SIZE = 20 << 20 };
    int zero = 0, out;
    cl_mem buffer = empty_buffer(SIZE);
    CHECK(clEnqueueFillBuffer(queue, buffer, &zero, sizeof zero, 0, SIZE, 0, NULL, NULL));
    step(buffer);
    int *view = MADE(clEnqueueMapBuffer(queue, buffer, CL_TRUE, CL_MAP_WRITE, 0, SIZE, 0, NULL, NULL, &err));
    view[3000000] = 7;
    unmap(buffer, view);
    CHECK(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 3000000 * sizeof out, sizeof out, &out, 0, NULL, NULL));
    EXPECT(out == 7);
}

SCENES(SCENE(stores), SCENE(stores_that_change_nothing), SCENE(results_stay_the_drivers_own), SCENE(nested),
       SCENE(pinned_staging), SCENE(host_pointer), SCENE(host_pointer_without_map), SCENE(images),
       SCENE(layered_images), SCENE(no_host_access), SCENE(odd_formats), SCENE(image_of_buffer), SCENE(large_mapping))
