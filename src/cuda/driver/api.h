#pragma once

#include <cuda.h>

#include <source_location>

#include "cuda/driver/library.h"
#include "tfkiln/error.h"

namespace tfkiln::cuda {

struct DriverApi {
  Library library{"libcuda.so.1", "install NVIDIA's driver, version 580 or later, or use the CPU"};
  TFKILN_IMPORT(cuInit);
  TFKILN_IMPORT(cuDriverGetVersion);
  TFKILN_IMPORT(cuGetErrorString);
  TFKILN_IMPORT(cuDeviceGet);
  TFKILN_IMPORT(cuDeviceGetCount);
  TFKILN_IMPORT(cuDeviceGetName);
  TFKILN_IMPORT(cuDeviceGetAttribute);
  TFKILN_IMPORT(cuDevicePrimaryCtxRetain);
  TFKILN_IMPORT(cuCtxPushCurrent);
  TFKILN_IMPORT(cuCtxPopCurrent);
  TFKILN_IMPORT(cuMemAlloc);
  TFKILN_IMPORT(cuMemFree);
  TFKILN_IMPORT(cuMemHostAlloc);
  TFKILN_IMPORT(cuMemFreeHost);
  TFKILN_IMPORT(cuMemPoolCreate);
  TFKILN_IMPORT(cuMemPoolTrimTo);
  TFKILN_IMPORT(cuMemPoolSetAttribute);
  TFKILN_IMPORT(cuMemAllocFromPoolAsync);
  TFKILN_IMPORT(cuMemFreeAsync);
  TFKILN_IMPORT(cuMemcpyAsync);
  TFKILN_IMPORT(cuPointerGetAttributes);
  TFKILN_IMPORT(cuStreamCreate);
  TFKILN_IMPORT(cuStreamDestroy);
  TFKILN_IMPORT(cuStreamSynchronize);
  TFKILN_IMPORT(cuStreamWaitEvent);
  TFKILN_IMPORT(cuStreamBeginCapture);
  TFKILN_IMPORT(cuStreamEndCapture);
  TFKILN_IMPORT(cuStreamGetCaptureInfo);
  TFKILN_IMPORT(cuEventCreate);
  TFKILN_IMPORT(cuEventDestroy);
  TFKILN_IMPORT(cuEventRecord);
  TFKILN_IMPORT(cuEventQuery);
  TFKILN_IMPORT(cuEventSynchronize);
  TFKILN_IMPORT(cuEventElapsedTime);
  TFKILN_IMPORT(cuModuleLoadData);
  TFKILN_IMPORT(cuModuleUnload);
  TFKILN_IMPORT(cuModuleGetFunction);
  TFKILN_IMPORT(cuFuncSetAttribute);
  TFKILN_IMPORT(cuLaunchKernelEx);
  TFKILN_IMPORT(cuGraphDestroy);
  TFKILN_IMPORT(cuGraphInstantiateWithFlags);
  TFKILN_IMPORT(cuGraphExecDestroy);
  TFKILN_IMPORT(cuGraphExecKernelNodeSetParams);
  TFKILN_IMPORT(cuGraphLaunch);
  TFKILN_IMPORT(cuTensorMapEncodeTiled);
  TFKILN_IMPORT(cuTensorMapEncodeIm2col);
};

struct OutOfMemory : DeviceError {
  using DeviceError::DeviceError;
};

/// Loads the driver on first use.
const DriverApi& driver();

/// Throws a DeviceError that names the calling function.
void check(CUresult result, std::source_location caller = std::source_location::current());

}  // namespace tfkiln::cuda
