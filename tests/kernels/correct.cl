/* For tests/programs/all_kernels.c. These kernels are correct, though they come close to faults, or use the
 * corners of the language. */
#define I ((int)get_global_id(0))
#define L ((int)get_local_id(0))
#define BUFFERS global const int *in, global int *out
#define SWAP(a, b) ({ __typeof__(a) kept = a; a = b; b = kept; })

#if defined(cl_khr_fp64) && __OPENCL_VERSION__ >= 120 && !defined(NOT_A_MACRO)
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
typedef double Real;
#else
typedef float Real;
#endif

typedef struct { char tag; int value; } Padded;
typedef struct __attribute__((packed)) { char tag; int value; } Packed;
typedef struct { int *target; global const int *source; } Pointers;
typedef union { uint word; float real; uchar bytes[4]; } Bits;
typedef enum { NONE, SOME = 2 } Amount;

kernel void base_outside_its_buffer(BUFFERS) {
    global const int *shifted = in - 1000;
    global int *end = out + 256;
    end[-1 - I] = shifted[I + 1000];
}
kernel void copies_of_unset_values(BUFFERS, global int *fresh, local int *scratch) {
    int unset;
    int4 partly;
    int copy = unset + 1;
    partly.lo = (int2)(I, 2);
    partly = partly * 2 + 1;
    scratch[L] = fresh[I];
    barrier(CLK_LOCAL_MEM_FENCE);
    fresh[I] = scratch[63 - L];
    out[I] = I < 0 && copy > 0 ? copy : partly.x + partly.y + (copy > 0 && I < 0);
}
kernel void open_results_that_are_dropped(BUFFERS) {
    int quotient = 1000 / in[I];
    uchar small = I * 2.0f;
    out[I] = (I > 0 ? quotient : 0) + (I < 128 ? small : 0);
}
kernel void written_then_read(global int *fresh, global int *out) {
    fresh[I] = I;
    barrier(CLK_GLOBAL_MEM_FENCE);
    out[I] = fresh[I ^ 1] + 1;
}
kernel void one_value_from_all(BUFFERS, local int *scratch) {
    scratch[0] = 7;
    out[0] = 1;
    barrier(CLK_LOCAL_MEM_FENCE);
    if (I > 0)
        out[I] = scratch[0];
}
kernel void neighbouring_bytes(global uchar *out) {
    local uchar bytes[64] __attribute__((aligned(4)));
    bytes[L] = L;
    barrier(CLK_LOCAL_MEM_FENCE);
    out[I] = ((local uint *)bytes)[L / 4] >> 8;
    vstore3((uchar3)(1, 2, 3), I, out + 256);
}
kernel void tree_sum(BUFFERS, local int *scratch) {
    if (get_group_id(0) == 3)
        return;
    scratch[L] = in[I];
    for (int step = 32; step > 0; step /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (L >= step)
            continue;
        scratch[L] += scratch[L + step];
    }
    if (L > 0)
        return;
    out[get_group_id(0)] = scratch[0];
}
kernel void atomics(BUFFERS) {
    local int count;
    if (L == 0)
        count = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    out[8 + get_group_id(0) * 60 + atomic_inc(&count) % 60] = 1;
    int seen, sum;
    do {
        seen = *(volatile global int *)out;
        sum = seen + I;
    } while (atomic_cmpxchg(out, seen, sum) != seen);
}
kernel void raises_after_a_look(BUFFERS) {
    if (in[I] > out[0])
        atomic_max(out, in[I]);
}
kernel void from_the_end_through_struct(BUFFERS) {
    local int first[64], second[64];
    struct { local int *ends[2]; } view = {{first + 64, second + 64}};
    first[L] = second[L] = L;
    barrier(CLK_LOCAL_MEM_FENCE);
    out[I] = view.ends[I % 2][-1 - L];
}
Padded make(int value) {
    Padded made;
    made.tag = 1;
    made.value = value;
    return made;
}
kernel void structs(BUFFERS) {
    Padded copy, both[2];
    copy = both[1] = make(I);
    Packed packed = {.value = in[I]};
    packed.value += copy.value + make(1).tag;
    Bits bits;
    bits.real = 1;
    bits.bytes[0]++;
    int target;
    Pointers pointers = {&target, in};
    *pointers.target = pointers.source[I];
    out[I] = packed.value + target + (bits.word >> 24);
}
inline global const int *pick(global const int *a, global const int *b, bool first) {
    if (!a)
        return 0;
    return first ? a : b;
}
__attribute__((overloadable)) int length_of(int x) { return 1; }
__attribute__((overloadable)) int length_of(int4 x) { return 4; }
kernel void language(BUFFERS, int n) {
    const int SIZE = 2 * 2;
    int grid[SIZE][2], (*row)[2] = grid + 1, flat[2 * SIZE], *first = &flat[0], a = 1, b = 2;
    #pragma unroll
    for (int k = 0, *p = first; k < 2 * SIZE; k++)
        grid[k / 2][k % 2] = *p++ = k;
    SWAP(a, b);
    Amount amount = I % 2 ? SOME : NONE;
    switch (amount) {
    case NONE:
        a <<= 1;
        break;
    default:
        goto done;
    }
    while (a++ < 9)
        if (a == 7) break; else b ^= a;
done:;
    int4 v = (int4)(a, (int2)(b), 4);
    v.s31 += v.xx;
    v.even.y--;
    float whole;
    Real part = fract(I / 8.0f, &whole);
    out[I] = *pick(in + I, in, I < n) + (*row)[1] + v.x + v.y + v.z + v.w + length_of(v) + (int)(part * 8 + whole) + sizeof grid;
}
kernel void halves_and_copies(BUFFERS, local int *scratch) {
    event_t done = async_work_group_copy(scratch, in + get_group_id(0) * 64, 64, 0);
    wait_group_events(1, &done);
    vstore_half2((float2)(scratch[63 - L], 1), I, (global half *)out);
    out[I] += (int)vload_half(2 * I, (global half *)out);
}
kernel void called(BUFFERS) { out[I] += in[I]; }
kernel void caller(BUFFERS) {
    called(in, out);
    called(in, out);
}
kernel void images(read_only image2d_t picture, write_only image2d_t canvas, sampler_t sampler, global float *out) {
    const sampler_t clamping = CLK_ADDRESS_CLAMP_TO_EDGE | CLK_FILTER_NEAREST | CLK_NORMALIZED_COORDS_FALSE;
    int2 at = (int2)(I % get_image_width(picture), I / 16);
    write_imagef(canvas, at, read_imagef(picture, clamping, at - 3));
    out[I] = read_imagef(picture, sampler, at).x;
}
