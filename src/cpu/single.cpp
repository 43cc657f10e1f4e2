// ArgReduce, Scan and TopK.

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>

#include "cpu/kernels.h"
#include "cpu/scalar_loops.h"
#include "cpu/simd/routines.h"
#include "ir/scalar_math.h"
#include "ir/text.h"

namespace tfkiln::cpu {
namespace {

using Run = std::function<void(const Frame&)>;

/// Rows in tasks of a few thousand elements.
Tiling row_tasks(Index rows, Index columns) { return {rows, 1, ceil_div(4096, columns), 1}; }

template <class T, class Beats>
Index find_extreme(const void* elements, Index count) {
  const T* row = static_cast<const T*>(elements);
  constexpr Index min_vectorised = 32;
  if constexpr (std::is_same_v<T, float>) {
    if (count >= min_vectorised) return simd::first_extreme(row, count, Beats{}(1, 0));
  }
  Index best = 0;
  while (best < count && std::isnan(row[best])) ++best;
  if (best == count) return 0;
  T extreme = row[best];
  for (Index i = best + 1; i < count; ++i) {
    if (Beats{}(row[i], extreme)) [[unlikely]] {
      extreme = row[best = i];
    }
  }
  return best;
}

Run arg_reduce(Planner& planner, const passes::Group& group, const ir::Node& node) {
  const ir::Type& input = planner.node(node.operands[0]).type;
  const bool is_max = node.as<ir::ArgReduce>()->combine == ir::ScalarOp::max;
  const auto find = visit_arithmetic(input.dtype, [&]<class T>(std::type_identity<T>) {
    return is_max ? find_extreme<T, std::greater<>> : find_extreme<T, std::less<>>;
  });
  return [find, count = input.shape[1], row_bytes = input.shape[1] * size_of(input.dtype),
          tasks = row_tasks(input.shape[0], input.shape[1]), threads = planner.threads_for(input.size()),
          x = planner.use(group.operands[0].buffer), output = planner.use(group.output)](const Frame& frame) {
    frame.parallel(threads, tasks.count(), [&](Index task, const Worker&) {
      const Block block = tasks[task];
      for (Index row = block.row; row < block.row + block.rows; ++row) {
        frame.get<Index>(output)[row] = find(frame.get(x) + row * row_bytes, count);
      }
    });
  };
}

template <class Op, class T>
void scan_row(const void* from, void* to, Index count) {
  T total = *static_cast<T*>(to) = *static_cast<const T*>(from);
  for (Index i = 1; i < count; ++i)
    static_cast<T*>(to)[i] = total = Op::apply(total, static_cast<const T*>(from)[i]);
}

Run scan(Planner& planner, const passes::Group& group, const ir::Node& node) {
  const Shape& shape = node.type.shape;
  const ir::ScalarOp op = node.as<ir::Scan>()->combine;
  const auto along = visit_arithmetic(node.type.dtype, [op]<class T>(std::type_identity<T>) {
    return op == ir::ScalarOp::add   ? scan_row<ir::scalar::add_op, T>
           : op == ir::ScalarOp::mul ? scan_row<ir::scalar::mul_op, T>
                                     : nullptr;
  });
  return [along = shape[2] == 1 ? along : nullptr, length = shape[1], inner = shape[2],
          combine = map_loop(op, node.type.dtype), row_bytes = shape[2] * size_of(node.type.dtype),
          tasks = row_tasks(shape[0], shape[1] * shape[2]), threads = planner.threads_for(node.type.size()),
          x = planner.use(group.operands[0].buffer), output = planner.use(group.output)](const Frame& frame) {
    frame.parallel(threads, tasks.count(), [&](Index task, const Worker&) {
      const Block block = tasks[task];
      for (Index outer = block.row; outer < block.row + block.rows; ++outer) {
        const std::byte* from = frame.get(x) + outer * length * row_bytes;
        std::byte* to = frame.get(output) + outer * length * row_bytes;
        if (along != nullptr) {
          along(from, to, length);
          continue;
        }
        // Rows are computed in order, so each may read the one before it.
        std::memcpy(to, from, row_bytes);
        const std::array arguments{Span{to, inner, 1}, Span{from + row_bytes, inner, 1}};
        combine(arguments.data(), {to + row_bytes, inner, length - 1, inner});
      }
    });
  };
}

/// An unsigned number that is ordered as the element is, with NaN above all and the zeros equal.
template <class T>
std::uint64_t order_key(T value) {
  constexpr std::uint64_t sign = std::uint64_t{1} << 63;
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(value)) return ~std::uint64_t{0};
    const auto bits = std::bit_cast<std::uint64_t>(static_cast<double>(value) + 0.0);
    return (bits & sign) != 0 ? ~bits : bits | sign;
  } else {
    return static_cast<std::uint64_t>(value) ^ (std::is_signed_v<T> ? sign : 0);
  }
}

struct Candidate {
  std::uint64_t key;
  Index position;

  /// The better one comes first.
  bool operator<(const Candidate& other) const {
    return key != other.key ? key > other.key : position < other.position;
  }
};

/// Moves the best k to the front, and returns the key of the worst of them.
std::uint64_t keep_best(Candidate* candidates, Index count, Index k) {
  std::nth_element(candidates, candidates + k - 1, candidates + count);
  return candidates[k - 1].key;
}

/// Collects at most 2k candidates, among which are the best k of the row, and returns how many.
template <class T>
Index collect_candidates(const void* row, Index count, Index k, Candidate* candidates) {
  Index held = 0;
  std::optional<std::uint64_t> bar;
  for (Index i = 0; i < count; ++i) {
    const std::uint64_t key = order_key(static_cast<const T*>(row)[i]);
    if (bar && key <= *bar) continue;
    candidates[held++] = {key, i};
    if (held == 2 * k) bar = keep_best(candidates, std::exchange(held, k), k);
  }
  return held;
}

Run top_k(Planner& planner, const passes::Group& group, const ir::Node& node) {
  const ir::Type& input = planner.node(node.operands[0]).type;
  const Index k = node.type.shape[1];
  const auto collect =
      visit_arithmetic(input.dtype, []<class T>(std::type_identity<T>) { return collect_candidates<T>; });
  planner.reserve_scratch(2 * k * sizeof(Candidate));
  return
      [collect, k, count = input.shape[1], row_bytes = input.shape[1] * size_of(input.dtype),
       tasks = row_tasks(input.shape[0], input.shape[1]), threads = planner.threads_for(4.0 * input.size()),
       x = planner.use(group.operands[0].buffer), output = planner.use(group.output)](const Frame& frame) {
        frame.parallel(threads, tasks.count(), [&](Index task, const Worker& worker) {
          const Block block = tasks[task];
          auto* candidates = reinterpret_cast<Candidate*>(worker.scratch);
          for (Index row = block.row; row < block.row + block.rows; ++row) {
            keep_best(candidates, collect(frame.get(x) + row * row_bytes, count, k, candidates), k);
            std::sort(candidates, candidates + k);
            std::transform(candidates, candidates + k, frame.get<std::int32_t>(output) + row * k,
                           [](const Candidate& best) { return static_cast<std::int32_t>(best.position); });
          }
        });
      };
}

}  // namespace

Kernel single_kernel(Planner& planner, const passes::Group& group) {
  const ir::Node& node = planner.node(group.anchor);
  const auto compile = node.is<ir::ArgReduce>() ? arg_reduce : node.is<ir::Scan>() ? scan : top_k;
  return {text("{} {}", ir::kind_name(node.operation), to_string(node.type.shape)),
          compile(planner, group, node)};
}

}  // namespace tfkiln::cpu
