#pragma once

#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "cuda/code_library.h"
#include "cuda/layout.h"

namespace tfkiln::cuda {

/// The chosen kernels of a graph, loaded and in order, and the place of everything they touch.
struct Schedule {
  /// The steps of one pick.
  struct Section {
    std::size_t first = 0, count = 0;
    KernelProfile description;
  };

  /// The picks must have been compiled.
  Schedule(const Layout& layout, std::span<const Pick> picks, CodeLibrary& code);

  /// Where a pointer's memory starts in the arena, if it lies there.
  std::optional<std::int64_t> arena_offset(const Pointer& pointer) const;

  Target target;
  std::vector<Step> steps;
  std::vector<Section> sections;
  std::int64_t arena_bytes = 0;

  /// The sizes of the inputs, then of the outputs.
  std::vector<std::size_t> port_bytes;
  std::unordered_map<ir::NodeId, std::size_t> port_positions;

  /// One message for each flag that a gather can raise.
  std::vector<std::string> fault_messages;
  std::unordered_map<ir::NodeId, std::size_t> fault_positions;

 private:
  void place_buffers(std::span<const Pick> picks);

  std::unordered_map<ir::NodeId, std::int64_t> buffer_offsets_;
};

}  // namespace tfkiln::cuda
