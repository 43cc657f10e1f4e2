// Convolutions through cuDNN.

#include <cudnn.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/text.h"
#include "cuda/driver/library.h"
#include "cuda/tasks/elementwise.h"
#include "cuda/tasks/families.h"
#include "cuda/tasks/vendor.h"

namespace tfkiln::cuda {
namespace {

struct CudnnApi {
  Library library{"libcudnn.so.9", "install it with `pip install nvidia-cudnn-cu13`"};
  TFKILN_IMPORT(cudnnCreate);
  TFKILN_IMPORT(cudnnDestroy);
  TFKILN_IMPORT(cudnnSetStream);
  TFKILN_IMPORT(cudnnCreateTensorDescriptor);
  TFKILN_IMPORT(cudnnDestroyTensorDescriptor);
  TFKILN_IMPORT(cudnnSetTensorNdDescriptorEx);
  TFKILN_IMPORT(cudnnCreateFilterDescriptor);
  TFKILN_IMPORT(cudnnDestroyFilterDescriptor);
  TFKILN_IMPORT(cudnnSetFilterNdDescriptor);
  TFKILN_IMPORT(cudnnCreateConvolutionDescriptor);
  TFKILN_IMPORT(cudnnDestroyConvolutionDescriptor);
  TFKILN_IMPORT(cudnnSetConvolutionNdDescriptor);
  TFKILN_IMPORT(cudnnSetConvolutionGroupCount);
  TFKILN_IMPORT(cudnnSetConvolutionMathType);
  TFKILN_IMPORT(cudnnConvolutionForward);
};

const CudnnApi& cudnn() {
  static const CudnnApi api;
  return api;
}

void check(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS)
    fail<DeviceError>("cuDNN failed with status {}", static_cast<int>(status));
}

using Extents = std::vector<int>;

/// Extents are in cuDNN's order, channels second, though the memory is channels-last.
struct Problem {
  Extents input, filter, result, padding, stride, dilation;
  int groups;
  LibraryTypes types;
};

Extents channels_second(const Shape& shape) {
  Extents extents(shape.begin(), shape.end());
  std::rotate(extents.begin() + 1, extents.end() - 1, extents.end());
  return extents;
}

Pointer weight_by_feature(const Layout& layout, const Product& product, DType dtype) {
  return packed_weight(layout, {&product}, dtype, product.k * product.features(), "by feature",
                       [k = product.k, features = product.features()](Packer& packer) {
                         for (std::int64_t feature = 0; feature < features; ++feature)
                           packer.put(0, 0, feature, k);
                       });
}

LibraryCall open(const Problem& problem) {
  const CudnnApi& api = cudnn();
  const DType dtype = problem.types.operand;
  const auto type = dtype == DType::float16    ? CUDNN_DATA_HALF
                    : dtype == DType::bfloat16 ? CUDNN_DATA_BFLOAT16
                                               : CUDNN_DATA_FLOAT;
  const auto rank = static_cast<int>(problem.input.size());
  const auto tensor = [&](const Extents& extents) {
    auto descriptor = create(check, api.cudnnCreateTensorDescriptor, api.cudnnDestroyTensorDescriptor);
    check(api.cudnnSetTensorNdDescriptorEx(descriptor.get(), CUDNN_TENSOR_NHWC, type, rank, extents.data()));
    return descriptor;
  };
  const auto handle = create(check, api.cudnnCreate, api.cudnnDestroy);
  const auto input = tensor(problem.input), result = tensor(problem.result);
  const auto filter = create(check, api.cudnnCreateFilterDescriptor, api.cudnnDestroyFilterDescriptor);
  check(api.cudnnSetFilterNdDescriptor(filter.get(), type, CUDNN_TENSOR_NHWC, rank, problem.filter.data()));
  const auto conv =
      create(check, api.cudnnCreateConvolutionDescriptor, api.cudnnDestroyConvolutionDescriptor);
  check(api.cudnnSetConvolutionNdDescriptor(conv.get(), rank - 2, problem.padding.data(),
                                            problem.stride.data(), problem.dilation.data(),
                                            CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT));
  check(api.cudnnSetConvolutionGroupCount(conv.get(), problem.groups));
  check(api.cudnnSetConvolutionMathType(conv.get(), dtype == DType::float32 && !problem.types.allows_tf32
                                                        ? CUDNN_FMA_MATH
                                                        : CUDNN_TENSOR_OP_MATH));

  // Winograd and FFT lose digits, so the algorithm is fixed.
  return [=](std::span<void* const> at, void* stream) {
    const float one = 1, zero = 0;
    check(cudnn().cudnnSetStream(handle.get(), static_cast<cudaStream_t>(stream)));
    check(cudnn().cudnnConvolutionForward(handle.get(), &one, input.get(), at[0], filter.get(), at[1],
                                          conv.get(), CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, at[3],
                                          library_workspace_bytes, &zero, result.get(), at[2]));
  };
}

}  // namespace

Candidates cudnn_candidates(const Layout& layout, const Product& product) {
  const auto types = LibraryTypes::of(layout, product);
  const ir::Node& anchor = layout.node(product.group->anchor);
  const auto* conv = anchor.as<ir::Conv>();
  if (!types || conv == nullptr || conv->window.low != conv->window.high || !product.has_constant_filter ||
      product.geometry.is_pointwise())
    return {};
  const ir::Window& window = conv->window;
  Problem problem{.input = channels_second(layout.node(anchor.operands[0]).type.shape),
                  .filter = {static_cast<int>(product.features()), static_cast<int>(product.channels)},
                  .result = channels_second(anchor.type.shape),
                  .padding = {window.low.begin(), window.low.end()},
                  .stride = {window.stride.begin(), window.stride.end()},
                  .dilation = {window.dilation.begin(), window.dilation.end()},
                  .groups = static_cast<int>(product.groups),
                  .types = *types};
  problem.filter.insert(problem.filter.end(), window.size.begin(), window.size.end());
  Candidate candidate{.name = "cuDNN"};
  finish_with_library(layout, product, candidate, weight_by_feature(layout, product, types->operand),
                      types->operand,
                      {.source = text("cuDNN {} * {} pad {} stride {} dilation {} {} {}", join(problem.input),
                                      join(problem.filter), join(problem.padding), join(problem.stride),
                                      join(problem.dilation), types->operand, types->allows_tf32),
                       .open_library = [problem] { return open(problem); }});
  return {candidate};
}

}  // namespace tfkiln::cuda
