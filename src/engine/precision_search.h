#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/ports.h"
#include "quantize/guard.h"
#include "tfkiln/engine.h"

namespace tfkiln::engine {

/// Makes the recipe of one build from its calibration options, and has the guard check it.
class PrecisionSearch {
 public:
  /// Reads the calibration stream, and reads or writes the calibration file. `options` must outlive it. The
  /// layers that `earlier`, a recipe for another precision, has in FP32 stay so.
  PrecisionSearch(std::shared_ptr<const tf::FrozenGraph> graph, const BuildOptions& options, bool is_for_gpu,
                  const quantize::Recipe& earlier);

  const quantize::Recipe& recipe() const { return recipe_; }

  /// Whether the budget holds on the GPU for an engine of recipe(); if not, that becomes a more careful one.
  /// `planned` only gets the build's own samples, and `any` also parts of them.
  bool confirm(const quantize::DeviceRun& planned, const quantize::DeviceRun& any);

 private:
  quantize::Sample bind(const Tensors& inputs) const;
  /// Returns false if they come from a file that the guard has yet to check.
  bool gather_ranges();
  /// Returns whether the guard's choices came with it, and meet the budget.
  bool read_calibration_file();
  void write_calibration_file() const;
  void enter_given_ranges();
  /// Samples the stream for the guard, and with `calibrates` takes the ranges from it.
  void read_stream(const BatchStream& stream, bool calibrates);
  void start_guard(bool cuts_samples);
  bool checks_gpu() const { return is_for_gpu_ && !given_.empty(); }

  std::shared_ptr<const tf::FrozenGraph> graph_;
  const BuildOptions& options_;
  bool is_for_gpu_;
  double budget_;
  Ports inputs_;
  quantize::Rows rows_;
  std::shared_ptr<plan::Backend> host_;
  quantize::Recipe recipe_;
  bool owns_file_ = false;

  /// Some of BuildOptions::inputs, whole; parts of the stream; and its first batch, for a model that takes no
  /// parts.
  std::vector<quantize::Sample> given_, streamed_;
  std::optional<quantize::Sample> first_batch_;
  std::optional<quantize::Guard> guard_;
  bool has_cut_samples_ = false;
  std::size_t refusals_ = 0;
};

}  // namespace tfkiln::engine
