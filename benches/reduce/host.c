/* Launches one kernel for C-Vise's test, and prints its output.
   usage: host FILE KERNEL GLOBAL LOCAL OPTIONS */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>

enum { ELEMENT_COUNT = 4096, BUFFER_COUNT = 2 };

static char source[1 << 20];
static cl_int data[BUFFER_COUNT][ELEMENT_COUNT];

int main(int argc, char **argv) {
    FILE *file = argc == 6 ? fopen(argv[1], "r") : NULL;
    if (!file || !fread(source, 1, sizeof source - 1, file)) return 2;
    const char *text = source;
    size_t global_size = atoi(argv[3]), local_size = atoi(argv[4]);
    cl_platform_id platform;
    cl_device_id device;
    if (clGetPlatformIDs(1, &platform, NULL)) return 2;
    if (clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, NULL)) return 2;
    cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, NULL);
    cl_program program = clCreateProgramWithSource(context, 1, &text, NULL, NULL);
    if (clBuildProgram(program, 1, &device, argv[5], NULL, NULL)) return 2;
    cl_kernel kernel = clCreateKernel(program, argv[2], NULL);
    if (!kernel) return 2;
    cl_mem buffers[BUFFER_COUNT];
    for (int index = 0; index < BUFFER_COUNT; index++) {
        for (int element = 0; element < ELEMENT_COUNT; element++)
            data[index][element] = index ? rand() % 101 : 111;
        buffers[index] =
            clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, sizeof data[0], data[index], NULL);
        /* This fails for a parameter that the kernel lacks, which is harmless. */
        clSetKernelArg(kernel, index, sizeof(cl_mem), &buffers[index]);
    }
    if (clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &global_size, &local_size, 0, NULL, NULL))
        return 2;
    if (clEnqueueReadBuffer(queue, buffers[0], CL_TRUE, 0, sizeof data[0], data[0], 0, NULL, NULL))
        return 2;
    for (size_t element = 0; element < global_size; element++) printf("%d\n", data[0][element]);
    return 0;
}
