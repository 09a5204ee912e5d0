/* The program releases its context, and later gets it back from the queue that keeps it alive.
 * PoCL takes the handle; Intel's runtime does not. */
#include "modes.h"

int main(void)
{
    setup();
    CHECK(clReleaseContext(context));
    CHECK(clGetCommandQueueInfo(queue, CL_QUEUE_CONTEXT, sizeof context, &context, NULL));
    CHECK(clRetainContext(context));
    read_back(copy_buffer(BYTES, host), BYTES, host);
    CHECK(clReleaseContext(context));
    return 0;
}
