/* A correct program that a seed makes up: transfers, maps, copies, fills and launches on two queues,
 * ordered by events, with sub-buffers, callbacks, and objects that come and go.
 *
 *   random_program SEED [STEPS]
 *
 * It launches the kernel `finale` once, somewhere in its second half. */
#include "case.h"

static const char *source =
    "int scrambled(int x) { return (x & 0xffff) * 31 + 7; }\n"
    "kernel void scramble(global int *v) { v[get_global_id(0)] = scrambled(v[get_global_id(0)]); }\n"
    "kernel void blend(global int *v, global const int *w, int k) { v[get_global_id(0)] ^= w[get_global_id(0)] ^ k; }\n"
    "kernel void finale(global int *v, global const int *w) { v[get_global_id(0)] ^= scrambled(w[get_global_id(0)]); }\n";

enum { BUFFERS = 4, N = 1024, BYTES = N * sizeof(int), MAX_STEPS = 1000 };

static cl_mem buffers[BUFFERS];
static cl_kernel scramble, blend, finale;
static cl_event last, next;
static cl_ulong seed;

/* Each command waits for the one before it. */
#define IN_TURN last != NULL, last ? &last : NULL, &next

static unsigned below(unsigned limit)
{
    seed = seed * 6364136223846793005u + 1442695040888963407u;
    return (seed >> 33) % limit;
}

static int *noise(int *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] = below(1000);
    return values;
}

static void advance(cl_command_queue on)
{
    CHECK(clFlush(on));
    if (last)
        CHECK(clReleaseEvent(last));
    last = next;
}

static void CL_CALLBACK ignore(cl_event event, cl_int status, void *data)
{
    (void)event, (void)status, (void)data;
}

static void run(cl_command_queue on, cl_kernel kernel, cl_mem v, cl_mem w, size_t items)
{
    int k = below(100);
    ARG(kernel, 0, v);
    if (kernel != scramble)
        ARG(kernel, 1, w);
    if (kernel == blend)
        ARG(kernel, 2, k);
    CHECK(clEnqueueNDRangeKernel(on, kernel, 1, NULL, &items, NULL, IN_TURN));
}

/* `host` stays untouched until the program ends, so no transfer needs a wait of its own. */
static void step(cl_command_queue on, int *host)
{
    unsigned which = below(BUFFERS), count = 1 + below(N), from = below(N - count + 1);
    cl_mem v = buffers[which], w = buffers[(which + 1 + below(BUFFERS - 1)) % BUFFERS];
    size_t offset = from * sizeof(int), size = count * sizeof(int);
    cl_buffer_region half = {BYTES / 2, BYTES / 2};
    cl_int err = CL_SUCCESS;
    switch (below(11)) {
    case 0:
        CHECK(clEnqueueWriteBuffer(on, v, below(2), offset, size, noise(host, count), IN_TURN));
        break;
    case 1:
        CHECK(clEnqueueReadBuffer(on, v, below(2), offset, size, host, IN_TURN));
        break;
    case 2:
        CHECK(clEnqueueCopyBuffer(on, w, v, 0, offset, size, IN_TURN));
        break;
    case 3:
        CHECK(clEnqueueFillBuffer(on, v, noise(host, 1), sizeof(int), offset, size, IN_TURN));
        break;
    case 4: {
        int *mapped = clEnqueueMapBuffer(on, v, CL_FALSE, CL_MAP_READ | CL_MAP_WRITE, offset, size, IN_TURN, &err);
        check(err, "clEnqueueMapBuffer");
        advance(on);
        CHECK(clWaitForEvents(1, &last));
        noise(mapped, 1 + below(count));
        CHECK(clEnqueueUnmapMemObject(on, v, mapped, IN_TURN));
        break;
    }
    case 5:
        w = clCreateSubBuffer(v, 0, CL_BUFFER_CREATE_TYPE_REGION, &half, &err);
        check(err, "clCreateSubBuffer");
        run(on, scramble, w, NULL, N / 2);
        CHECK(clWaitForEvents(1, &next));
        CHECK(clReleaseMemObject(w));
        break;
    case 6:
        CHECK(clEnqueueMarkerWithWaitList(on, IN_TURN));
        CHECK(clFinish(on));
        CHECK(clRetainMemObject(v));
        CHECK(clReleaseMemObject(v));
        CHECK(clReleaseMemObject(v));
        buffers[which] = copy_buffer(BYTES, noise(host, N));
        break;
    case 7:
        run(on, scramble, v, NULL, count);
        CHECK(clSetEventCallback(next, CL_COMPLETE, ignore, NULL));
        break;
    default:
        run(on, blend, v, w, count);
    }
    advance(on);
}

int main(int argc, char **argv)
{
    static int host[MAX_STEPS][N], out[N];
    unsigned steps = argc > 2 ? atoi(argv[2]) % MAX_STEPS : 40;
    double sum = 0;
    seed = argc > 1 ? atol(argv[1]) : 1;
    setup();
    cl_command_queue queues[] = {queue, new_queue(0)};
    cl_program program = build(source, "");
    scramble = new_kernel(program, "scramble");
    blend = new_kernel(program, "blend");
    finale = new_kernel(program, "finale");
    for (int i = 0; i < BUFFERS; i++)
        buffers[i] = copy_buffer(BYTES, noise(out, N));
    for (unsigned i = 0, at = steps - 1 - below(steps / 2); i < steps; i++) {
        step(queues[below(2)], host[i]);
        if (i == at) {
            run(queue, finale, buffers[0], buffers[1], N);
            advance(queue);
        }
    }
    CHECK(clWaitForEvents(1, &last));
    for (int i = 0; i < BUFFERS; i++) {
        read_back(buffers[i], BYTES, out);
        sum += sum_ints(out, N);
    }
    printf("checksum %.0f\n", sum);
    return 0;
}
