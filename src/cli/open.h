#pragma once

#include <vector>

#include "cli/commands.h"

// From the command line to an engine and its inputs.

namespace tfkiln::cli {

struct Opened {
  /// Nothing is planned yet.
  Engine engine;
  /// One for each --inputs, each with every --input-file; at least one, which may be empty.
  std::vector<Tensors> samples;
};

/// Builds the model or loads the engine file, and says on stderr which device `auto` took.
Opened open(const Arguments& arguments, bool may_change_precision = false);

/// Throws an InputError if --precision contradicts the one that an engine file was built in.
void check_precision(const Arguments& arguments, Precision built);

}  // namespace tfkiln::cli
