#include "lower/ops/complex.h"

namespace tfkiln::lower {

Complex::operator Term() const {
  const Shape shape = ir::broadcast_shapes(real.shape(), imag.shape());
  return Term::complex(
      stack({broadcast(real, shape), broadcast(imag, shape)}, static_cast<int>(shape.size())));
}

Complex parts_of(const Term& term) {
  const Value x = term.value;
  require(static_cast<bool>(x), "expected a tensor of numbers");
  if (!is_complex(term.dtype)) return {x, x.builder().full(x.dtype(), x.shape(), 0)};
  return {element_at(x, x.rank() - 1, 0), element_at(x, x.rank() - 1, 1)};
}

DType part_dtype(DType dtype) {
  return dtype == DType::complex64 ? DType::float32 : dtype == DType::complex128 ? DType::float64 : dtype;
}

Complex operator+(Complex a, Complex b) { return {a.real + b.real, a.imag + b.imag}; }
Complex operator-(Complex a, Complex b) { return {a.real - b.real, a.imag - b.imag}; }
Complex operator*(Complex a, Complex b) {
  return bilinear(a, b, [](Value x, Value y) { return x * y; });
}

Complex operator/(Complex a, Complex b) {
  // Scaled, so that the squares neither overflow nor vanish.
  const Value scale = maximum(abs(b.real), abs(b.imag));
  const Complex scaled = b.each([&](Value part) { return part / scale; });
  const Value norm = scaled.real * b.real + scaled.imag * b.imag;
  return (a * conjugate(scaled)).each([&](Value part) { return part / norm; });
}

Complex conjugate(Complex z) { return {z.real, -z.imag}; }

Value abs(Complex z) {
  const Value large = maximum(abs(z.real), abs(z.imag));
  const Value ratio = minimum(abs(z.real), abs(z.imag)) / large;
  return select(equal(ratio, ratio), large * sqrt(1 + ratio * ratio), large);
}

Value angle(Complex z) { return map(ScalarOp::atan2, z.imag, z.real); }
Complex unit(Value phase) { return {cos(phase), sin(phase)}; }
Complex exp(Complex z) {
  return unit(z.imag).each([&](Value part) { return part * exp(z.real); });
}
Complex log(Complex z) { return {log(abs(z)), angle(z)}; }
Complex sqrt(Complex z) {
  return unit(angle(z) * 0.5).each([&](Value part) { return part * sqrt(abs(z)); });
}

Complex select(Value condition, Complex if_true, Complex if_false) {
  return {select(condition, if_true.real, if_false.real), select(condition, if_true.imag, if_false.imag)};
}

Value equal(Complex a, Complex b) { return equal(a.real, b.real) & equal(a.imag, b.imag); }

namespace {

void real(Context& c) { c.give(parts_of(c.term(0)).real); }
void imag(Context& c) { c.give(parts_of(c.term(0)).imag); }
void conj(Context& c) { c.give(is_complex(c.term(0).dtype) ? conjugate(parts_of(c.term(0))) : c.term(0)); }

void conjugate_transpose(Context& c) {
  const Axes order = c.known_integers(1);
  if (!is_complex(c.term(0).dtype)) return c.give(transpose(c[0], order));
  c.give(conjugate(parts_of(c.term(0))).each([&](Value part) { return transpose(part, order); }));
}

using namespace dtypes;

constexpr auto ops = std::to_array<Op>({
    {"Angle", "input", complexes, [](Context& c) { c.give(angle(parts_of(c.term(0)))); }},
    {"Complex",
     "real, imag",
     {DType::float32, DType::float64},
     [](Context& c) { c.give(Complex{c[0], c[1]}); }},
    {"ComplexAbs", "x", complexes, [](Context& c) { c.give(abs(parts_of(c.term(0)))); }},
    {"Conj", "input", complexes, conj},
    {"ConjugateTranspose", "x, perm:constant", numbers | booleans, conjugate_transpose},
    {"Imag", "input", complexes, imag},
    {"Real", "input", complexes, real},
});

}  // namespace

Family complex_ops() { return ops; }

}  // namespace tfkiln::lower
