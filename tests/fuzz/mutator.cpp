#include "fuzz/mutator.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "base/dtype.h"
#include "ir/evaluate.h"
#include "tf/proto/example.pb.h"

namespace tfkiln::fuzz {

std::int64_t Mutator::integer(std::int64_t value) {
  const auto unsigned_value = static_cast<std::uint64_t>(value);
  switch (below(6)) {
    case 0:
      return static_cast<std::int64_t>(unsigned_value + below(5) - 2);
    case 1:
      return static_cast<std::int64_t>(0 - unsigned_value);
    case 2: {
      constexpr std::array powers{7, 8, 16, 24, 30, 31, 31, 32, 40, 62, 63, 63};
      const std::uint64_t edge = (std::uint64_t{1} << one_of(powers)) - below(2);
      return static_cast<std::int64_t>(one_in(3) ? 0 - edge : edge);
    }
    case 3:
      return 0;
    default:
      return static_cast<std::int64_t>(below(12)) - 3;
  }
}

double Mutator::real(double value) {
  using Limits = std::numeric_limits<double>;
  const std::array choices{0.0,
                           0.5,
                           1e-40,
                           3e38,
                           1e300,
                           Limits::infinity(),
                           Limits::quiet_NaN(),
                           value,
                           value * 2,
                           static_cast<double>(integer(1))};
  return one_of(choices) * (one_in(3) ? -1 : 1);
}

void Mutator::change_bytes(std::string& bytes) {
  do {
    if (bytes.empty()) bytes += static_cast<char>(below(256));
    // Headers are at the start, and indexes at the end.
    const std::size_t reach = one_in(2) ? bytes.size() : std::min<std::size_t>(bytes.size(), 160);
    const std::size_t at = one_in(2) ? below(reach) : bytes.size() - 1 - below(reach);
    const std::size_t length = std::min(1 + below(16), bytes.size() - at);
    const std::int64_t number = integer(bytes[at]);
    switch (below(8)) {
      case 0:
        bytes.resize(at);
        break;
      case 1:
        bytes.erase(at, length);
        break;
      case 2:
        bytes.insert(below(bytes.size()), bytes.substr(at, length));
        break;
      case 3:
        bytes.replace(at, 1, std::to_string(number));
        break;
      case 4:
        std::memcpy(&bytes[at], &number, std::min(length, sizeof(number)));
        break;
      default:
        bytes[at] = static_cast<char>(bytes[at] ^ 1 << below(8));
    }
  } while (one_in(3));
}

Shape Mutator::changed(Shape shape) {
  const auto extent = static_cast<std::int64_t>(below(5));
  if (shape.empty() || one_in(4)) {
    shape.insert(shape.begin() + static_cast<std::ptrdiff_t>(below(shape.size() + 1)), extent);
  } else if (one_in(3)) {
    shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(below(shape.size())));
  } else {
    one_of(shape) = extent;
  }
  return shape;
}

void Mutator::change_element(const Tensor& tensor) {
  const std::size_t position = below(tensor.size());
  if (tensor.dtype() == DType::string) {
    std::string& bytes = tensor.values<std::string>()[position];
    proto::Example example;
    if (one_in(3) || bytes.empty() || !example.ParseFromString(bytes)) return change_bytes(bytes);
    change_fields(example);
    bytes = example.SerializeAsString();
    return;
  }
  const std::int64_t whole = integer(1);
  const double fraction = real(1);
  const Tensor number = is_integer(tensor.dtype()) ? Tensor::copy_of(DType::int64, {}, &whole)
                                                   : Tensor::copy_of(DType::float64, {}, &fraction);
  const Tensor element = ir::cast(number, is_complex(tensor.dtype()) ? DType::float32 : tensor.dtype());
  std::memcpy(static_cast<char*>(tensor.data()) + position * size_of(tensor.dtype()), element.data(),
              element.byte_size());
}

Tensor Mutator::changed(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (one_in(20))
    return Tensor::zeros(static_cast<DType>(below(std::size_t(DType::string) + 1)), tensor.shape());
  const bool reshapes = tensor.size() == 0 || one_in(3);
  Tensor copy = Tensor::zeros(dtype, reshapes ? changed(tensor.shape()) : tensor.shape());
  const std::int64_t kept = std::min(copy.size(), tensor.size());
  if (dtype == DType::string) {
    std::copy_n(tensor.values<std::string>().begin(), kept, copy.values<std::string>().begin());
  } else if (kept > 0) {
    std::memcpy(copy.data(), tensor.data(), kept * size_of(dtype));
  }
  if (!reshapes) change_element(copy);
  return copy;
}

}  // namespace tfkiln::fuzz
