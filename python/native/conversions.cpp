#include "conversions.h"

#include <nanobind/stl/string.h>

namespace tfkiln::python {

std::string to_path(nb::handle path) {
  PyObject* encoded = nullptr;
  if (!PyUnicode_FSConverter(path.ptr(), &encoded)) throw nb::python_error();
  return nb::steal<nb::bytes>(encoded).c_str();
}

Shapes to_shapes(const NamedRanges& ranges) {
  Shapes shapes;
  for (const auto& [key, ends] : ranges) {
    std::vector<Extent>& extents = shapes[key];
    for (const auto& [low, high] : ends) extents.emplace_back(low, high);
  }
  return shapes;
}

Tensors host_tensors(nb::handle mapping, Borrower& borrower) {
  Tensors tensors;
  for_each_item(mapping, [&](std::string_view key, nb::handle value) {
    tensors.emplace(key, borrower.input(key, value).tensor);
  });
  return tensors;
}

nb::dict by_key(const std::vector<TensorSpec>& specs) {
  nb::dict named;
  for (const TensorSpec& spec : specs) named[nb::cast(spec.key)] = nb::cast(spec, nb::rv_policy::copy);
  return named;
}

}  // namespace tfkiln::python
