#include "engine/ports.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "base/dtype.h"
#include "base/text.h"
#include "ir/evaluate.h"

namespace tfkiln::engine {
namespace {

std::string_view without_zero_suffix(std::string_view name) {
  return name.ends_with(":0") ? name.substr(0, name.size() - 2) : name;
}

std::string describe(const TensorSpec& spec) {
  const std::string type =
      text("{}{}", spec.dtype ? to_string(*spec.dtype) : "", spec.shape ? to_string(*spec.shape) : "");
  return type.empty() ? text("\"{}\"", spec.key) : text("\"{}\" ({})", spec.key, type);
}

/// Throws if a conversion changed a value by more than rounding. Integers are compared as int64, which
/// wraps uint64 around, and by their signs.
void check_range(const Tensor& before, const Tensor& after, const TensorSpec& spec) {
  const DType common = is_float(before.dtype()) ? DType::float64 : DType::int64;
  const Tensor wide_before = ir::cast(before, common), wide_after = ir::cast(after, common);
  const bool same_signedness = is_unsigned(before.dtype()) == is_unsigned(after.dtype());
  const auto fits = [&](std::size_t i) {
    if (common == DType::float64) {
      return std::isinf(wide_before.values<double>()[i]) == std::isinf(wide_after.values<double>()[i]);
    }
    const std::int64_t value = wide_before.values<std::int64_t>()[i];
    return value == wide_after.values<std::int64_t>()[i] && (same_signedness || value >= 0);
  };
  for (std::int64_t i = 0; i < before.size(); ++i) {
    if (fits(i)) continue;
    fail<InputError>("the input {} was given as {}, and element {} is out of the range of {}", describe(spec),
                     before.dtype(), i, after.dtype());
  }
}

Tensor convert_real(const Tensor& tensor, DType dtype, const TensorSpec& spec) {
  Tensor converted = ir::cast(tensor, dtype);
  check_range(tensor, converted, spec);
  return converted;
}

/// Other mismatches are left for the runner to refuse.
Tensor convert(const Tensor& tensor, DType to, const TensorSpec& spec) {
  const DType from = tensor.dtype();
  if (tensor.size() == 0) return {to, tensor.shape()};
  if (from == DType::float16 && to == DType::float32) return tensor;  // Engines read these as they are.
  if ((is_float(from) && is_float(to)) || (is_integer(from) && is_integer(to))) {
    return convert_real(tensor, to, spec);
  }
  if (!is_complex(from) || !is_complex(to)) return tensor;
  const auto part = [](DType dtype) { return dtype == DType::complex64 ? DType::float32 : DType::float64; };
  const Tensor parts(part(from), {2 * tensor.size()}, tensor.storage());
  return {to, tensor.shape(), convert_real(parts, part(to), spec).storage()};
}

Shape shape_at(std::span<const Extent> extents, std::int64_t Extent::* end, const TensorSpec& spec) {
  Shape shape;
  for (const Extent& extent : extents) {
    if (extent.low < 0 || extent.high < extent.low) {
      fail<InputError>("the shape for the input {} has the extent {}..{}; expected 0 <= low <= high",
                       describe(spec), extent.low, extent.high);
    }
    shape.push_back(extent.*end);
  }
  return shape;
}

}  // namespace

std::vector<TensorSpec> specs_of(std::span<const tf::Port> ports) {
  std::vector<TensorSpec> specs;
  for (const tf::Port& port : ports) specs.push_back({port.key, port.dtype, port.shape});
  return specs;
}

Ports::Ports(std::string_view role, std::span<const tf::Port> ports) : role_(role), specs_(specs_of(ports)) {
  for (std::size_t i = 0; i < specs_.size(); ++i) positions_.emplace(specs_[i].key, i);
}

std::vector<TensorSpec> Ports::with_types(const InputTypes& types) const {
  if (types.size() != specs_.size()) fail<FileError>("a saved plan does not fit the engine's inputs");
  std::vector<TensorSpec> specs;
  specs.reserve(types.size());
  for (std::size_t i = 0; i < types.size(); ++i)
    specs.push_back({specs_[i].key, types[i].dtype, types[i].shape});
  return specs;
}

std::vector<Array> Ports::bind(const Arrays& inputs) const {
  std::vector<Array> bound;
  bound.reserve(specs_.size());
  for (const Array* array : arrange(inputs)) {
    const TensorSpec& spec = specs_[bound.size()];
    if (!array) fail<InputError>("the input \"{}\" is missing; {}", spec.key, listing());
    const bool as_given = array->on_device || !spec.dtype || array->tensor.dtype() == *spec.dtype;
    bound.push_back(as_given ? *array : Array{convert(array->tensor, *spec.dtype, spec)});
  }
  return bound;
}

InputTypes Ports::types_at(const Shapes& shapes, std::int64_t Extent::* end) const {
  InputTypes types;
  for (const std::vector<Extent>* extents : arrange(shapes)) {
    const TensorSpec& spec = specs_[types.size()];
    if (!spec.dtype) {
      fail<InputError>("the model declares no dtype for the input \"{}\"; give a sample of it", spec.key);
    }
    if (!extents && !spec.is_exact()) {
      fail<InputError>("the input {} needs a shape too, since the model does not fix it", describe(spec));
    }
    types.push_back({*spec.dtype, extents ? shape_at(*extents, end, spec) : *spec.shape});
  }
  return types;
}

Shapes Ports::shapes_of(const runtime::Profile& profile) const {
  Shapes shapes;
  for (std::size_t input = 0; const TensorSpec& spec : with_types(profile.low)) {
    const Shape& high = profile.high[input++].shape;
    std::vector<Extent>& extents = shapes[spec.key];
    for (const std::int64_t low : *spec.shape) extents.emplace_back(low, high[extents.size()]);
  }
  return shapes;
}

std::size_t Ports::position_of(std::string_view key) const {
  const auto found = positions_.find(key);
  if (found != positions_.end()) return found->second;
  if (const TensorSpec* spec = find_spec(specs_, key)) return spec - specs_.data();
  if (key.empty())
    fail<InputError>("an array with no name fits only a model with one {}; {}", role_, listing());
  fail<InputError>("there is no {} \"{}\"; {}", role_, key, listing());
}

std::string Ports::listing() const {
  std::vector<std::string> described(specs_.size());
  std::ranges::transform(specs_, described.begin(), describe);
  return described.empty() ? text("the model has no {}s", role_)
                           : text("the model's {}s are {}", role_, join(described));
}

void Ports::fail_repeated(std::size_t position) const {
  fail<InputError>("the {} \"{}\" is given twice, under different spellings", role_, specs_[position].key);
}

std::vector<std::string> feeds_named(std::vector<std::string> feed, const Shapes& shape,
                                     std::span<const Tensors> samples) {
  for (const auto& entry : shape) feed.push_back(entry.first);
  for (const Tensors& sample : samples) {
    for (const auto& entry : sample) feed.push_back(entry.first);
  }
  std::vector<std::string> unique;
  std::set<std::string_view> seen{""};
  for (const std::string& name : feed) {
    if (seen.insert(without_zero_suffix(name)).second) unique.push_back(name);
  }
  return unique;
}

}  // namespace tfkiln::engine

namespace tfkiln {

bool TensorSpec::is_exact() const {
  return dtype && shape && std::ranges::all_of(*shape, [](std::int64_t extent) { return extent >= 0; });
}

const TensorSpec* find_spec(std::span<const TensorSpec> specs, std::string_view key) {
  if (key.empty() && specs.size() == 1) return specs.data();
  auto found = std::ranges::find(specs, key, &TensorSpec::key);
  if (found == specs.end()) {
    const auto bare_key = [](const TensorSpec& spec) { return engine::without_zero_suffix(spec.key); };
    found = std::ranges::find(specs, engine::without_zero_suffix(key), bare_key);
  }
  return found == specs.end() ? nullptr : &*found;
}

}  // namespace tfkiln
