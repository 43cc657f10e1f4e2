// Convolutions and their transposes.

#include <algorithm>
#include <limits>

#include "lower/ops/nn.h"

namespace tfkiln::lower {
namespace {

/// For a window that is larger than its input.
constexpr std::int64_t most_taps = 1 << 24;

/// Drops the batch and channel entries of a list that has `width` entries for each axis.
Axes without_batch_and_channels(const Context& c, Axes list, int width, std::int64_t expected,
                                std::string_view name) {
  const auto channels = channels_first(c) ? list.begin() + width : list.end() - width;
  std::rotate(list.begin() + width, channels, channels + width);
  const auto spatial = list.begin() + 2 * width;
  if (!std::all_of(list.begin(), spatial, [&](std::int64_t entry) { return entry == expected; })) {
    fail<UnsupportedError>("\"{}\" must be {} along the batch and channel axes", name, expected);
  }
  return {spatial, list.end()};
}

ir::Window filter_window(const Context& c, const Shape& input, Value filter) {
  const Axes dilations = c.integers("dilations");
  return make_window(
      c, input, extents(filter, 0, filter.rank() - 2),
      spatial_entries(c, c.integers("strides"), input.size(), "strides"),
      dilations.empty() ? Axes(input.size(), 1) : spatial_entries(c, dilations, input.size(), "dilations"));
}

std::int64_t group_count(std::int64_t channels, Value filter) {
  const std::int64_t group_channels = filter.extent(-2);
  if (channels == 0 && group_channels == 0 && filter.extent(-1) == 0) return 1;
  require(group_channels > 0 && channels > 0 && channels % group_channels == 0 &&
              filter.extent(-1) % (channels / group_channels) == 0,
          "a filter of shape {} does not fit an input with {} channels", to_string(filter.shape()), channels);
  return channels / group_channels;
}

/// [height, width, channels, multiplier] as the filter of a convolution with a group for each channel.
Value depthwise_filter(Value filter, std::int64_t channels) {
  require(filter.extent(2) == channels, "a filter of shape {} does not fit an input with {} channels",
          to_string(filter.shape()), channels);
  return reshape(filter, {filter.extent(0), filter.extent(1), std::min<std::int64_t>(channels, 1),
                          channels * filter.extent(3)});
}

template <int Rank>
Value plain(const Context& c) {
  return convolve(c, to_channels_last(c, c.ranked(0, Rank)), c.ranked(1, Rank));
}

Value depthwise(const Context& c) {
  const Value x = to_channels_last(c, c.ranked(0, 4));
  return convolve(c, x, depthwise_filter(c.ranked(1, 4), x.extent(3)));
}

template <Value (*Convolve)(const Context&)>
void convolution(Context& c) {
  c.give(from_channels_last(c, Convolve(c)));
}

template <Value (*Convolve)(const Context&)>
void fused_convolution(Context& c) {
  c.give(from_channels_last(c, apply_fused_ops(c, Convolve(c))));
}

/// Any number of batch axes, and one to three spatial axes.
void general_convolution(Context& c) {
  const int batch_axes = c[0].rank() - c[1].rank() + 1;
  require(batch_axes == c.integer("batch_dims") && c[1].rank() >= 3,
          "an input of shape {} does not fit a filter of shape {}", to_string(c[0].shape()),
          to_string(c[1].shape()));
  const Shape batch = extents(c[0], 0, batch_axes);
  const Value x = reshape(c[0], joined({{element_count(batch)}, extents(c[0], batch_axes)}));
  const Value result = from_channels_last(c, convolve(c, to_channels_last(c, x), c[1]));
  c.give(reshape(result, joined({batch, extents(result, 1)})));
}

void conv_bias_activation(Context& c) {
  const Value filter = choice(c, "filter_format", {"HWIO", "OIHW"}) == 0
                           ? c.ranked(1, 4)
                           : transpose(c.ranked(1, 4), {2, 3, 1, 0});
  Value result = convolve(c, to_channels_last(c, c.ranked(0, 4)), filter);
  result = result * cast(c[4], result.dtype()) + cast(c.ranked(2, 1), result.dtype());
  if (c[3].size() > 0) result = result + to_channels_last(c, c[3]) * cast(c[5], result.dtype());
  c.give(from_channels_last(c, activation(c.string("activation_mode"), result)));
}

/// One spatial axis of a transposed convolution, as an ordinary one that computes all `stride` phases of the
/// output at once. Output position i is phase (i + low) % stride of block (i + low) / stride.
struct Phases {
  Phases(const ir::Window& window, std::size_t axis)
      : stride(window.stride[axis]), dilation(stride == 1 ? window.dilation[axis] : 1) {
    const std::int64_t spacing = window.dilation[axis] / dilation;
    size = ceil_div((window.size[axis] - 1) * spacing + 1, stride);
    require(size * stride <= most_taps, "a stride of {} is too large", stride);
    taps.assign(size * stride, -1);
    for (std::int64_t tap = 0; tap < window.size[axis]; ++tap) {
      taps[(size - 1 - tap * spacing / stride) * stride + tap * spacing % stride] = tap;
    }
  }

