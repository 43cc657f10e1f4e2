#include "cuda/tasks/vendor.h"

#include "base/text.h"
#include "cuda/tasks/elementwise.h"
#include "ir/eight_bit.h"
#include "ir/evaluate.h"

namespace tfkiln::cuda {

std::optional<LibraryTypes> LibraryTypes::of(const Layout& layout, const Product& product) {
  constexpr double least_flops = 2e7;
  const DType dtype = product.operand_type.value_or(layout.node(product.group->anchor).type.dtype);
  // A half result would be rounded before the epilogue, which the output's own storage has to excuse.
  if (product.flops() < least_flops ||
      ir::is_eight_bit_product(layout.graph(), layout.node(product.group->anchor)) || layout.is_huge() ||
      widened(dtype) != DType::float32 ||
      (dtype != DType::float32 && layout.storage(product.group->output) != dtype)) {
    return std::nullopt;
  }
  return LibraryTypes{dtype, product.operand_type == DType::float32};
}

Pointer library_operand(const Layout& layout, Candidate& candidate, const passes::Operand& operand,
                        DType dtype) {
  if (layout.is_port(operand.buffer) || !operand.view.merged().is_identity())
    return stage(layout, candidate, operand, dtype);
  if (layout.storage(operand.buffer) == dtype) return layout.pointer(operand.buffer);
  const auto* constant = layout.node(operand.buffer).as<ir::Constant>();
  if (constant == nullptr) return stage(layout, candidate, operand, dtype);
  return {.kind = Pointer::Kind::weight,
          .weight =
              std::make_shared<Weight>(text("{} as {}", layout.identity(operand.buffer), dtype),
                                       [value = *constant, dtype] { return ir::cast(value.read(), dtype); }),
          .bytes = constant->type().size() * static_cast<std::int64_t>(size_of(dtype))};
}

void finish_with_library(const Layout& layout, const Product& product, Candidate& candidate,
                         const Pointer& filter, DType dtype, Launch call) {
  const std::int64_t size = layout.node(product.group->anchor).type.size();
  const Pointer input = library_operand(layout, candidate, product.input, dtype);
  const Pointer result = candidate.reserve(size * static_cast<std::int64_t>(size_of(dtype)));
  candidate.recipe.problem = text("{} {}", candidate.name, product.problem());
  candidate.is_general = false;
  call.pointers = {input, filter, result, candidate.reserve(library_workspace_bytes)};
  candidate.launches.push_back(std::move(call));
  candidate.launches.push_back(
      loop_launch(layout, product.group->program, size, output_of(layout, *product.group), {result, dtype}));
}

}  // namespace tfkiln::cuda
