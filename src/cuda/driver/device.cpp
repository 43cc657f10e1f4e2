#include "cuda/driver/device.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <map>
#include <mutex>

#include "base/text.h"

namespace tfkiln::cuda {
namespace {

constexpr int oldest_capability = 75;

/// Held while a graph is captured and while any of the driver's objects is made or destroyed. Several of
/// those calls synchronise the whole context, which must not meet a capture on another thread. A run takes it
/// only to make a context.
std::scoped_lock<std::recursive_mutex> lock_lifetimes() {
  static auto& mutex = *new std::recursive_mutex;  // Outlives the engines that are destroyed at exit.
  return std::scoped_lock(mutex);
}

/// Errors are dropped: at exit the driver may be gone already.
template <class Release>
void release_in(CUcontext context, const Release& release) {
  if (driver().cuCtxPushCurrent(context) != CUDA_SUCCESS) return;
  release();
  driver().cuCtxPopCurrent(nullptr);
}

std::string describe(CUresult result) {
  const char* reason = nullptr;
  driver().cuGetErrorString(result, &reason);
  return reason != nullptr ? reason : "unknown error";
}

CUdeviceptr as_address(const void* pointer) { return std::bit_cast<CUdeviceptr>(pointer); }

}  // namespace

const DriverApi& driver() {
  static const DriverApi api;
  return api;
}

void check(CUresult result, std::source_location caller) {
  if (result == CUDA_SUCCESS) return;
  if (result == CUDA_ERROR_OUT_OF_MEMORY) throw OutOfMemory("the GPU has no room left");
  fail<DeviceError>("CUDA error {} ({}) in {}", static_cast<int>(result), describe(result),
                    caller.function_name());
}

Device::Device(int ordinal) : ordinal_(ordinal) {
  if (const CUresult result = driver().cuInit(0); result != CUDA_SUCCESS) {
    fail<DeviceError>(
        "NVIDIA's driver finds no usable GPU ({}); check nvidia-smi and CUDA_VISIBLE_DEVICES, or use the CPU",
        describe(result));
  }
  int version = 0, count = 0;
  check(driver().cuDriverGetVersion(&version));
  if (version < 13000) {
    fail<DeviceError>("the driver supports only CUDA {}; update it to version 580 or later, or use the CPU",
                      version / 1000);
  }
  check(driver().cuDeviceGetCount(&count));
  if (ordinal < 0 || ordinal >= count)
    fail<DeviceError>("there is no cuda:{}; found {} GPUs", ordinal, count);
  check(driver().cuDeviceGet(&device_, ordinal));
  if (const Target found = target(Precision::fp32); found.capability < oldest_capability) {
    fail<DeviceError>("{} has compute capability {:.1f}; 7.5 or more is needed", found.name,
                      found.capability / 10.0);
  }
  check(driver().cuDevicePrimaryCtxRetain(&context_, device_));
}

int Device::attribute(CUdevice_attribute which) const {
  int value = 0;
  check(driver().cuDeviceGetAttribute(&value, which, device_));
  return value;
}

Target Device::target(Precision precision) const {
  std::array<char, 256> name{};
  check(driver().cuDeviceGetName(name.data(), name.size(), device_));
  Target target{.name = name.data(),
                .capability = 10 * attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) +
                              attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
                .multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
                .shared_bytes = attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
                .precision = precision};
  if (const char* forced = std::getenv("TFKILN_CUDA_CAPABILITY")) {
    const auto capability = static_cast<int>(std::strtol(forced, nullptr, 10));
    if (capability < oldest_capability)
      fail<InputError>("TFKILN_CUDA_CAPABILITY is '{}'; expected 75 or more", forced);
    if (capability < target.capability) {
      target.capability = capability;
      target.emulated = true;
      target.shared_bytes = std::min(target.shared_bytes, (capability < 80 ? 64 : 99) * 1024);
    }
  }
  return target;
}

template <class Raw, class Release>
Handle<Raw> Device::own(Raw raw, const Release& release) const {
  return {raw, [context = context_, release](Raw owned) {
            const auto lock = lock_lifetimes();
            release_in(context, [&] { release(owned); });
          }};
}

