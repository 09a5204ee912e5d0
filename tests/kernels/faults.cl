/* For tests/programs/all_kernels.c. Each kernel has one fault, on the line that names its kind. */
#define I ((int)get_global_id(0))
#define L ((int)get_local_id(0))
#define BUFFERS global const int *in, global int *out
#define NEXT(p, i) p[(i) + 1]

constant int table[4] = {1, 2, 3, 4};
typedef struct { int few[2]; int after; } Pair;
typedef struct { global const int *values; } Holder;

kernel void read_past_end(BUFFERS) {
    out[I] = NEXT(in, I); // out-of-bounds-read
}
kernel void write_far_before_start(BUFFERS) {
    global int *row = out - 100000;
    row[I] = 1; // out-of-bounds-write
}
kernel void past_sub_buffer(global int *part) {
    part[I] = 1; // out-of-bounds-write
}
kernel void past_local_into_its_neighbour(BUFFERS) {
    local int first[64], second[64];
    local int *p = first + L + 1;
    second[L] = 0;
    *p = 1; // out-of-bounds-write
}
kernel void past_local_argument(local int *scratch) {
    scratch[2 * L] = 1; // out-of-bounds-write
}
int sum_of(const int *values, int count) {
    int sum = 0;
    for (int k = 0; k <= count; k++)
        sum += values[k]; // out-of-bounds-read
    return sum;
}
kernel void past_private_in_helper(BUFFERS) {
    int few[3] = {I, 2, 3};
    out[I] = sum_of(few, 3);
}
kernel void past_constant(BUFFERS) {
    out[I] = table[I % 5]; // out-of-bounds-read
}
kernel void past_member(BUFFERS) {
    Pair pair = {{1, 2}, 3};
    out[I] = pair.few[I % 3]; // out-of-bounds-index
}
void set_all(int *values, int last) {
    for (int k = 0; k <= last; k++)
        values[k] = k; // out-of-bounds-index
}
kernel void past_member_in_helper(BUFFERS) {
    Pair pair = {{1, 2}, 3};
    set_all(pair.few, 2);
    out[I] = pair.after;
}
kernel void past_row(BUFFERS) {
    int grid[2][4] = {{0}};
    out[I] = grid[0][I % 5]; // out-of-bounds-index
}
kernel void into_neighbour_through_struct(BUFFERS) {
    local int first[64], second[64], third[64];
    struct { local int *values; } view = {second};
    first[L] = second[L] = third[L] = 1;
    barrier(CLK_LOCAL_MEM_FENCE);
    out[I] = view.values[L + 1] + first[L] + third[L]; // out-of-bounds-read
}
kernel void past_end_through_struct(BUFFERS) {
    Holder holder = {in};
    out[I] = holder.values[I + (1 << 26)]; // out-of-bounds-read
}
kernel void vector_load_past_end(BUFFERS) {
    out[I] = vload4(0, in + I).x; // out-of-bounds-read
}
kernel void atomic_past_end(BUFFERS) {
    atomic_inc(out + 2 * I); // out-of-bounds-write
}
kernel void copy_past_end(BUFFERS, local int *scratch) {
    event_t done = async_work_group_copy(scratch, in + get_group_id(0) * 65, 64, 0); // out-of-bounds-read
    wait_group_events(1, &done);
}
kernel void misaligned(BUFFERS) {
    out[I] = (*(global const int4 *)(in + I % 8)).y; // misaligned-access
}
kernel void dangling(BUFFERS) {
    int *p;
    {
        int inner[2] = {I, I};
        p = inner;
    }
    out[I] = p[1]; // dangling-pointer
}
kernel void writes_read_only(global int *frozen) {
    frozen[I] = 1; // access-against-flags
}
kernel void aliasing(BUFFERS) {
    uint words[2] = {1, 2};
    ((ushort *)words)[I % 4] = 7; // strict-aliasing
    out[I] = words[0];
}

kernel void unset_on_one_path(BUFFERS) {
    int x;
    if (I % 2)
        x = 1;
    out[I] = x + 1; // uninitialised-variable
}
kernel void unset_lane(BUFFERS) {
    int4 v;
    v.xyw = (int3)(1, 2, 3);
    if (v.hi.x > 0) // uninitialised-variable
        out[I] = 1;
}
void fill(int *values, int count) {
    for (int k = 0; k < count; k++)
        values[k] = k;
}
int twice(int x) { return 2 * x; }
kernel void unset_element(BUFFERS) {
    int few[4];
    fill(few, 3);
    out[I] = twice(few[I % 4]); // uninitialised-variable
}
kernel void unset_local(BUFFERS) {
    local int sums[64];
    sums[L] += in[I]; // uninitialised-local-memory
    barrier(CLK_LOCAL_MEM_FENCE);
    out[I] = sums[63 - L];
}
kernel void unset_local_in_last_group(BUFFERS, local int *scratch) {
    if (I < 250)
        scratch[L] = in[I];
    barrier(CLK_LOCAL_MEM_FENCE);
    out[I] = scratch[63 - L]; // uninitialised-local-memory
}
kernel void fresh_through_local(global int *fresh, global int *out, local int *scratch) {
    scratch[L] = fresh[I]; // uninitialised-read
    barrier(CLK_LOCAL_MEM_FENCE);
    out[I] = scratch[63 - L] + 1;
}
kernel void fresh_counter(global int *fresh) {
    atomic_inc(fresh + I % 4); // uninitialised-read
}
int sometimes(int x) {
    if (x % 2)
        return 1;
} // missing-return
kernel void no_result(BUFFERS) { out[I] = sometimes(I); }

