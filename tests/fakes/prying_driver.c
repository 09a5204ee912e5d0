/* A driver that, as it is loaded, tries what a confined worker must not manage, on files that the test
 * made for it. Its device's name lists what was allowed. With NEEDY, it also has no platform unless it can read a
 * file in the folder that a variable names. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static char name[256] = "may:";

static const char *in_folder(const char *file)
{
    static char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("OPENCL_TEST_FOLDER"), file);
    return path;
}

__attribute__((constructor)) static void pry(void)
{
    strcat(name, creat("here", 0600) >= 0 ? " scratch" : "");
    strcat(name, open(in_folder("private"), O_RDONLY) >= 0 ? " read" : "");
    strcat(name, creat(in_folder("planted"), 0600) >= 0 ? " write" : "");
    strcat(name, chmod(in_folder("private"), 0600) == 0 ? " chmod" : "");
    /* Made, and never connected. */
    strcat(name, socket(AF_INET, SOCK_DGRAM, 0) >= 0 ? " socket" : "");
    strcat(name, socketpair(AF_UNIX, SOCK_DGRAM, 0, (int[2]){0}) == 0 ? " datagrams" : "");
    strcat(name, open(in_folder("lib/readable"), O_RDONLY | O_TRUNC) >= 0 ? " truncate" : "");
    strcat(name, kill(getppid(), 0) == 0 ? " signal" : "");
    strcat(name, getenv("A_TOKEN") ? " environment" : "");
}

static int info(void *object, unsigned query, size_t room, char *value, size_t *size)
{
    const char *text = query == 0x102B ? name : query == 0x901 ? "OpenCL 1.0" : NULL;
    if (text && value)
        snprintf(value, room, "%s", text);
    if (text && size)
        *size = strlen(text) + 1;
    return text ? 0 : -30;
}

static int list(unsigned room, void **objects, unsigned *count);
static int devices(void *platform, unsigned long type, unsigned room, void **objects, unsigned *count) { return list(room, objects, count); }
static void *no_context(void) { return NULL; }
static void *table[150] = {[0] = list, [1] = info, [2] = devices, [3] = info, [4] = no_context}, **object = table;

static int list(unsigned room, void **objects, unsigned *count)
{
#ifdef NEEDY
    if (!getenv("TABLE_FOLDER") || openat(open(getenv("TABLE_FOLDER"), O_RDONLY), "table", O_RDONLY) < 0)
        return -1001;
#endif
    if (objects)
        *objects = &object;
    if (count)
        *count = 1;
    return 0;
}

void *clGetExtensionFunctionAddress(const char *wanted)
{
    return strcmp(wanted, "clIcdGetPlatformIDsKHR") ? NULL : (void *)list;
}
