#pragma once

#include <optional>

#include "cpu/interpreter.h"
#include "cpu/simd/routines.h"

namespace tfkiln::cpu {

/// The program of a `compute` group, whose anchor is a matrix with the last axis as its columns. A leading
/// bias, residual and clamp are left to the anchor's own loop; the rest runs on blocks that are still in
/// cache.
class Epilogue {
 public:
  /// What the anchor's loop can do.
  enum class Head : std::uint8_t { nothing, additions, additions_and_clamp };

  Epilogue(Planner& planner, const passes::Group& group, Head head = Head::additions_and_clamp);

  /// Where the anchor's loop writes.
  template <class T = float>
  T* results(const Frame& frame) const {
    return frame.get<T>(results_);
  }
  /// For the whole matrix.
  simd::Finish finish(const Frame& frame) const;
  bool has_bias() const { return bias_.has_value(); }
  bool has_residual() const { return residual_.has_value(); }
  bool has_rest() const { return rest_.has_value(); }

  /// For the rest, in a block of any size.
  std::size_t scratch_bytes() const { return rest_ ? rest_->scratch_bytes() : 0; }
  void run_rest(const Frame& frame, std::byte* scratch, const Block& block) const;

 private:
  struct Addend {
    Slot slot;
    Index offset;
  };

  void run_pieces(const Frame& frame, std::byte* scratch, const Block& block) const;
  bool take(Planner& planner, const passes::Instruction& instruction, const passes::Instruction& other,
            Head head);

  Index width_;
  /// The rest sees the matrix as one row, since its own would not fill a vector.
  bool is_flat_ = width_ < 16;
  std::size_t element_bytes_;
  Slot output_, results_;
  std::optional<Addend> bias_, residual_;
  simd::Finish clamp_;
  std::optional<Interpreter> rest_;
  Strided layout_;
};

}  // namespace tfkiln::cpu
