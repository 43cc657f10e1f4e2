#include "passes/simplify.h"

#include <algorithm>

#include "passes/rewriter.h"

namespace tfkiln::passes {
namespace {

template <class Kind>
bool has(const ir::Graph& graph) {
  return std::ranges::any_of(graph.nodes, &ir::Node::is<Kind>);
}

}  // namespace

ir::Graph simplify(const ir::Graph& graph) {
  ir::Graph result = recognize_activations(graph);
  if (has<ir::Dot>(result) && has<ir::Reduce>(result)) result = recognize_attention(result);
  if (has<ir::Transpose>(result) || has<ir::Pad>(result) || has<ir::Attention>(result))
    result = simplify_layouts(result);
  if (has<ir::Dot>(result) || has<ir::Conv>(result)) result = fold_affine(result);
  if (has<ir::Dot>(result)) result = merge_siblings(batch_shared_weights(split_cell_products(result)));
  if (has<ir::Conv>(result)) result = hoist_strides(result);
  return has<ir::Slice>(result) ? hoist_slices(result) : result;
}

}  // namespace tfkiln::passes
