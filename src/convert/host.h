#pragma once

#include <span>
#include <string>
#include <string_view>

#include "convert/parts.h"

namespace tfkiln::convert {

/// The attribute that holds the device of a node that tfkiln adds.
inline constexpr std::string_view device_attribute = "_device";
inline constexpr std::string_view host_device = "/device:CPU:0";

/// TensorFlow's own attribute for what is known of a node's shapes, which an op written in C cannot tell it.
inline constexpr std::string_view shapes_attribute = "_output_shapes";

/// What TensorFlow runs of a converted signature.
struct Host {
  /// The flat graph with an engine node for each part.
  tf::Function main;
  std::vector<tf::DataType> result_types;
  /// Run once, after the checkpoint is restored; it may be empty. It puts all the variables that engines read
  /// into one, the *bundle*, since TensorFlow takes microseconds for each variable that a call touches.
  tf::Function fill;
};

/// `bundle` is a name that the model does not use.
Host make_host(const Source& source, const Segmentation& segmentation, std::span<const Part> parts,
               const std::string& bundle);

/// Whether the node gives the bundle's handle.
bool is_bundle(const tf::Node& node);

}  // namespace tfkiln::convert
