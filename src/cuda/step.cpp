#include "cuda/step.h"

#include <array>
#include <bit>
#include <cstring>

namespace tfkiln::cuda {
namespace {

void* address_of(const Locator& locate, const Pointer& pointer) {
  return offset_by(locate(pointer), pointer.offset);
}

CUtensorMap encode(const TensorMap& map, void* address) {
  const auto box_columns = static_cast<cuuint32_t>(map.box_bytes / map.element_bytes);
  const auto type = map.element_bytes == 2 ? CU_TENSOR_MAP_DATA_TYPE_UINT16 : CU_TENSOR_MAP_DATA_TYPE_UINT8;
  const auto swizzle = map.box_bytes == 128 ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_64B;
  constexpr auto promotion = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  // The driver lists axes fastest first, and gives no stride for the fastest.
  const std::vector<cuuint64_t> extents(map.shape.rbegin(), map.shape.rend());
  std::vector<cuuint64_t> strides{static_cast<cuuint64_t>(map.element_bytes * map.pitch)};
  for (std::size_t axis = 1; axis < extents.size(); ++axis) strides.push_back(strides.back() * extents[axis]);
  const auto rows = static_cast<cuuint32_t>(map.box_rows);
  std::array<cuuint32_t, 4> steps{1, 1, 1, 1};
  CUtensorMap encoded{};
  if (!map.window) {
    const std::array box{box_columns, rows, 1U};
    check(driver().cuTensorMapEncodeTiled(
        &encoded, type, extents.size(), address, extents.data(), strides.data(), box.data(), steps.data(),
        CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
    return encoded;
  }
  std::array<int, 2> lower{}, upper{};
  for (std::size_t i = 0; i < 2; ++i) {
    const std::size_t axis = map.window->size.size() - 1 - i;
    lower[i] = static_cast<int>(-map.window->low[axis]);
    upper[i] =
        static_cast<int>(map.window->high[axis] - (map.window->size[axis] - 1) * map.window->dilation[axis]);
    steps[1 + i] = map.window->stride[axis];
  }
  check(driver().cuTensorMapEncodeIm2col(&encoded, type, 4, address, extents.data(), strides.data(),
                                         lower.data(), upper.data(), box_columns, rows, steps.data(),
                                         CU_TENSOR_MAP_INTERLEAVE_NONE, swizzle, promotion,
                                         CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  // Drivers up to CUDA 13.1 set a bit that makes im2col copies from tensors under 128 KiB misbehave.
  int version = 0;
  check(driver().cuDriverGetVersion(&version));
  if (version <= 13010 && strides.back() < 131072) encoded.opaque[1] &= ~(cuuint64_t{1} << 21);
  return encoded;
}

/// A Size of kernels/common.cuh: n / value is (n + the high word of n * multiplier) >> shift.
std::array<std::uint32_t, 3> with_reciprocal(std::uint32_t value) {
  const std::uint64_t divisor = std::max(value, 1U);
  const auto shift = static_cast<std::uint32_t>(std::bit_width(divisor - 1));
  return {value, static_cast<std::uint32_t>((((std::uint64_t{1} << shift) - divisor) << 32) / divisor + 1),
          shift};
}

/// Kernels overlap on a multiprocessor only if they split its memory alike, so a brief one gives up L1 for
/// the common split.
bool is_brief(const Launch& launch) {
  constexpr std::int64_t brief_bytes = 16 << 20;
  std::int64_t bytes = 0;
  for_each_pointer(launch, [&](const Pointer& pointer) { bytes += pointer.bytes; });
  return bytes < brief_bytes;
}

/// The bytes of kernels/common.cuh's Params.
std::vector<char> parameters(const Step& step, const Locator& locate) {
  std::vector<char> bytes;
  const auto append = [&](const auto& value) {
    bytes.resize(bytes.size() + sizeof value);
    std::memcpy(&bytes[bytes.size() - sizeof value], static_cast<const void*>(&value), sizeof value);
  };
  for (const TensorMap& map : step.launch.maps) append(encode(map, address_of(locate, map.base)));
  append(static_cast<std::uint64_t>(step.backwards));
  for (const Pointer& pointer : step.launch.pointers) append(address_of(locate, pointer));
  for (const std::uint32_t size : step.launch.sizes) append(with_reciprocal(size));
  bytes.resize(round_up(std::ssize(bytes), 64));
  return bytes;
}

}  // namespace

void Step::enqueue(const Locator& locate, CUstream stream) const {
  if (library) {
    std::vector<void*> addresses;
    addresses.reserve(launch.pointers.size());
    for (const Pointer& pointer : launch.pointers) addresses.push_back(address_of(locate, pointer));
    library(addresses, stream);
    return;
  }
  std::vector<char> bytes = parameters(*this, locate);
  void* argument = bytes.data();
  std::vector<CUlaunchAttribute> attributes;
  if (overlaps) {
    attributes.push_back({.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                          .value = {.programmaticStreamSerializationAllowed = 1}});
  }
  if (is_brief(launch)) {
    attributes.push_back({.id = CU_LAUNCH_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
                          .value = {.sharedMemCarveout = CU_SHAREDMEM_CARVEOUT_MAX_SHARED}});
  }
  const CUlaunchConfig config{static_cast<unsigned>(launch.blocks),       1,      1,
                              static_cast<unsigned>(launch.threads),      1,      1,
                              static_cast<unsigned>(launch.shared_bytes), stream, attributes.data(),
                              static_cast<unsigned>(attributes.size())};
  check(driver().cuLaunchKernelEx(&config, function.get(), &argument, nullptr));
}

void Step::update(const Locator& locate, CUgraphExec graph, CUgraphNode node) const {
  std::vector<char> bytes = parameters(*this, locate);
  void* argument = bytes.data();
  const CUDA_KERNEL_NODE_PARAMS changed{function.get(),
                                        static_cast<unsigned>(launch.blocks),
                                        1,
                                        1,
                                        static_cast<unsigned>(launch.threads),
                                        1,
                                        1,
                                        static_cast<unsigned>(launch.shared_bytes),
                                        &argument};
  check(driver().cuGraphExecKernelNodeSetParams(graph, node, &changed));
}

void chain(std::span<Step> steps, const Target& target) {
  for (std::size_t i = 1; i < steps.size(); ++i) {
    steps[i].overlaps = target.capability >= 90 && steps[i - 1].function;
    steps[i].backwards = !steps[i - 1].backwards;
  }
}

}  // namespace tfkiln::cuda
