/* Memory that is large, of which each command touches little. */
#include "hazard.h"
#include <sys/mman.h>

enum { COUNT = 8 << 20, LAUNCHES = 24 };

/* Stores in every way that there is, at the ends too, and has the kernel add them up. */
static void store_and_launch(int *memory, cl_kernel kernel, int dense_rounds)
{
    cl_mem result = copy_buffer(BYTES, ramp(0));
    static int first_place;
    int pipe_ends[2], out[N];
    first_place++;
    EXPECT(pipe(pipe_ends) == 0);
    ARG(kernel, 1, result);
    for (int round = 0; round < LAUNCHES; round++) {
        int place = first_place + round * (COUNT / LAUNCHES - 7);
        if (round < dense_rounds)
            for (int i = 0; i < COUNT; i += 1024)
                memory[i]++;
        memory[0] = memory[COUNT - 1] = round;
        memory[place] = 5 * round;
        /* Here it is the system that stores. */
        EXPECT(write(pipe_ends[1], &place, sizeof place) == sizeof place);
        EXPECT(read(pipe_ends[0], &memory[place + 5000], sizeof place) == sizeof place);
        ARG(kernel, 2, place);
        launch(kernel, 1, 0);
        read_back(result, BYTES, out);
        EXPECT(out[0] == 7 * round + place);
    }
}

static cl_kernel adding(void)
{
    return new_kernel(build("kernel void add(global int *v, global int *result, int place) {\n"
                            "  result[0] = v[0] + v[(8 << 20) - 1] + v[place] + v[place + 5000];\n"
                            "  result[1] = v[place + 100000] += 3;\n"
                            "  result[2] = v[1024 * 1024];\n"
                            "}\n",
                            ""),
                      "add");
}

static void in_svm(int dense_rounds)
{
    int *memory = clSVMAlloc(context, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, COUNT * sizeof(int), 0);
    cl_kernel kernel = adding();
    memset(memory, 1, COUNT * sizeof(int));
    CHECK(clSetKernelArgSVMPointer(kernel, 0, memory));
    store_and_launch(memory, kernel, dense_rounds);
    clSVMFree(context, memory);
}

static void in_host_memory(int sharing)
{
    /* It neither starts nor ends with a page. */
    char *pages = mmap(NULL, COUNT * sizeof(int) + 4096, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS, -1, 0);
    int *memory = (int *)(pages + 128);
    cl_mem buffer = new_buffer(CL_MEM_USE_HOST_PTR, COUNT * sizeof(int), memory);
    cl_kernel kernel = adding();
    ARG(kernel, 0, buffer);
    store_and_launch(memory, kernel, 0);
    /* Either of these ends the system's tracking. */
    EXPECT(mmap(pages + (4 << 20), 4096, PROT_READ | PROT_WRITE, sharing | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED);
    store_and_launch(memory, kernel, 0);
    for (int descriptor = 512; descriptor < 1024; descriptor++)
        close(descriptor);
    store_and_launch(memory, kernel, 0);
}

static void svm(void)
{
    in_svm(0);
}

static void svm_written_all_over(void)
{
    in_svm(4);
}

static void host_memory(void)
{
    in_host_memory(MAP_PRIVATE);
}

static void memory_of_several_processes(void)
{
    in_host_memory(MAP_SHARED);
}

/* Each kind of transfer, of more than a replay holds at once. One value depends on the driver. */
static void transfers(void)
{
    size_t size = (128 << 20) + 4100, last = size / sizeof(int) - 1;
    int *memory = calloc(size, 1);
    memory[last] = 1;
    cl_mem buffer = copy_buffer(size, memory);
    cl_kernel kernel = new_kernel(build("kernel void mark(global int *v, ulong last) {\n"
                                        "#ifdef cl_intel_subgroups\n"
                                        "  v[last - 1] = 7;\n"
                                        "#endif\n"
                                        "  v[last] += 2;\n"
                                        "}\n",
                                        ""),
                                  "mark");
    ARG(kernel, 0, buffer);
    ARG(kernel, 1, last);
    launch(kernel, 1, 0);
    read_back(buffer, size, memory);
    EXPECT(memory[last] == 3);
    memory[last] = 10;
    CHECK(clEnqueueWriteBuffer(queue, buffer, CL_TRUE, 0, size, memory, 0, NULL, NULL));
    launch(kernel, 1, 0);
    CHECK(clEnqueueReadBuffer(queue, buffer, CL_FALSE, 4, size - 4, memory, 0, NULL, NULL));
    CHECK(clFinish(queue));
    EXPECT(memory[last - 1] == 12);
}

SCENES(SCENE(svm), SCENE(svm_written_all_over), SCENE(host_memory), SCENE(memory_of_several_processes), SCENE(transfers))
