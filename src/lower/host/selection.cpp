// Ops that pick elements, so that the size of their result depends on data.

#include <absl/container/flat_hash_map.h>

#include <bit>
#include <cmath>
#include <cstring>
#include <unordered_set>

#include "lower/host/common.h"
#include "lower/ops/complex.h"

namespace tfkiln::lower {
namespace {

/// Multiplying by it sums the bytes into the highest.
constexpr std::uint64_t ones = 0x0101010101010101;

/// Up to eight bools, as the lowest bit of each byte.
std::uint64_t flag_word(const std::uint8_t* flags, std::int64_t first, std::int64_t size) {
  std::uint64_t word = 0;
  if (size - first >= 8) {
    std::memcpy(&word, flags + first, 8);
  } else {
    std::memcpy(&word, flags + first, size - first);
  }
  return word & ones;
}

Results true_coordinates(Arguments arguments) {
  const Shape& shape = arguments[0].shape();
  const auto* flags = static_cast<const std::uint8_t*>(arguments[0].data());
  const std::int64_t size = arguments[0].size();
  std::int64_t count = 0;
  for (std::int64_t first = 0; first < size; first += 8)
    count += static_cast<std::int64_t>(flag_word(flags, first, size) * ones >> 56);
  Tensor result(DType::int64, {count, std::ssize(shape)});
  if (shape.empty()) return {result};
  std::int64_t* coordinates = result.values<std::int64_t>().data();
  // The coordinates of the position `reached`.
  Shape at(shape.size());
  for (std::int64_t first = 0, reached = 0; first < size; first += 8) {
    for (std::uint64_t word = flag_word(flags, first, size); word != 0; word &= word - 1) {
      const std::int64_t position = first + std::countr_zero(word) / 8;
      at.back() += position - std::exchange(reached, position);
      for (std::size_t axis = at.size() - 1; at[axis] >= shape[axis]; --axis) {
        at[axis - 1] += at[axis] / shape[axis];
        at[axis] %= shape[axis];
      }
      for (const std::int64_t coordinate : at) *coordinates++ = coordinate;
    }
  }
  return {result};
}

Value is_nonzero(const Term& x) {
  if (!is_complex(x.dtype)) return cast(x.value, DType::boolean);
  const Complex parts = parts_of(x);
  return not_equal(parts.real, 0) | not_equal(parts.imag, 0);
}

void where(Context& c) {
  require(c.term(0).value != Value(), "the condition must be a tensor");
  c.give(c.stage().host(true_coordinates, {is_nonzero(c.term(0))}, Effect::pure).front());
}

/// The positions along the middle axis of `x`, seen as [outer, n, inner], with that axis first or in place.
Tensor take_middle(const Tensor& x, int axis, const Integers& chosen, bool axis_first) {
  const std::span<const std::int64_t> shape = x.shape();
  const std::int64_t outer = element_count(shape.first(axis));
  const std::int64_t count = std::ssize(chosen);
  Integers rows(outer * count);
  for (std::int64_t o = 0; o < outer; ++o) {
    for (std::int64_t i = 0; i < count; ++i)
      rows[axis_first ? i * outer + o : o * count + i] = o * shape[axis] + chosen[i];
  }
  return take_rows(x.reshaped({outer * shape[axis], element_count(shape.subspan(axis + 1))}), rows);
}

struct Distinct {
  /// For each distinct key where it is first met, and how often; for each key, which of those it is.
  Integers firsts, counts, indices;
};

template <class Key, class Keys>
Distinct find_distinct(const Keys& keys) {
  absl::flat_hash_map<Key, std::int64_t> seen;
  Distinct found;
  found.indices.reserve(keys.size());
  for (const auto& key : keys) {
    const auto [entry, is_new] = seen.try_emplace(Key(key), std::ssize(found.firsts));
    if (is_new) {
      found.firsts.push_back(std::ssize(found.indices));
      found.counts.push_back(0);
    }
    found.indices.push_back(entry->second);
    ++found.counts[entry->second];
  }
  return found;
}

Results distinct_slices(const Tensor& x, int axis, DType index_type) {
  Shape shape = x.shape();
  const bool is_vector = shape.size() == 1;
  const Distinct found = is_vector && is_integer(x.dtype()) ? find_distinct<std::int64_t>(integers_of(x))
                         : is_vector && x.dtype() == DType::string
                             ? find_distinct<std::string_view>(strings_of(x))
                             : find_distinct<std::string_view>(row_keys(
                                   take_middle(x, axis, axis_range(0, shape[axis]), true), shape[axis]));
  shape[axis] = std::ssize(found.firsts);
  return {take_middle(x, axis, found.firsts, false).reshaped(shape),
          integer_vector(found.indices, index_type), integer_vector(found.counts, index_type)};
}

template <bool WithCounts>
void unique(Context& c) {
  const Axes axes = c.count() > 1 ? c.known_integers(1) : Axes{};
  const int rank = std::ssize(c.term(0).shape);
  if (axes.size() > 1) c.reject(1, "must hold at most one axis");
  if (axes.empty() && rank != 1) c.reject(0, "must be a vector");
  const int axis = axes.empty() ? 0 : resolve_axis(axes[0], rank);
  c.give_host([axis, index_type = c.dtype("out_idx")](Arguments arguments) {
    Results results = distinct_slices(arguments[0], axis, index_type);
    if (!WithCounts) results.pop_back();
    return results;
  });
}

void list_diff(Context& c) {
  c.give_host([index_type = c.dtype("out_idx")](Arguments arguments) -> Results {
    const Tensor x = ranked(arguments[0], 1, "first operand");
    const Tensor y = ranked(arguments[1], 1, "second operand");
    std::unordered_set<std::string> removed;
    for (std::string& key : row_keys(y, y.size())) removed.insert(std::move(key));
    const std::vector<std::string> keys = row_keys(x, x.size());
    const std::vector<float> numbers = is_float(x.dtype()) ? floats_of(x) : std::vector<float>(x.size());
    Integers kept;
    for (std::int64_t i = 0; i < x.size(); ++i) {
      if (std::isnan(numbers[i]) || !removed.contains(keys[i])) kept.push_back(i);
    }
    return {take_rows(x, kept), integer_vector(kept, index_type)};
  });
}

void dynamic_partition(Context& c) {
  const Shape as_rows = joined({{element_count(c.term(1).shape)}, shape_after_prefix(c, 0, 1)});
  const std::int64_t count = c.integer("num_partitions");
  require(count > 0, "num_partitions is {}, expected 1 or more", count);
  c.give_host([=](Arguments arguments) {
    std::vector<Integers> members(count);
    for (std::int64_t row = 0; const std::int64_t partition : integers_of(arguments[1])) {
      require(partition >= 0 && partition < count, "the partition {} is not in [0, {})", partition, count);
      members[partition].push_back(row++);
    }
    Results parts;
    for (const Integers& rows : members) parts.push_back(take_rows(arguments[0].reshaped(as_rows), rows));
    return parts;
  });
}

/// Takes the best class of each step, [steps, batch], and the length of each sequence.
Results collapse_paths(Arguments arguments, std::int64_t blank, bool merges_repeats) {
  const std::int64_t steps = arguments[0].shape()[0];
  const Integers best = integers_of(arguments[0]);
  const Integers lengths = integers_of(arguments[1]);
  Ragged paths;
  Integers labels;
  for (std::size_t row = 0; row < lengths.size(); ++row) {
    require(lengths[row] <= steps, "a sequence length is {}, but there are {} steps", lengths[row], steps);
    for (std::int64_t step = 0, previous = -1; step < lengths[row]; ++step) {
      const std::int64_t label = best[step * lengths.size() + row];
      if (label != blank && !(merges_repeats && label == previous)) labels.push_back(label);
      previous = label;
    }
    paths.splits.push_back(std::ssize(labels));
  }
  paths.values = integer_vector(labels);
  return paths.sparse();
}

void ctc_greedy_decoder(Context& c) {
  const Value scores = c.ranked(0, 3);
  const Value lengths = c.ranked(1, 1);
  if (lengths.size() != scores.extent(1)) c.reject(1, "must hold one length for each sequence");
  const std::int64_t blank = resolve_axis(c.integer("blank_index"), static_cast<int>(scores.extent(2)));
  const Value best = reshape(arg_reduce(as_matrix(scores, 2), ScalarOp::max), extents(scores, 0, 2));
  const auto collapse = [blank, merges = c.flag("merge_repeated")](Arguments arguments) {
    return collapse_paths(arguments, blank, merges);
  };
  for (Term& part : c.stage().host(collapse, {best, lengths}, Effect::pure)) c.give(std::move(part));
  const Value is_live = coordinate(c.builder(), scores.shape(), 0, lengths.dtype()) < along(lengths, 1, 3);
  c.give(reshape(-sum(select(is_live, reduce(scores, ScalarOp::max, {2}), 0), {0}), {lengths.size(), 1}));
}

using namespace dtypes;
constexpr DTypes comparable = reals | booleans | strings;

constexpr auto ops = std::to_array<Op>({
    {"CTCGreedyDecoder", "inputs, sequence_length", floats, ctc_greedy_decoder,
     "merge_repeated=false blank_index=-1", Mode::host},
    {"DynamicPartition", "data, partitions", all, dynamic_partition, "", Mode::host},
    {"ListDiff", "x, y", comparable, list_diff, "out_idx=int32", Mode::host},
    {"Unique", "x", comparable, unique<false>, "out_idx=int32", Mode::host},
    {"UniqueV2", "x, axis:constant", comparable, unique<false>, "out_idx=int32", Mode::host},
    {"UniqueWithCounts", "x", comparable, unique<true>, "out_idx=int32", Mode::host},
    {"UniqueWithCountsV2", "x, axis:constant", comparable, unique<true>, "out_idx=int32", Mode::host},
    {"Where", "input", numbers | booleans, where, "", Mode::host},
});

}  // namespace

Family selection_ops() { return ops; }

}  // namespace tfkiln::lower
