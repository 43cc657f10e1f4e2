#pragma once

#include "lower/ops/common.h"

// What convolutions, pools, products and image ops share.

namespace tfkiln::lower {

/// Of a channels-last value.
inline Shape spatial_extents(Value x) { return extents(x, 1, x.rank() - 1); }

/// From a list with an entry for each axis of the node's data format, those of the spatial axes. The others
/// must be 1.
Axes spatial_entries(const Context& c, const Axes& list, std::size_t count, std::string_view name);

/// A window over an input of these spatial extents, padded as the node's "padding" says.
ir::Window make_window(const Context& c, const Shape& input, Axes size, Axes stride, Axes dilation);
/// How many positions a window takes along one spatial axis.
std::int64_t window_count(const ir::Window& window, std::size_t axis, std::int64_t extent);

/// Conv2D of channels-last values, with the node's strides, dilations and padding.
Value convolve(const Context& c, Value x, Value filter);

/// A constant operand that gives a height and a width, for the images that are the first operand.
Shape image_size(const Context& c, int position);

/// Normalises the last axis.
Value batch_norm(Value x, Value scale, Value offset, Value mean, Value variance, float epsilon);

/// Applies the node's "fused_ops" to a channels-last result. Their arguments are the operands from 2 on.
Value apply_fused_ops(const Context& c, Value x);

}  // namespace tfkiln::lower
