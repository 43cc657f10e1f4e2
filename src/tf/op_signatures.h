#pragma once

#include <string_view>

#include "tf/proto/tensorflow.pb.h"

namespace tfkiln::tf {

/// The operands and results of one of TensorFlow's own ops, which a GraphDef does not declare. Its inputs
/// have no names, and it lists only the attributes that give a default type or count. Null for any other op.
const proto::Op* builtin_signature(std::string_view op);

}  // namespace tfkiln::tf
