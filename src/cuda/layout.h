#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cuda/launch.h"
#include "cuda/target.h"
#include "passes/group.h"

namespace tfkiln::cuda {

/// The type in which kernels compute `dtype`.
DType widened(DType dtype);

/// Anything this large leaves FP16 with no digits for what is added to it, and soon overflows it.
constexpr float vast_limit = 1e4F;

/// A layer norm that has no group: the product that writes `source` also writes `sums`, as
/// kernels/moments.cuh describes, and programs that load `mean` or `scale` have them worked out from that.
struct FoldedNorm {
  ir::NodeId source, sums, mean, scale;
  std::int64_t columns, granule;
  float epsilon;
};

class Repertoire;

/// Which candidates the families are to offer. All aims but the first are for a range of shapes.
struct Search {
  enum class Aim : std::uint8_t {
    exact,    ///< The likeliest, compiled for these very sizes.
    explore,  ///< The likeliest, and the repertoire's, to be timed.
    recall,   ///< The repertoire's best.
    secure,   ///< That, and a general one.
  };

  Aim aim = Aim::exact;
  const Repertoire* repertoire = nullptr;
};

/// A fused graph as it lies on one GPU: who writes and reads each buffer, and in which dtype it is stored.
///
/// Reduced precision is decided here alone. Programs always compute in FP32; what narrows is the storage of
/// buffers next to products, and only of those that no huge constant, such as a mask's -1e9, can reach.
class Layout {
 public:
  Layout(passes::FusedGraph fused, Target target, std::vector<FoldedNorm> norms = {});

  const Target& target() const { return target_; }
  const ir::Graph& graph() const { return fused_.graph; }
  const ir::Node& node(ir::NodeId id) const { return fused_.graph[id]; }
  const std::vector<passes::Group>& groups() const { return fused_.groups; }
  int position(const passes::Group& group) const { return static_cast<int>(&group - groups().data()); }

  DType storage(ir::NodeId buffer) const { return buffers_[buffer].storage; }
  /// Whether it is an input or an output of the graph, whose address may change from run to run.
  bool is_port(ir::NodeId buffer) const { return buffers_[buffer].is_port; }
  bool is_constant(ir::NodeId buffer) const { return node(buffer).is<ir::Constant>(); }
  /// Null for an input or a constant.
  const passes::Group* producer(ir::NodeId buffer) const { return buffers_[buffer].producer; }
  const std::vector<const passes::Group*>& readers(ir::NodeId buffer) const {
    return buffers_[buffer].readers;
  }
  /// The one group that reads `group`'s output, if nothing else needs it.
  const passes::Group* sole_reader(const passes::Group& group) const;

  /// Null if there is none.
  const FoldedNorm* norm_read_by(const passes::Group& group) const;
  const FoldedNorm* norm_written_by(const passes::Group& group) const;

  /// The operand type in which tensor cores may do a compute group: 8 bits, a half, or float32 for TF32.
  std::optional<DType> tensor_core_type(const passes::Group& group) const;
  /// The half type of the target's precision, if it has one.
  std::optional<DType> half_type() const { return half_type(target_, DType::float32); }
  /// The half type in which `target` multiplies values of `dtype`, if any.
  static std::optional<DType> half_type(const Target& target, DType dtype);
  /// Whether offsets need 64 bits.
  bool is_huge() const { return is_huge_; }

  const Search& search() const { return search_; }
  /// A huge layout has no kernels for ranges.
  void set_search(const Search& search) { search_ = search; }
  /// Whether kernels take their sizes at run time.
  bool is_ranged() const { return search_.aim != Search::Aim::exact; }

  /// A buffer in its storage dtype.
  Pointer pointer(ir::NodeId buffer) const;
  /// Stands for a constant's dtype and elements.
  const std::string& identity(ir::NodeId constant) const {
    return node(constant).as<ir::Constant>()->fingerprint();
  }

  /// Gives up the graph. Pointers to its groups stay valid.
  passes::FusedGraph release() && { return std::move(fused_); }

  Layout(const Layout&) = delete;
  Layout& operator=(const Layout&) = delete;
  ~Layout() = default;

 private:
  struct Buffer {
    DType storage = DType::float32;
    bool is_port = false;
    /// May hold values that FP16 cannot.
    bool is_vast = false;
    /// Belongs to a layer that is to stay in FP32.
    bool stays_wide = false;
    const passes::Group* producer = nullptr;
    std::vector<const passes::Group*> readers;
  };

  void study_constants();
  bool gives_vast(const passes::Program& program, bool anchor_is_vast) const;
  bool gives_vast(const passes::Group& group) const;
  bool has_vast_operand(const passes::Group& group) const;
  bool is_eight_bit(const passes::Group& group) const;
  bool is_lifted(const passes::Group& group) const;
  bool deserves_narrowing(const passes::Group& group) const;

  passes::FusedGraph fused_;
  Target target_;
  std::vector<FoldedNorm> norms_;
  std::vector<Buffer> buffers_;
  bool is_huge_ = false;
  Search search_;
};

}  // namespace tfkiln::cuda
