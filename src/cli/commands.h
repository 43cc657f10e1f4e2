#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "cli/precision.h"
#include "tfkiln/tfkiln.h"

namespace tfkiln::cli {

/// KEY=PATH.
using NamedPath = std::pair<std::string, std::string>;

struct ConversionArguments {
  std::optional<int> minimum_segment_size;
  std::vector<std::string> deny;
  bool static_engine = true, fallback = true, use_calibration = true;
  std::string picture;
};

/// The command line. Each command reads the flags that it offers.
struct Arguments {
  std::string model, output, expected;
  std::vector<std::string> inputs;
  std::vector<NamedPath> input_files, output_files;
  Shapes shape;
  std::optional<ProfileStrategy> profile_strategy;
  bool implicit_batch = false;
  std::optional<bool> build_at_runtime;
  std::optional<std::size_t> cached_plans, cached_profiles, workspace_bytes;

  std::string device = "auto";
  std::optional<Precision> precision;
  CalibrationArguments calibration;
  ConversionArguments conversion;
  std::string signature;
  std::vector<std::string> tags, fetch;
  int threads = 0;

  std::optional<double> tolerance;
  double seconds = 1;
  bool json = false, ir = false, profile = false, external_data = false;
};

// Each prints its result on stdout, and throws if it is refused or fails.
void inspect_command(const Arguments& arguments);
void build_command(const Arguments& arguments);
void run_command(const Arguments& arguments);
void verify_command(const Arguments& arguments);
void bench_command(const Arguments& arguments);
void convert_command(const Arguments& arguments);
void export_command(const Arguments& arguments);

}  // namespace tfkiln::cli
