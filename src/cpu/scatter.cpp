#include <array>
#include <cstring>

#include "base/text.h"
#include "cpu/interpreter.h"
#include "cpu/kernels.h"
#include "cpu/scalar_loops.h"
#include "cpu/simd/routines.h"
#include "ir/scalar_math.h"

namespace tfkiln::cpu {
namespace {

using Updates = simd::RowUpdates;
using UpdateLoop = std::function<void(const Updates& updates)>;

/// Calls `combine(to, from)` for each update whose row is in range.
template <class Position, class Combine>
void for_each_update(const Updates& updates, std::size_t element_bytes, const Combine& combine) {
  const auto [positions, values, count, columns, output, rows, inner] = updates;
  for (Index i = 0; i < count; ++i) {
    const Index row = static_cast<const Position*>(positions)[i];
    if (static_cast<std::uint64_t>(row) >= static_cast<std::uint64_t>(rows)) continue;
    combine(static_cast<std::byte*>(output) + row * inner * element_bytes,
            static_cast<const std::byte*>(values.data) + i * values.pitch * element_bytes);
  }
}

/// For rows that fill a vector. Replacing a row is a map of the update alone.
template <class Position>
void update_rows(const Updates& updates, std::size_t element_bytes, MapLoop map, bool replaces) {
  for_each_update<Position>(updates, element_bytes, [&](void* to, const void* from) {
    const std::array arguments{Span{to, 0, 1}, Span{from, 0, updates.values.step}};
    map(&arguments[replaces ? 1 : 0], {to, 0, 1, updates.columns});
  });
}

struct Replace {
  template <class T>
  static T apply(T /*old*/, T update) {
    return update;
  }
};

template <class Op, class T, class Position>
void update_column(const Updates& updates) {
  for_each_update<Position>(updates, sizeof(T), [](void* to, const void* from) {
    *static_cast<T*>(to) = Op::apply(*static_cast<T*>(to), *static_cast<const T*>(from));
  });
}

template <class Position>
UpdateLoop update_loop(ir::ScalarOp op, DType dtype, Index inner) {
  using namespace ir::scalar;
  using Column = void (*)(const Updates&);
  constexpr Index min_vector = 8;
  const std::size_t bytes = size_of(dtype);
  const bool replaces = op == ir::ScalarOp::select;
  if (inner >= min_vector) {
    return [=, map = replaces ? cast_loop(dtype, dtype) : map_loop(op, dtype)](const Updates& updates) {
      if (op == ir::ScalarOp::add && dtype == DType::float32 && updates.values.step == 1) {
        simd::scatter_add(updates, sizeof(Position) == sizeof(Index));
      } else {
        update_rows<Position>(updates, bytes, map, replaces);
      }
    };
  }
  const Column update =
      replaces ? visit_size(bytes,
                            []<class T>(std::type_identity<T>) -> Column {
                              return update_column<Replace, T, Position>;
                            })
               : visit_arithmetic(dtype == DType::boolean ? DType::uint8 : dtype,
                                  [op]<class T>(std::type_identity<T>) -> Column {
                                    return op == ir::ScalarOp::add   ? update_column<add_op, T, Position>
                                           : op == ir::ScalarOp::mul ? update_column<mul_op, T, Position>
                                           : op == ir::ScalarOp::min ? update_column<min_op, T, Position>
                                                                     : update_column<max_op, T, Position>;
                                  });
  return [=](Updates updates) {
    for (Index column = 0; column < updates.columns; ++column) {
      update(updates);
      updates.output = static_cast<std::byte*>(updates.output) + bytes;
      updates.values.data = static_cast<const std::byte*>(updates.values.data) + updates.values.step * bytes;
    }
  };
}

passes::Program updates_of(const passes::Group& group, DType dtype) {
  if (!group.program.empty()) return group.program;
  const passes::Operand& updates = group.operands[2];
  return {{.dtype = dtype, .buffer = updates.buffer, .view = updates.view.merged()}};
}

}  // namespace

void inline_scatter_updates(passes::FusedGraph& fused) {
  const std::vector<int> readers = count_readers(fused);
  std::map<ir::NodeId, passes::Group*> loops;
  for (passes::Group& group : fused.groups) {
    if (group.kind == passes::Group::Kind::loop && readers[group.output] == 1) loops[group.output] = &group;
    if (group.anchor < 0 || !fused.graph[group.anchor].is<ir::Scatter>()) continue;
    const auto loop = loops.find(group.operands[2].buffer);
    if (loop == loops.end() || std::ranges::count(group.operands, loop->first, &passes::Operand::buffer) > 1)
      continue;
    group.program = std::exchange(loop->second->program, {});
    group.operands.pop_back();
  }
  std::erase_if(fused.groups, [](const passes::Group& group) {
    return group.kind == passes::Group::Kind::loop && group.program.empty();
  });
}

Kernel scatter_kernel(Planner& planner, const passes::Group& group) {
  const ir::Node& node = planner.node(group.anchor);
  const Index inner = node.type.shape[1];
  const Index count = group.operands[1].view.size();
  const std::size_t bytes = size_of(node.type.dtype);
  const std::size_t index_bytes = size_of(planner.node(group.operands[1].buffer).type.dtype);
  // Updates are applied in order, so threads share out the columns.
  constexpr Index min_share = 32;
  const int threads = planner.threads_for(static_cast<double>(count * inner) / 2);
  const Index share = std::clamp(ceil_div(inner, threads), min_share, Interpreter::block_size);
  const Tiling strips{1, inner, 1, std::min(inner, even_piece(inner, share, 16))};
  const Index height = Interpreter::block_size / strips.block_columns;
  const Interpreter updates(planner, updates_of(group, node.type.dtype), inner);
  planner.reserve_scratch(updates.scratch_bytes());
  const ir::ScalarOp op = node.as<ir::Scatter>()->combine;
  const DType dtype = node.type.dtype;
  const UpdateLoop apply =
      (index_bytes == sizeof(Index) ? update_loop<Index> : update_loop<std::int32_t>)(op, dtype, inner);
  return {
      text("scatter {}", to_string(node.type.shape)),
      [=, rows = node.type.shape[0], base = planner.use(group.operands[0].buffer),
       index = planner.use(group.operands[1].buffer),
       output = planner.use(group.output)](const Frame& frame) {
        std::memcpy(frame.get(output), frame.get(base), rows * inner * bytes);
        frame.parallel(threads, strips.count(), [&](Index task, const Worker& worker) {
          for (Block block = strips[task]; block.row < count; block.row += height) {
            block.rows = std::min(height, count - block.row);
            apply({frame.get(index) + block.row * index_bytes, updates.evaluate(frame, worker.scratch, block),
                   block.rows, block.columns, frame.get(output) + block.column * bytes, rows, inner});
          }
        });
      }};
}

}  // namespace tfkiln::cpu
