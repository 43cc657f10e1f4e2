#include "quantize/deviation.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/dtype.h"
#include "base/file.h"
#include "ir/evaluate.h"

namespace tfkiln::quantize {
namespace {

/// A complex element gives its two parts.
Tensor as_doubles(const Tensor& tensor) {
  if (!is_complex(tensor.dtype())) return ir::cast(tensor, DType::float64);
  const DType part = tensor.dtype() == DType::complex64 ? DType::float32 : DType::float64;
  return ir::cast({part, {2 * tensor.size()}, tensor.storage()}, DType::float64);
}

std::string_view element(const Tensor& tensor, std::int64_t position) {
  if (tensor.dtype() == DType::string) return tensor.values<std::string>()[position];
  return bytes_of(tensor).substr(position * size_of(tensor.dtype()), size_of(tensor.dtype()));
}

double ratio(double error, double value) { return error == 0 ? 0 : error / value; }

}  // namespace

void Deviation::add(const Tensor& found, const Tensor& wanted) {
  if (found.shape() != wanted.shape() || found.dtype() != wanted.dtype()) {
    is_broken_ = true;
  } else if (is_float(wanted.dtype()) || is_complex(wanted.dtype())) {
    add_numbers(as_doubles(found), as_doubles(wanted));
  } else {
    add_symbols(found, wanted);
  }
}

void Deviation::add_numbers(const Tensor& found, const Tensor& wanted) {
  for (std::int64_t i = 0; i < wanted.size(); ++i) {
    const double got = found.values<double>()[i], want = wanted.values<double>()[i];
    if (!std::isfinite(got) || !std::isfinite(want)) {
      is_broken_ = is_broken_ || (got != want && !(std::isnan(got) && std::isnan(want)));
      continue;
    }
    error_squares_ += (got - want) * (got - want);
    value_squares_ += want * want;
    largest_error_ = std::max(largest_error_, std::abs(got - want));
    largest_value_ = std::max(largest_value_, std::abs(want));
  }
}

void Deviation::add_symbols(const Tensor& found, const Tensor& wanted) {
  symbols_ += wanted.size();
  for (std::int64_t i = 0; i < wanted.size(); ++i)
    wrong_symbols_ += element(found, i) != element(wanted, i) ? 1 : 0;
}

double Deviation::relative_l2() const {
  return is_broken_ ? std::numeric_limits<double>::infinity()
                    : std::sqrt(ratio(error_squares_, value_squares_));
}

double Deviation::error() const {
  return std::max({relative_l2(), ratio(largest_error_, largest_value_) / 10,
                   ratio(static_cast<double>(wrong_symbols_), static_cast<double>(symbols_))});
}

}  // namespace tfkiln::quantize
