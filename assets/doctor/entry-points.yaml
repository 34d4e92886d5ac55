# The functions that a loader must export for each version of OpenCL. Sharing with OpenGL is an
# extension.
"1.0": [
  clBuildProgram, clCreateBuffer, clCreateCommandQueue, clCreateContext, clCreateContextFromType,
  clCreateImage2D, clCreateImage3D, clCreateKernel, clCreateKernelsInProgram,
  clCreateProgramWithBinary, clCreateProgramWithSource, clCreateSampler, clEnqueueBarrier,
  clEnqueueCopyBuffer, clEnqueueCopyBufferToImage, clEnqueueCopyImage, clEnqueueCopyImageToBuffer,
  clEnqueueMapBuffer, clEnqueueMapImage, clEnqueueMarker, clEnqueueNDRangeKernel,
  clEnqueueNativeKernel, clEnqueueReadBuffer, clEnqueueReadImage, clEnqueueTask,
  clEnqueueUnmapMemObject, clEnqueueWaitForEvents, clEnqueueWriteBuffer, clEnqueueWriteImage,
  clFinish, clFlush, clGetCommandQueueInfo, clGetContextInfo, clGetDeviceIDs, clGetDeviceInfo,
  clGetEventInfo, clGetEventProfilingInfo, clGetExtensionFunctionAddress, clGetImageInfo,
  clGetKernelInfo, clGetKernelWorkGroupInfo, clGetMemObjectInfo, clGetPlatformIDs,
  clGetPlatformInfo, clGetProgramBuildInfo, clGetProgramInfo, clGetSamplerInfo,
  clGetSupportedImageFormats, clReleaseCommandQueue, clReleaseContext, clReleaseEvent,
  clReleaseKernel, clReleaseMemObject, clReleaseProgram, clReleaseSampler, clRetainCommandQueue,
  clRetainContext, clRetainEvent, clRetainKernel, clRetainMemObject, clRetainProgram,
  clRetainSampler, clSetKernelArg, clUnloadCompiler, clWaitForEvents]
"1.1": [
  clCreateSubBuffer, clCreateUserEvent, clEnqueueCopyBufferRect, clEnqueueReadBufferRect,
  clEnqueueWriteBufferRect, clSetEventCallback, clSetMemObjectDestructorCallback,
  clSetUserEventStatus]
"1.2": [
  clCompileProgram, clCreateImage, clCreateProgramWithBuiltInKernels, clCreateSubDevices,
  clEnqueueBarrierWithWaitList, clEnqueueFillBuffer, clEnqueueFillImage,
  clEnqueueMarkerWithWaitList, clEnqueueMigrateMemObjects, clGetExtensionFunctionAddressForPlatform,
  clGetKernelArgInfo, clLinkProgram, clReleaseDevice, clRetainDevice, clUnloadPlatformCompiler]
"2.0": [
  clCreateCommandQueueWithProperties, clCreatePipe, clCreateSamplerWithProperties, clEnqueueSVMFree,
  clEnqueueSVMMap, clEnqueueSVMMemFill, clEnqueueSVMMemcpy, clEnqueueSVMUnmap, clGetPipeInfo,
  clSVMAlloc, clSVMFree, clSetKernelArgSVMPointer, clSetKernelExecInfo]
"2.1": [
  clCloneKernel, clCreateProgramWithIL, clEnqueueSVMMigrateMem, clGetDeviceAndHostTimer,
  clGetHostTimer, clGetKernelSubGroupInfo, clSetDefaultDeviceCommandQueue]
"2.2": [
  clSetProgramReleaseCallback, clSetProgramSpecializationConstant]
"3.0": [
  clCreateBufferWithProperties, clCreateImageWithProperties, clSetContextDestructorCallback]
"3.1": [
  clGetKernelSuggestedLocalWorkSize]
