// constant_buffer.c in Java. JNA finds OpenCL with dlopen and dlsym.
//
//   java -cp /usr/share/java/jna.jar samples/java/ConstantBuffer.java [fixed]
import com.sun.jna.NativeLibrary;
import com.sun.jna.Pointer;
import com.sun.jna.ptr.PointerByReference;

public class ConstantBuffer {
    static final NativeLibrary CL = NativeLibrary.getInstance("OpenCL");
    static final long ALL_DEVICES = 0xFFFFFFFFL, READ_WRITE = 1, COPY_HOST_PTR = 1 << 5;
    static final int N = 1000, ENTRIES = N * 400;

    static void call(String name, Object... arguments) {
        int status = CL.getFunction(name).invokeInt(arguments);
        if (status != 0) throw new IllegalStateException(name + " failed: " + status);
    }

    static Pointer create(String name, Object... arguments) {
        Pointer made = CL.getFunction(name).invokePointer(arguments);
        if (made == null) throw new IllegalStateException(name + " failed");
        return made;
    }

    public static void main(String[] arguments) {
        String space = arguments.length > 0 ? "__global const" : "__constant";
        String source = "__kernel void scale(" + space + " float *input, __global float *output, float factor) {\n"
                + "    size_t i = get_global_id(0);\n"
                + "    output[i] = input[i * 400] * factor;\n"
                + "}\n";
        float[] input = new float[ENTRIES], output = new float[N];
        for (int i = 0; i < ENTRIES; i++) input[i] = i / 400;

        PointerByReference platform = new PointerByReference(), device = new PointerByReference();
        call("clGetPlatformIDs", 1, platform, null);
        call("clGetDeviceIDs", platform.getValue(), ALL_DEVICES, 1, device, null);
        Pointer context = create("clCreateContext", null, 1, device, null, null, null);
        Pointer queue = create("clCreateCommandQueue", context, device.getValue(), 0L, null);
        Pointer program = create("clCreateProgramWithSource", context, 1, new String[] {source}, null, null);
        call("clBuildProgram", program, 1, device, "", null, null);
        Pointer kernel = create("clCreateKernel", program, "scale", null);
        Pointer from = create("clCreateBuffer", context, READ_WRITE | COPY_HOST_PTR, 4L * ENTRIES, input, null);
        Pointer to = create("clCreateBuffer", context, READ_WRITE, 4L * N, null, null);
        call("clSetKernelArg", kernel, 0, 8L, new PointerByReference(from));
        call("clSetKernelArg", kernel, 1, 8L, new PointerByReference(to));
        call("clSetKernelArg", kernel, 2, 4L, new float[] {2});
        call("clEnqueueNDRangeKernel", queue, kernel, 1, null, new long[] {N}, null, 0, null, null);
        call("clEnqueueReadBuffer", queue, to, 1, 0L, 4L * N, output, 0, null, null);

        long sum = 0;
        for (float value : output) sum += (long) value;
        System.out.println("sum " + sum + " (expected " + N * (N - 1) + ")");
    }
}
