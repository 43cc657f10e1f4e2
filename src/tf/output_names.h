#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace tfkiln::tf {

/// A named group of an op's outputs, or of a function's inputs or outputs. Inside a function, an edge names
/// its source as "node:group:position".
struct Group {
  std::string name;
  /// The attribute, a number or a list of types, that says how many tensors the group has; empty for one.
  std::string count;
};

/// The groups of a TensorFlow op that inference may use, if it has several; otherwise none.
std::vector<Group> output_groups(std::string_view op);

}  // namespace tfkiln::tf
