/* Four threads make calls until the process is killed. The file that its argument names holds, for
 * each thread, how many clSetKernelArg calls have returned; each call's value is its own number. */
#include "hazard.h"
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>

static volatile cl_ulong *counts;
static cl_program program;

static void *work(void *which)
{
    size_t thread = (size_t)which, global = 64;
    cl_command_queue own = new_queue(0);
    cl_kernel kernel = new_kernel(program, "add");
    int *values = ramp(0);
    cl_mem buffer = copy_buffer(BYTES, values);
    ARG(kernel, 0, buffer);
    for (cl_uint number = 1;; number++) {
        cl_uint tagged = number << 2 | thread;
        ARG(kernel, 1, tagged);
        counts[thread] = number;
        if (number % 64 == 0) {
            CHECK(clEnqueueNDRangeKernel(own, kernel, 1, NULL, &global, NULL, 0, NULL, NULL));
            CHECK(clEnqueueReadBuffer(own, buffer, CL_TRUE, 0, BYTES, values, 0, NULL, NULL));
        }
    }
}

int main(int argc, char **argv)
{
    pthread_t threads[4];
    int file = open(argv[argc - 1], O_RDWR | O_CREAT | O_TRUNC, 0600);
    EXPECT(ftruncate(file, 4 * sizeof *counts) == 0);
    counts = mmap(NULL, 4 * sizeof *counts, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    setup();
    program = build("kernel void add(global uint *v, uint n) { v[get_global_id(0)] += n; }", "");
    for (size_t i = 0; i < 4; i++)
        pthread_create(&threads[i], NULL, work, (void *)i);
    printf("waiting %d\n", getpid());
    return pthread_join(threads[0], NULL);
}
