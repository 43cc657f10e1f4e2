#pragma once

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "convert/parts.h"
#include "engine/ports.h"

namespace tfkiln::convert {

/// Finds what reaches the engine nodes when the model is given a sample: from the sample itself, by running
/// the model up to them in a standalone engine, or else by running it in TensorFlow.
class Probe {
 public:
  using RunInTensorFlow = std::function<void(const Tensors& sample)>;

  /// The source and the parts must outlive the probe. `run` may be empty.
  Probe(const Source& source, const Segmentation& segmentation, std::span<const Part> parts,
        RunInTensorFlow run);

  /// Whether all the part's inputs are inputs of the model.
  bool is_direct(std::size_t part) const { return routes_[part] == Route::direct; }
  bool reaches(std::size_t part) const { return routes_[part] != Route::none; }

  /// The inputs of each of the `wanted` parts, by the names in their subgraphs; nothing for one that the
  /// probe does not reach. Throws an InputError if the sample does not fit the model.
  std::vector<std::optional<Tensors>> inputs_of(std::span<const std::size_t> wanted, const Tensors& sample);
  /// A sample of zeros at the low or the high ends of `shapes`.
  Tensors blank_sample(const Shapes& shapes, std::int64_t Extent::* end) const;

 private:
  enum class Route : std::uint8_t { direct, engine, tensorflow, none };

  Route fallback_route() const { return run_ ? Route::tensorflow : Route::none; }
  void open_engine();
  Tensors run_engine(const Tensors& sample);
  std::vector<std::optional<std::vector<Tensor>>> observe(const Tensors& sample) const;

  const Source* source_;
  std::span<const Part> parts_;
  RunInTensorFlow run_;
  engine::Ports ports_;
  std::vector<Route> routes_;
  /// The standalone engine's graph gives each tensor that it can under its tensor_name().
  std::map<std::string, tf::Edge> fetches_;
  std::optional<Engine> engine_;
};

}  // namespace tfkiln::convert
