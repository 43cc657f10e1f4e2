#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "cuda/codegen/kernel_writer.h"

// How a view addresses memory when its flat index is `row * columns + column`.

namespace tfkiln::cuda {

/// view(row * columns + column) = by_row(row) + by_column(column).
struct SplitView {
  passes::View by_row, by_column;
};

std::optional<SplitView> split_view(const passes::View& view, std::int64_t columns);

/// C++ for view(index).
std::string print_offset(KernelWriter& kernel, const passes::View& view, std::string_view index);
/// C++ for view(row * columns + column), in the variable `row` and the expression `column`.
std::string print_offset(KernelWriter& kernel, const passes::View& view, std::int64_t columns,
                         std::string_view column);

/// The same, as terms to add to a pointer.
std::string print_address(KernelWriter& kernel, const passes::View& view, std::int64_t columns,
                          std::string_view column);

/// What `width` neighbouring indices, from a multiple of `width`, address.
enum class Run : std::uint8_t { one_element, aligned_vector, scattered };
Run run_of(const passes::View& view, int width);

/// The widest power of two, up to `limit`, that divides `count`.
int vector_width(std::int64_t count, int limit = 8);

/// Whether an instruction reads floats of a constant, in aligned order along the columns, alike in every row.
bool reads_column_vector(const passes::Instruction& step, const ir::Graph& graph, std::int64_t columns);

/// Whether the program gives the same function of its anchor in every row, reading nothing but constants.
bool is_per_column(const passes::Program& program, const ir::Graph& graph, std::int64_t columns);

}  // namespace tfkiln::cuda
