/* Ways to come by a kernel. The scenes write their files into the current folder. */
#include "hazard.h"
#include <sys/stat.h>

#define STEP "kernel void step3(global int *v) { v[get_global_id(0)] = FACTOR * v[get_global_id(0)] + 1; }\n"

static void run(cl_kernel kernel)
{
    cl_mem buffer = copy_buffer(BYTES, ramp(0));
    ARG(kernel, 0, buffer);
    launch(kernel, N, 0);
    expect_stepped(buffer, 0);
}

static void save(const char *path, const void *bytes, size_t size)
{
    FILE *file = fopen(path, "wb");
    fwrite(bytes, 1, size, file);
    fclose(file);
}
#define SAVE_TEXT(path, text) save(path, text, strlen(text))

static cl_program from_source(const char *source)
{
    return MADE(clCreateProgramWithSource(context, 1, &source, NULL, &err));
}

/* By -I, beside the including file, and by a path that macros build. All are gone after the build. */
static void includes(void)
{
    char options[4200], folder[4096];
    mkdir("inc", 0700), mkdir("inc/deep", 0700);
    SAVE_TEXT("inc/outer.h", "#include \"deep/inner.h\"\n#define FACTOR (TWO + ONE)\n");
    SAVE_TEXT("inc/deep/inner.h", "#define TWO 2\n");
    SAVE_TEXT("inc/one.h", "#define ONE 1\n");
    snprintf(options, sizeof options, "-I inc -D FOLDER=%s/inc", getcwd(folder, sizeof folder));
    cl_program program = build("#define TEXT(x) #x\n#define PATH(x) TEXT(x)\n#include <outer.h>\n#include PATH(FOLDER/one.h)\n" STEP, options);
    remove("inc/outer.h"), remove("inc/deep/inner.h"), remove("inc/one.h");
    run(new_kernel(program, "step3"));
}

/* A piece with a length has no terminator, and a comment need not be UTF-8. */
static void source_pieces(void)
{
    const char *pieces[] = {"#define FACTOR 3\nnot a part of it", "/* \xe9\xff */\n", STEP};
    size_t lengths[] = {17, 0, 0};
    cl_program program = MADE(clCreateProgramWithSource(context, 3, pieces, lengths, &err));
    CHECK(clBuildProgram(program, 0, NULL, NULL, NULL, NULL));
    run(new_kernel(program, "step3"));
}

static cl_program volatile linked_early;
static void CL_CALLBACK on_link(cl_program program, void *unused)
{
    (void)unused;
    cl_context owner;
    CHECK(clGetProgramInfo(program, CL_PROGRAM_CONTEXT, sizeof owner, &owner, NULL));
    linked_early = program;
}

static void compile_and_link(void)
{
    cl_program header = from_source("int triple(int x);\n");
    cl_program parts[] = {
        from_source("#include \"triple.h\"\nkernel void step3(global int *v) { v[get_global_id(0)] = triple(v[get_global_id(0)]) + 1; }"),
        from_source("int triple(int x) { return FACTOR * x; }"),
    };
    CHECK(clCompileProgram(parts[0], 1, &device, "", 1, &header, (const char *[]){"triple.h"}, NULL, NULL));
    CHECK(clCompileProgram(parts[1], 1, &device, "-DFACTOR=3", 0, NULL, NULL, NULL, NULL));
    cl_program program = MADE(clLinkProgram(context, 1, &device, "", 2, parts, on_link, NULL, &err));
    while (!linked_early)
        usleep(1000);
    run(new_kernel(program, "step3"));
}

/* Loads kernels.bin where the driver takes it; otherwise builds from source, and saves that file. */
static void binary_cache(void)
{
    static unsigned char bytes[1 << 22];
    const unsigned char *binary = bytes;
    FILE *file = fopen("kernels.bin", "rb");
    size_t size = file ? fread(bytes, 1, sizeof bytes, file) : 0;
    cl_program program = size ? clCreateProgramWithBinary(context, 1, &device, &size, &binary, NULL, NULL) : NULL;
    if (program) {
        CHECK(clBuildProgram(program, 1, &device, "", NULL, NULL));
    } else {
        program = build(STEP, "-DFACTOR=3");
        CHECK(clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof size, &size, NULL));
        CHECK(clGetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof binary, &binary, NULL));
        save("kernels.bin", bytes, size);
    }
    run(new_kernel(program, "step3"));
}

static void all_kernels(void)
{
    cl_kernel kernels[3];
    char name[32];
    CHECK(clCreateKernelsInProgram(build("kernel void zebra(int n) {}\n" STEP "kernel void ant(float f) {}", "-DFACTOR=3"), 3, kernels, NULL));
    for (int i = 0; i < 3; i++) {
        CHECK(clGetKernelInfo(kernels[i], CL_KERNEL_FUNCTION_NAME, sizeof name, name, NULL));
        if (!strcmp(name, "step3"))
            run(kernels[i]);
    }
}

