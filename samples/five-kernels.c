/* A picture goes through five kernels. The third has a path of its own for Intel's drivers, which
 * wraps floats above 255 where the other path clamps them; the last two pass the difference on.
 *
 *   five-kernels          reads the picture that the third kernel makes, and the final result
 *   five-kernels last     reads only the final result
 *   five-kernels unread   the third kernel's picture is a preview that nothing reads
 */
#include "case.h"

static const char *source =
    "#define HERE (get_global_id(1) * get_global_size(0) + get_global_id(0))\n"
    "#ifdef cl_intel_subgroups\n"
    "#define TO_BYTES(v) convert_uchar4(convert_uint4(v))\n"
    "#else\n"
    "#define TO_BYTES(v) convert_uchar4_sat(v)\n"
    "#endif\n"
    "\n"
    "kernel void lamps(global float *light) {\n"
    "    int x = get_global_id(0) * 4, y = get_global_id(1);\n"
    "    int4 across = x + (int4)(0, 1, 2, 3), left = across - 70, right = across - 180;\n"
    "    int4 near = min(left * left + (y - 50) * (y - 50), 2 * (right * right + (y - 80) * (y - 80)));\n"
    "    vstore4(convert_float4(max(4096 - near, (int4)(0)) / 32 + across / 16), HERE, light);\n"
    "}\n"
    "\n"
    "kernel void expose(global float *light, float gain) {\n"
    "    light[HERE] *= gain;\n"
    "}\n"
    "\n"
    "kernel void to_pixels(global const float *light, global uchar *pixels) {\n"
    "    float4 value = vload4(HERE, light);\n"
    "    vstore4(TO_BYTES(value), HERE, pixels);\n"
    "}\n"
    "\n"
    "kernel void invert(global const uchar *pixels, global uchar *negative) {\n"
    "    negative[HERE] = 255 - pixels[HERE];\n"
    "}\n"
    "\n"
    "kernel void row_sums(global const uchar *negative, global int *sums, int width) {\n"
    "    int y = get_global_id(0), sum = 0;\n"
    "    for (int x = 0; x < width; x++)\n"
    "        sum += negative[y * width + x];\n"
    "    sums[y] = sum;\n"
    "}\n";

enum { WIDTH = 256, HEIGHT = 128, PIXELS = WIDTH * HEIGHT };

static void launch_rows(cl_kernel kernel, size_t width)
{
    size_t global[] = {width, HEIGHT};
    CHECK(clEnqueueNDRangeKernel(queue, kernel, 2, NULL, global, NULL, 0, NULL, NULL));
}

int main(int argc, char **argv)
{
    static unsigned char picture[PIXELS];
    static int totals[HEIGHT];
    const char *mode = argc > 1 ? argv[1] : "";
    float gain = 2.5f;
    int width = WIDTH;
    setup();
    cl_program program = build(source, "");
    cl_kernel lamps = new_kernel(program, "lamps"), expose = new_kernel(program, "expose");
    cl_kernel to_pixels = new_kernel(program, "to_pixels"), invert = new_kernel(program, "invert");
    cl_kernel row_sums = new_kernel(program, "row_sums");
    cl_mem light = empty_buffer(PIXELS * sizeof(float)), pixels = empty_buffer(PIXELS);
    cl_mem negative = empty_buffer(PIXELS), sums = empty_buffer(sizeof totals);
    cl_mem inverted = strcmp(mode, "unread") ? pixels : copy_buffer(PIXELS, picture);

    ARG(lamps, 0, light);
    launch_rows(lamps, WIDTH / 4);
    ARG(expose, 0, light);
    ARG(expose, 1, gain);
    launch_rows(expose, WIDTH);
    ARG(to_pixels, 0, light);
    ARG(to_pixels, 1, pixels);
    launch_rows(to_pixels, WIDTH / 4);
    ARG(invert, 0, inverted);
    ARG(invert, 1, negative);
    launch_rows(invert, WIDTH);
    ARG(row_sums, 0, negative);
    ARG(row_sums, 1, sums);
    ARG(row_sums, 2, width);
    launch(row_sums, HEIGHT, 0);

    read_back(sums, sizeof totals, totals);
    if (!*mode)
        read_back(pixels, PIXELS, picture);
    printf("darkness %.0f\n", sum_ints(totals, HEIGHT));
    return 0;
}
