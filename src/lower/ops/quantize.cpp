// Simulated and real quantisation, with TensorFlow's order of operations, on which the rounding depends.

#include <cmath>

#include "lower/ops/common.h"

namespace tfkiln::lower {
namespace {

/// The least and greatest real value, shaped to broadcast against the input.
struct Range {
  Value low, high;
};

/// The least and greatest quantised value.
struct Levels {
  double low, high;

  Levels(std::int64_t bits, bool is_signed, bool is_narrow)
      : low(is_signed ? -std::ldexp(1, static_cast<int>(bits) - 1) : 0),
        high(low + std::ldexp(1, static_cast<int>(bits)) - 1) {
    if (is_narrow) low += 1;
  }
  double steps() const { return high - low; }
};

Levels levels_of(DType dtype, bool is_narrow) {
  return {static_cast<std::int64_t>(8 * size_of(dtype)), !is_unsigned(dtype), is_narrow};
}

/// From operands 1 and 2: scalars, or with an axis one entry for each position along it.
Range range_operands(const Context& c, std::optional<std::int64_t> axis) {
  if (!axis) return {scalar_operand(c, 1), scalar_operand(c, 2)};
  const auto per_channel = [&](int position) {
    if (c[position].size() != c[0].extent(*axis))
      c.reject(position, text("must have {} elements", c[0].extent(*axis)));
    return along(c[position], static_cast<int>(*axis), c[0].rank());
  };
  return {per_channel(1), per_channel(2)};
}

std::optional<std::int64_t> channel_axis(const Context& c) {
  return c.integer("axis") == -1 ? std::nullopt : std::optional(c.integer("axis"));
}

Range range_attributes(const Context& c, std::string_view low, std::string_view high) {
  return {c.builder().scalar(c[0].dtype(), c.number(low)), c.builder().scalar(c[0].dtype(), c.number(high))};
}

/// The range is first nudged so that zero is one of its levels.
void fake_quantize(Context& c, const Range& range) {
  const std::int64_t bits = c.integer("num_bits");
  require(bits >= 2 && bits <= 16, "num_bits is {}, not from 2 to 16", bits);
  const Levels levels(bits, false, c.flag("narrow_range"));
  const Value step = (range.high - range.low) / levels.steps();
  const Value per_unit = levels.steps() / (range.high - range.low);
  const Value zero = round_away(clamp(levels.low - range.low / step, levels.low, levels.high));
  const Value low = (levels.low - zero) * step;
  const Value shifted = clamp(c[0], low, (levels.high - zero) * step) - low;
  const Value snapped = floor(shifted * per_unit - floor(-low * per_unit + 0.5) + 0.5) * step;
  c.give(select(equal(range.low, 0) & equal(range.high, 0), 0, snapped));
}

void fake_quantize_by_attributes(Context& c) {
  require(c.number("min") < c.number("max"), "min must be less than max");
  fake_quantize(c, range_attributes(c, "min", "max"));
}

/// The factor that takes one end of a range to the level at that end, or the greatest number if none does.
Value scale_to_level(Value end, double level) {
  return select(end * level > 0, level / end, highest(end.builder(), end.dtype()));
}

Range observed_range(Value x, std::optional<std::int64_t> axis) {
  Axes others = axis_range(0, x.rank());
  if (axis) std::erase(others, resolve_axis(*axis, x.rank()));
  return {reduce(x, ScalarOp::min, others), reduce(x, ScalarOp::max, others)};
}

void quantize_and_dequantize(Context& c) {
  const bool is_signed = c.flag("signed_input");
  const std::int64_t bits = c.count() > 3 ? c.known_integer(3) : c.integer("num_bits");
  require(bits > 0 && bits < (is_signed ? 62 : 63), "num_bits is {}, which is out of range", bits);
  const Levels levels(bits, is_signed, is_signed && c.flag("narrow_range"));
  const bool is_given = c.flag("range_given");
  const Range range = !is_given       ? observed_range(c[0], channel_axis(c))
                      : c.count() > 1 ? range_operands(c, channel_axis(c))
                                      : range_attributes(c, "input_min", "input_max");
  if (is_given) c.check(range.low <= range.high, "the range's minimum exceeds its maximum");

  // The end that needs the coarser step stays, and the other moves out to match it.
  const Value low_scale = scale_to_level(range.low, levels.low);
  const Value high_scale = scale_to_level(range.high, levels.high);
  const Value keeps_low = low_scale < high_scale;
  const Value step = select(keeps_low, range.low / levels.low, range.high / levels.high);
  const Value x = is_given ? clamp(c[0], select(keeps_low, range.low, levels.low * step),
                                   select(keeps_low, levels.high * step, range.high))
                           : c[0];
  const Value scaled = x * minimum(low_scale, high_scale);
  c.give((choice(c, "round_mode", {"HALF_TO_EVEN", "HALF_UP"}) == 0 ? rint(scaled) : floor(scaled + 0.5)) *
         step);
}

enum class Mapping : std::uint8_t { min_combined, min_first, scaled };

Mapping mapping_of(const Context& c) {
  return static_cast<Mapping>(choice(c, "mode", {"MIN_COMBINED", "MIN_FIRST", "SCALED"}));
}

void dequantize(Context& c) {
  const Mapping mapping = mapping_of(c);
  const Levels levels = levels_of(c[0].dtype(), mapping == Mapping::scaled && c.flag("narrow_range"));
  const auto [low, high] = range_operands(c, channel_axis(c));
  const Value x = cast(c[0], DType::float32);
  const Value step = (high - low) / levels.steps();
  Value result;
  if (mapping == Mapping::min_combined) {
    result = (x - levels.low) * step + low;
  } else if (mapping == Mapping::min_first) {
    result = (select(equal(low, high), low, round_away(low / step) * step) - levels.low * step) + x * step;
  } else {
    result =
        x * (is_unsigned(c[0].dtype()) ? high / levels.high : maximum(low / levels.low, high / levels.high));
  }
  c.give(cast(result, c.dtype("dtype")));
}

void quantize(Context& c) {
  const Mapping mapping = mapping_of(c);
  const DType dtype = c.dtype("T");
  const Levels levels = levels_of(dtype, mapping == Mapping::scaled && c.flag("narrow_range"));
  const Range given = range_operands(c, channel_axis(c));
  c.check(given.low <= given.high, "the range's minimum exceeds its maximum");
  const Value least_width =
      maximum(maximum(abs(given.low), abs(given.high)), 1) * c.number("ensure_minimum_range");
  Value low = minimum(given.low, 0);
  Value high = maximum(maximum(given.high, low + least_width), 0);
  Value scale = levels.steps() / (high - low);
  const auto rounded =
      choice(c, "round_mode", {"HALF_AWAY_FROM_ZERO", "HALF_TO_EVEN"}) == 0 ? round_away : rint;
  Value level;
  if (mapping == Mapping::min_combined) {
    level = rounded((clamp(c[0], low, high) - low) * scale + levels.low);
  } else if (mapping == Mapping::min_first) {
    level = rounded(c[0] * scale) - (rounded(low * scale) - levels.low);
  } else {
    scale = minimum(scale_to_level(low, levels.low), scale_to_level(high, levels.high));
    low = levels.low / scale;
    high = levels.high / scale;
    level = rounded(clamp(c[0], low, high) * scale);
  }
  c.give(cast(level, dtype));
  for (const Value end : {low, high}) c.give(channel_axis(c) ? flattened(end) : end);
}

using namespace dtypes;
constexpr DTypes float32{DType::float32};
constexpr std::string_view fake_defaults = "min=-6 max=6 num_bits=8 narrow_range=false";
constexpr std::string_view round_trip_defaults =
    "signed_input=true num_bits=8 range_given=false input_min=0 input_max=0 round_mode=HALF_TO_EVEN "
    "narrow_range=false axis=-1";

constexpr auto ops = std::to_array<Op>({
    {"Dequantize", "input, min_range, max_range", integers, dequantize,
     "mode=MIN_COMBINED narrow_range=false axis=-1 dtype=float32"},
    {"FakeQuantWithMinMaxArgs", "inputs", float32, fake_quantize_by_attributes, fake_defaults},
    {"FakeQuantWithMinMaxVars", "inputs, min:either, max:either", float32,
     [](Context& c) { fake_quantize(c, range_operands(c, std::nullopt)); }, fake_defaults},
    {"FakeQuantWithMinMaxVarsPerChannel", "inputs, min:either, max:either", float32,
     [](Context& c) { fake_quantize(c, range_operands(c, -1)); }, fake_defaults},
    {"QuantizeAndDequantize", "input", floats, quantize_and_dequantize, round_trip_defaults},
    {"QuantizeAndDequantizeV2", "input, input_min:either, input_max:either", floats, quantize_and_dequantize,
     round_trip_defaults},
    {"QuantizeAndDequantizeV3", "input, input_min:either, input_max:either, num_bits:constant", floats,
     quantize_and_dequantize,
     "signed_input=true range_given=true round_mode=HALF_TO_EVEN narrow_range=false axis=-1"},
    {"QuantizeAndDequantizeV4", "input, input_min:either, input_max:either", floats, quantize_and_dequantize,
     round_trip_defaults},
    {"QuantizeV2", "input, min_range, max_range", float32, quantize,
     "mode=MIN_COMBINED round_mode=HALF_AWAY_FROM_ZERO narrow_range=false axis=-1 ensure_minimum_range=0.01"},
});

}  // namespace

Family quantize_ops() { return ops; }

}  // namespace tfkiln::lower