Memory Device::allocate(std::size_t bytes) const {
  const auto lock = lock_lifetimes();
  CUdeviceptr address = 0;
  const CUresult result = driver().cuMemAlloc(&address, std::max<std::size_t>(bytes, 1));
  if (result == CUDA_ERROR_OUT_OF_MEMORY)
    fail<OutOfMemory>("cuda:{} has no room for {} more bytes", ordinal_, bytes);
  check(result);
  return own(std::bit_cast<void*>(address), [](void* memory) { driver().cuMemFree(as_address(memory)); });
}

Memory Device::allocate_mapped(std::size_t bytes) const {
  const auto lock = lock_lifetimes();
  void* memory = nullptr;
  check(driver().cuMemHostAlloc(&memory, bytes, CU_MEMHOSTALLOC_DEVICEMAP));
  return own(memory, driver().cuMemFreeHost);
}

// It is never destroyed: that crashes the driver if another thread synchronises a stream or uses any pool.
Handle<CUmemoryPool> Device::pool() const {
  struct Shared {
    CUmemoryPool pool = nullptr;
    std::weak_ptr<std::remove_pointer_t<CUmemoryPool>> handle;
  };
  static auto& by_device = *new std::map<int, Shared>;
  const auto lock = lock_lifetimes();
  Shared& shared = by_device[ordinal_];
  if (auto handle = shared.handle.lock()) return handle;
  const CUmemPoolProps properties{.allocType = CU_MEM_ALLOCATION_TYPE_PINNED,
                                  .location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = device_}};
  if (shared.pool == nullptr) check(driver().cuMemPoolCreate(&shared.pool, &properties));
  // Freed memory stays in the pool across synchronisations, so a steady state allocates nothing.
  cuuint64_t kept = cuuint64_t{1} << 30;
  check(driver().cuMemPoolSetAttribute(shared.pool, CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &kept));
  auto handle = own(shared.pool, [&shared](CUmemoryPool pool) {
    if (shared.handle.expired()) driver().cuMemPoolTrimTo(pool, 0);
  });
  shared.handle = handle;
  return handle;
}

Memory Device::allocate(const Handle<CUmemoryPool>& pool, std::size_t bytes, CUstream stream) const {
  CUdeviceptr address = 0;
  check(driver().cuMemAllocFromPoolAsync(&address, std::max<std::size_t>(bytes, 1), pool.get(), stream));
  return {std::bit_cast<void*>(address), [context = context_, pool, stream](void* memory) {
            release_in(context, [&] { driver().cuMemFreeAsync(as_address(memory), stream); });
          }};
}

Handle<CUstream> Device::make_stream() const {
  const auto lock = lock_lifetimes();
  CUstream stream = nullptr;
  check(driver().cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
  return own(stream, driver().cuStreamDestroy);
}

Handle<CUevent> Device::make_event(bool timed) const {
  const auto lock = lock_lifetimes();
  CUevent event = nullptr;
  check(driver().cuEventCreate(&event, timed ? CU_EVENT_DEFAULT : CU_EVENT_DISABLE_TIMING));
  return own(event, driver().cuEventDestroy);
}

Handle<CUfunction> Device::load(const std::string& image, int shared_bytes) const {
  const auto lock = lock_lifetimes();
  CUmodule module = nullptr;
  check(driver().cuModuleLoadData(&module, image.c_str()));
  const auto owner = own(module, driver().cuModuleUnload);
  CUfunction function = nullptr;
  check(driver().cuModuleGetFunction(&function, module, "kernel"));
  check(driver().cuFuncSetAttribute(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, shared_bytes));
  return {owner, function};
}

Device::Graph Device::capture(CUstream stream, const std::function<void()>& enqueue) const {
  const auto lock = lock_lifetimes();
  CUgraph nodes = nullptr;
  check(driver().cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED));
  try {
    enqueue();
  } catch (...) {
    if (driver().cuStreamEndCapture(stream, &nodes) == CUDA_SUCCESS) driver().cuGraphDestroy(nodes);
    throw;
  }
  check(driver().cuStreamEndCapture(stream, &nodes));
  Graph graph{.nodes = own(nodes, driver().cuGraphDestroy)};
  CUgraphExec runnable = nullptr;
  check(driver().cuGraphInstantiateWithFlags(&runnable, nodes, 0));
  graph.runnable = own(runnable, driver().cuGraphExecDestroy);
  return graph;
}

void copy_async(void* to, const void* from, std::size_t bytes, CUstream stream) {
  if (bytes > 0) check(driver().cuMemcpyAsync(as_address(to), as_address(from), bytes, stream));
}

}  // namespace tfkiln::cuda