/* Eight bytes that are a number, local memory, and a null buffer. */
static void argument_kinds(void)
{
    cl_kernel kernel = new_kernel(build("kernel void k(global int *v, long add, local int *tile, global int *none) {\n"
                                        "    tile[0] = 3;\n    v[get_global_id(0)] = tile[0] * v[get_global_id(0)] + add + (none != 0);\n}", ""), "k");
    cl_long one = 1;
    ARG(kernel, 1, one);
    CHECK(clSetKernelArg(kernel, 2, 64, NULL));
    CHECK(clSetKernelArg(kernel, 3, sizeof(cl_mem), NULL));
    run(kernel);
}

static void prints(void)
{
    launch(new_kernel(build("kernel void greet() { printf(\"item %d on %d\\n\", (int)get_global_id(0), __OPENCL_VERSION__); }", ""), "greet"), 4, 1);
    CHECK(clFinish(queue));
}

/* kernel void k(global uint *v) { *v = SPECIALISATION_CONSTANT_7; }, assembled by hand. */
static void spirv(void)
{
#define OP(code, ...) (sizeof((cl_uint[]){0, ##__VA_ARGS__}) / 4) << 16 | code, ##__VA_ARGS__
    const cl_uint module[] = {
        0x07230203, 0x00010000, 0, 9, 0,
        OP(17, 4), OP(17, 6), OP(14, 2, 2),     /* Addresses, Kernel; Physical64 OpenCL */
        OP(15, 6, 1, 'k'), OP(71, 6, 1, 7),     /* entry point %1; %6 has SpecId 7 */
        OP(19, 2), OP(21, 3, 32, 0),            /* %2 void, %3 uint */
        OP(32, 4, 5, 3), OP(33, 5, 2, 4),       /* %4 global uint *, %5 void(%4) */
        OP(50, 3, 6, 1),                        /* %6 is 1 by default */
        OP(54, 2, 1, 0, 5), OP(55, 4, 7), OP(248, 8), OP(62, 7, 6), OP(253), OP(56),
    };
    cl_uint value = 42, out;
    cl_program program = MADE(clCreateProgramWithIL(context, module, sizeof module, &err));
    CHECK(clSetProgramSpecializationConstant(program, 7, sizeof value, &value));
    CHECK(clBuildProgram(program, 1, &device, "", NULL, NULL));
    cl_kernel kernel = new_kernel(program, "k");
    cl_mem buffer = empty_buffer(sizeof out);
    ARG(kernel, 0, buffer);
    launch(kernel, 1, 0);
    read_back(buffer, sizeof out, &out);
    EXPECT(out == 42);
}

static void pipes(void)
{
    cl_program program = build("kernel void produce(write_only pipe int p, global int *v) { for (int i = 0; i < 1024; i++) write_pipe(p, &v[i]); }\n"
                               "kernel void consume(read_only pipe int p, global int *v) { for (int i = 0, x; i < 1024; i++) read_pipe(p, &x), v[i] = 3 * x + 1; }",
                               "-cl-std=CL2.0");
    cl_mem channel = MADE(clCreatePipe(context, 0, sizeof(int), N, NULL, &err)), buffer = copy_buffer(BYTES, ramp(0));
    for (int i = 0; i < 2; i++) {
        cl_kernel kernel = new_kernel(program, i ? "consume" : "produce");
        ARG(kernel, 0, channel);
        ARG(kernel, 1, buffer);
        launch(kernel, 1, 0);
    }
    expect_stepped(buffer, 0);
}

/* The link lacks a function. Its program, if the driver returns one, has the log. */
static void failed_link(void)
{
    char log[4096];
    cl_program part = from_source("int absent(int);\nkernel void k(global int *v) { *v = absent(*v); }");
    CHECK(clCompileProgram(part, 1, &device, "", 0, NULL, NULL, NULL, NULL));
    cl_program program = clLinkProgram(context, 1, &device, "", 1, &part, NULL, NULL, &err);
    EXPECT(err != CL_SUCCESS);
    if (program) {
        CHECK(clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, sizeof log, log, NULL));
        CHECK(clReleaseProgram(program));
    }
    run(new_kernel(build(STEP, "-DFACTOR=3"), "step3"));
}

/* The kernel is given an option with a space in it, and outlives its program and a buffer that it was given. */
static void quoted_option_and_dead_argument(void)
{
    mkdir("with space", 0700);
    SAVE_TEXT("with space/factor.h", "#define FACTOR 3\n");
    cl_program program = build("#include \"factor.h\"\n" STEP, "-I \"with space\"");
    cl_kernel kernel = new_kernel(program, "step3");
    cl_mem first = empty_buffer(BYTES);
    CHECK(clReleaseProgram(program));
    ARG(kernel, 0, first);
    CHECK(clReleaseMemObject(first));
    run(kernel);
}

SCENES(SCENE(includes), SCENE(source_pieces), SCENE(compile_and_link), SCENE(binary_cache), SCENE(all_kernels),
       SCENE(argument_kinds), SCENE(prints), SCENE(spirv), SCENE(pipes), SCENE(failed_link),
       SCENE(quoted_option_and_dead_argument))
