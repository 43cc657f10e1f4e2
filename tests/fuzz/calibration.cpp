// Calibration files: their parsers, and the 8-bit rewrite under ranges that no calibration would give.

#include "fuzz/trial.h"
#include "quantize/calibration_file.h"

namespace tfkiln::fuzz {
namespace {

void change_recipe(quantize::Recipe& recipe, Mutator& mutator) {
  if (recipe.ranges.empty()) return;
  auto& [name, range] = mutator.one_of(recipe.ranges);
  const auto change = [&](float& number) { number = static_cast<float>(mutator.real(number)); };
  switch (mutator.below(4)) {
    case 0:
      return change(mutator.one_in(2) ? range.kept.low : range.kept.high);
    case 1:
      return range.channel_peaks.resize(mutator.below(range.channel_peaks.size() + 9), 1);
    case 2:
      return range.channel_peaks.empty() ? void() : change(mutator.one_of(range.channel_peaks));
    default:
      recipe.lifted[name] = quantize::Lift::sensitive;
  }
}

}  // namespace

void fuzz_calibration(Trial& trial) {
  const std::filesystem::path path = trial.scratch / "calibration";
  const auto format = trial.mutator.one_in(4) ? CalibrationFormat::tensorrt : CalibrationFormat::tfkiln;
  BuildOptions& options = trial.seed.options;
  options.precision = trial.mutator.one_in(4) ? Precision::fp8 : Precision::int8;
  options.calibration.batches = stream_of({trial.seed.inputs});
  trial.build(trial.seed.model).save_calibration(path, format);
  options.calibration = {.file = path};
  const Tensors expected = trial.run(trial.build(trial.seed.model));

  std::string bytes = contents_of(path);
  const bool is_damaged = trial.mutator.one_in(2);
  if (is_damaged) {
    trial.mutator.change_bytes(bytes);
  } else {
    quantize::CalibrationFile file = quantize::parse_calibration(bytes, path);
    change_recipe(file.recipe, trial.mutator);
    bytes = quantize::encode_calibration(file);
  }
  overwrite(path, bytes);
  const Tensors got = trial.run(trial.build(trial.seed.model));
  // TensorRT's format has no checksum.
  if (is_damaged && format == CalibrationFormat::tfkiln) require_same(got, expected);
}

}  // namespace tfkiln::fuzz
