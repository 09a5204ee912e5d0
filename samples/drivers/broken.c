/* A driver that is broken in the way that a macro picks: CRASHES or HANGS as it is loaded, has a
 * platform with NO_DEVICES, or NEEDS a function of another library. With none, it is that library.
 * As BARE_LOADER it is a loader that knows neither layers nor drivers. */
#include <signal.h>
#include <stddef.h>
#include <string.h>
#include <unistd.h>

#if defined CRASHES
__attribute__((constructor)) static void start(void) { raise(SIGSEGV); }
#elif defined HANGS
__attribute__((constructor)) static void start(void) { sleep(600); }
#elif defined NEEDS
int helper(void);
int clIcdGetPlatformIDsKHR(void) { return helper(); }
#elif defined BARE_LOADER
int clGetPlatformIDs(void) { return -1001; }
#elif defined NO_DEVICES
enum { DEVICE_NOT_FOUND = -1, PLATFORM_VERSION = 0x901, PLATFORM_EXTENSIONS = 0x904 };

static int get_info(void *platform, unsigned name, size_t size, char *value, size_t *size_ret)
{
    const char *text = name == PLATFORM_VERSION ? "OpenCL 1.2 empty" : name == PLATFORM_EXTENSIONS ? "cl_khr_icd" : "empty";
    if (size_ret)
        *size_ret = strlen(text) + 1;
    if (value && size > strlen(text))
        strcpy(value, text);
    return 0;
}

static int get_devices(void) { return DEVICE_NOT_FOUND; }

static void *table[150] = {[1] = get_info, [2] = get_devices};
static void *platform = table;

static int get_platforms(unsigned capacity, void **platforms, unsigned *count)
{
    if (count)
        *count = 1;
    if (platforms && capacity)
        *platforms = &platform;
    return 0;
}

void *clGetExtensionFunctionAddress(const char *name)
{
    if (!strcmp(name, "clGetPlatformInfo"))
        return get_info;
    return strcmp(name, "clIcdGetPlatformIDsKHR") ? NULL : get_platforms;
}
#else
int helper(void) { return 0; }
#endif
