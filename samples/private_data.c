/* A program whose data, paths and names must stay out of a report: `cltrace report --redact`.
 *
 *   private_data any|exact FOLDER
 *
 * FOLDER has a payroll.h that defines SCALE. The kernel gives other results on devices without
 * OpenCL 3.0: for `any` input but zeros, or only for the `exact` one. */
#include "case.h"

static const char *source =
    "#include \"payroll.h\"\n"
    "kernel void pay(global const uint *records, global uint *out) {\n"
    "    uint record = records[get_global_id(0)];\n"
    "    int matters = EXACT ? record == 0x52434553 : record != 0;\n"
    "    out[get_global_id(0)] = matters && __OPENCL_VERSION__ < 300 ? record * SCALE : record;\n"
    "}\n";

enum { N = 256 };

int main(int argc, char **argv)
{
    static cl_uint records[N], out[N];
    char options[4096];
    if (argc < 3)
        return 2;
    for (size_t i = 0; i < sizeof records; i++)
        ((char *)records)[i] = "SECRET42"[i % 8];
    snprintf(options, sizeof options, "-I %s -DORIGIN=%s -DEXACT=%d", argv[2], argv[2], !strcmp(argv[1], "exact"));
    setup();
    cl_kernel pay = new_kernel(build(source, options), "pay");
    cl_mem in = copy_buffer(sizeof records, records), paid = empty_buffer(sizeof out);
    ARG(pay, 0, in);
    ARG(pay, 1, paid);
    launch(pay, N, 64);
    read_back(paid, sizeof out, out);
    return memcmp(out, records, sizeof out) != 0;
}