kernel void local_race(BUFFERS, local int *scratch) {
    scratch[L] = in[I]; out[I] = scratch[(L + 1) % 64]; // data-race
}
kernel void second_barrier_missing(BUFFERS, local int *scratch) {
    for (int round = 0; round < 3; round++) {
        scratch[L] = I + round; barrier(CLK_LOCAL_MEM_FENCE); out[I] += scratch[63 - L]; // data-race
    }
}
kernel void race_between_groups(BUFFERS) {
    if (L == 0)
        out[0] += 1; // data-race
}
kernel void other_values_in_one_place(BUFFERS) {
    out[I / 2] = I; // data-race
}
kernel void race_through_two_arguments(global int *out, global const int *part) {
    out[I] = part[I % 128] + 1; // data-race
}
kernel void byte_race(global uchar *out) {
    out[I] = out[I + 1] + 1; // data-race
}
kernel void count_read_early(BUFFERS, local int *scratch) {
    scratch[L] = 0;
    barrier(CLK_LOCAL_MEM_FENCE);
    atomic_inc(scratch + (L + 1) % 64); out[I] = scratch[L]; // data-race
}
kernel void early_return(BUFFERS, local int *scratch) {
    if (I >= 250)
        return;
    scratch[L] = 1;
    barrier(CLK_LOCAL_MEM_FENCE); // barrier-divergence
    out[I] = scratch[0];
}
void wait_for_group(void) {
    barrier(CLK_LOCAL_MEM_FENCE); // barrier-divergence
}
kernel void barrier_in_branch(BUFFERS) {
    if (L < 32)
        wait_for_group();
}

kernel void overflow(BUFFERS) {
    out[I] = in[I] * 0x1000000; // signed-overflow
}
kernel void counts_past_the_limit(BUFFERS) {
    int count = INT_MAX - 255 + in[I];
    out[I] = ++count; // signed-overflow
}
kernel void copy_used_early(BUFFERS, local int *scratch) {
    event_t done = async_work_group_copy(scratch, in + get_group_id(0) * 64, 64, 0);
    out[I] = scratch[L]; // invalid-operation
    wait_group_events(1, &done);
}
kernel void copy_left_behind(BUFFERS, local int *scratch) {
    async_work_group_copy(scratch, in, 64, 0); // invalid-operation
}
kernel void copy_of_fresh(global int *copied, global int *out) {
    out[I] = copied[I] + 1; // uninitialised-read
}
kernel void division(BUFFERS) {
    out[I] = 1000 / in[I]; // division-by-zero
}
kernel void implicit_conversion(global uchar *out) {
    out[I] = I * 1.5f; // conversion-out-of-range
}
kernel void vector_conversion(BUFFERS) {
    out[I] = convert_char4((float4)(0, 0, I, 0)).z; // conversion-out-of-range
}
kernel void product24(BUFFERS) {
    out[I] = mul24(in[I] << 16, 3); // mul24-out-of-range
}
kernel void crossed_limits(BUFFERS) {
    out[I] = clamp(in[I], 40, 20); // builtin-out-of-domain
}

constant sampler_t smooth = CLK_FILTER_LINEAR | CLK_ADDRESS_CLAMP | CLK_NORMALIZED_COORDS_FALSE;
static __attribute__((always_inline)) float4 look_up(read_only image2d_t picture, sampler_t sampler, int2 at) {
    return read_imagef(picture, sampler, at); // out-of-bounds-read
}
kernel void outside_image(read_only image2d_t picture, sampler_t sampler, global float *out) {
    out[I] = look_up(picture, sampler, (int2)(I % 16 + 1, I / 16)).x;
}
kernel void write_outside_image(write_only image2d_t canvas) {
    write_imagef(canvas, (int2)(I % 16, I / 15), (float4)1); // out-of-bounds-write
}
kernel void one_pixel_from_two(write_only image2d_t canvas) {
    write_imagef(canvas, (int2)(I % 16 / 2, I / 16), (float4)(0, I, 0, 0)); // data-race
}
kernel void other_pixels(read_only image2d_t picture, global int *out) {
    out[I] = read_imagei(picture, (int2)(0, 0)).x; // image-type-mismatch
}
kernel void integer_coordinates(read_only image2d_t picture, global float *out) {
    out[I] = read_imagef(picture, smooth, (int2)(1, 1)).x; // sampler-invalid
}
