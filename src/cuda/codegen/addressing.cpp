#include "cuda/codegen/addressing.h"

#include <algorithm>

#include "base/text.h"

namespace tfkiln::cuda {

using passes::View;

std::optional<SplitView> split_view(const View& view, std::int64_t columns) {
  SplitView parts{.by_row = view};
  View& rest = parts.by_row;
  while (columns > 1) {
    if (rest.extents.empty()) return std::nullopt;
    const std::int64_t taken = std::min(rest.extents.back(), columns);
    if (columns % taken != 0 || rest.extents.back() % taken != 0) return std::nullopt;
    parts.by_column.extents.insert(parts.by_column.extents.begin(), taken);
    parts.by_column.strides.insert(parts.by_column.strides.begin(), rest.strides.back());
    columns /= taken;
    rest.extents.back() /= taken;
    rest.strides.back() *= taken;
    if (rest.extents.back() == 1) {
      rest.extents.pop_back();
      rest.strides.pop_back();
    }
  }
  return parts;
}

std::string print_offset(KernelWriter& kernel, const View& view, std::string_view index) {
  std::string sum = view.offset == 0 ? "Index(0)" : text("Index({})", kernel.size(view.offset));
  std::int64_t divisor = 1;
  for (std::size_t axis = view.extents.size(); axis-- > 0; divisor *= view.extents[axis]) {
    if (view.strides[axis] == 0) continue;
    sum += text(" + ({})", index);
    if (divisor > 1) sum += " / " + kernel.size(divisor);
    if (axis > 0) sum += " % " + kernel.size(view.extents[axis]);
    if (view.strides[axis] != 1) sum += " * " + kernel.size(view.strides[axis]);
  }
  return sum;
}

std::string print_offset(KernelWriter& kernel, const View& view, std::int64_t columns,
                         std::string_view column) {
  return print_offset(kernel, view, text("row * {} + {}", kernel.size(columns), column));
}

std::string print_address(KernelWriter& kernel, const View& view, std::int64_t columns,
                          std::string_view column) {
  // Kept apart, the two terms are shared between a thread's many accesses. Neither may then wrap around.
  const auto parts = split_view(view, columns);
  if (!parts || std::ranges::any_of(view.strides, [](std::int64_t stride) { return stride < 0; })) {
    return text(" + ({})", print_offset(kernel, view, columns, column));
  }
  const std::string by_row = print_offset(kernel, parts->by_row, "row");
  return text(" + ({}) + ({})", by_row, print_offset(kernel, parts->by_column, column));
}

Run run_of(const View& view, int width) {
  if (width == 1 || view.extents.empty()) return Run::one_element;
  if (view.extents.back() % width != 0) return Run::scattered;
  if (view.strides.back() == 0) return Run::one_element;
  const bool aligned =
      view.offset % width == 0 && std::all_of(view.strides.begin(), view.strides.end() - 1,
                                              [&](std::int64_t step) { return step % width == 0; });
  return view.strides.back() == 1 && aligned ? Run::aligned_vector : Run::scattered;
}

int vector_width(std::int64_t count, int limit) {
  while (count % limit != 0) limit /= 2;
  return limit;
}

bool reads_column_vector(const passes::Instruction& step, const ir::Graph& graph, std::int64_t columns) {
  return step.kind == passes::Instruction::Kind::load && step.dtype == DType::float32 &&
         is_per_column({step}, graph, columns) && run_of(step.view, 8) == Run::aligned_vector &&
         step.view.extents.back() == columns;
}

bool is_per_column(const passes::Program& program, const ir::Graph& graph, std::int64_t columns) {
  using Kind = passes::Instruction::Kind;
  return std::ranges::all_of(program, [&](const passes::Instruction& step) {
    if (step.kind != Kind::load)
      return step.kind == Kind::anchor || step.kind == Kind::constant || step.kind == Kind::map;
    const auto parts = split_view(step.view, columns);
    return graph[step.buffer].is<ir::Constant>() && parts &&
           std::ranges::all_of(parts->by_row.strides, [](std::int64_t stride) { return stride == 0; });
  });
}

}  // namespace tfkiln::cuda
