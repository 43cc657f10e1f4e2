#include "cuda/tasks/product.h"

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "ir/evaluate.h"

namespace tfkiln::cuda {
namespace {

using passes::Operand;

/// A constant operand, as it will be needed after its layout is gone.
struct Filter {
  ir::Constant value;
  passes::View view;
  Shape shape;

  Tensor matrix(DType dtype) const {
    const Tensor source = ir::cast(value.read(), dtype);
    if (view.is_identity()) return {dtype, shape, source.storage()};
    Tensor dense(dtype, shape);
    const std::size_t bytes = size_of(dtype);
    for (std::int64_t i = 0; i < dense.size(); ++i) {
      std::memcpy(static_cast<char*>(dense.data()) + i * bytes,
                  static_cast<char*>(source.data()) + view(i) * bytes, bytes);
    }
    return dense;
  }
};

template <class Word>
void copy_column(const Tensor& matrix, std::int64_t first, std::int64_t count, const Tensor& packed,
                 std::int64_t position) {
  const Word* source = matrix.values<Word>().data() + first;
  Word* target = packed.values<Word>().data() + position;
  const std::int64_t pitch = matrix.shape()[1];
  for (std::int64_t i = 0; i < count; ++i) target[i] = source[i * pitch];
}

}  // namespace

Operand broadcast(Operand operand, std::span<const std::int64_t> leading) {
  for (std::size_t axis = 0; axis < leading.size(); ++axis) {
    if (operand.view.extents[axis] == 1) operand.view.strides[axis] = 0;
    operand.view.extents[axis] = leading[axis];
  }
  return operand;
}

Geometry::Geometry(const ir::Graph& graph, const ir::Node& node) : images(node.type.shape[0]) {
  const ir::Window& window = node.is<ir::Conv>() ? node.as<ir::Conv>()->window : node.as<ir::Pool>()->window;
  for (std::size_t axis = 0, to = 3 - window.size.size(); to < 3; ++axis, ++to) {
    in[to] = graph[node.operands[0]].type.shape[axis + 1];
    out[to] = node.type.shape[axis + 1];
    size[to] = window.size[axis];
    stride[to] = window.stride[axis];
    dilation[to] = window.dilation[axis];
    low[to] = window.low[axis];
  }
}

bool Geometry::is_pointwise() const {
  return taps() == 1 && in == out && low == Triple{} && stride == Triple{1, 1, 1};
}

void Geometry::declare(KernelWriter& kernel, std::string_view name) const {
  kernel.declare(text("struct {} {{", name));
  kernel.set({{"pointwise", is_pointwise()}, {"taps", taps()}});
  for (const auto& [axis, i] : {std::pair{"d", 0}, {"h", 1}, {"w", 2}}) {
    kernel.declare(text("static constexpr int size_{0} = {1}, stride_{0} = {2}, dilation_{0} = {3};", axis,
                        size[i], stride[i], dilation[i]));
    const auto value = [&](std::int64_t number) {
      return kernel.layout().is_ranged() && (i > 0 || !is_planar()) ? kernel.size(number)
                                                                    : std::to_string(number);
    };
    for (const auto& [field, values] : {std::pair{"in", &in}, {"out", &out}, {"low", &low}})
      kernel.declare(text("static constexpr auto {}_{} = {};", field, axis, value((*values)[i])));
  }
  kernel.declare("};");
}

std::string Product::problem() const {
  if (!has_constant_filter) return "of activations";
  return text("{} {}x{}x{} by {} {}", operand_type.value_or(DType::float32), groups, k, n, geometry.taps(),
              geometry.stride[2]);
}

std::optional<Product> Product::of(const Layout& layout, const passes::Group* group) {
  if (group == nullptr || group->kind != passes::Group::Kind::compute) return std::nullopt;
  const ir::Node& anchor = layout.node(group->anchor);
  if (!anchor.is<ir::Dot>() && !anchor.is<ir::Conv>()) return std::nullopt;
  const Shape& result = anchor.type.shape;
  Product product{.group = group,
                  .input = group->operands[0],
                  .filter = group->operands[1],
                  .operand_type = layout.tensor_core_type(*group),
                  .has_constant_filter = layout.is_constant(group->operands[1].buffer)};
  const Shape& filter = layout.node(anchor.operands[1]).type.shape;
  product.channels = filter[filter.size() - 2];
  if (const auto* conv = anchor.as<ir::Conv>()) {
    product.geometry = Geometry(layout.graph(), anchor);
    product.groups = conv->groups;
  } else if (element_count(filter) > product.channels * result.back()) {
    const auto batch = std::span(result).first(result.size() - 2);
    product.entries = element_count(batch);
    product.input = broadcast(product.input, batch);
    product.filter = broadcast(product.filter, batch);
  }
  product.m = anchor.type.size() / result.back() / product.entries;
  product.n = result.back() / product.groups;
  product.k = product.geometry.taps() * product.channels;
  return product;
}

void Packer::put(std::size_t filter, std::int64_t k, std::int64_t feature, std::int64_t count) {
  const Tensor& matrix = matrices_[filter];
  const std::int64_t features = matrix.shape()[1], real = std::min(count, matrix.shape()[0] - k);
  if (feature < features && real > 0) {
    const auto copy = size_of(matrix.dtype()) == 4   ? copy_column<std::uint32_t>
                      : size_of(matrix.dtype()) == 2 ? copy_column<std::uint16_t>
                                                     : copy_column<std::uint8_t>;
    copy(matrix, k * features + feature, real, packed_, position_);
  }
  position_ += count;
}

Pointer packed_weight(const Layout& layout, const std::vector<const Product*>& filters, DType dtype,
                      std::int64_t count, std::string_view scheme, std::function<void(Packer&)> arrange) {
  std::string key = text("{} {} {}", scheme, dtype, count);
  std::vector<Filter> sources;
  for (const Product* product : filters) {
    const passes::View view = product->filter.view.merged();
    sources.push_back(
        {*layout.node(product->filter.buffer).as<ir::Constant>(), view, {product->k, product->features()}});
    key += text(" | {} {}x{} {}:{}+{}", layout.identity(product->filter.buffer), product->k,
                product->features(), join(view.extents), join(view.strides), view.offset);
  }
  const auto make = [sources = std::move(sources), arrange = std::move(arrange), dtype, count] {
    std::vector<Tensor> matrices;
    matrices.reserve(sources.size());
    for (const Filter& source : sources) matrices.push_back(source.matrix(dtype));
    const Tensor packed = Tensor::zeros(dtype, {count});
    Packer packer(std::move(matrices), packed);
    arrange(packer);
    return packed;
  };
  return {.kind = Pointer::Kind::weight,
          .weight = std::make_shared<Weight>(std::move(key), make),
          .bytes = count * static_cast<std::int64_t>(size_of(dtype))};
}

}  // namespace tfkiln::cuda
