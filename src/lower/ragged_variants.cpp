// Ragged tensors packed into variants, which is how a loop such as tf.map_fn passes their rows around.

#include "lower/host/common.h"
#include "lower/list.h"

namespace tfkiln::lower {
namespace {

/// The splits set the sizes of what follows, so they are known to the plan.
struct PackedRagged : Object {
  /// Outermost first.
  std::vector<Integers> splits;
  Item values;
};

Term packed(const Context& c, std::vector<Integers> splits, const Term& values) {
  auto ragged = std::make_shared<PackedRagged>();
  ragged->splits = std::move(splits);
  ragged->values = Tracer::of(c).hold(values);
  return Term::opaque(ragged);
}

Term rows_of(const Context& c, const Term& values, std::int64_t first, std::int64_t end) {
  Axes begin(values.shape.size()), size = values.shape;
  begin[0] = first;
  size[0] = end - first;
  return lower_as("Slice", c.node(), {values, c.builder().integers(begin), c.builder().integers(size)},
                  c.stage())[0];
}

Term packed_row(const Context& c, const std::vector<Integers>& splits, const Term& values, std::int64_t row) {
  std::int64_t first = splits[0][row], end = splits[0][row + 1];
  std::vector<Integers> inner;
  for (const Integers& level : std::span(splits).subspan(1)) {
    for (std::int64_t& split : inner.emplace_back(level.begin() + first, level.begin() + end + 1))
      split -= level[first];
    first = level[first];
    end = level[end];
  }
  return packed(c, std::move(inner), rows_of(c, values, first, end));
}

void to_variant(Context& c) {
  const int levels = c.count() - 1;
  const Term& values = c.term(levels);
  const bool is_batched = c.flag("batched_input");
  require(!values.is_opaque() && (!values.shape.empty() || (levels == 0 && !is_batched)),
          "the values have no rows");
  std::vector<Integers> splits(levels);
  for (int level = levels - 1; level >= 0; --level) {
    const std::int64_t count = level == levels - 1 ? values.shape[0] : std::ssize(splits[level + 1]) - 1;
    splits[level] = row_splits_of(c.known(level), count);
  }
  if (!is_batched) return c.give(packed(c, std::move(splits), values));
  const auto rows = std::make_shared<Variants>(
      List(std::nullopt, std::nullopt, levels == 0 ? values.shape[0] : std::ssize(splits[0]) - 1));
  for (std::int64_t row = 0; row < rows->size(); ++row) {
    if (levels > 0) {
      rows->set(c, row, packed_row(c, splits, values, row));
    } else {
      rows->set(c, row,
                packed(c, {},
                       lower_as("GatherV2", c.node(),
                                {values, c.builder().scalar(DType::int64, row),
                                 c.builder().scalar(DType::int32, 0)},
                                c.stage())[0]));
    }
  }
  c.give(Term::opaque(rows));
}

PackedRagged unpacked(const Context& c, const Term& variant, std::int64_t levels) {
  const auto* ragged = dynamic_cast<const PackedRagged*>(variant.object.get());
  if (ragged == nullptr) c.reject(0, "holds no ragged tensor");
  require(std::ssize(ragged->splits) == levels, "a ragged rank is {}, expected {}", ragged->splits.size(),
          levels);
  require(as_cell(ragged->values)->type.dtype == c.dtype("Tvalues"), "the values are not {}",
          c.dtype("Tvalues"));
  return *ragged;
}

void give_splits(Context& c, const std::vector<Integers>& splits) {
  for (const Integers& level : splits) c.give(c.builder().integers(level, c.dtype("Tsplits")));
}

/// Each variant becomes a row of a tensor with `levels` ragged axes.
void stack_variants(Context& c, const Variants& rows, std::int64_t levels) {
  std::vector<Integers> splits(levels, {0});
  std::vector<Term> parts;
  for (std::int64_t row = 0; row < rows.size(); ++row) {
    const PackedRagged ragged = unpacked(c, rows.get(c, row), std::max<std::int64_t>(levels - 1, 0));
    Term& values = parts.emplace_back(Tracer::of(c).term(ragged.values));
    if (levels == 0) {
      values = lower_as("ExpandDims", c.node(), {values, c.builder().scalar(DType::int32, 0)}, c.stage())[0];
      continue;
    }
    require(!values.shape.empty(), "the values have no rows");
    splits[0].push_back(splits[0].back() +
                        (levels == 1 ? values.shape[0] : std::ssize(ragged.splits[0]) - 1));
    for (std::int64_t level = 1; level < levels; ++level) {
      const std::int64_t offset = splits[level].back();
      for (const std::int64_t split : std::span(ragged.splits[level - 1]).subspan(1))
        splits[level].push_back(offset + split);
    }
  }
  give_splits(c, splits);
  if (parts.empty()) return c.give(c.stage().constant(Tensor(c.dtype("Tvalues"), {0})));
  parts.emplace_back(c.builder().scalar(DType::int32, 0));
  c.give(lower_as("ConcatV2", c.node(), std::move(parts), c.stage())[0]);
}

void from_variant(Context& c) {
  constexpr std::int64_t most_levels = 254;
  const std::int64_t levels = c.integer("output_ragged_rank");
  require(levels >= 0 && levels <= most_levels, "the ragged rank is {}", levels);
  if (const auto* rows = dynamic_cast<const Variants*>(c.term(0).object.get()))
    return stack_variants(c, *rows, levels);
  const PackedRagged ragged = unpacked(c, c.term(0), levels);
  give_splits(c, ragged.splits);
  c.give(Tracer::of(c).term(ragged.values));
}

constexpr auto ops = std::to_array<Op>({
    {"RaggedTensorFromVariant", "encoded_ragged:resource", dtypes::all, from_variant, "Tsplits=int64",
     Mode::device, "One variant, or a vector of them."},
    {"RaggedTensorToVariant", "rt_nested_splits...:constant, *rt_dense_values", dtypes::all, to_variant},
});

}  // namespace

Family ragged_variant_ops() { return ops; }

}  // namespace tfkiln::lower
