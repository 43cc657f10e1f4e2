#include "passes/simplify.h"

#include <algorithm>

#include "passes/rewriter.h"

namespace tfkiln::passes {

ir::Graph simplify(const ir::Graph& graph) {
  const auto has = []<class Kind>(const ir::Graph& searched, Kind) {
    return std::ranges::any_of(searched.nodes, &ir::Node::is<Kind>);
  };
  ir::Graph result = recognize_activations(graph);
  if (has(result, ir::Dot{}) && has(result, ir::Reduce{})) result = recognize_attention(result);
  result = fold_affine(simplify_layouts(result));
  if (has(result, ir::Dot{})) result = merge_siblings(batch_shared_weights(split_cell_products(result)));
  if (has(result, ir::Conv{})) result = hoist_strides(result);
  return has(result, ir::Slice{}) ? hoist_slices(result) : result;
}

}  // namespace tfkiln::passes
