/* What main.c needs beside OpenCL: choosing a device, checking statuses, loading and comparing data.
 * It is the same for every test that cltrace exports, and may be used without restriction. */

#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_0_APIS
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#define CL_USE_DEPRECATED_OPENCL_2_2_APIS
#ifdef __APPLE__
#define CL_SILENCE_DEPRECATION
#include <OpenCL/opencl.h>
#else
#if !defined(_WIN32) && !defined(_POSIX_C_SOURCE)
#define _POSIX_C_SOURCE 200809L
#endif
#include <CL/cl.h>
#endif

#include <ctype.h>
#include <math.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#ifdef _WIN32
#include <direct.h>
#include <io.h>
#define alarm(seconds) ((void)0)
#else
#include <unistd.h>
#endif

/* A call that takes longer than this hangs. */
#define HANG_SECONDS 120

static cl_platform_id platform;
static cl_device_id device;
static cl_int status;

/* ---- Ending the test ---- */

enum { DIFFERS = 1, CANNOT_RUN = 2 };

static inline void stop(int exit_status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    printf(exit_status == DIFFERS ? "FAIL: " : "cannot run: ");
    vprintf(format, arguments);
    printf("\n");
    va_end(arguments);
    fflush(NULL);
    /* A driver's exit handlers may wait for commands that will never end. */
    _Exit(exit_status);
}

static char last_words[80] = "before the first call\n";

static inline void on_signal(int number)
{
    const char *what = "FAIL: crashed ";
#ifdef SIGALRM
    if (number == SIGALRM)
        what = "FAIL: hangs ";
#endif
    (void)number;
    if (write(1, what, strlen(what)) > 0 && write(1, last_words, strlen(last_words)) > 0)
        _Exit(DIFFERS);
    _Exit(DIFFERS);
}

static inline void catch_signal(int number)
{
#ifdef _WIN32
    signal(number, on_signal);
#else
    /* signal() may drop the handler as it runs, and a second thread's crash would then end the test first. */
    struct sigaction action;
    memset(&action, 0, sizeof action);
    action.sa_handler = on_signal;
    sigaction(number, &action, NULL);
#endif
}

static inline void reach(int line)
{
    sprintf(last_words, "at or just after main.c:%d\n", line);
    alarm(HANG_SECONDS);
    /* A driver's compiler puts in a handler of its own, which is dropped as it runs. */
    catch_signal(SIGSEGV);
}

/* ---- Statuses ---- */

static inline const char *status_name(cl_int code)
{
    static char number[16];
    switch (code) {
/* STATUS NAMES */
    }
    sprintf(number, "%d", (int)code);
    return number;
}

static inline void check(int line, const char *call, cl_int got, cl_int expected, cl_program program)
{
    static char log[1 << 20];
    if (got == expected)
        return;
    if (program && !clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, sizeof log - 1, log, NULL)) {
        /* The log quotes the source, whose escape codes must not reach the terminal. */
        for (unsigned char *at = (unsigned char *)log; *at; at++)
            putchar((*at >= ' ' && *at <= '~') || *at == '\n' || *at == '\t' ? *at : '?');
        putchar('\n');
    }
    stop(DIFFERS, "main.c:%d: %.*s gave %s (%d), expected %s", line, (int)strcspn(call, "("), call,
         status_name(got), (int)got, status_name(expected));
}

/* For a function that returns its status. CHECK_BUILD also prints the program's log. */
#define EXPECT(expected, call) (reach(__LINE__), check(__LINE__, #call, call, expected, NULL))
#define CHECK(call) (reach(__LINE__), check(__LINE__, #call, call, CL_SUCCESS, NULL))
#define CHECK_BUILD(program, call) (reach(__LINE__), check(__LINE__, #call, call, CL_SUCCESS, program))

/* For a function that has just written to `status`. */
#define EXPECT_STATUS(expected, function) (reach(__LINE__), check(__LINE__, #function, status, expected, NULL))
#define CHECK_STATUS(function) EXPECT_STATUS(CL_SUCCESS, function)
#define CHECK_LINK(program) (reach(__LINE__), check(__LINE__, "clLinkProgram", status, CL_SUCCESS, program))

#define SIZES(...) ((const size_t[]){__VA_ARGS__})

/* ---- The device ---- */

static inline const char *device_text(cl_device_id of, cl_device_info name, char text[256])
{
    return clGetDeviceInfo(of, name, 256, text, NULL) == CL_SUCCESS ? text : "?";
}

static inline int contains(const char *text, const char *part)
{
    for (; *text; text++) {
        size_t i = 0;
        while (part[i] && tolower((unsigned char)text[i]) == tolower((unsigned char)part[i]))
            i++;
        if (!part[i])
            return 1;
    }
    return 0;
}

