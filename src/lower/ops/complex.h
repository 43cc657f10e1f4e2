#pragma once

#include "lower/ops/common.h"

namespace tfkiln::lower {

/// A complex tensor as two real ones, for arithmetic.
struct Complex {
  Value real, imag;

  operator Term() const;  // NOLINT(google-explicit-constructor)

  /// The same linear function of each part.
  template <class Function>
  Complex each(const Function& function) const {
    return {function(real), function(imag)};
  }
};

/// A real tensor gets an imaginary part of zeros.
Complex parts_of(const Term& term);
/// float32 for complex64.
DType part_dtype(DType dtype);

Complex operator+(Complex a, Complex b);
Complex operator-(Complex a, Complex b);
Complex operator*(Complex a, Complex b);
Complex operator/(Complex a, Complex b);
Complex conjugate(Complex z);
Value abs(Complex z);
Value angle(Complex z);
/// cos(phase) + i sin(phase).
Complex unit(Value phase);
Complex exp(Complex z);
Complex log(Complex z);
Complex sqrt(Complex z);
Complex select(Value condition, Complex if_true, Complex if_false);
Value equal(Complex a, Complex b);

/// A function that is linear in each of its real operands, extended to complex ones.
template <class Function>
Complex bilinear(Complex a, Complex b, const Function& product) {
  return {product(a.real, b.real) - product(a.imag, b.imag),
          product(a.real, b.imag) + product(a.imag, b.real)};
}

}  // namespace tfkiln::lower
