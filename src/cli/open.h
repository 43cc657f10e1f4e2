#pragma once

#include <vector>

#include "cli/commands.h"

// From the command line to an engine and its inputs.

namespace tfkiln::cli {

struct Opened {
  /// Nothing is planned yet, except the saved shapes of an engine that is rebuilt, and the samples of a
  /// reduced-precision build.
  Engine engine;
  /// One for each --inputs, each with every --input-file; at least one, which may be empty.
  std::vector<Tensors> samples;
};

/// Builds the model or loads the engine file, and says on stderr which device `auto` took. An engine that is
/// rebuilt may change its precision.
Opened open(const Arguments& arguments, bool is_rebuild = false);

/// Refuses, before any long work, a path that cannot be written or that holds what the command reads.
void check_destination(const std::string& path, const Arguments& arguments, bool may_replace_model = false);

/// Throws an InputError if --precision contradicts the one that an engine file was built in.
void check_precision(const Arguments& arguments, Precision built);

}  // namespace tfkiln::cli