/* Takes the first device, or the one that the argument names by number or by a part of its line in the list. */
static inline void start(int argc, char **argv)
{
    const char *wanted = argc > 1 ? argv[argc - 1] : "0";
    int is_number = !wanted[strspn(wanted, "0123456789")], number = 0;
    char *slash = strrchr(argv[0], '/') ? strrchr(argv[0], '/') : strrchr(argv[0], '\\');
    cl_platform_id platforms[64];
    cl_uint platform_count = 0;

    catch_signal(SIGSEGV);
    catch_signal(SIGABRT);
    catch_signal(SIGILL);
    catch_signal(SIGFPE);
#ifndef _WIN32
    catch_signal(SIGBUS);
    catch_signal(SIGTRAP);
    catch_signal(SIGALRM);
#endif
    if (wanted[0] == '-')
        printf("usage: %s [DEVICE], where DEVICE is a number or any other part of one of these lines\n", argv[0]);
    clGetPlatformIDs(64, platforms, &platform_count);
    for (cl_uint p = 0; p < platform_count && p < 64 && !device; p++) {
        cl_device_id devices[64];
        cl_uint device_count = 0;
        char vendor[256] = "?", name[256], version[256], line[1024];
        clGetPlatformInfo(platforms[p], CL_PLATFORM_NAME, sizeof vendor, vendor, NULL);
        clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, 64, devices, &device_count);
        for (cl_uint d = 0; d < device_count && d < 64 && !device; d++, number++) {
            sprintf(line, "%s: %s, %s", vendor, device_text(devices[d], CL_DEVICE_NAME, name),
                    device_text(devices[d], CL_DEVICE_VERSION, version));
            if (wanted[0] != '-' && (is_number ? atoi(wanted) == number : contains(line, wanted))) {
                platform = platforms[p];
                device = devices[d];
            }
            if (device || wanted[0] == '-')
                printf("device %d: %s\n", number, line);
        }
    }
    if (wanted[0] == '-')
        exit(0);
    if (!device)
        stop(CANNOT_RUN, "there is no OpenCL device \"%s\"; --list shows them", wanted);
    fflush(stdout);
    /* The files are beside the program. */
    if (slash && slash != argv[0]) {
        *slash = 0;
        if (chdir(argv[0]))
            stop(CANNOT_RUN, "cannot enter %s", argv[0]);
    }
}

/* A loader calls a function that an older driver lacks without looking. */
static inline void need_version(int major, int minor, const char *function)
{
    char text[256];
    int has_major = 1, has_minor = 0;
    sscanf(device_text(device, CL_DEVICE_VERSION, text), "OpenCL %d.%d", &has_major, &has_minor);
    if (has_major * 10 + has_minor < major * 10 + minor)
        stop(DIFFERS, "%s needs OpenCL %d.%d; the device has %d.%d", function, major, minor, has_major, has_minor);
}

static inline void find_function(void *pointer, const char *name)
{
    void *address = clGetExtensionFunctionAddressForPlatform(platform, name);
    if (!address)
        stop(DIFFERS, "the driver lacks %s", name);
    memcpy(pointer, &address, sizeof address);
}

#ifdef CL_VERSION_3_0
/* Before revision 0.9.5 of cl_khr_command_buffer, most commands had no `properties` parameter. */
static inline int commands_take_properties(void)
{
    static cl_name_version extensions[1024];
    size_t size = 0;
    clGetDeviceInfo(device, CL_DEVICE_EXTENSIONS_WITH_VERSION, sizeof extensions, extensions, &size);
    for (size_t i = 0; i < size / sizeof *extensions && i < 1024; i++)
        if (!strcmp(extensions[i].name, "cl_khr_command_buffer"))
            return extensions[i].version >= CL_MAKE_VERSION(0, 9, 5);
    return 1;
}
#endif

/* One more reference to an event, which WAIT gives up. */
static inline cl_event hold(cl_event event)
{
    clRetainEvent(event);
    return event;
}

#define WAIT(event) (CHECK(clWaitForEvents(1, &event)), clReleaseEvent(event))
/* For a command that may end in an error. */
#define WAIT_UNCHECKED(event) (reach(__LINE__), clWaitForEvents(1, &event), clReleaseEvent(event))

/* ---- Host memory ---- */

static inline char *allocate(size_t size)
{
    char *memory = size + 1 ? calloc(size + 1, 1) : NULL;
    if (!memory)
        stop(CANNOT_RUN, "out of memory");
    return memory;
}

