#pragma once

#include <span>

#include "convert/parts.h"
#include "tfkiln/convert.h"

namespace tfkiln::convert {

ConversionReport make_report(const Source& source, const Segmentation& segmentation,
                             std::span<const Part> parts);

}  // namespace tfkiln::convert
