// Colour spaces and adjustments.

#include "lower/ops/common.h"

namespace tfkiln::lower {
namespace {

using Channels = std::array<Value, 3>;

Channels channels_of(const Context& c) {
  const Value x = widened(c[0]);
  if (x.extent(-1) != 3) c.reject(0, text("must have 3 channels, not {}", x.extent(-1)));
  return {element_at(x, x.rank() - 1, 0), element_at(x, x.rank() - 1, 1), element_at(x, x.rank() - 1, 2)};
}

void give_image(Context& c, const Channels& channels) {
  c.give(cast(stack({channels.begin(), channels.end()}, channels[0].rank()), c[0].dtype()));
}

/// Hue in turns, chroma (the greatest channel less the least), and the greatest channel.
Channels hue_chroma_value(const Channels& rgb) {
  const auto& [red, green, blue] = rgb;
  const Value value = maximum(maximum(red, green), blue);
  const Value chroma = value - minimum(minimum(red, green), blue);
  const Value sixths =
      select(equal(red, value), (green - blue) / chroma,
             select(equal(green, value), (blue - red) / chroma + 2, (red - green) / chroma + 4));
  const Value hue = select(chroma > 0, sixths / 6, 0);
  return {select(hue < 0, hue + 1, hue), chroma, value};
}

Channels to_rgb(Value hue, Value chroma, Value value) {
  const auto channel = [&](Value share) { return value - chroma * (1 - clamp(share, 0, 1)); };
  const Value sixths = hue * 6;
  return {channel(abs(sixths - 3) - 1), channel(2 - abs(sixths - 2)), channel(2 - abs(sixths - 4))};
}

Value saturation_of(Value chroma, Value value) { return select(value > 0, chroma / value, 0); }

void rgb_to_hsv(Context& c) {
  const auto [hue, chroma, value] = hue_chroma_value(channels_of(c));
  give_image(c, {hue, saturation_of(chroma, value), value});
}

void hsv_to_rgb(Context& c) {
  const auto [hue, saturation, value] = channels_of(c);
  give_image(c, to_rgb(hue, saturation * value, value));
}

void adjust_hue(Context& c) {
  const auto [hue, chroma, value] = hue_chroma_value(channels_of(c));
  const Value turned = hue + cast(scalar_operand(c, 1), hue.dtype());
  give_image(c, to_rgb(turned - floor(turned), chroma, value));
}

void adjust_saturation(Context& c) {
  const auto [hue, chroma, value] = hue_chroma_value(channels_of(c));
  const Value saturation =
      clamp(saturation_of(chroma, value) * cast(scalar_operand(c, 1), hue.dtype()), 0, 1);
  give_image(c, to_rgb(hue, saturation * value, value));
}

void adjust_contrast(Context& c) {
  require_rank_at_least(c, 0, 3);
  const Value x = widened(c[0]);
  const Value centre = mean(x, {x.rank() - 3, x.rank() - 2});
  c.give(cast((x - centre) * cast(scalar_operand(c, 1), x.dtype()) + centre, c[0].dtype()));
}

using namespace dtypes;

constexpr auto ops = std::to_array<Op>({
    {"AdjustContrastv2", "images, contrast_factor", floats, adjust_contrast},
    {"AdjustHue", "images, delta", floats, adjust_hue},
    {"AdjustSaturation", "images, scale", floats, adjust_saturation},
    {"HSVToRGB", "images", floats, hsv_to_rgb},
    {"RGBToHSV", "images", floats, rgb_to_hsv},
});

}  // namespace

Family color_ops() { return ops; }

}  // namespace tfkiln::lower
