#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string_view.h>

#include <string>
#include <utility>
#include <vector>

#include "arrays.h"
#include "base/text.h"

// Python's paths and dicts as the library takes them, and back.

namespace tfkiln::python {

using Ranges = std::vector<std::pair<std::int64_t, std::int64_t>>;
using NamedRanges = std::vector<std::pair<std::string, Ranges>>;

std::string to_path(nb::handle path);
Shapes to_shapes(const NamedRanges& ranges);
Tensors host_tensors(nb::handle mapping, Borrower& borrower);
nb::dict by_key(const std::vector<TensorSpec>& specs);

inline bool is_mapping(nb::handle value) { return PyDict_Check(value.ptr()) || nb::hasattr(value, "keys"); }

/// Calls `visit(key, value)` for each item of a mapping.
template <class Visit>
void for_each_item(nb::handle mapping, const Visit& visit) {
  if (!is_mapping(mapping))
    fail<InputError>("expected a dict of arrays, got a {}", nb::inst_name(mapping).c_str());
  for (const auto [key, value] : PyDict_Check(mapping.ptr())
                                     ? nb::borrow<nb::dict>(mapping)
                                     : nb::borrow<nb::dict>(nb::handle(&PyDict_Type)(mapping))) {
    std::string_view name;
    if (!nb::try_cast(key, name)) fail<InputError>("the key {} is not a str", nb::repr(key).c_str());
    visit(name, value);
  }
}

}  // namespace tfkiln::python
