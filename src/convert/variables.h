#pragma once

#include <functional>
#include <string_view>

#include "tf/graph.h"

// The values that a model's variables start with.

namespace tfkiln::convert {

/// Adds an initializer that gives every variable of `graph` its value, which `values` has under the name of
/// its node. Throws an InputError for a value that is missing, does not fit, or belongs to no node of the
/// model.
void add_values(tf::FrozenGraph& graph, const Tensors& values,
                const std::function<bool(std::string_view name)>& has_node);

/// Runs the initializers as far as tfkiln can, and gives the numeric variables by tf::resource_name().
Tensors initial_values(const tf::FrozenGraph& graph);

}  // namespace tfkiln::convert
