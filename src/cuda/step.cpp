#include "cuda/step.h"

#include <array>
#include <cstring>

namespace tfkiln::cuda {
namespace {

void* address_of(const Locator& locate, const Pointer& pointer) {
  return offset_by(locate(pointer), pointer.offset);
}

CUtensorMap encode(const TensorMap& map, void* address) {
  constexpr cuuint32_t box_columns = 64;
  constexpr auto type = CU_TENSOR_MAP_DATA_TYPE_UINT16;
  constexpr auto swizzle = CU_TENSOR_MAP_SWIZZLE_128B;
  constexpr auto promotion = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
  // The driver lists axes fastest first, and gives no stride for the fastest.
  const std::vector<cuuint64_t> extents(map.shape.rbegin(), map.shape.rend());
  std::vector<cuuint64_t> strides{2 * static_cast<cuuint64_t>(map.pitch)};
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
  CUlaunchAttribute early{.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION,
                          .value = {.programmaticStreamSerializationAllowed = 1}};
  const CUlaunchConfig config{static_cast<unsigned>(launch.blocks),
                              1,
                              1,
                              static_cast<unsigned>(launch.threads),
                              1,
                              1,
                              static_cast<unsigned>(launch.shared_bytes),
                              stream,
                              &early,
                              overlaps ? 1U : 0U};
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
