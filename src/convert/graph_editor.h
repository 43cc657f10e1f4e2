#pragma once

#include "convert/host.h"
#include "tf/proto/tensorflow.pb.h"

// Changes to the nodes of a copy of the source's meta graph.

namespace tfkiln::convert {

/// Makes the fetches of a GraphDef, or of a TensorFlow 1 signature, come from `host`. The original nodes stay
/// only as far as something else needs them, and are renamed only if they have a fetch's name.
void replace_signature_nodes(proto::MetaGraph& model, const Source& source, Host host);

/// Has TensorFlow's session loaders run `fill` after the model's own init op. The bundle's handle is added
/// unless the graph has it.
void add_to_init_op(proto::MetaGraph& model, const Source& source, tf::Function fill);

}  // namespace tfkiln::convert
