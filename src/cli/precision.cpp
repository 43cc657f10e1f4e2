#include "cli/precision.h"

#include <algorithm>
#include <filesystem>
#include <map>

#include "cli/npz.h"
#include "cli/output.h"

namespace tfkiln::cli {
namespace {

namespace fs = std::filesystem;

std::vector<std::string> array_files(const std::vector<std::string>& paths) {
  std::vector<std::string> files;
  for (const std::string& path : paths) {
    if (std::error_code absent; !fs::is_directory(path, absent)) {
      files.push_back(path);
      continue;
    }
    const auto first = std::ssize(files);
    for (const fs::path& file : fs::directory_iterator(path)) {
      const bool is_hidden = file.filename().string().starts_with('.');
      if (!is_hidden && (file.extension() == ".npz" || file.extension() == ".npy")) files.push_back(file);
    }
    if (std::ssize(files) == first)
      fail<InputError>("the calibration data is empty: {} has no .npz file", path);
    std::sort(files.begin() + first, files.end());
  }
  return files;
}

}  // namespace

bool CalibrationArguments::is_given() const {
  return !data.empty() || !options.file.empty() || !options.ranges.empty() || guard.budget;
}

CalibrationOptions CalibrationArguments::with_batches() const {
  CalibrationOptions all = options;
  if (data.empty()) return all;
  all.batches = [files = array_files(data), next = std::size_t{0}]() mutable {
    return next < files.size() ? std::optional(read_arrays(files[next++])) : std::nullopt;
  };
  return all;
}

void warn_of_unmatched(const PrecisionReport& report) {
  if (report.unmatched.empty()) return;
  const std::string warning =
      text("these names in the calibration file match no tensor of the model:\n  {}\n",
           join(report.unmatched, "\n  "));
  std::fputs(warning.c_str(), stderr);
}

void print_precisions(const Engine& engine) {
  if (engine.precision() == Precision::fp32) return;
  const PrecisionReport report = engine.precision_report();
  if (is_eight_bit(engine.precision()))
    print("{:.1f}% of the multiply-adds are in {}", 100 * report.eight_bit_share,
          to_string(engine.precision()));
  if (report.budget && report.error && report.unguarded_error) {
    print("guard: error {:.1e} on the samples, budget {:.1e}{}", *report.error, *report.budget,
          report.error == report.unguarded_error ? ""
                                                 : text(", {:.1e} before lifting", *report.unguarded_error));
  }
  std::map<std::string, int> others;
  for (const LayerPrecision& layer : report.layers) {
    if (layer.is_lifted) {
      print("lifted to {}, {}: {}", to_string(layer.precision), layer.reason, layer.name);
    } else if (!layer.reason.empty()) {
      ++others[layer.reason];
    }
  }
  for (const auto& [reason, count] : others) print("{} in floats: {}", count, reason);
}

void print_layer_errors(const Engine& engine, const Tensors& inputs) {
  if (engine.precision() == Precision::fp32) return;
  const std::vector<LayerError> layers = engine.layer_errors(inputs);
  if (!layers.empty()) print("{:8} {:9} layer", "error", "precision");
  for (const LayerError& layer : layers)
    print("{:<8.1e} {:9} {}", layer.error, to_string(layer.precision), layer.name);
}

}  // namespace tfkiln::cli
