#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <mutex>
#include <optional>
#include <utility>

#include "base/dtype.h"
#include "ir/evaluate.h"
#include "ir/graph.h"
#include "ir/memo.h"

namespace tfkiln::ir {
namespace {

/// A longer chain of recipes is cut by computing its end, which bounds the recursion.
constexpr int max_depth = 16;

bool is_large(const Constant& constant) { return constant.type().size() > Constant::small_size; }

std::string spell(XXH128_hash_t hash) { return text("{:016x}{:016x}", hash.high64, hash.low64); }

std::string fingerprint_of(const Tensor& tensor) {
  return spell(
      XXH3_128bits_withSeed(tensor.data(), tensor.byte_size(), static_cast<unsigned>(tensor.dtype())));
}

Tensor largest_magnitude_of(std::span<const Tensor> sources) {
  const Tensor tensor = sources[0].dtype() == DType::float8 ? cast(sources[0], DType::float32) : sources[0];
  const double largest = visit_real(tensor.dtype(), [&]<class T>(std::type_identity<T>) {
    using Real = std::conditional_t<sizeof(T) <= 2 || std::is_same_v<T, float>, float, double>;
    // Independent lanes, which the compiler turns into vectors.
    constexpr std::size_t lanes = 16;
    std::array<Real, lanes> most{};
    const std::span<const T> values = tensor.values<T>();
    const auto take = [&](std::size_t lane, T value) {
      most[lane] = std::max(most[lane], std::abs(static_cast<Real>(value)));
    };
    std::size_t at = 0;
    for (; at + lanes <= values.size(); at += lanes) {
      for (std::size_t lane = 0; lane < lanes; ++lane) take(lane, values[at + lane]);
    }
    for (; at < values.size(); ++at) take(0, values[at]);
    return static_cast<double>(std::ranges::max(most));
  });
  return Tensor::copy_of(DType::float64, {}, &largest);
}

}  // namespace

std::string fingerprint(std::string_view bytes) { return spell(XXH3_128bits(bytes.data(), bytes.size())); }

struct Constant::State {
  Tensor compute_from(std::span<const Constant> held_sources) const {
    std::vector<Tensor> values;
    values.reserve(held_sources.size());
    for (const Constant& source : held_sources)
      values.push_back(source.state_->readers > 1 ? source.value() : source.read());
    return compute(values).reshaped(type.shape);
  }

  Type type;
  std::string recipe;
  /// Dropped once there is a value, and with it a fingerprint.
  std::vector<Constant> sources;
  /// Null unless deferred.
  Compute compute;
  int depth = 0;
  /// How many recipes have this among their sources.
  std::atomic<int> readers = 0;

  std::mutex mutex;
  std::optional<Tensor> value;
  std::once_flag fingerprinted;
  std::string fingerprint;
};

Constant::Constant(Tensor value) : state_(std::make_shared<State>()) {
  state_->type = {value.dtype(), value.shape()};
  state_->value = std::move(value);
}

Constant Constant::derive(Type type, std::string recipe, std::vector<Constant> sources, Compute compute) {
  Constant derived(std::make_shared<State>());
  State& state = *derived.state_;
  state.type = std::move(type);
  state.recipe = std::move(recipe);
  state.sources = std::move(sources);
  state.compute = std::move(compute);
  for (const Constant& source : state.sources) state.depth = std::max(state.depth, source.state_->depth + 1);
  if (!is_large(derived)) {
    const auto make = [&] { return state.compute_from(state.sources); };
    if (std::ranges::none_of(state.sources, is_large)) return Constant(make());
    return Constant(memo::small_result(derived.fingerprint(), make).reshaped(state.type.shape));
  }
  for (const Constant& source : state.sources) ++source.state_->readers;
  return state.depth > max_depth ? Constant(state.compute_from(state.sources)) : derived;
}

Constant Constant::reshaped(Shape shape) const {
  if (!is_deferred()) return Constant(value().reshaped(std::move(shape)));
  return derive({type().dtype, std::move(shape)}, {}, {*this},
                [](std::span<const Tensor> sources) { return sources[0]; });
}

const Type& Constant::type() const { return state_->type; }

bool Constant::is_deferred() const { return state_->compute != nullptr; }

const void* Constant::address() const { return is_deferred() ? state_.get() : value().data(); }

const Tensor& Constant::value() const {
  if (!is_deferred()) return *state_->value;
  const std::scoped_lock lock(state_->mutex);
  if (!state_->value) {
    state_->value = memo::shared_result(fingerprint(), [&] {
                      return state_->compute_from(state_->sources);
                    }).reshaped(type().shape);
    state_->sources.clear();
  }
  return *state_->value;
}

Tensor Constant::read() const {
  std::unique_lock lock(state_->mutex);
  if (state_->value) return *state_->value;
  const std::vector<Constant> sources = state_->sources;
  lock.unlock();
  return state_->compute_from(sources);
}

const std::string& Constant::fingerprint() const {
  std::call_once(state_->fingerprinted, [this] {
    State& state = *state_;
    if (!is_deferred()) {
      state.fingerprint =
          is_large(*this) ? memo::about_elements(value(), fingerprint_of) : fingerprint_of(value());
    } else if (state.recipe.empty()) {
      state.fingerprint = state.sources.at(0).fingerprint();
    } else {
      std::string whole = text("{}{}", type().dtype, tfkiln::to_string(type().shape));
      for (const Constant& source : state.sources)
        whole += source.fingerprint() + tfkiln::to_string(source.type().shape);
      state.fingerprint = ir::fingerprint(whole + state.recipe);
    }
  });
  return state_->fingerprint;
}

double Constant::largest_magnitude() const {
  if (!is_large(*this)) return largest_magnitude_of({&value(), 1}).values<double>().front();
  const Constant largest = derive({DType::float64}, "largest magnitude", {*this}, largest_magnitude_of);
  return largest.value().values<double>().front();
}

}  // namespace tfkiln::ir
