// Pools, and the other ops that slide a window.

#include <algorithm>
#include <limits>

#include "lower/ops/nn.h"

namespace tfkiln::lower {
namespace {

ir::Window pool_window(const Context& c, Value x, const Axes& sizes, const Axes& strides) {
  const std::size_t count = x.rank() - 2;
  return make_window(c, spatial_extents(x), spatial_entries(c, sizes, count, "ksize"),
                     spatial_entries(c, strides, count, "strides"), Axes(count, 1));
}

/// [batch, windows..., taps..., channels].
Value patches(Value x, const ir::Window& window, const ir::Argument& filler) {
  const int spatial = x.rank() - 2;
  Value result = pad(x, joined({{0}, window.low, {0}}), joined({{0}, window.high, {0}}), filler);
  Axes windows;
  Axes taps;
  for (int axis = 0; axis < spatial; ++axis) {
    const Value starts =
        positions(x.builder(), {window_count(window, axis, x.extent(axis + 1)), 1}) * window.stride[axis];
    result = gather(result, 2 * axis + 1,
                    starts + positions(x.builder(), {window.size[axis]}) * window.dilation[axis]);
    windows.push_back(2 * axis + 1);
    taps.push_back(2 * axis + 2);
  }
  return transpose(result, joined({{0}, windows, taps, {2 * spatial + 1}}));
}

template <int Rank>
void average_pool(Context& c) {
  const Value x = to_channels_last(c, c.ranked(0, Rank));
  const ir::Pool pooling{true, pool_window(c, x, c.integers("ksize"), c.integers("strides"))};
  Value result = pool(x, pooling);
  if (std::ranges::max(joined({pooling.window.low, pooling.window.high})) > 0) {
    // TensorFlow leaves the padding out of the count.
    const Value coverage =
        pool(c.builder().full(DType::float64, joined({{1}, spatial_extents(x), {1}}), 1), pooling);
    result = result * cast(1 / coverage, x.dtype());
  }
  c.give(from_channels_last(c, result));
}

/// TensorFlow pools either across space or, in disjoint runs, across channels.
Value max_pool_channels(Value x, const Axes& sizes, const Axes& strides) {
  const std::int64_t run = sizes.back();
  require(sizes == Axes{1, 1, 1, run} && strides == sizes && x.extent(3) % run == 0,
          "a pool across channels must divide them evenly, with a stride of its size and no spatial window");
  return drop_axes(
      reduce(reshape(x, joined({extents(x, 0, 3), {x.extent(3) / run, run}})), ScalarOp::max, {4}), {4});
}

template <int Rank>
void max_pool(Context& c) {
  const Value x = to_channels_last(c, c.ranked(0, Rank));
  const Axes sizes = c.count() > 1 ? c.known_integers(1) : c.integers("ksize");
  const Axes strides = c.count() > 1 ? c.known_integers(2) : c.integers("strides");
  if (Rank == 4 && !channels_first(c) && sizes.size() == 4 && sizes.back() > 1)
    return c.give(max_pool_channels(x, sizes, strides));
  c.give(from_channels_last(c, pool(x, {false, pool_window(c, x, sizes, strides)})));
}

/// Where in a tensor of the shape `numbered`, which broadcasts to x, each window's first maximum lies.
Value places_of_maxima(Value x, const ir::Window& window, const Shape& numbered) {
  constexpr std::int64_t nowhere = std::numeric_limits<std::int64_t>::max();
  const Value wins = ~(patches(x, window, 0) < insert_axis(insert_axis(pool(x, {false, window}), 3), 3));
  const Value places = select(wins, patches(positions(x.builder(), numbered), window, nowhere), nowhere);
  return drop_axes(reduce(places, ScalarOp::min, {3, 4}), {3, 4});
}

void max_pool_with_argmax(Context& c) {
  const Value x = c.ranked(0, 4);
  const ir::Window window = pool_window(c, x, c.integers("ksize"), c.integers("strides"));
  const Shape numbered = c.flag("include_batch_in_index") ? x.shape() : joined({{1}, extents(x, 1)});
  c.give(pool(x, {false, window}));
  c.give(cast(places_of_maxima(x, window, numbered), c.dtype("Targmax")));
}

/// The last operand, channels last, which must have the shape of the pool of `x`.
Value pooled_gradient(const Context& c, Value x, const ir::Window& window) {
  const Value dy = to_channels_last(c, c.ranked(c.count() - 1, 4));
  if (dy.shape() != pool(x, {false, window}).shape()) c.reject(c.count() - 1, "must have the pool's shape");
  return widened(dy);
}

void max_pool_gradient(Context& c) {
  const Value x = to_channels_last(c, c.ranked(0, 4));
  const ir::Window window = pool_window(c, x, c.integers("ksize"), c.integers("strides"));
  const Value dy = pooled_gradient(c, x, window);
  const Value sums =
      scatter(c.builder().full(dy.dtype(), {x.size(), 1}, 0),
              flattened(places_of_maxima(x, window, x.shape())), as_matrix(dy, 4), ScalarOp::add);
  c.give(from_channels_last(c, cast(reshape(sums, x.shape()), x.dtype())));
}

void average_pool_gradient(Context& c) {
  const Shape shape = shape_operand(c, 0);
  if (shape.size() != 4) c.reject(0, "must have 4 elements");
  const Value zeros = to_channels_last(c, widened(c.builder().full(c[1].dtype(), shape, 0)));
  const ir::Window window = pool_window(c, zeros, c.integers("ksize"), c.integers("strides"));
  const Value dy = insert_axis(insert_axis(pooled_gradient(c, zeros, window), 3), 3);
  const Value pixels = patches(positions(c.builder(), joined({extents(zeros, 0, 3), {1}})), window, -1);
  const Value shares = dy / sum(cast(pixels >= 0, dy.dtype()), {3, 4});
  const Value updates = broadcast(shares, joined({extents(pixels, 0, 5), {zeros.extent(3)}}));
  const Value sums = scatter(as_matrix(zeros, 3), flattened(pixels), as_matrix(updates, 5), ScalarOp::add);
  c.give(from_channels_last(c, cast(reshape(sums, zeros.shape()), c[1].dtype())));
}

ir::Window patch_window(const Context& c, Value x, Axes size) {
  const std::size_t count = size.size();
  return make_window(c, spatial_extents(x), std::move(size),
                     spatial_entries(c, c.integers("strides"), count, "strides"),
                     spatial_entries(c, c.integers("rates"), count, "rates"));
}

/// Where the windows do not reach the end of an axis, TensorFlow's patches of a volume start half way into
/// what is left over.
Value centred(Value x, const ir::Window& window) {
  for (int axis = 0; axis < x.rank() - 2; ++axis) {
    const std::int64_t extent = x.extent(axis + 1);
    const std::int64_t covered =
        (window_count(window, axis, extent) - 1) * window.stride[axis] + window.size[axis];
    if (extent > 0 && covered < extent) x = pad_or_crop(x, axis + 1, (covered - extent) / 2, 0);
  }
  return x;
}

template <int Rank>
void extract_patches(Context& c) {
  Value x = c.ranked(0, Rank);
  const ir::Window window = patch_window(c, x, spatial_entries(c, c.integers("ksizes"), Rank - 2, "ksizes"));
  if (Rank == 5 && c.string("padding") == "SAME") x = centred(x, window);
  const Value all = patches(x, window, 0);
  c.give(reshape(all, joined({extents(all, 0, Rank - 1), {element_count(extents(all, Rank - 1))}})));
}

void dilation_2d(Context& c) {
  const Value x = c.ranked(0, 4);
  const Value filter = c.ranked(1, 3);
  if (filter.extent(2) != x.extent(3)) c.reject(1, text("must have {} channels", x.extent(3)));
  const ir::Window window = patch_window(c, x, extents(filter, 0, 2));
  const Value inside =
      patches(c.builder().full(DType::boolean, {1, x.extent(1), x.extent(2), 1}, true), window, false);
  const Value sums = select(inside, patches(x, window, 0) + filter, lowest(c.builder(), x.dtype()));
  c.give(drop_axes(reduce(sums, ScalarOp::max, {3, 4}), {3, 4}));
}

using namespace dtypes;

constexpr auto ops = std::to_array<Op>({
    {"AvgPool", "value", floats, average_pool<4>, "data_format=NHWC"},
    {"AvgPool3D", "input", floats, average_pool<5>, "data_format=NDHWC"},
    {"AvgPoolGrad", "orig_input_shape:constant, *grad", floats, average_pool_gradient, "data_format=NHWC"},
    {"Dilation2D", "input, filter", reals, dilation_2d, "data_format=NHWC"},
    {"ExtractImagePatches", "images", numbers | booleans, extract_patches<4>, "data_format=NHWC",
     Mode::by_parts},
    {"ExtractVolumePatches", "input", reals, extract_patches<5>, "data_format=NDHWC rates=1,1,1,1,1"},
    {"MaxPool", "input", reals, max_pool<4>, "data_format=NHWC explicit_paddings="},
    {"MaxPool3D", "input", floats, max_pool<5>, "data_format=NDHWC"},
    {"MaxPoolGrad", "orig_input, orig_output, grad", floats, max_pool_gradient,
     "data_format=NHWC explicit_paddings="},
    {"MaxPoolV2", "input, ksize:constant, strides:constant", reals, max_pool<4>, "data_format=NHWC"},
    {"MaxPoolWithArgmax", "input", reals, max_pool_with_argmax,
     "data_format=NHWC Targmax=int64 include_batch_in_index=false"},
});

}  // namespace

Family pool_ops() { return ops; }

}  // namespace tfkiln::lower
