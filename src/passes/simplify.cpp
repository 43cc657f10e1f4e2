#include "passes/simplify.h"

namespace tfkiln::passes {

ir::Graph simplify(const ir::Graph& graph) { return graph; }

}  // namespace tfkiln::passes
