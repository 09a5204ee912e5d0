/* A kernel reaches shared virtual memory through a stored pointer. Usage: stored_pointer STATEMENT */
#include "case.h"

enum { COUNT = 64000 };

int main(int argc, char **argv)
{
    char source[512];
    snprintf(source, sizeof source,
             "typedef struct { global int *values; } Node;\n"
             "kernel void k(global Node *node) { int i = get_global_id(0);\n%s }", argv[argc - 1]);
    setup();
    cl_kernel kernel = new_kernel(build(source, "-cl-std=CL2.0"), "k");
    cl_svm_mem_flags flags = CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER;
    int *values = clSVMAlloc(context, flags, COUNT * sizeof(int), 0), **node = clSVMAlloc(context, flags, sizeof values, 0);
    for (int i = 0; i < COUNT; i++)
        values[i] = i;
    *node = values;
    CHECK(clSetKernelArgSVMPointer(kernel, 0, node));
    CHECK(clSetKernelExecInfo(kernel, CL_KERNEL_EXEC_INFO_SVM_PTRS, sizeof values, &values));
    launch(kernel, COUNT, 64);
    CHECK(clFinish(queue));
    return 0;
}
