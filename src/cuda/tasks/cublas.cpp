// Dots and pointwise convolutions through cuBLASLt.

#include <cublasLt.h>

#include "base/text.h"
#include "cuda/driver/library.h"
#include "cuda/tasks/families.h"
#include "cuda/tasks/vendor.h"

namespace tfkiln::cuda {
namespace {

struct CublasApi {
  Library library{"libcublasLt.so.13", "install it with `pip install nvidia-cublas`"};
  TFKILN_IMPORT(cublasLtCreate);
  TFKILN_IMPORT(cublasLtDestroy);
  TFKILN_IMPORT(cublasLtMatmulDescCreate);
  TFKILN_IMPORT(cublasLtMatmulDescDestroy);
  TFKILN_IMPORT(cublasLtMatrixLayoutCreate);
  TFKILN_IMPORT(cublasLtMatrixLayoutDestroy);
  TFKILN_IMPORT(cublasLtMatrixLayoutSetAttribute);
  TFKILN_IMPORT(cublasLtMatmulPreferenceCreate);
  TFKILN_IMPORT(cublasLtMatmulPreferenceDestroy);
  TFKILN_IMPORT(cublasLtMatmulPreferenceSetAttribute);
  TFKILN_IMPORT(cublasLtMatmulAlgoGetHeuristic);
  TFKILN_IMPORT(cublasLtMatmul);
};

const CublasApi& cublas() {
  static const CublasApi api;
  return api;
}

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail<DeviceError>("cuBLASLt failed with status {}", static_cast<int>(status));
}

struct Problem {
  std::int64_t entries, m, n, k;
  LibraryTypes types;
};

/// cuBLAS is column-major, so it sees every matrix transposed, and multiplies them in the other order.
auto matrix(const Problem& problem, std::int64_t rows, std::int64_t columns) {
  const CublasApi& api = cublas();
  const DType dtype = problem.types.operand;
  const cudaDataType type = dtype == DType::float16    ? CUDA_R_16F
                            : dtype == DType::bfloat16 ? CUDA_R_16BF
                                                       : CUDA_R_32F;
  auto layout = create(check, api.cublasLtMatrixLayoutCreate, api.cublasLtMatrixLayoutDestroy, type, columns,
                       rows, columns);
  const auto count = static_cast<std::int32_t>(problem.entries);
  const std::int64_t stride = rows * columns;
  check(api.cublasLtMatrixLayoutSetAttribute(layout.get(), CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &count,
                                             sizeof count));
  check(api.cublasLtMatrixLayoutSetAttribute(layout.get(), CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                                             &stride, sizeof stride));
  return layout;
}

LibraryCall open(const Problem& problem) {
  const CublasApi& api = cublas();
  const auto handle = create(check, api.cublasLtCreate, api.cublasLtDestroy);
  const auto operation =
      create(check, api.cublasLtMatmulDescCreate, api.cublasLtMatmulDescDestroy,
             problem.types.allows_tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F, CUDA_R_32F);
  const auto input = matrix(problem, problem.m, problem.k), filter = matrix(problem, problem.k, problem.n);
  const auto result = matrix(problem, problem.m, problem.n);

  const auto preference =
      create(check, api.cublasLtMatmulPreferenceCreate, api.cublasLtMatmulPreferenceDestroy);
  const std::uint32_t exact_sums = CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE;
  check(api.cublasLtMatmulPreferenceSetAttribute(preference.get(), CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                                                 &exact_sums, sizeof exact_sums));
  check(api.cublasLtMatmulPreferenceSetAttribute(preference.get(), CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                                 &library_workspace_bytes, sizeof library_workspace_bytes));
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  check(api.cublasLtMatmulAlgoGetHeuristic(handle.get(), operation.get(), filter.get(), input.get(),
                                           result.get(), result.get(), preference.get(), 1, &best, &found));
  if (found == 0) fail<DeviceError>("cuBLASLt has no algorithm for this product");

  return [=](std::span<void* const> at, void* stream) {
    const float one = 1, zero = 0;
    check(cublas().cublasLtMatmul(handle.get(), operation.get(), &one, at[1], filter.get(), at[0],
                                  input.get(), &zero, at[2], result.get(), at[2], result.get(), &best.algo,
                                  at[3], library_workspace_bytes, static_cast<cudaStream_t>(stream)));
  };
}

}  // namespace

Candidates cublas_candidates(const Layout& layout, const Product& product) {
  const auto types = LibraryTypes::of(layout, product);
  if (!types || product.groups > 1 || !product.geometry.is_pointwise()) return {};
  const Problem problem{product.entries, product.m, product.n, product.k, *types};
  Candidate candidate{.name = "cuBLASLt"};
  const Pointer filter = library_operand(layout, candidate, product.filter, types->operand);
  finish_with_library(layout, product, candidate, filter, types->operand,
                      {.source = text("cuBLASLt {}x{}x{}x{} {} {}", problem.entries, problem.m, problem.n,
                                      problem.k, types->operand, types->allows_tf32),
                       .open_library = [problem] { return open(problem); }});
  return {candidate};
}

}  // namespace tfkiln::cuda
