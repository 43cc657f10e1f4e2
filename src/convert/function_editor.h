#pragma once

#include <string>

#include "convert/host.h"
#include "tf/proto/tensorflow.pb.h"

namespace tfkiln::convert {

/// In a copy of a TensorFlow 2 model, has the signature's call and its Python object run `host` as a new
/// function, whose name starts with `prefix`. The bundle becomes a resource among the model's objects, which
/// Python's loader makes, fills and frees as it does a table.
void replace_signature_function(proto::MetaGraph& model, const Source& source, const Host& host,
                                const std::string& prefix);

}  // namespace tfkiln::convert
