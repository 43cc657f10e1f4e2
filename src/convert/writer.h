#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "convert/parts.h"

// The bytes of a converted model.

namespace tfkiln::convert {

/// See NodeSpec::graph.
std::string write_subgraph(const Source& source, const Region& region, const Part& part);

enum class Format : std::uint8_t { saved_model, graph_def, graph_text };

std::string write_model(const Source& source, const Segmentation& segmentation, std::span<const Part> parts,
                        Format format);

}  // namespace tfkiln::convert
