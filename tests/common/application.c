/* A program to compare between drivers. Each argument names a step, and the steps run in order.
   It prints a checksum of its integers, the sum of its floats, the device's name and its time. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { COUNT = 64, GROUP_SIZE = 16 };

/* The faulty driver's `miscompile` adds 1 to the five-digit constant in `late` and `root`. */
static const char *SOURCE =
    "#define KERNEL(name) kernel void name(global int *out, global float *x, int step)\n"
    "#define ID get_global_id(0)\n"
    "KERNEL(add) { out[ID] += step & 7; }\n"
    "KERNEL(late) { out[ID] += step == 700 && ID == 5 ? 12345 : 1; }\n"
    "KERNEL(root) { x[ID] = sqrt(x[ID] * x[ID] - (ID == 9) * (12345 - 12000 - 345) * 1e3f); }\n"
    "KERNEL(blend) { x[ID] = x[ID] * 0.9f + native_sin(x[ID]) * exp(-x[ID] * x[ID]); }\n"
    "KERNEL(chaos) {\n"
    "    float value = x[ID];\n"
    "    for (int i = 0; i < 100; i++) out[ID] += (value = 3 * sin(value) * exp(0.3f * cos(value))) > 0;\n"
    "}\n"
    "KERNEL(trigger_fault) { out[ID] = 1; }\n"
    "kernel void compact(global int *out, global float *x, int step) {\n"
    "    if (ID % 3) x[1 + atomic_inc(out) % (get_global_size(0) - 1)] = ID;\n"
    "}\n"
    "kernel void leftover(global int *out, global float *x, int step) {\n"
    "    volatile int values[16];\n"
    "    values[ID % 4] = 1;\n"
    "    out[ID] = values[(ID + step) % 16];\n"
    "}\n";

static cl_device_id device;
static cl_context context;
static cl_command_queue queue;
static cl_mem buffers[2];

static cl_program build_program(const char *source) {
    cl_program program = clCreateProgramWithSource(context, 1, &source, NULL, NULL);
    if (clBuildProgram(program, 1, &device, "", NULL, NULL)) exit(3);
    return program;
}

static char *read_file(const char *path) {
    char *text = calloc(1 << 16, 1);
    FILE *file = fopen(path, "r");
    if (!file || !fread(text, 1, (1 << 16) - 1, file)) exit(4);
    return text;
}

static void launch_kernel(cl_program program, const char *name, long launch_count) {
    size_t global_size = COUNT, local_size = GROUP_SIZE;
    cl_kernel kernel = clCreateKernel(program, name, NULL);
    cl_uint argument_count = 0;
    clGetKernelInfo(kernel, CL_KERNEL_NUM_ARGS, sizeof argument_count, &argument_count, NULL);
    for (cl_uint index = 0; index < 2 && index < argument_count; index++)
        clSetKernelArg(kernel, index, sizeof(cl_mem), &buffers[index]);
    for (int step = 0; step < launch_count; step++) {
        if (argument_count > 2) clSetKernelArg(kernel, 2, sizeof step, &step);
        clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &global_size, &local_size, 0, NULL, NULL);
        if (step % 1000 == 999) clFinish(queue);
    }
    clFinish(queue);
}

/* As ffmpeg does, this exits on a driver without the format, although no call has failed. */
static void use_two_channel_image(void) {
    cl_image_format formats[256], format = {CL_RG, CL_UNORM_INT8};
    cl_image_desc description = {CL_MEM_OBJECT_IMAGE2D, COUNT, 1};
    cl_uint count = 0, index = 0;
    clGetSupportedImageFormats(context, CL_MEM_WRITE_ONLY, CL_MEM_OBJECT_IMAGE2D, 256, formats, &count);
    while (index < count && memcmp(&formats[index], &format, sizeof format)) index++;
    if (index == count) {
        fputs("unsupported pixel format\n", stderr);
        exit(1);
    }
    cl_mem buffer = buffers[0];
    buffers[0] = clCreateImage(context, CL_MEM_WRITE_ONLY, &format, &description, NULL, NULL);
    launch_kernel(build_program("kernel void clear(write_only image2d_t image) {"
                                " write_imagef(image, (int2)(get_global_id(0), 0), 1.0f); }"),
                  "clear", 1);
    buffers[0] = buffer;
}

/* A step is KERNEL, KERNEL:LAUNCH_COUNT, KERNEL@FILE, `random`, `image` or `print-fault`. */
int main(int argument_count, char **arguments) {
    struct timespec start, end;
    clock_gettime(CLOCK_MONOTONIC, &start);
    cl_platform_id platform;
    char name[256] = "";
    int integers[COUNT] = {0};
    float floats[COUNT];
    for (int index = 0; index < COUNT; index++) floats[index] = 0.1f + index / 37.0f;
    if (clGetPlatformIDs(1, &platform, NULL)) return 2;
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL);
    clGetDeviceInfo(device, CL_DEVICE_NAME, sizeof name, name, NULL);
    context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    queue = clCreateCommandQueue(context, device, 0, NULL);
    buffers[0] = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof integers, integers, NULL);
    buffers[1] = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof floats, floats, NULL);
    cl_program program = build_program(SOURCE);
    int prints_results = 1;
    for (int index = 1; index < argument_count; index++) {
        char *step = arguments[index], *count = strchr(step, ':'), *path = strchr(step, '@');
        step[strcspn(step, ":@")] = 0;
        if (!strcmp(step, "random")) {
            floats[0] = start.tv_nsec * 1e-9f;
            clEnqueueWriteBuffer(queue, buffers[1], CL_TRUE, 0, 4, floats, 0, NULL, NULL);
        } else if (!strcmp(step, "image")) {
            use_two_channel_image();
        } else if (!strcmp(step, "print-fault")) {
            printf("fault %s\n", getenv("FAULT"));
        } else {
            prints_results &= strcmp(step, "compact") && strcmp(step, "leftover");
            launch_kernel(path ? build_program(read_file(path + 1)) : program, step,
                          count ? atol(count + 1) : 1);
        }
    }
    clEnqueueReadBuffer(queue, buffers[0], CL_TRUE, 0, sizeof integers, integers, 0, NULL, NULL);
    clEnqueueReadBuffer(queue, buffers[1], CL_TRUE, 0, sizeof floats, floats, 0, NULL, NULL);
    unsigned checksum = 0;
    double sum = 0;
    for (int index = 0; index < COUNT; index++) checksum += integers[index], sum += floats[index];
    clock_gettime(CLOCK_MONOTONIC, &end);
    printf("device: %s\n", name);
    if (prints_results) printf("checksum %u, sum %.7f\n", checksum, sum);
    printf("%.1f ms\n", (end.tv_sec - start.tv_sec) * 1e3 + (end.tv_nsec - start.tv_nsec) * 1e-6);
    return 0;
}
