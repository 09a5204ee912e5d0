/* A long run with one bad launch in the middle, for `cltrace reduce` and `cltrace report`.
 *
 *   long_run FAULT [CALLS [MEGABYTES]]
 *
 * Each round uploads a block of noise and mixes it into a state, so every launch depends on all
 * before it. FAULT is one of:
 *   constant  a 320 KiB constant argument, which Oclgrind refuses
 *   wrong     a correct reduction that PoCL 3.1 compiles wrongly
 *   crash     misaligned float4 loads, which crash PoCL
 *   none */
#include "case.h"

static const char *source =
    "uint stirred(uint x) { return x * 33 + 1; }\n"
    "kernel void mix_in(global uint *state, global const uint *block, uint at) {\n"
    "    size_t i = get_global_id(0);\n"
    "    state[at + i] = stirred(state[at + i]) + block[i];\n"
    "}\n"
    "kernel void look_up(global const uint *state, global uint *out, constant uint *table) {\n"
    "    size_t i = get_global_id(0);\n"
    "    out[i] = table[state[i] % 1024 * 80];\n"
    "}\n"
    "kernel void group_sums(global const uint *state, global uint *out, uint each) {\n"
    "    local uint part[64];\n"
    "    uint mine = 0;\n"
    "    for (uint k = get_local_id(0); k < each; k += get_local_size(0))\n"
    "        mine += state[get_group_id(0) * each + k];\n"
    "    part[get_local_id(0)] = mine;\n"
    "    barrier(CLK_LOCAL_MEM_FENCE);\n"
    "    for (uint gap = 1; gap < get_local_size(0); gap *= 2) {\n"
    "        if (get_local_id(0) + gap < get_local_size(0) && get_local_id(0) % (gap * 2) == 0)\n"
    "            part[get_local_id(0)] += part[get_local_id(0) + gap];\n"
    "        barrier(CLK_LOCAL_MEM_FENCE);\n"
    "    }\n"
    "    if (get_local_id(0) == 0)\n"
    "        out[get_group_id(0)] = part[0];\n"
    "}\n"
    "kernel void pack_rows(global const float *state, global float4 *out, uint stride) {\n"
    "    global const float4 *row = (global const float4 *)(state + get_global_id(0) * stride);\n"
    "    for (int k = 0; k < 8; k++)\n"
    "        out[get_global_id(0) * 8 + k] = row[k];\n"
    "}\n";

enum { CALLS_A_ROUND = 6, BLOCKS = 16, TABLE = 1024 * 80 };

static void make_noise(cl_uint *words, size_t count)
{
    static cl_ulong seed = 1;
    for (size_t i = 0; i < count; i++) {
        seed = seed * 6364136223846793005u + 1442695040888963407u;
        words[i] = seed >> 32;
    }
}

static void bad_launch(const char *fault, cl_program program, cl_mem state, cl_mem out, size_t words)
{
    static cl_uint entries[TABLE];
    cl_uint each = 256, stride = 33;
    int is_constant = !strcmp(fault, "constant"), is_wrong = !strcmp(fault, "wrong");
    cl_kernel kernel = new_kernel(program, is_constant ? "look_up" : is_wrong ? "group_sums" : "pack_rows");
    ARG(kernel, 0, state);
    ARG(kernel, 1, out);
    if (is_constant) {
        make_noise(entries, TABLE);
        cl_mem table = new_buffer(CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR, sizeof entries, entries);
        ARG(kernel, 2, table);
        launch(kernel, words, 64);
    } else if (is_wrong) {
        ARG(kernel, 2, each);
        launch(kernel, words / each * 64, 64);
    } else {
        ARG(kernel, 2, stride);
        launch(kernel, words / 64, 16);
    }
}

int main(int argc, char **argv)
{
    const char *fault = argc > 1 ? argv[1] : "none";
    size_t rounds = (argc > 2 ? atol(argv[2]) : 600) / CALLS_A_ROUND + 1;
    size_t block_words = (size_t)((argc > 3 ? atof(argv[3]) : 0.4) * 1e6 / rounds / 1024 + 1) * 256;
    size_t words = block_words * BLOCKS, bytes = words * sizeof(cl_uint);
    cl_uint *host = calloc(1, bytes), sum = 0;
    setup();
    cl_program program = build(source, "");
    cl_kernel mix_in = new_kernel(program, "mix_in");
    cl_mem state = copy_buffer(bytes, host), out = copy_buffer(bytes, host), block = empty_buffer(bytes / BLOCKS);
    for (size_t round = 0; round < rounds; round++) {
        cl_uint at = round % BLOCKS * block_words;
        cl_mem input = block;
        make_noise(host, block_words);
        CHECK(clEnqueueWriteBuffer(queue, block, CL_TRUE, 0, bytes / BLOCKS, host, 0, NULL, NULL));
        if (round == rounds * 2 / 3 && strcmp(fault, "none")) {
            bad_launch(fault, program, state, out, words);
            input = out;
        }
        ARG(mix_in, 0, state);
        ARG(mix_in, 1, input);
        ARG(mix_in, 2, at);
        launch(mix_in, block_words, 64);
        CHECK(clFlush(queue));
    }
    read_back(state, bytes, host);
    for (size_t i = 0; i < words; i++)
        sum += host[i];
    printf("checksum %u\n", sum);
    return 0;
}
