#include "passes/simplify.h"

#include <algorithm>
#include <utility>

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
  if (has<ir::Dot>(result))
    result = merge_siblings(batch_shared_weights(split_cell_products(std::move(result))));
  if (has<ir::Conv>(result)) result = hoist_strides(std::move(result));
  if (has<ir::Slice>(result)) result = hoist_slices(std::move(result));
  return result;
}

}  // namespace tfkiln::passes