/* Memory that starts so many bytes into a page, as the program's did. It is never freed. */
static inline char *allocate_at(size_t size, size_t page_offset)
{
    char *memory = allocate(size + 8192 > size ? size + 8192 : SIZE_MAX);
    return memory + (4096 - (uintptr_t)memory % 4096) + page_offset;
}

/* Memory for the next few statements: each call frees what an earlier one gave. */
static inline char *temporary(size_t size)
{
    static char *recent[4];
    static unsigned turn;
    free(recent[++turn % 4]);
    return recent[turn % 4] = allocate(size);
}

/* A file's bytes and a zero after them, in temporary memory. */
static inline void *load(const char *name)
{
    FILE *file = fopen(name, "rb");
    long size = file && !fseek(file, 0, SEEK_END) ? ftell(file) : -1;
    char *bytes = size < 0 ? NULL : temporary((size_t)size);
    if (!bytes || fseek(file, 0, SEEK_SET) || fread(bytes, 1, (size_t)size, file) != (size_t)size)
        stop(CANNOT_RUN, "cannot read %s", name);
    fclose(file);
    return bytes;
}

/* The `strings` of clCreateProgramWithSource. */
#define SOURCE(name) ((const char *[]){load(name)})

static inline char *copy_of(const void *bytes, size_t size)
{
    return memcpy(allocate(size), bytes, size);
}

/* Words that pointed into an allocation of the recorded run are made to point into this run's. */
static inline void *relocate(void *data, size_t size, uint64_t recorded, uint64_t extent, const char *allocation)
{
    for (size_t at = 0; at + 8 <= size; at += 8) {
        uint64_t word;
        memcpy(&word, (char *)data + at, 8);
        if (word - recorded < extent)
            word += (uintptr_t)allocation - recorded;
        memcpy((char *)data + at, &word, 8);
    }
    return data;
}

/* Host memory with gaps between its rows. Data in files and arrays has none. */
struct rows {
    char *start;
    size_t row_bytes, count, slices, row_pitch, slice_pitch;
};

#define ROWS(...) ((struct rows){__VA_ARGS__})

static inline char *byte_at(struct rows rows, size_t packed_offset)
{
    size_t row = packed_offset / rows.row_bytes, row_pitch = rows.row_pitch ? rows.row_pitch : rows.row_bytes;
    size_t slice_pitch = rows.slice_pitch ? rows.slice_pitch : rows.count * row_pitch;
    return rows.start + row / rows.count * slice_pitch + row % rows.count * row_pitch + packed_offset % rows.row_bytes;
}

static inline char *gather(struct rows rows)
{
    size_t size = rows.row_bytes * rows.count * rows.slices;
    char *packed = temporary(size);
    for (size_t at = 0; at < size; at += rows.row_bytes)
        memcpy(packed + at, byte_at(rows, at), rows.row_bytes);
    return packed;
}

/* Stores the data, piece by piece, at the spans: pairs of packed offset and length. */
static inline void scatter(struct rows rows, const void *data, size_t span_count, const cl_ulong *spans)
{
    const char *next = data;
    for (size_t span = 0; span < span_count; span++) {
        size_t at = (size_t)spans[2 * span], end = at + (size_t)spans[2 * span + 1];
        while (at < end) {
            size_t rest_of_row = rows.row_bytes - at % rows.row_bytes;
            size_t length = end - at < rest_of_row ? end - at : rest_of_row;
            memcpy(byte_at(rows, at), next, length);
            next += length;
            at += length;
        }
    }
}

/* What a buffer, or with a region an image, holds now. The copy gets round CL_MEM_HOST_NO_ACCESS. */
static inline char *contents(int line, cl_command_queue queue, cl_mem memory, size_t size, const size_t *region)
{
    char *bytes = temporary(size);
    cl_context context;
    cl_mem copy;
    check(line, "clFinish", clFinish(queue), CL_SUCCESS, NULL);
    clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof context, &context, NULL);
    copy = clCreateBuffer(context, CL_MEM_READ_WRITE, size, NULL, &status);
    if (!status && region)
        status = clEnqueueCopyImageToBuffer(queue, memory, copy, SIZES(0, 0, 0), region, 0, 0, NULL, NULL);
    else if (!status)
        status = clEnqueueCopyBuffer(queue, memory, copy, 0, 0, size, 0, NULL, NULL);
    if (status || clFinish(queue) || clEnqueueReadBuffer(queue, copy, CL_TRUE, 0, size, bytes, 0, NULL, NULL))
        stop(CANNOT_RUN, "main.c:%d: cannot read what the kernel left", line);
    clReleaseMemObject(copy);
    return bytes;
}

#define CONTENTS(queue, memory, size, region) contents(__LINE__, queue, memory, size, region)
