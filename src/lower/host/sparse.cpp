// Rearranging sparse tensors.

#include "lower/host/sparse.h"

namespace tfkiln::lower {
namespace {

Results reorder(Arguments arguments) {
  const Results all = Sparse(arguments[0], arguments[1], arguments[2]).sorted();
  return {all[0], all[1]};
}

Shape resolved_shape(Shape wanted, std::int64_t size) {
  const std::string as_given = to_string(wanted);
  if (const auto unknown = std::ranges::find(wanted, -1); unknown != wanted.end()) {
    *unknown = 1;
    *unknown = size / std::max<std::int64_t>(element_count(wanted), 1);
  }
  require(element_count(wanted) == size, "{} elements cannot take the shape {}", size, as_given);
  return wanted;
}

Results reshape_sparse(Arguments arguments) {
  const Tensor unused(DType::boolean, {ranked(arguments[0], 2, "indices").shape()[0]});
  const Sparse input(arguments[0], unused, arguments[1]);
  const Shape shape =
      resolved_shape(integers_of(ranked(arguments[2], 1, "new shape")), element_count(input.shape));
  const std::int64_t rank = std::ssize(shape);
  Integers coordinates(input.count() * rank);
  for (std::int64_t value = 0; std::int64_t rest : input.flat_positions()) {
    for (std::int64_t axis = rank - 1; axis >= 0; rest /= shape[axis--])
      coordinates[value * rank + axis] = rest % shape[axis];
    ++value;
  }
  return {integer_tensor(coordinates, {input.count(), rank}), integer_vector(shape)};
}

/// Takes indices [count, rank], whose first column is the row, and leaves them in the order of their rows.
Results fill_empty_rows(const Tensor& indices, const Tensor& values, std::int64_t rows,
                        const Tensor& filler) {
  require(indices.shape()[1] > 0, "the indices have no columns");
  const Sparse input(indices, values, integer_vector(Shape(indices.shape()[1])));
  const Integers row_of = input.column(0);
  const Ragged original{.splits = splits_of_rows(row_of, rows)};
  const Tensor was_empty(DType::boolean, {rows});
  Integers next(rows), source;
  for (std::int64_t row = 0; row < rows; ++row) {
    was_empty.values<bool>()[row] = original.length(row) == 0;
    next[row] = std::ssize(source);
    source.insert(source.end(), std::max<std::int64_t>(original.length(row), 1), -1);
  }
  Integers destination(input.count());
  for (std::int64_t value = 0; value < input.count(); ++value) {
    destination[value] = next[row_of[value]]++;
    source[destination[value]] = value;
  }
  const Tensor new_indices = take_rows(indices, source, integer_vector({0}));
  for (std::int64_t row = 0; row < rows; ++row) {
    if (original.length(row) == 0) new_indices.values<std::int64_t>()[next[row] * input.rank()] = row;
  }
  return {new_indices, take_rows(values, source, filler), was_empty, integer_vector(destination)};
}

Results sparse_fill_empty_rows(Arguments arguments) {
  const Sparse input(arguments[0], arguments[1], arguments[2]);
  require(input.rank() > 0, "the dense shape is empty");
  return fill_empty_rows(arguments[0], arguments[1], input.shape[0], arguments[3]);
}

Results ragged_fill_empty_rows(Arguments arguments) {
  const Tensor indices = ranked(arguments[0], 1, "row ids").reshaped({arguments[0].size(), 1});
  Results results = fill_empty_rows(indices, arguments[1], integer_of(arguments[2]), arguments[3]);
  results[0] = results[0].reshaped({results[0].size()});
  return results;
}

void sparse_to_dense(Context& c) {
  c.give_host([validates = c.flag("validate_indices")](Arguments arguments) -> Results {
    const Tensor& given = arguments[0];
    const Tensor indices = given.shape().size() < 2 ? given.reshaped({given.size(), 1}) : given;
    const bool is_one_value = arguments[2].shape().empty();
    const Sparse input(indices, is_one_value ? filled(arguments[2], {indices.shape()[0]}) : arguments[2],
                       arguments[1]);
    const Integers places = input.flat_positions();
    Tensor dense = filled(arguments[3], input.shape);
    for (std::int64_t value = 0; value < input.count(); ++value) {
      if (validates && value > 0 && places[value] <= places[value - 1]) {
        fail<InputError>("the index [{}] is repeated or out of order", join(input.at(value), ","));
      }
      copy_elements(dense, places[value], input.values, value, 1);
    }
    return {dense};
  });
}

Results slice_sparse(Arguments arguments) {
  Sparse tensor(arguments[0], arguments[1], arguments[2]);
  const Integers start = integers_of(arguments[3]), size = integers_of(arguments[4]);
  require(start.size() == tensor.shape.size() && size.size() == start.size(),
          "the start and the size need {} numbers each", tensor.rank());
  for (std::int64_t axis = 0; axis < tensor.rank(); ++axis) {
    require(start[axis] >= 0 && size[axis] >= 0, "the start and the size cannot be negative");
    tensor.shape[axis] = std::clamp<std::int64_t>(tensor.shape[axis] - start[axis], 0, size[axis]);
  }
  Integers inside;
  for (std::int64_t value = 0; value < tensor.count(); ++value) {
    bool is_inside = true;
    for (std::int64_t axis = 0; axis < tensor.rank(); ++axis) {
      const std::int64_t coordinate = tensor.coordinates[value * tensor.rank() + axis] -= start[axis];
      is_inside &= coordinate >= 0 && coordinate < size[axis];
    }
    if (is_inside) inside.push_back(value);
  }
  return tensor.select(inside);
}

/// The first parts are one longer where the axis does not divide evenly.
void sparse_split(Context& c) {
  c.give_host([count = c.integer("num_split")](Arguments arguments) {
    Shape size = integers_of(arguments[3]), start(size.size());
    const int axis = resolve_axis(integer_of(arguments[0]), static_cast<int>(size.size()));
    const std::int64_t extent = size[axis];
    require(count >= 1 && count <= extent, "an axis of {} cannot be split into {}", extent, count);
    Results results(3 * count);
    for (std::int64_t part = 0; part < count; ++part, start[axis] += size[axis]) {
      size[axis] = extent / count + (part < extent % count ? 1 : 0);
      const std::array slice{arguments[1], arguments[2], arguments[3], integer_vector(start),
                             integer_vector(size)};
      for (std::int64_t kind = 0; Tensor& tensor : slice_sparse(slice))
        results[kind++ * count + part] = std::move(tensor);
    }
    return results;
  });
}

/// Takes the indices and shapes of two tensors. Gives all their indices in order, and for each of the two,
/// which of its values lies there, or -1.
Results merge_indices(Arguments arguments) {
  const auto coordinates_of = [&](std::size_t side) {
    const Tensor unused(DType::boolean, {ranked(arguments[2 * side], 2, "indices").shape()[0]});
    return Sparse(arguments[2 * side], unused, arguments[2 * side + 1]);
  };
  const Sparse a = coordinates_of(0), b = coordinates_of(1);
  require(a.shape == b.shape, "the shapes {} and {} differ", to_string(a.shape), to_string(b.shape));
  Integers coordinates, from_a, from_b;
  for (std::int64_t i = 0, j = 0; i < a.count() || j < b.count();) {
    const bool only_a =
        j == b.count() || (i < a.count() && std::ranges::lexicographical_compare(a.at(i), b.at(j)));
    const bool only_b = !only_a && (i == a.count() || !std::ranges::equal(a.at(i), b.at(j)));
    std::ranges::copy(only_b ? b.at(j) : a.at(i), std::back_inserter(coordinates));
    from_a.push_back(only_b ? -1 : i++);
    from_b.push_back(only_a ? -1 : j++);
  }
  return {integer_tensor(coordinates, {std::ssize(from_a), a.rank()}), integer_vector(from_a),
          integer_vector(from_b)};
}

/// Takes indices, values, and whether each is kept.
Results retain(Arguments arguments) {
  Integers kept = axis_range(0, arguments[2].size());
  std::erase_if(kept, [&](std::int64_t value) { return !arguments[2].values<bool>()[value]; });
  return {take_rows(arguments[0], kept), take_rows(arguments[1], kept)};
}

/// The threshold applies only where both tensors have a value.
void sparse_add(Context& c) {
  for (const int values : {1, 4}) {
    if (c.ranked(values, 1).size() != c.ranked(values - 1, 2).extent(0))
      c.reject(values, "must hold one value for each index");
  }
  const std::vector<Term> merged = c.stage().host(merge_indices, {c[0], c[2], c[3], c[5]}, Effect::pure);
  const Value from_a = merged[1].value, from_b = merged[2].value;
  const Value sums = gather(c[1], 0, from_a) + gather(c[4], 0, from_b);
  const Value is_kept = (from_a < 0) | (from_b < 0) | (abs(sums) >= cast(scalar_operand(c, 6), sums.dtype()));
  for (Term& part : c.stage().host(retain, {merged[0], sums, is_kept}, Effect::pure)) c.give(std::move(part));
  c.give(c[2]);
}

void append_along(Sparse& whole, const Sparse& part, int axis) {
  Shape others = part.shape;
  if (part.rank() == whole.rank()) others[axis] = whole.shape[axis];
  require(others == whole.shape, "the shapes {} and {} do not fit", to_string(whole.shape),
          to_string(part.shape));
  for (std::int64_t i = 0; i < std::ssize(part.coordinates); ++i) {
    whole.coordinates.push_back(part.coordinates[i] + (i % part.rank() == axis ? whole.shape[axis] : 0));
  }
  Tensor values(whole.values.dtype(), {whole.count() + part.count()});
  copy_elements(values, 0, whole.values, 0, whole.count());
  copy_elements(values, whole.count(), part.values, 0, part.count());
  whole.values = values;
  whole.shape[axis] += part.shape[axis];
}

void sparse_concat(Context& c) {
  require(c.count() > 0 && c.count() % 3 == 0, "it has {} operands, expected three for each tensor",
          c.count());
  c.give_host([axis = c.integer("concat_dim")](Arguments arguments) {
    const std::size_t count = arguments.size() / 3;
    Sparse whole(arguments[0], arguments[count], arguments[2 * count]);
    for (std::size_t i = 1; i < count; ++i) {
      append_along(whole, Sparse(arguments[i], arguments[count + i], arguments[2 * count + i]),
                   resolve_axis(axis, static_cast<int>(whole.rank())));
    }
    return whole.sorted();
  });
}

using namespace dtypes;

constexpr auto ops = std::to_array<Op>({
    {"RaggedFillEmptyRows", "value_rowids, *values, nrows, default_value", all,
     on_host<ragged_fill_empty_rows>, "", Mode::host},
    {"SparseAdd", "a_indices, *a_values, a_shape, b_indices, b_values, b_shape, thresh", reals, sparse_add,
     "", Mode::host},
    {"SparseConcat", "parts...", all, sparse_concat, "", Mode::host},
    {"SparseFillEmptyRows", "indices, *values, dense_shape, default_value", all,
     on_host<sparse_fill_empty_rows>, "", Mode::host},
    {"SparseReorder", "indices, *values, shape", all, on_host<reorder>, "", Mode::host},
    {"SparseReshape", "indices, shape, new_shape", indices, on_host<reshape_sparse>, "", Mode::host},
    {"SparseSlice", "indices, *values, shape, start, size", all, on_host<slice_sparse>, "", Mode::host},
    {"SparseSplit", "split_dim, indices, *values, shape", all, sparse_split, "", Mode::host},
    {"SparseToDense", "indices, output_shape, *values, default_value", all, sparse_to_dense,
     "validate_indices=true", Mode::host},
});

}  // namespace

Sparse::Sparse(const Tensor& indices, Tensor elements, const Tensor& dense_shape)
    : coordinates(integers_of(indices)),
      values(std::move(elements)),
      shape(integers_of(ranked(dense_shape, 1, "dense shape"))) {
  ranked(values, 1, "sparse values");
  require(indices.shape() == Shape{count(), rank()}, "the indices have the shape {}, expected [{},{}]",
          to_string(indices.shape()), count(), rank());
}

Integers Sparse::column(std::int64_t axis) const {
  Integers found(count());
  for (std::int64_t value = 0; value < count(); ++value) found[value] = at(value)[axis];
  return found;
}

Integers Sparse::flat_positions() const {
  element_count(shape);  // Rejects a shape whose positions would overflow.
  Integers places(count());
  for (std::int64_t value = 0; value < count(); ++value) {
    for (std::int64_t axis = 0; const std::int64_t coordinate : at(value)) {
      if (coordinate < 0 || coordinate >= shape[axis]) {
        fail<InputError>("the index [{}] is outside the shape {}", join(at(value), ","), to_string(shape));
      }
      places[value] = places[value] * shape[axis++] + coordinate;
    }
  }
  return places;
}

Results Sparse::select(const Integers& chosen) const {
  return {take_rows(integer_tensor(coordinates, {count(), rank()}), chosen), take_rows(values, chosen),
          integer_vector(shape)};
}

Results Sparse::sorted() const {
  Integers order = axis_range(0, count());
  std::ranges::stable_sort(order, [&](std::int64_t a, std::int64_t b) {
    return std::ranges::lexicographical_compare(at(a), at(b));
  });
  return select(order);
}

Family sparse_ops() { return ops; }

}  // namespace tfkiln::lower
