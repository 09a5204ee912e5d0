/* Programs that depend on the state of their own process. Each scene sets OpenCL up when it needs it. */
#define SCENES_DO_THEIR_OWN_SETUP
#include "hazard.h"
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum { NOBODY = 65534, MEGABYTE = 1 << 20 };

/* Uploads data that is new each time, but that compresses well. */
static void upload(int megabytes)
{
    static int values[MEGABYTE / sizeof(int)];
    for (int round = 0; round < megabytes; round++) {
        for (size_t i = 0; i < sizeof values / sizeof *values; i += 1000)
            values[i] += i;
        CHECK(clReleaseMemObject(copy_buffer(sizeof values, values)));
    }
}

static void uploads(void)
{
    setup();
    upload(32);
}

/* Only root can become another user. Anyone can make files that their owner may not open. */
static void give_up_rights(void)
{
    umask(0777);
    if (geteuid() == 0)
        EXPECT(setgid(NOBODY) == 0 && setuid(NOBODY) == 0);
}

static void gives_up_rights_first(void)
{
    give_up_rights();
    uploads();
}

static void gives_up_rights_later(void)
{
    setup();
    give_up_rights();
    upload(32);
}

static int reached_own_cancellation_point;

static void *upload_while_cancelled(void *unused)
{
    pthread_cancel(pthread_self());
    upload(32);
    /* Small calls, and so many that the layer has to wait for room. */
    cl_uint units;
    for (int i = 0; i < 200000; i++)
        clGetDeviceInfo(device, CL_DEVICE_MAX_COMPUTE_UNITS, sizeof units, &units, NULL);
    reached_own_cancellation_point = 1;
    pthread_testcancel();
    return NULL;
}

static void cancels_a_thread(void)
{
    pthread_t thread;
    void *result;
    setup();
    pthread_create(&thread, NULL, upload_while_cancelled, NULL);
    pthread_join(thread, &result);
    EXPECT(result == PTHREAD_CANCELED && reached_own_cancellation_point);
    upload(1);
}

static void *wait_while_cancelled(void *event)
{
    pthread_cancel(pthread_self());
    clWaitForEvents(1, (cl_event *)event);
    return NULL;
}

/* PoCL waits with pthread_cond_wait, so the thread ends inside the driver. */
static void cancels_a_wait(void)
{
    pthread_t thread;
    void *result;
    cl_event marker;
    setup();
    cl_event never = MADE(clCreateUserEvent(context, &err));
    CHECK(clEnqueueMarkerWithWaitList(queue, 1, &never, &marker));
    pthread_create(&thread, NULL, wait_while_cancelled, &marker);
    pthread_join(thread, &result);
    EXPECT(result == PTHREAD_CANCELED);
}

static void limit_file_sizes(rlim_t bytes)
{
    EXPECT(setrlimit(RLIMIT_FSIZE, &(struct rlimit){bytes, bytes}) == 0);
}

static void writes_no_files(void)
{
    limit_file_sizes(0);
    uploads();
}

/* Asking for a binary makes the layer save its source. */
static void asks_for_a_binary_and_writes_no_files(void)
{
    static unsigned char bytes[MEGABYTE], *binary = bytes;
    setup();
    cl_program program = build("kernel void nothing(void) {}", "");
    limit_file_sizes(0);
    CHECK(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL));
}

/* Its standard error is a pipe that nobody reads, and the layer has something to warn of. */
static void has_no_reader(void)
{
    int ends[2];
    EXPECT(pipe(ends) == 0 && dup2(ends[1], 2) == 2 && close(ends[0]) == 0);
    signal(SIGPIPE, SIG_DFL);
    writes_no_files();
}

/* Prints what a process inherits. */
static void describes_itself(void)
{
    struct sigaction action;
    struct rlimit limit;
    sigset_t blocked;
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    for (int signal = 1; signal < SIGRTMIN; signal++)
        if (sigaction(signal, NULL, &action) == 0)
            printf("signal %d: ignored %d, blocked %d\n", signal, action.sa_handler == SIG_IGN, sigismember(&blocked, signal));
    for (int resource = 0; resource < RLIM_NLIMITS; resource++)
        if (getrlimit(resource, &limit) == 0)
            printf("limit %d: %lu\n", resource, (unsigned long)limit.rlim_cur);
    printf("umask %o\n", umask(0));
    for (int descriptor = 0; descriptor < 32; descriptor++)
        printf("descriptor %d: %s\n", descriptor, fcntl(descriptor, F_GETFD) < 0 ? "closed" : "open");
}

static void keeps_its_input_closed(void)
{
    close(0);
    setup();
    EXPECT(fcntl(0, F_GETFD) < 0 && errno == EBADF);
}

static void looks_up_by_suffix(void)
{
    typedef void *(*Allocate)(cl_context, const cl_ulong *, size_t, cl_uint, cl_int *);
    setup();
    EXPECT(!clGetExtensionFunctionAddress("clNoSuchFunctionINTEL"));
    Allocate allocate = (Allocate)clGetExtensionFunctionAddress("clHostMemAllocINTEL");
    EXPECT(allocate && allocate(context, NULL, BYTES, 0, &err));
}

/* Sixty processes use OpenCL, and none ends before all have done their uploads. */
static void crowd(int megabytes)
{
    enum { PROCESSES = 60 };
    int ready[2], go[2], status;
    char byte = 0;
    EXPECT(pipe(ready) == 0 && pipe(go) == 0);
    for (int i = 0; i < PROCESSES; i++) {
        if (fork() == 0) {
            close(go[1]);
            setup();
            upload(megabytes);
            exit(write(ready[1], &byte, 1) != 1 || read(go[0], &byte, 1) != 0);
        }
        EXPECT(read(ready[0], &byte, 1) == 1);
    }
    close(go[1]);
    for (int i = 0; i < PROCESSES; i++)
        EXPECT(wait(&status) > 0 && status == 0);
}

static void quiet_crowd(void)
{
    crowd(0);
}

static void busy_crowd(void)
{
    crowd(1);
}

static void crashes_after_much_data(void)
{
    static int noise[MEGABYTE];
    setup();
    for (int i = 0; i < MEGABYTE; i++)
        noise[i] = rand();
    copy_buffer(sizeof noise, noise);
    abort();
}

SCENES(SCENE(uploads), SCENE(gives_up_rights_first), SCENE(gives_up_rights_later), SCENE(cancels_a_thread),
       SCENE(cancels_a_wait), SCENE(writes_no_files), SCENE(asks_for_a_binary_and_writes_no_files),
       SCENE(has_no_reader), SCENE(describes_itself), SCENE(keeps_its_input_closed), SCENE(looks_up_by_suffix),
       SCENE(quiet_crowd), SCENE(busy_crowd), SCENE(crashes_after_much_data))
