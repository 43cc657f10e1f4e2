#pragma once

#include <functional>
#include <string>

#include "tfkiln/tensor.h"

// What the process remembers about constants from one lowering to the next, in bounded memory. Thread-safe.
// No lock is held while a result is made, so two threads may both make it.

namespace tfkiln::ir::memo {

/// `describe(tensor)`, remembered for as long as the tensor's elements live. There is one such description.
std::string about_elements(const Tensor& tensor, std::string (*describe)(const Tensor&));

/// `make()`, remembered while it is among the most recently used.
Tensor small_result(const std::string& key, const std::function<Tensor()>& make);

/// `make()`, unless an earlier result for the key is still in use somewhere.
Tensor shared_result(const std::string& key, const std::function<Tensor()>& make);

}  // namespace tfkiln::ir::memo
