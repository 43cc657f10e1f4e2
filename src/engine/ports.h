#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/engine_file.h"
#include "tf/graph.h"
#include "tfkiln/engine.h"

// From the names and dtypes that callers use to the positions and dtypes that a graph wants.

namespace tfkiln::engine {

std::vector<TensorSpec> specs_of(std::span<const tf::Port> ports);

/// A model's inputs or its outputs.
class Ports {
 public:
  /// `role` is "input" or "output", for messages.
  Ports(std::string_view role, std::span<const tf::Port> ports);

  const std::vector<TensorSpec>& specs() const { return specs_; }
  /// The specs, made exact.
  std::vector<TensorSpec> with_types(const InputTypes& types) const;

  /// Each port's value, or null. Throws InputError for a key that is unknown or names a port twice.
  template <class Value>
  std::vector<const Value*> arrange(const Named<Value>& values) const {
    std::vector<const Value*> arranged(specs_.size());
    for (const auto& [key, value] : values) {
      const std::size_t position = position_of(key);
      if (arranged[position]) fail_repeated(position);
      arranged[position] = &value;
    }
    return arranged;
  }

  /// Every input in order, converted where Engine::run promises it.
  std::vector<Array> bind(const Arrays& inputs) const;
  /// The types at the low or the high ends of `shapes`.
  InputTypes types_at(const Shapes& shapes, std::int64_t Extent::* end) const;
  Shapes shapes_of(const runtime::Profile& profile) const;

 private:
  std::size_t position_of(std::string_view key) const;
  std::string listing() const;
  [[noreturn]] void fail_repeated(std::size_t position) const;

  std::string_view role_;
  std::vector<TensorSpec> specs_;
  Named<std::size_t> positions_;
};

/// The tensors that options name as inputs, each once.
std::vector<std::string> feeds_named(std::vector<std::string> feed, const Shapes& shape,
                                     std::span<const Tensors> samples = {});

}  // namespace tfkiln::engine
