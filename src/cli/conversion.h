#pragma once

#include <string>
#include <vector>

#include "cli/commands.h"
#include "tfkiln/convert.h"

// What `convert` and `inspect` share.

namespace tfkiln::cli {

/// Without samples or calibration data.
ConvertOptions convert_options(const Arguments& arguments);

/// The segments, each reason for a cut, and the share of ops converted.
void print_conversion(const ConversionReport& report);
void print_json(const ConversionReport& report);
/// Writes the same as an SVG picture.
void draw_conversion(const ConversionReport& report, const std::string& path);

/// "12 of 16 ops (75.0%) are in 2 engine nodes".
std::string summarize(const ConversionReport& report);
/// One line for each op and reason: "3 Lgamma, such as a/b: the op is not supported".
std::vector<std::string> describe_cuts(const Segment& segment);

}  // namespace tfkiln::cli
