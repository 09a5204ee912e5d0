/* Opens the loader that its argument names, makes a context, closes the loader, and does it again. */
#include <dlfcn.h>
#include <stdio.h>

#define CALL(type, name, ...) ((type (*)())dlsym(loader, #name))(__VA_ARGS__)

int main(int argc, char **argv)
{
    for (int round = 0; round < 2 && argc > 1; round++) {
        void *loader = dlopen(argv[1], RTLD_NOW), *platform, *device;
        if (!loader || CALL(int, clGetPlatformIDs, 1, &platform, NULL) || CALL(int, clGetDeviceIDs, platform, 0xFFFFFFFFul, 1, &device, NULL))
            return 1;
        if (CALL(int, clReleaseContext, CALL(void *, clCreateContext, NULL, 1, &device, NULL, NULL, NULL)))
            return 1;
        dlclose(loader);
    }
    return puts("ok") < 0;
}
