/* Does nothing but open the first device. A capture of it is a profile of that device, which
 * `cltrace check --device` takes in place of the device itself. */
#include "case.h"

int main(void)
{
    setup();
    CHECK(clReleaseCommandQueue(queue));
    CHECK(clReleaseContext(context));
    return 0;
}
