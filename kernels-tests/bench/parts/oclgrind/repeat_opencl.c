// repeat.cu, on the first OpenCL platform. The source of the kernels is a fifth argument.
#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>
#include <stdio.h>
#include <stdlib.h>

int main(int count, char **arguments) {
  int width = atoi(arguments[2]), height = atoi(arguments[3]), elements = width * height;
  cl_platform_id platform;
  cl_device_id device;
  if (clGetPlatformIDs(1, &platform, NULL) || clGetDeviceIDs(platform, CL_DEVICE_TYPE_CPU, 1, &device, NULL)) return 1;
  cl_context context = clCreateContext(NULL, 1, &device, NULL, NULL, NULL);
  cl_command_queue queue = clCreateCommandQueueWithProperties(context, device, NULL, NULL);
  cl_program program = clCreateProgramWithSource(context, 1, (const char **)&arguments[5], NULL, NULL);
  if (clBuildProgram(program, 1, &device, "", NULL, NULL)) return 1;
  cl_kernel kernel = clCreateKernel(program, arguments[1], NULL);
  cl_mem arrays[3];
  float values[] = {0, 2, 5}, found;
  for (int i = 0; i < 3; ++i) {
    float *filled = malloc(4ul * elements);
    for (int at = 0; at < elements; ++at) filled[at] = values[i];
    arrays[i] = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, 4ul * elements, filled, NULL);
    clSetKernelArg(kernel, i, sizeof arrays[i], &arrays[i]);
    free(filled);
  }
  clSetKernelArg(kernel, 3, sizeof width, &width);
  size_t grid[] = {width, height}, block[] = {height > 1 ? 16 : 256, height > 1 ? 16 : 1};
  for (int left = atoi(arguments[4]); left > 0; --left)
    if (clEnqueueNDRangeKernel(queue, kernel, 2, NULL, grid, block, 0, NULL, NULL)) return 1;
  if (clEnqueueReadBuffer(queue, arrays[0], CL_TRUE, 4 * (elements / 2 + 1), 4, &found, 0, NULL, NULL)) return 1;
  printf("%.3g\n", found);
}
