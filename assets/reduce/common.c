#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#ifdef __APPLE__
#include <OpenCL/opencl.h>
#else
#include <CL/cl.h>
#endif
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Evaluates `call`, which sets `status`, and exits at an error. */
#define CHECK(call) \
    do { \
        call; \
        if (status != CL_SUCCESS) { \
            fprintf(stderr, "line %d: OpenCL error %d in %s\n", __LINE__, status, #call); \
            exit(2); \
        } \
    } while (0)

cl_int status;
cl_device_id device;
cl_context context;
cl_command_queue queue;
cl_program program;

/* Opens the first device whose name or platform name contains `filter`. */
int open_device(const char *filter) {
    cl_platform_id platforms[64];
    cl_device_id devices[64];
    cl_uint platform_count, device_count;
    CHECK(status = clGetPlatformIDs(64, platforms, &platform_count));
    for (cl_uint p = 0; p < platform_count && p < 64; p++) {
        char platform_name[1024] = "", name[1024] = "";
        clGetPlatformInfo(platforms[p], CL_PLATFORM_NAME, sizeof platform_name, platform_name, NULL);
        if (clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, 64, devices, &device_count)) continue;
        for (cl_uint d = 0; d < device_count && d < 64; d++) {
            clGetDeviceInfo(devices[d], CL_DEVICE_NAME, sizeof name, name, NULL);
            if (!strstr(name, filter) && !strstr(platform_name, filter)) continue;
            printf("%s: %s\n", platform_name, name);
            fflush(stdout);
            device = devices[d];
            CHECK(context = clCreateContext(NULL, 1, &device, NULL, NULL, &status));
            CHECK(queue = clCreateCommandQueue(context, device, 0, &status));
            return 1;
        }
    }
    return 0;
}

void build_program(const char *source, const char *options) {
    static char build_log[1 << 20];
    CHECK(program = clCreateProgramWithSource(context, 1, &source, NULL, &status));
    if (clBuildProgram(program, 1, &device, options, NULL, NULL) == CL_SUCCESS) return;
    clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG, sizeof build_log, build_log, NULL);
    fprintf(stderr, "the build failed:\n%s\n", build_log);
    exit(2);
}

/* Returns `size` bytes that repeat `pattern`, at an address that suits any type. */
void *repeat_data(const void *pattern, size_t pattern_size, size_t size) {
    char *data = malloc(size + 128);
    if (!data) exit(2);
    data += 128 - (size_t)data % 128;
    for (size_t offset = 0; offset < size; offset += pattern_size)
        memcpy(data + offset, pattern, pattern_size);
    return data;
}
