#pragma once

#include <cstdint>
#include <optional>

#include "onnx/model.h"

namespace tfkiln::onnx {

/// A model as it is translated for one batch size.
struct Sample {
  std::int64_t batch;
  Model model;
};

/// One model for every batch size, from the translations for two. They must have the same nodes and weights,
/// and each extent must be the same in both or the same multiple of the batch size. Otherwise nothing.
std::optional<Model> with_free_batch(Sample first, const Sample& second);

}  // namespace tfkiln::onnx
