#pragma once

#include "cuda/tasks/product.h"

// What the cuBLASLt and cuDNN candidates share. A library computes the bare product from dense operands, and
// a loop kernel then runs the epilogue. It never sees a graph's inputs or outputs, whose addresses change.

namespace tfkiln::cuda {

constexpr std::int64_t library_workspace_bytes = 16 << 20;

/// How a library is to do a product.
struct LibraryTypes {
  DType operand = DType::float32;
  bool allows_tf32 = false;

  /// Nothing if the product is too small to be worth loading a library for, or is of another dtype.
  static std::optional<LibraryTypes> of(const Layout& layout, const Product& product);
};

/// Owns the object that a library's `make(&object, arguments...)` returns.
template <class Check, class Status, class Object, class... Parameters, class... Arguments>
std::shared_ptr<Object> create(Check check, Status (*make)(Object**, Parameters...),
                               Status (*destroy)(Object*), Arguments... arguments) {
  Object* object = nullptr;
  check(make(&object, arguments...));
  return {object, destroy};
}

/// The operand densely in `dtype`: in place if it can be, otherwise staged.
Pointer library_operand(const Layout& layout, Candidate& candidate, const passes::Operand& operand,
                        DType dtype);

/// Ends a candidate with the library call, which gets the input, `filter`, the result and a workspace, and
/// with the epilogue.
void finish_with_library(const Layout& layout, const Product& product, Candidate& candidate,
                         const Pointer& filter, DType dtype, Launch call);

}  // namespace tfkiln::cuda
