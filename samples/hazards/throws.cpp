// A C++ exception that starts below the driver's entry point passes up through it to the program.
#include "case.h"

static void CL_CALLBACK refuse(cl_program, void *)
{
    throw 42;
}

int main()
{
    const char *source = "kernel void nothing(int n) {}";
    setup();
    try {
        clBuildProgram(clCreateProgramWithSource(context, 1, &source, NULL, NULL), 1, &device, "", refuse, NULL);
    } catch (int thrown) {
        printf("caught %d\n", thrown);
    }
    CHECK(clFinish(queue));
    return 0;
}
