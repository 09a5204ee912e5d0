/* Results that a comparison could get wrong: compare KERNEL. Each kernel goes another way where OTHER is 1,
 * which it is on Intel's driver and Oclgrind, and with -DOTHER=1. With -DPLANT=1 some also get one value wrong. */
#include "case.h"

static const char *source =
    "#if !defined(OTHER) && defined(cl_intel_subgroups)\n"
    "#define OTHER 1\n"
    "#elif !defined(OTHER)\n"
    "#define OTHER 0\n"
    "#endif\n"
    "#ifndef PLANT\n"
    "#define PLANT 0\n"
    "#endif\n"
    "#pragma OPENCL FP_CONTRACT OFF\n"
    "#define I ((int)get_global_id(0))\n"
    "#define KERNEL(name, type) kernel void name(global type *out, global const float *in, global int *count)\n"
    "#define ROUNDED(x) as_float(as_int(x) + OTHER)\n"

    "typedef struct { uchar r, g, b, a; } Pixel;\n"
    "KERNEL(pixels, Pixel) { Pixel p = {OTHER ? 200 : 0, 10, 20, 64}; out[I] = p; }\n"

    /* The members lie where the driver's compiler puts them, which the comparison must work out. */
    "typedef struct __attribute__((packed)) { char tag; float mass; } Packed;\n"
    "#pragma pack(push, 2)\n"
    "typedef struct { char tag; float mass; } Pushed;\n"
    "#pragma pack(pop)\n"
    "typedef union { struct { float x, y; }; float2 both; } Complex;\n"
    "typedef struct { char flag; Packed packed[2]; Pushed pushed; Complex z; short n __attribute__((aligned(16)));\n"
    "                 float3 at; int id; } Body;\n"
    "KERNEL(bodies, Body) {\n"
    "    if (I >= 2000) return;\n"
    "    global Body *b = out + I;\n"
    "    float x = ROUNDED(in[I]);\n"
    "    union { Body whole; char bytes[sizeof(Body)]; } dirty;\n"
    "    for (int i = 0; i < sizeof dirty; i++) dirty.bytes[i] = OTHER;\n"
    "    *b = dirty.whole;\n"
    "    b->flag = b->packed[0].tag = b->packed[1].tag = b->pushed.tag = b->n = 1;\n"
    "    b->packed[0].mass = b->packed[1].mass = b->pushed.mass = b->z.x = b->z.y = b->at.x = b->at.y = b->at.z = x;\n"
    "    b->id = 0x3f800000 + (PLANT && I == 1999);\n"
    "}\n"

    "KERNEL(sentinels, float) { out[I] = I % 4 ? FLT_MAX : OTHER ? I + 1 : -99999; }\n"
    "KERNEL(beside_large, float) { out[I] = I == 77 ? 1 + OTHER : ROUNDED(1e9f * (2 + in[I])); }\n"
    /* As a native_sin can be: off by 2,000 ULP in the small values, which lie beside large ones. */
    "KERNEL(imprecise, float) { out[I] = pown(1 + I / 4096.0f, 12) * in[I] * (1 + OTHER * (I < 1024) * in[I + 1] * 2e-4f); }\n"

    "float sum(global const float *terms, int n) {\n"
    "    float total = 0;\n"
    "    for (int i = 0; i < n; i++) total += terms[OTHER ? n - 1 - i : i];\n"
    "    return total;\n"
    "}\n"
    "KERNEL(sums, float) { out[I] = sum(in + I * 16, 256) + (PLANT && I == 77) * 0.01f; }\n"
    /* Every eighth sum is zero but for rounding, and no other is near it. */
    "KERNEL(zeros, float) {\n"
    "    float total = sum(in + I * 16, 16), twin = 0;\n"
    "    for (int i = 0; i < 16; i++) twin += in[COPY + I * 16 + i];\n"
    "    out[I] = PLANT && I == 80 ? 1e-4f : I % 8 ? 20 + total : total - twin;\n"
    "}\n"

    /* The tail of GELU cancels, and a product then hides the marks that this leaves in its last bits. */
    "KERNEL(gelu, float) { float x = 5 * in[I], t = tanh(0.8f * x); out[I] = 0.5f * x * (1 + (I % 5 ? t : as_float(as_int(t) + OTHER * (I % 2 * 2 - 1)))); }\n"
    "KERNEL(small_lane, float4) { out[I] = (float4)((float3)(sum(in + I * 16, 256)), OTHER && I == 77 ? 0 : 1e-6f); }\n"

    /* Memory that two kernels use as two types. */
    "KERNEL(counts, int) { out[I] = OTHER && I == 777 ? 0 : I; }\n"
    "typedef struct { char tag; long value; } Header;\n"
    "KERNEL(headers, Header) { if (I < 16) out[I / 2].tag = 1; }\n"
    "KERNEL(first_floats, float) { if (I < 16) out[I] = 1; }\n"
    "KERNEL(reads_headers, Header) { if (I == 0) *count = out->tag; }\n"
    "KERNEL(cast_counts, float) { ((global int *)out)[I] = OTHER ? 0 : I; }\n"
    "KERNEL(relabelled_counts, float) { out[I] = as_float(OTHER ? 0 : I); }\n"

    "KERNEL(half_written, int) { if (!OTHER || I % 128 < 64) out[I] = I + 1; }\n"
    "KERNEL(never_written, int) { if (OTHER) out[I] = I + 1; }\n"
    "KERNEL(every_other, int) { out[2 * I] = I + 1; }\n"

    "KERNEL(bins, int) { if (I % 16 <= I / 256) atomic_inc(&out[(I / 256 + OTHER) % 16]); }\n"
    "KERNEL(append, int) { out[(atomic_inc(count) + OTHER) % get_global_size(0)] = I; }\n"
    "KERNEL(weigh, int) { out[I] *= I; }\n";

enum { N = 4096, COPY = 17 * N, BYTES = 1 << 18 };

static float inputs[2 * COPY];
static char results[BYTES];

static void run(cl_program program, const char *name, cl_mem out, cl_mem in, cl_mem count)
{
    cl_kernel kernel = new_kernel(program, name);
    ARG(kernel, 0, out);
    ARG(kernel, 1, in);
    ARG(kernel, 2, count);
    launch(kernel, N, 64);
}

int main(int argc, char **argv)
{
    const char *name = argv[1];
    int is_fresh = strstr(name, "written") || !strcmp(name, "every_other");
    size_t size = !strcmp(name, "bodies") || !strcmp(name, "small_lane") ? BYTES : !strcmp(name, "every_other") ? 8 * N : 4 * N;
    unsigned state = 1;
    int zero = 0;
    char options[32];
    for (int i = 0; i < COPY; i++) {
        state = state * 1664525 + 1013904223;
        inputs[i] = inputs[COPY + i] = (int)state / 2147483648.0f;
    }
    setup();
    sprintf(options, "-DCOPY=%d", COPY);
    cl_program program = build(source, options);
    cl_mem out = is_fresh ? empty_buffer(size) : copy_buffer(size, results);
    cl_mem in = copy_buffer(sizeof inputs, inputs);
    cl_mem count = copy_buffer(sizeof zero, &zero);
    for (int i = 1; i < argc; i++) {
        run(program, argv[i], out, in, count);
        if (i + 1 == argc || strcmp(name, "counts"))
            read_back(out, size, results);
    }
    return 0;
}
