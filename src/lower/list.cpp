#include "lower/list.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>
#include <utility>

#include "base/dtype.h"
#include "lower/new_strings.h"

namespace tfkiln::lower {
namespace {

constexpr int branch_bits = 4;
constexpr int index_bits = 24;
constexpr std::int64_t max_size = std::int64_t{1} << index_bits;

std::size_t digit(std::int64_t index, int shift) { return (index >> shift) & ((1 << branch_bits) - 1); }

Shape after_first(const Shape& shape) {
  if (shape.empty()) fail<InputError>("a scalar has no rows");
  return {shape.begin() + 1, shape.end()};
}

bool is_exact(const tf::PartialShape& shape) {
  return shape && std::ranges::none_of(*shape, [](std::int64_t extent) { return extent < 0; });
}

bool counts_up(std::span<const std::int64_t> indices) {
  for (std::int64_t expected = 0; const std::int64_t index : indices) {
    if (index != expected++) return false;
  }
  return true;
}

/// The helpers below go through TensorFlow's own ops, which take strings and complex numbers too.
Term apply(const Context& c, std::string_view op, std::vector<Term> operands) {
  const tf::Node node{.name = c.name(), .op = std::string(op)};
  return lower_as(op, node, std::move(operands), c.stage())[0];
}

Term reshaped(const Context& c, const Term& tensor, const Shape& shape) {
  return apply(c, "Reshape", {tensor, c.builder().integers(shape)});
}

Term some_rows(const Context& c, const Term& tensor, std::int64_t first, std::int64_t count) {
  Shape begin(tensor.shape.size());
  Shape size = tensor.shape;
  begin[0] = first;
  size[0] = count;
  return apply(c, "Slice", {tensor, c.builder().integers(begin), c.builder().integers(size)});
}

Term row(const Context& c, const Term& tensor, std::int64_t index) {
  return reshaped(c, some_rows(c, tensor, index, 1), after_first(tensor.shape));
}

/// The elements of the parts, one part after another, in `shape`.
Term join_on_host(const Context& c, std::vector<Term> parts, Shape shape) {
  const auto join_parts = [shape = std::move(shape)](std::span<const Tensor> tensors) {
    const Tensor all(tensors[0].dtype(), shape);
    for (std::int64_t at = 0; const Tensor& part : tensors) {
      if (all.dtype() == DType::string) {
        copy_to_new_strings(part.values<std::string>(), all.values<std::string>().data() + at);
      } else if (part.size() > 0) {
        std::memcpy(static_cast<char*>(all.data()) + at * size_of(all.dtype()), part.data(),
                    part.byte_size());
      }
      at += part.size();
    }
    return std::vector{all};
  };
  return c.stage().host(join_parts, std::move(parts), Effect::pure)[0];
}

/// Likewise, on the device unless a rolled loop made the parts: there may be millions of those, and a graph
/// would have to be compiled for each count.
Term join_parts(const Context& c, std::vector<Term> parts, const Shape& shape) {
  constexpr std::int64_t most_inputs = 32;
  const auto is_input = [](const Term& part) { return !part.value || part.value.node().is<ir::Input>(); };
  if (!parts[0].value || std::ranges::count_if(parts, is_input) > most_inputs) {
    return join_on_host(c, std::move(parts), shape);
  }
  std::vector<ir::Value> rows;
  for (const Term& part : parts) {
    Shape part_shape = part.value.shape();
    if (part.shape.size() < shape.size()) part_shape.insert(part_shape.begin(), 1);
    rows.push_back(ir::reshape(part.value, part_shape));
  }
  const ir::Value joined = ir::concat(rows, 0);
  return is_complex(parts[0].dtype) ? Term::complex(joined) : Term(joined);
}

}  // namespace

struct List::Branch : Object {
  std::array<Item, 1 << branch_bits> children;
};

List::List(std::optional<DType> dtype, tf::PartialShape element_shape, std::int64_t size)
    : dtype_(dtype), element_shape_(std::move(element_shape)) {
  resize(size);
}

Item List::find(std::int64_t index) const {
  const Item* item = &tree_;
  for (int shift = index_bits - branch_bits; shift >= 0 && *item; shift -= branch_bits) {
    item = &static_cast<const Branch&>(**item).children[digit(index, shift)];
  }
  return *item;
}

void List::put(std::int64_t index, Item item) {
  Item* place = &tree_;
  for (int shift = index_bits - branch_bits; shift >= 0; shift -= branch_bits) {
    auto copy =
        *place ? std::make_shared<Branch>(static_cast<const Branch&>(**place)) : std::make_shared<Branch>();
    *place = copy;
    place = &copy->children[digit(index, shift)];
  }
  *place = std::move(item);
}

void List::refine(const tf::PartialShape& shape) {
  if (!shape) return;
  Shape merged = element_shape_.value_or(*shape);
  for (std::size_t axis = 0; axis < std::min(merged.size(), shape->size()); ++axis) {
    if (merged[axis] < 0) merged[axis] = (*shape)[axis];
  }
  if (!tf::matches(shape, merged)) {
    fail<InputError>("the list's elements have the shape {}, not {}", to_string(*element_shape_),
                     to_string(*shape));
  }
  element_shape_ = std::move(merged);
}

void List::resize(std::int64_t size) {
  if (size < 0 || size > max_size)
    fail<InputError>("a list cannot have {} elements; the most is {}", size, max_size);
  for (std::int64_t index = size; index < size_; ++index) {
    if (find(index)) put(index, nullptr);
  }
  size_ = size;
  row_count_ = std::min(row_count_, size);
}

void List::require_index(std::int64_t index) const {
  if (index < 0 || index >= size_)
    fail<InputError>("the index {} is outside a list of {} elements", index, size_);
}

void List::require_element(DType dtype, const Shape& shape) const {
  if (dtype != dtype_) fail<InputError>("the list does not hold {}", dtype);
  if (!tf::matches(element_shape_, shape)) {
    fail<InputError>("the list's elements have the shape {}, not {}", to_string(*element_shape_),
                     to_string(shape));
  }
}

void List::set_rows(const Context& c, const Term& tensor) {
  last_shape_ = after_first(tensor.shape);
  require_element(tensor.dtype, *last_shape_);
  resize(std::max(size_, tensor.shape[0]));
  rows_ = Tracer::of(c).hold(tensor);
  row_count_ = tensor.shape[0];
}

void List::set(const Context& c, std::int64_t index, const Term& element) {
  require_index(index);
  if (!element.is_opaque()) {
    require_element(element.dtype, element.shape);
    last_shape_ = element.shape;
  }
  put(index, Tracer::of(c).hold(element));
}

Term List::zeros(const Context& c, Shape leading) const {
  const tf::PartialShape& shape = is_exact(element_shape_) ? element_shape_ : last_shape_;
  if (!shape || !dtype_)
    fail<InputError>("no element of the list has been set, and their shape is not known");
  leading.insert(leading.end(), shape->begin(), shape->end());
  if (dtype_ == DType::string || is_complex(*dtype_))
    return c.stage().constant(Tensor::zeros(*dtype_, leading));
  return c.builder().full(*dtype_, leading, 0);
}

Term List::get(const Context& c, std::int64_t index) const {
  require_index(index);
  if (const Item item = find(index)) return Tracer::of(c).term(item);
  return index < row_count_ ? row(c, Tracer::of(c).term(rows_), index) : zeros(c, {});
}

Term List::get(const Context& c, const Term& index) const {
  if (!index.value || index.value.size() != 1 || !is_integer(index.dtype))
    fail<InputError>("the index is no scalar");
  const ir::Value position = ir::reshape(ir::cast(index.value, DType::int64), {});
  if (position.is_known() || tree_ || !rows_ || row_count_ != size_ || dtype_ == DType::string) {
    return get(c, c.stage().known(position).values<std::int64_t>()[0]);
  }
  const Term rows = some_rows(c, Tracer::of(c).term(rows_), 0, size_);
  return apply(c, "GatherV2", {rows, position, c.builder().scalar(DType::int32, 0)});
}

Term List::gather(const Context& c, std::span<const std::int64_t> indices) const {
  if (!tree_ && rows_ && std::ssize(indices) <= row_count_ && counts_up(indices)) {
    return some_rows(c, Tracer::of(c).term(rows_), 0, std::ssize(indices));
  }
  if (indices.empty()) return zeros(c, {0});
  std::vector<Term> parts;
  for (const std::int64_t index : indices) {
    const Term& part = parts.emplace_back(get(c, index));
    if (part.is_opaque()) fail<UnsupportedError>("a list of lists cannot be stacked");
    if (part.shape != parts[0].shape) {
      fail<InputError>("the list has elements of both {} and {}", to_string(parts[0].shape),
                       to_string(part.shape));
    }
  }
  Shape shape = parts[0].shape;
  shape.insert(shape.begin(), std::ssize(parts));
  return join_parts(c, std::move(parts), shape);
}

Term List::stack(const Context& c) const {
  std::vector<std::int64_t> indices(size_);
  std::iota(indices.begin(), indices.end(), 0);
  return gather(c, indices);
}

std::pair<Term, Term> List::concatenate(const Context& c) const {
  std::vector<Term> parts;
  std::vector<std::int64_t> lengths;
  for (std::int64_t index = 0; index < size_; ++index) {
    const Term& part = parts.emplace_back(get(c, index));
    if (after_first(part.shape) != after_first(parts[0].shape)) {
      fail<InputError>("elements of {} and {} cannot be joined", to_string(parts[0].shape),
                       to_string(part.shape));
    }
    lengths.push_back(part.shape[0]);
  }
  if (parts.empty()) {
    List rows(dtype_, element_shape_ ? std::optional(after_first(*element_shape_)) : std::nullopt, 0);
    return {rows.stack(c), c.builder().integers({})};
  }
  Shape shape = parts[0].shape;
  shape[0] = std::accumulate(lengths.begin(), lengths.end(), std::int64_t{0});
  return {join_parts(c, std::move(parts), shape), c.builder().integers(lengths)};
}

void List::scatter(const Context& c, std::span<const std::int64_t> indices, const Term& tensor) {
  if (tensor.shape.empty() || tensor.shape[0] != std::ssize(indices)) {
    fail<InputError>("a tensor of {} does not have a row for each of {} indices", to_string(tensor.shape),
                     indices.size());
  }
  if (!tree_ && !rows_ && std::ssize(indices) <= size_ && counts_up(indices)) return set_rows(c, tensor);
  for (std::int64_t position = 0; const std::int64_t index : indices)
    set(c, index, row(c, tensor, position++));
}

void List::split(const Context& c, const Term& tensor, std::span<const std::int64_t> lengths) {
  std::int64_t left = tensor.shape.empty() ? -1 : tensor.shape[0];
  for (std::int64_t index = 0; const std::int64_t length : lengths) {
    if (length < 0 || length > left)
      fail<InputError>("the lengths do not fit a tensor of {}", to_string(tensor.shape));
    set(c, index++, some_rows(c, tensor, tensor.shape[0] - left, length));
    left -= length;
  }
  if (left != 0) fail<InputError>("the lengths leave out rows of a tensor of {}", to_string(tensor.shape));
}

}  // namespace tfkiln::lower