  std::int64_t stride, dilation, size = 0;
  /// [size, stride]: the tap of the original filter, or -1 for none.
  Axes taps;
};

/// The gradient, with respect to an input of shape `result`, of the node's convolution.
Value transposed_convolve(const Context& c, const Shape& result, Value filter, Value x) {
  const int spatial = x.rank() - 2;
  const ir::Window forward = filter_window(c, {result.begin() + 1, result.end() - 1}, filter);
  Shape expected{result.front()};
  for (int axis = 0; axis < spatial; ++axis)
    expected.push_back(window_count(forward, axis, result[axis + 1]));
  expected.push_back(filter.extent(-1));
  require(x.shape() == expected, "a result of shape {} needs an input of shape {}, not {}", to_string(result),
          to_string(expected), to_string(x.shape()));
  const std::int64_t groups = group_count(result.back(), filter);
  if (x.size() == 0 || element_count(result) == 0) return c.builder().full(x.dtype(), result, 0);

  const std::int64_t group_channels = filter.extent(-2);
  filter = reshape(filter, joined({forward.size, {group_channels, groups, filter.extent(-1) / groups}}));
  ir::Window window{.stride = Axes(spatial, 1)};
  Axes tap_axes;
  Axes phase_axes;
  Axes interleaved{0};
  for (int axis = 0; axis < spatial; ++axis) {
    const Phases phases(forward, axis);
    filter =
        gather(filter, 2 * axis, reshape(c.builder().integers(phases.taps), {phases.size, phases.stride}));
    const std::int64_t low = (phases.size - 1) * phases.dilation - forward.low[axis] / phases.stride;
    const std::int64_t high =
        ceil_div(forward.low[axis] + result[axis + 1], phases.stride) - x.extent(axis + 1);
    x = pad_or_crop(x, axis + 1, std::min<std::int64_t>(low, 0), std::min<std::int64_t>(high, 0));
    window.size.push_back(phases.size);
    window.dilation.push_back(phases.dilation);
    window.low.push_back(std::max<std::int64_t>(low, 0));
    window.high.push_back(std::max<std::int64_t>(high, 0));
    tap_axes.push_back(2 * axis);
    phase_axes.push_back(2 * axis + 1);
    interleaved.insert(interleaved.end(), {axis + 1, spatial + 2 + axis});
  }
  // To [taps..., input channels of a group, groups * phases * output channels of a group].
  filter =
      transpose(filter, joined({tap_axes, {2 * spatial + 2, 2 * spatial + 1}, phase_axes, {2 * spatial}}));
  filter = reshape(filter,
                   joined({extents(filter, 0, spatial + 1), {element_count(extents(filter, spatial + 1))}}));
  const Value blocks = conv(x, filter, {window, groups});

  Shape whole = blocks.shape();
  whole.back() = result.back();
  for (int axis = 0; axis < spatial; ++axis) whole[axis + 1] *= forward.stride[axis];
  const Value split =
      reshape(blocks, joined({extents(blocks, 0, spatial + 1), {groups}, forward.stride, {group_channels}}));
  Axes start(whole.size());
  for (int axis = 0; axis < spatial; ++axis) start[axis + 1] = forward.low[axis] % forward.stride[axis];
  return slice(reshape(transpose(split, joined({interleaved, {spatial + 1, 2 * spatial + 2}})), whole), start,
               Axes(whole.size(), 1), result);
}

template <int Rank, bool Depthwise = false>
void backprop_input(Context& c) {
  const Value x = to_channels_last(c, c.ranked(2, Rank));
  const Value filter = c.ranked(1, Rank);
  Shape result = shape_operand(c, 0);
  if (Rank == 4 && result.size() == 2) {
    result = joined({{x.extent(0)}, result, {filter.extent(2)}});
  } else if (result.size() != Rank) {
    c.reject(0, text("must have {} elements", Rank));
  } else if (channels_first(c)) {
    std::rotate(result.begin() + 1, result.begin() + 2, result.end());
  }
  c.give(from_channels_last(
      c, transposed_convolve(c, result, Depthwise ? depthwise_filter(filter, result.back()) : filter, x)));
}

using namespace dtypes;
constexpr std::string_view plain_defaults = "data_format=NHWC dilations= explicit_paddings=";
constexpr std::string_view fused_defaults =
    "data_format=NHWC dilations= explicit_paddings= fused_ops= epsilon=0.0001 leakyrelu_alpha=0.2";
constexpr std::string_view backprop_operands = "input_sizes:constant, *filter:either, out_backprop";

constexpr auto ops = std::to_array<Op>({
    {"Conv", "input, filter:either", reals, general_convolution,
     "data_format=CHANNELS_LAST dilations= explicit_paddings= batch_dims=1"},
    {"Conv2D", "input, filter:either", reals, convolution<plain<4>>, plain_defaults},
    {"Conv2DBackpropInput", backprop_operands, reals, backprop_input<4>, plain_defaults},
    {"Conv3D", "input, filter:either", floats, convolution<plain<5>>, "data_format=NDHWC dilations="},
    {"Conv3DBackpropInputV2", backprop_operands, floats, backprop_input<5>, "data_format=NDHWC dilations="},
    {"DepthwiseConv2dNative", "input, filter:either", floats, convolution<depthwise>, plain_defaults},
    {"DepthwiseConv2dNativeBackpropInput", backprop_operands, floats, backprop_input<4, true>,
     plain_defaults},
    {"FusedConv2DBiasActivation",
     "conv_input, filter:either, bias, side_input, conv_input_scale, side_input_scale", floats,
     conv_bias_activation, "data_format=NHWC filter_format=HWIO activation_mode=Relu dilations="},
    {"_FusedConv2D", "input, filter:either, args...", floats, fused_convolution<plain<4>>, fused_defaults},
    {"_FusedConv3D", "input, filter:either, args...", floats, fused_convolution<plain<5>>, fused_defaults},
    {"_FusedDepthwiseConv2dNative", "input, filter:either, args...", floats, fused_convolution<depthwise>,
     fused_defaults},
});

}  // namespace

Axes spatial_entries(const Context& c, const Axes& list, std::size_t count, std::string_view name) {
  require(list.size() == count + 2, "\"{}\" must have {} entries, not {}", name, count + 2, list.size());
  return without_batch_and_channels(c, list, 1, 1, name);
}

ir::Window make_window(const Context& c, const Shape& input, Axes size, Axes stride, Axes dilation) {
  ir::Window window{std::move(size), std::move(stride), std::move(dilation), Axes(input.size()),
                    Axes(input.size())};
  const int padding = choice(c, "padding", {"VALID", "SAME", "EXPLICIT"});
  const bool is_same = padding == 1;
  Axes listed(2 * input.size());
  if (padding == 2) {
    listed = c.integers("explicit_paddings");
    require(listed.size() == 2 * input.size() + 4,
            "\"explicit_paddings\" must have two entries for each axis");
    listed = without_batch_and_channels(c, listed, 2, 0, "explicit_paddings");
  }
  constexpr std::int64_t limit = std::numeric_limits<std::int32_t>::max();
  for (const std::int64_t entry : joined({window.size, window.stride, window.dilation})) {
    require(entry > 0 && entry <= limit, "a window's size, stride or dilation is {}", entry);
  }
  require(element_count(window.size) <= std::max(most_taps, element_count(input)),
          "a window of {} is too large", to_string(window.size));
  for (const std::int64_t entry : listed) require(entry >= 0 && entry <= limit, "a padding is {}", entry);
  for (std::size_t axis = 0; axis < input.size(); ++axis) {
    const std::int64_t step = window.stride[axis];
    const std::int64_t reach = (window.size[axis] - 1) * window.dilation[axis] + 1;
    const std::int64_t needed =
        std::max<std::int64_t>((ceil_div(input[axis], step) - 1) * step + reach - input[axis], 0);
    window.low[axis] = is_same ? needed / 2 : listed[2 * axis];
    window.high[axis] = is_same ? needed - needed / 2 : listed[2 * axis + 1];
    require(window_count(window, axis, input[axis]) >= 0,
            "a window that spans {} does not fit an extent of {}", reach, input[axis]);
  }
  return window;
}

std::int64_t window_count(const ir::Window& window, std::size_t axis, std::int64_t extent) {
  const std::int64_t reach = (window.size[axis] - 1) * window.dilation[axis] + 1;
  return (extent + window.low[axis] + window.high[axis] - reach + window.stride[axis]) / window.stride[axis];
}

Value convolve(const Context& c, Value x, Value filter) {
  ir::Conv convolution{filter_window(c, spatial_extents(x), filter), group_count(x.extent(-1), filter)};
  if (x.rank() != 3) return conv(x, filter, convolution);
  ir::Window& window = convolution.window;
  window = {{1, window.size[0]},
            {1, window.stride[0]},
            {1, window.dilation[0]},
            {0, window.low[0]},
            {0, window.high[0]}};
  return drop_axes(conv(insert_axis(x, 1), insert_axis(filter, 0), convolution), {1});
}

Family conv_ops() { return ops; }

}  // namespace tfkiln::lower
