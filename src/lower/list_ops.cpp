#include <algorithm>
#include <array>

#include "base/text.h"
#include "lower/families.h"
#include "lower/list.h"

namespace tfkiln::lower {
namespace {

std::int64_t size_for(std::span<const std::int64_t> indices) {
  return indices.empty() ? 0 : std::min<std::int64_t>(std::ranges::max(indices), INT32_MAX) + 1;
}

void give_size(Context& c) { c.give(c.builder().scalar(DType::int32, c.object<List>(0)->size())); }

void give_concatenation(Context& c, const List& list) {
  const auto [tensor, lengths] = list.concatenate(c);
  c.give(tensor);
  c.give(lengths);
}

// A TensorList is a value: an op that changes one gives a new one.

/// The scalar -1 stands for an unknown rank.
tf::PartialShape shape_operand(const Context& c, int position) {
  return c.term(position).shape.empty() ? std::nullopt : tf::PartialShape(c.known_integers(position));
}

/// Gives a new list, for the caller to fill.
List& give_list(Context& c, List list) {
  const auto given = std::make_shared<List>(std::move(list));
  c.give(Term::opaque(given));
  return *given;
}

List& give_new(Context& c, int shape_position, std::int64_t size) {
  const auto dtype = tf::to_dtype(c.node().get<tf::DataType>("element_dtype"));
  return give_list(c, {dtype, shape_operand(c, shape_position), size});
}

List& give_copy(Context& c) { return give_list(c, *c.object<List>(0)); }

/// The list, with what an operand says of its elements' shape.
List refined(const Context& c, int shape_position) {
  List list = *c.object<List>(0);
  list.refine(shape_operand(c, shape_position));
  return list;
}

void set_item(Context& c) {
  const std::int64_t index = c.known_integer(1);
  List& list = give_copy(c);
  if (c.flag("resize_if_index_out_of_bounds")) list.resize(std::max(list.size(), size_for({&index, 1})));
  list.set(c, index, c.term(2));
}

void append(const Context& c, List& list, const Term& element) {
  list.resize(list.size() + 1);
  list.set(c, list.size() - 1, element);
}

void pop_back(Context& c) {
  const List list = refined(c, 1);
  if (list.size() == 0) c.reject(0, "is empty");
  give_copy(c).resize(list.size() - 1);
  c.give(list.get(c, list.size() - 1));
}

void stack(Context& c) {
  const List list = refined(c, 1);
  if (const std::int64_t expected = c.integer("num_elements"); expected != -1 && expected != list.size()) {
    c.reject(0, text("has {} elements, not {}", list.size(), expected));
  }
  const bool holds_variants = c.node().get<tf::DataType>("element_dtype", {}) == tf::DataType::variant;
  c.give(holds_variants ? Term::opaque(std::make_shared<Variants>(list)) : list.stack(c));
}

void from_tensor(Context& c) {
  if (!c.term(0).is_opaque()) return give_new(c, 1, 0).set_rows(c, c.term(0));
  give_list(c, static_cast<const List&>(*c.object<Variants>(0)));
}

void scatter(Context& c) {
  const std::vector<std::int64_t> indices = c.known_integers(1);
  const std::int64_t size = std::max(size_for(indices), c.count() > 3 ? c.known_integer(3) : 0);
  give_new(c, 2, size).scatter(c, indices, c.term(0));
}

void scatter_into(Context& c) {
  const std::vector<std::int64_t> indices = c.known_integers(2);
  List& list = give_copy(c);
  list.resize(std::max(list.size(), size_for(indices)));
  list.scatter(c, indices, c.term(1));
}

void split(Context& c) {
  const std::vector<std::int64_t> lengths = c.known_integers(2);
  give_new(c, 1, std::ssize(lengths)).split(c, c.term(0), lengths);
}

void element_shape(Context& c) {
  const tf::PartialShape& shape = c.object<List>(0)->element_shape();
  const DType dtype = c.dtype("shape_type");
  c.give(shape ? c.builder().integers(*shape, dtype) : c.builder().scalar(dtype, -1));
}

void concatenate_lists(Context& c) {
  const auto second = c.object<List>(1);
  List& list = give_copy(c);
  for (std::int64_t index = 0; index < second->size(); ++index) append(c, list, second->get(c, index));
}

// A TensorArray is a resource, changed in place. The number that it passes along only orders the ops.

struct Array : List {
  using List::List;

  void make_room(std::span<const std::int64_t> indices) {
    if (grows) resize(std::max(size(), size_for(indices)));
  }

