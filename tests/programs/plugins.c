/* Loads each library that its arguments name, calls it, and unloads it. With -DPLUGIN=NAME, it is such a library. */
#include "case.h"
#include <dlfcn.h>

#ifdef PLUGIN
__attribute__((noinline)) static int PLUGIN(cl_command_queue on)
{
    return clFinish(on) + 1;
}

int run(cl_command_queue on)
{
    return PLUGIN(on) - 1;
}
#else
int main(int argc, char **argv)
{
    setup();
    for (int i = 1; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW);
        CHECK(((int (*)(cl_command_queue))dlsym(library, "run"))(queue));
        dlclose(library);
    }
}
#endif
