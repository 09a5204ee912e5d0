/* For tests/programs/all_kernels.c with -cl-std=CL2.0. A line that has a fault names its kind. */
#define I ((int)get_global_id(0))
#define L ((int)get_local_id(0))
#define BUFFERS global const int *in, global int *out

global int counter = 0;
global atomic_int total = ATOMIC_VAR_INIT(0);

int second_of(const int *values) {
    return values[1]; // out-of-bounds-read
}
kernel void through_generic(BUFFERS, local int *scratch) {
    scratch[L] = 1;
    barrier(CLK_LOCAL_MEM_FENCE);
    out[I] = second_of(in) + second_of(scratch + L);
}
kernel void race_on_variable(BUFFERS) {
    counter += in[I]; // data-race
}
kernel void count_read_early(BUFFERS) {
    atomic_fetch_add((global atomic_int *)out, 1); if (I > 0) out[I] = *out; // data-race
}
kernel void part_of_sub_group(BUFFERS) {
    if (in[I] % 2)
        out[I] = sub_group_reduce_add(in[I]); // barrier-divergence
}
kernel void index_that_varies(BUFFERS) {
    out[I] = sub_group_broadcast(in[I], L % 2); // builtin-out-of-domain
}
kernel void correct(BUFFERS) {
    atomic_fetch_add(&total, in[I]);
    out[I] = work_group_scan_inclusive_add(in[I]) + work_group_broadcast(I, 63) + sub_group_broadcast(I, 0);
}
