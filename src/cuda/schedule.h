#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "cuda/code_library.h"
#include "cuda/layout.h"
#include "cuda/weight_store.h"

namespace tfkiln::cuda {

/// The chosen kernels of a graph, loaded and in order, and the place of everything they touch. Immutable.
struct Schedule {
  /// The steps of one pick.
  struct Section {
    std::size_t first = 0, count = 0;
    std::int64_t scratch_offset = 0;
    KernelProfile description;
  };

  Schedule(const Layout& layout, std::span<const Pick> picks, const Device& device, CodeLibrary& code,
           WeightStore& store);

  Target target;
  std::vector<Step> steps;
  std::vector<Section> sections;
  WeightStore::Weights weights;
  std::int64_t weight_bytes = 0;

  /// The sizes of the inputs, then of the outputs.
  std::vector<std::size_t> port_bytes;
  std::unordered_map<ir::NodeId, std::size_t> port_positions;
  std::unordered_map<ir::NodeId, std::int64_t> arena_offsets;
  std::int64_t arena_bytes = 0;

  /// One message for each flag that a gather can raise.
  std::vector<std::string> fault_messages;
  std::unordered_map<ir::NodeId, std::size_t> fault_positions;

 private:
  void place_buffers(std::span<const Pick> picks);
  void plan_prefetches();
};

}  // namespace tfkiln::cuda
