/* Preloaded into workers, it makes Oclgrind build another program in the first one that runs a trace. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

__attribute__((constructor)) static void choose(void)
{
    char mark[4096];
    struct stat input;
    snprintf(mark, sizeof mark, "%s/has-run", getenv("OPENCL_TEST_FOLDER"));
    if (fstat(0, &input) == 0 && S_ISREG(input.st_mode) && open(mark, O_CREAT | O_EXCL, 0600) >= 0)
        setenv("OCLGRIND_BUILD_OPTIONS", "-DIN_FIRST_RUN", 1);
}
