/* A driver of cl_khr_icd 2.0, whose dispatch table the loader builds. No packaged driver here is one.
 * It has a platform and a device, and answers no more than a listing needs. */
#include <stdint.h>
#include <string.h>

#define TAG ((void *)0x4F50454E434C3331)
static void *table[150] = {[0] = TAG, [31] = TAG};
static struct { void **dispatch; void *dispatch_data; } platform = {table, 0}, device = {table, 0};

static int answer(const char *text, size_t room, void *value, size_t *size)
{
    if (value && room > strlen(text))
        strcpy(value, text);
    if (size)
        *size = strlen(text) + 1;
    return 0;
}

static int platform_info(void *p, unsigned name, size_t room, void *value, size_t *size)
{
    return answer(name == 0x901 ? "OpenCL 3.0" : name == 0x904 ? "cl_khr_icd" : "managed", room, value, size);
}

static int device_info(void *d, unsigned name, size_t room, void *value, size_t *size)
{
    return name == 0x102B ? answer("Managed device", room, value, size) : -30;
}

static int one(void *object, void **list, unsigned *count)
{
    if (list)
        *list = object;
    if (count)
        *count = 1;
    return 0;
}

static int platforms(unsigned room, void **list, unsigned *count) { return one(&platform, list, count); }
static int devices(void *p, uint64_t type, unsigned room, void **list, unsigned *count) { return one(&device, list, count); }
static int set_data(void *p, void *data) { return platform.dispatch_data = device.dispatch_data = data, 0; }

static void *function(void *p, const char *name)
{
    return !strcmp(name, "clGetPlatformInfo") ? (void *)platform_info
           : !strcmp(name, "clGetDeviceInfo") ? (void *)device_info
           : !strcmp(name, "clGetDeviceIDs")  ? (void *)devices
                                              : NULL;
}

void *clGetExtensionFunctionAddress(const char *name)
{
    return !strcmp(name, "clIcdGetPlatformIDsKHR")                  ? (void *)platforms
           : !strcmp(name, "clIcdGetFunctionAddressForPlatformKHR") ? (void *)function
           : !strcmp(name, "clIcdSetPlatformDispatchDataKHR")       ? (void *)set_data
                                                                    : function(NULL, name);
}
