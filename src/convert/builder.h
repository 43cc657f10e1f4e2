#pragma once

#include <span>

#include "convert/probe.h"
#include "tfkiln/convert.h"

// Building the engines that a converted model stores.

namespace tfkiln::convert {

/// Calibrates, guards and builds as the options ask, and puts the results in the parts' specs.
void build_parts(const Source& source, std::span<Part> parts, Probe& probe, const ConvertOptions& options);

/// Builds and stores the engines for other samples. An 8-bit part keeps its ranges.
void rebuild_parts(const Source& source, std::span<Part> parts, Probe& probe, const ConvertOptions& options,
                   std::span<const Tensors> samples);

/// Keeps of a stored engine only its ranges and precisions.
void drop_engine(Part& part);

}  // namespace tfkiln::convert