  bool grows = false;
};

void give_flow(Context& c) { c.give(c.builder().scalar(DType::float32, 0)); }

void make_array(Context& c) {
  const auto array = std::make_shared<Array>(
      c.dtype("dtype"), c.node().get<tf::PartialShape>("element_shape", {}), c.known_integer(0));
  array->grows = c.flag("dynamic_size");
  c.give(Term::opaque(array));
  give_flow(c);
}

void write_array(Context& c) {
  const std::int64_t index = c.known_integer(1);
  c.object<Array>(0)->make_room({&index, 1});
  c.object<Array>(0)->set(c, index, c.term(2));
  give_flow(c);
}

void scatter_array(Context& c) {
  const std::vector<std::int64_t> indices = c.known_integers(1);
  c.object<Array>(0)->make_room(indices);
  c.object<Array>(0)->scatter(c, indices, c.term(2));
  give_flow(c);
}

void split_array(Context& c) {
  const std::vector<std::int64_t> lengths = c.known_integers(2);
  const std::int64_t last = std::ssize(lengths) - 1;
  c.object<Array>(0)->make_room({&last, 1});
  c.object<Array>(0)->split(c, c.term(1), lengths);
  give_flow(c);
}

void read_array(Context& c) { c.give(c.object<List>(0)->get(c, c.term(1))); }

void gather_array(Context& c) {
  List list = *c.object<List>(0);
  list.refine(c.node().get<tf::PartialShape>("element_shape", {}));
  c.give(list.gather(c, c.known_integers(1)));
}

void concatenate_array(Context& c) {
  List list = *c.object<List>(0);
  if (tf::PartialShape shape = c.node().get<tf::PartialShape>("element_shape_except0", {})) {
    shape->insert(shape->begin(), -1);
    list.refine(shape);
  }
  give_concatenation(c, list);
}

constexpr auto all = dtypes::all;

constexpr auto ops = std::to_array<Op>({
    {"EmptyTensorList", "element_shape:constant, max_num_elements", all,
     [](Context& c) { give_new(c, 0, 0); }},
    {"TensorListReserve", "element_shape:constant, num_elements:constant", all,
     [](Context& c) { give_new(c, 0, c.known_integer(1)); }},
    {"TensorListFromTensor", "tensor, element_shape:constant", all, from_tensor},
    {"TensorListGetItem", "list:resource, index:either, element_shape:constant", all,
     [](Context& c) { c.give(refined(c, 2).get(c, c.term(1))); }},
    {"TensorListSetItem", "list:resource, index:constant, item", all, set_item,
     "resize_if_index_out_of_bounds=false"},
    {"TensorListPushBack", "list:resource, tensor", all,
     [](Context& c) { append(c, give_copy(c), c.term(1)); }},
    {"TensorListPopBack", "list:resource, element_shape:constant", all, pop_back},
    {"TensorListStack", "list:resource, element_shape:constant", all, stack, "num_elements=-1"},
    {"TensorListGather", "list:resource, indices:constant, element_shape:constant", all,
     [](Context& c) { c.give(refined(c, 2).gather(c, c.known_integers(1))); }},
    {"TensorListScatter", "tensor, indices:constant, element_shape:constant", all, scatter},
    {"TensorListScatterV2", "tensor, indices:constant, element_shape:constant, num_elements:constant", all,
     scatter},
    {"TensorListScatterIntoExistingList", "list:resource, tensor, indices:constant", all, scatter_into},
    {"TensorListSplit", "tensor, element_shape:constant, lengths:constant", all, split},
    {"TensorListConcat", "list:resource", all, [](Context& c) { give_concatenation(c, *c.object<List>(0)); }},
    {"TensorListConcatV2", "list:resource, element_shape:constant, leading_dims", all,
     [](Context& c) { give_concatenation(c, refined(c, 1)); }},
    {"TensorListConcatLists", "first:resource, second:resource", all, concatenate_lists},
    {"TensorListResize", "list:resource, size:constant", all,
     [](Context& c) { give_copy(c).resize(c.known_integer(1)); }},
    {"TensorListLength", "list:resource", all, give_size},
    {"TensorListElementShape", "list:resource", all, element_shape},
    {"TensorArrayV2", "size:constant", all, make_array, "dynamic_size=false"},
    {"TensorArrayV3", "size:constant", all, make_array, "dynamic_size=false"},
    {"TensorArrayWriteV2", "array:resource, index:constant, value, flow", all, write_array},
    {"TensorArrayWriteV3", "array:resource, index:constant, value, flow", all, write_array},
    {"TensorArrayReadV2", "array:resource, index:either, flow", all, read_array},
    {"TensorArrayReadV3", "array:resource, index:either, flow", all, read_array},
    {"TensorArrayScatterV2", "array:resource, indices:constant, value, flow", all, scatter_array},
    {"TensorArrayScatterV3", "array:resource, indices:constant, value, flow", all, scatter_array},
    {"TensorArrayGatherV2", "array:resource, indices:constant, flow", all, gather_array},
    {"TensorArrayGatherV3", "array:resource, indices:constant, flow", all, gather_array},
    {"TensorArraySplitV2", "array:resource, value, lengths:constant, flow", all, split_array},
    {"TensorArraySplitV3", "array:resource, value, lengths:constant, flow", all, split_array},
    {"TensorArrayConcatV2", "array:resource, flow", all, concatenate_array},
    {"TensorArrayConcatV3", "array:resource, flow", all, concatenate_array},
    {"TensorArraySizeV2", "array:resource, flow", all, give_size},
    {"TensorArraySizeV3", "array:resource, flow", all, give_size},
    {"TensorArrayCloseV2", "array:resource", all, [](Context&) {}},
    {"TensorArrayCloseV3", "array:resource", all, [](Context&) {}},
});

}  // namespace

Family list_ops() { return ops; }

}  // namespace tfkiln::lower
