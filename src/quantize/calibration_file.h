#pragma once

#include <string>
#include <string_view>

#include "quantize/recipe.h"

// Recipes as text, as docs/precision.md describes it.

namespace tfkiln::quantize {

/// JSON, for an engine file. Decoding throws a FileError.
std::string encode_recipe(const Recipe& recipe);
Recipe decode_recipe(std::string_view json);

struct CalibrationFile {
  CalibrationFormat format = CalibrationFormat::tfkiln;
  /// TensorRT's format holds only ranges, under the names as it spells them.
  Recipe recipe;
  /// The model_fingerprint(); TensorRT's format has none.
  std::string model;
};

std::string encode_calibration(const CalibrationFile& file);
/// Throws a FileError that names `path`.
CalibrationFile parse_calibration(std::string_view bytes, const std::string& path);

}  // namespace tfkiln::quantize
