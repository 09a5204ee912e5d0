/* simulation STEPS COUNT BAD_STEP: a heat bar whose every step smooths and rescales it, with a reduction now and then.
 * At BAD_STEP a divisor becomes zero in one work-item, which makes a NaN that later steps overwrite. */
#include "case.h"

static const char *source =
    "typedef struct { int steps; float peak; } Probe;\n"
    "float ratio(float a, float b) {\n"
    "    return a / b;\n"
    "}\n"
    "kernel void smooth(global const float *in, global float *out, int step, int bad_step) {\n"
    "    local float tile[64];\n"
    "    int i = get_global_id(0), l = get_local_id(0);\n"
    "    float unused = sqrt(-1.0f - i);\n"
    "    float weight = step == bad_step && i == 70 ? 0.0f : 2.0f;\n"
    "    tile[l] = ratio(in[i] * weight, weight);\n"
    "    barrier(CLK_LOCAL_MEM_FENCE);\n"
    "    float mixed = 0.5f * (tile[l] + tile[l ^ 3]);\n"
    "    out[i] = mixed;\n"
    "}\n"
    "kernel void settle(global const uchar *bytes, global float *bar) {\n"
    "    float value = ((global const float *)bytes)[get_global_id(0)];\n"
    "    bar[get_global_id(0)] = isnan(value) ? 0 : value + 1;\n"
    "}\n"
    "kernel void measure(global const float *bar, global Probe *probe) {\n"
    "    probe->steps++;\n"
    "    probe->peak = fmax(probe->peak, bar[1]);\n"
    "}\n";

int main(int argc, char **argv)
{
    if (argc != 4)
        return 2;
    int steps = atoi(argv[1]), count = atoi(argv[2]), bad_step = atoi(argv[3]);
    float *values = calloc(count, sizeof(float));
    struct { cl_int steps; float peak; } seen = {0, 0};
    if (!values)
        return 1;
    for (int i = 0; i < count; i++)
        values[i] = i % 256;
    setup();
    cl_program program = build(source, "");
    cl_kernel smooth = new_kernel(program, "smooth"), settle = new_kernel(program, "settle");
    cl_kernel measure = new_kernel(program, "measure");
    cl_mem bar = copy_buffer(count * sizeof(float), values), smoothed = empty_buffer(count * sizeof(float));
    cl_mem probe = copy_buffer(sizeof seen, &seen);
    ARG(smooth, 0, bar);
    ARG(smooth, 1, smoothed);
    ARG(smooth, 3, bad_step);
    ARG(settle, 0, smoothed);
    ARG(settle, 1, bar);
    ARG(measure, 0, bar);
    ARG(measure, 1, probe);
    for (int step = 0; step < steps; step++) {
        ARG(smooth, 2, step);
        launch(smooth, count, 64);
        launch(settle, count, 64);
        if (step % 10 == 9) {
            launch(measure, 1, 1);
            read_back(probe, sizeof seen, &seen);
        }
    }
    read_back(bar, count * sizeof(float), values);
    return 0;
}
