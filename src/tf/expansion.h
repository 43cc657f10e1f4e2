#pragma once

#include "tf/proto/tensorflow.pb.h"

namespace tfkiln::tf {

/// Throws a ModelError if the graph would be too large with its calls, branches and loop bodies written out.
/// A few lines can double it many times over, so this only counts, in time that is linear in the file's size.
void check_expansion(const proto::Graph& graph);

}  // namespace tfkiln::tf
