// Random ops. They draw on the host from TensorFlow's generator, so a seeded node gives TensorFlow's numbers.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>

#include "ir/evaluate.h"
#include "lower/ops/common.h"

namespace tfkiln::lower {
namespace {

/// Philox 4x32-10 (Salmon et al., 2011): each value of a 128-bit counter gives a block of four words.
class Philox {
 public:
  Philox(std::uint64_t key, std::uint64_t low, std::uint64_t high) : key_(key), low_(low), high_(high) {}

  /// What the stateless ops make of a pair of seeds.
  static Philox scrambled(std::span<const std::uint64_t> seeds) {
    Philox mixer(0x02461e293ec8f720, seeds[0], seeds[1]);
    const std::uint64_t key = mixer.two_words();
    return {key, 0, mixer.two_words()};
  }

  Philox after(std::uint64_t blocks) const {
    return {key_, low_ + blocks, high_ + (low_ + blocks < low_ ? 1 : 0)};
  }
  std::array<std::uint64_t, 3> state() const { return {key_, low_, high_}; }

  std::uint32_t word() {
    if (used_ == block_.size()) refill();
    return block_[used_++];
  }

  std::uint64_t two_words() {
    const std::uint64_t low = word();
    return low | std::uint64_t{word()} << 32;
  }

  /// In [0, 1), on the grid of the dtype's mantissa.
  double uniform(DType dtype) {
    const int bits = mantissa_bits(dtype);
    std::uint64_t drawn = word();
    if (bits > 32) drawn = drawn << 32 | word();
    const std::uint64_t range = std::uint64_t{1} << bits;
    return static_cast<double>(drawn & (range - 1)) / static_cast<double>(range);
  }

  /// Box and Muller's method.
  template <class T>
  std::array<double, 2> normal_pair() {
    constexpr DType dtype = sizeof(T) == sizeof(double) ? DType::float64 : DType::float32;
    const T radius = std::sqrt(-2 * std::log(static_cast<T>(std::max(uniform(dtype), 1e-7))));
    const auto angle = static_cast<T>(2 * std::numbers::pi * uniform(dtype));
    return {radius * std::sin(angle), radius * std::cos(angle)};
  }

 private:
  void refill() {
    const auto low = [](std::uint64_t pair) { return static_cast<std::uint32_t>(pair); };
    const auto high = [](std::uint64_t pair) { return static_cast<std::uint32_t>(pair >> 32); };
    std::array block{low(low_), high(low_), low(high_), high(high_)};
#pragma GCC unroll 10
    for (std::uint32_t round = 0; round < 10; ++round) {
      const std::uint64_t first = std::uint64_t{0xD2511F53} * block[0];
      const std::uint64_t second = std::uint64_t{0xCD9E8D57} * block[2];
      block = {high(second) ^ block[1] ^ (low(key_) + round * 0x9E3779B9), low(second),
               high(first) ^ block[3] ^ (high(key_) + round * 0xBB67AE85), low(first)};
    }
    *this = after(1);
    block_ = block;
    used_ = 0;
  }

  std::uint64_t key_, low_, high_;
  std::array<std::uint32_t, 4> block_{};
  std::size_t used_ = 4;
};

/// The blocks that TensorFlow sets aside for each value drawn.
constexpr std::uint64_t blocks_per_value = 256;

/// A stateful node's place in its sequence.
struct Sequence : Object {
  explicit Sequence(const Philox& first) : start(first) {}

  Philox start;
  std::atomic<std::uint64_t> blocks_used = 0;
};

/// Where a node's generator comes from.
enum class Seeding : std::uint8_t { stateful, from_seed, from_key };

using Sampler = std::function<Tensor(Philox)>;

Term draw_stateful(const Context& c, std::uint64_t blocks, const Sampler& sample) {
  const auto make = [&] {
    std::array seeds{static_cast<std::uint64_t>(c.integer("seed")),
                     static_cast<std::uint64_t>(c.integer("seed2"))};
    if (seeds[0] == 0 && seeds[1] == 0) {
      std::random_device entropy;
      for (std::uint64_t& seed : seeds) seed = std::uniform_int_distribution<std::uint64_t>()(entropy);
    }
    return std::make_shared<Sequence>(Philox(seeds[0], 0, seeds[1]));
  };
  const std::string name = text("random/{}/{}/{}", c.name(), c.integer("seed"), c.integer("seed2"));
  const auto sequence = std::dynamic_pointer_cast<Sequence>(c.stage().shared(name, make));
  require(sequence != nullptr, "the name \"{}\" is taken by another resource", name);
  const auto next = [=](std::span<const Tensor> arguments) {
    const bool is_rehearsal = arguments.back().values<bool>().front();
    return std::vector{
        sample(sequence->start.after(sequence->blocks_used.fetch_add(is_rehearsal ? 0 : blocks)))};
  };
  return c.stage().host(next, {}, Effect::advancing).front();
}

Value seed_operand(const Context& c, int position) {
  if (c[position].shape() != Shape{2}) c.reject(position, "must have the shape [2]");
  return cast(c[position], DType::uint64);
}

/// The operands after the first are the seeds, if any.
Value draw(const Context& c, Seeding seeding, std::int64_t count, const Sampler& sample) {
  if (seeding == Seeding::stateful) return draw_stateful(c, count * blocks_per_value, sample).value;
  const bool scrambles = seeding == Seeding::from_seed;
  if (!scrambles) {
    // TensorFlow's own choice, 3, is Philox too.
    const std::int64_t algorithm = c.known_integer(3);
    if (algorithm != 1 && algorithm != 3) fail<UnsupportedError>("the algorithm {} is not Philox", algorithm);
  }
  const Value state = scrambles ? seed_operand(c, 1)
                                : concat(std::array{slice_axis(c[1], 0, 0, 1), slice_axis(c[2], 0, 0, 2)}, 0);
  const auto from_state = [=](std::span<const Tensor> arguments) {
    const auto words = arguments[0].values<const std::uint64_t>();
    return std::vector{sample(scrambles ? Philox::scrambled(words) : Philox(words[0], words[1], words[2]))};
  };
  return c.stage().host(from_state, {cast(state, DType::uint64)}, Effect::pure).front().value;
}

using Distribution = void (*)(Philox, DType, std::span<double>);

void uniform(Philox generator, DType dtype, std::span<double> values) {
  for (double& value : values) value = generator.uniform(dtype);
}

void normal_within(double limit, Philox generator, DType dtype, std::span<double> values) {
  for (std::size_t filled = 0; filled < values.size();) {
    for (const double value :
         (dtype == DType::float64 ? generator.normal_pair<double>() : generator.normal_pair<float>())) {
      if (filled < values.size() && std::abs(value) < limit) values[filled++] = value;
    }
  }
}

void normal(Philox generator, DType dtype, std::span<double> values) {
  normal_within(HUGE_VAL, generator, dtype, values);
}

/// Each block's worth of values has its own stretch of the sequence.
void truncated_normal(Philox generator, DType dtype, std::span<double> values) {
  const std::size_t group = dtype == DType::float64 ? 2 : 4;
  for (std::size_t first = 0; first < values.size(); first += group) {
    normal_within(2, generator.after(first * blocks_per_value / 4), dtype,
                  values.subspan(first, std::min(group, values.size() - first)));
  }
}

Value random_floats(const Context& c, Seeding seeding, Distribution distribution, const Shape& shape,
                    DType dtype) {
  if (!is_float(dtype)) fail<UnsupportedError>("it draws floats, not {}", dtype);
  return draw(c, seeding, element_count(shape), [=](Philox generator) {
    const Tensor values(DType::float64, shape);
    distribution(generator, dtype, values.values<double>());
    return ir::cast(values, dtype);
  });
}

template <Seeding Source, Distribution Law>
void floats_op(Context& c) {
  c.give(random_floats(c, Source, Law, shape_operand(c, 0), c.dtype("dtype")));
}

template <Seeding Source>
void integers_op(Context& c) {
  const Shape shape = shape_operand(c, 0);
  const Value low = scalar_operand(c, c.count() - 2);
  const Value high = scalar_operand(c, c.count() - 1);
  if (element_count(shape) > 0) c.check(low < high, "minval must be less than maxval");
  const bool is_wide = size_of(low.dtype()) == 8;
  const Value bits = draw(c, Source, element_count(shape), [=](Philox generator) {
    Tensor words(DType::uint64, shape);
    for (std::uint64_t& word : words.values<std::uint64_t>())
      word = is_wide ? generator.two_words() : generator.word();
    return words;
  });
  c.give(low + cast(bits % (cast(high, DType::uint64) - cast(low, DType::uint64)), low.dtype()));
}

void shuffle(Context& c) {
  if (c[0].rank() == 0 || c[0].extent(0) <= 1) return c.give(c[0]);
  const std::int64_t count = c[0].extent(0);
  const Term order = draw_stateful(c, ceil_div(count - 1, 4), [=](Philox generator) {
    Tensor drawn(DType::int64, {count});
    const auto rows = drawn.values<std::int64_t>();
    std::iota(rows.begin(), rows.end(), 0);
    for (std::int64_t i = 0; i + 1 < count; ++i) std::swap(rows[i], rows[i + generator.word() % (count - i)]);
    return drawn;
  });
  c.give(gather(c[0], 0, order.value));
}

void multinomial(Context& c) {
  const Value raw = cast(c.ranked(0, 2), DType::float64);
  require(raw.extent(1) > 0, "there are no classes");
  const Value logits = select(is_finite(raw), raw, -HUGE_VAL);
  const Value totals = scan(around_axis(exp(logits - reduce(logits, ScalarOp::max, {1})), 1), ScalarOp::add);
  const Value drawn =
      random_floats(c, Seeding::stateful, uniform, {raw.extent(0), 1, c.known_integer(1)}, DType::float64);
  const Value passed = totals <= drawn * slice_axis(totals, 1, raw.extent(1) - 1, 1);
  c.give(drop_axes(sum(cast(passed, c.dtype("output_dtype")), {1}), {1}));
}

void key_and_counter(Context& c) {
  const auto scramble = [](std::span<const Tensor> seeds) {
    const auto state = Philox::scrambled(seeds[0].values<const std::uint64_t>()).state();
    return std::vector{Tensor::copy_of(DType::uint64, {1}, state.data()),
                       Tensor::copy_of(DType::uint64, {2}, &state[1])};
  };
  for (const Term& result : c.stage().host(scramble, {seed_operand(c, 0)}, Effect::pure)) c.give(result);
}

void philox_number(Context& c) { c.give(c.builder().scalar(DType::int32, 1)); }

void key_counter_and_algorithm(Context& c) {
  key_and_counter(c);
  philox_number(c);
}

using namespace dtypes;
using enum Seeding;
constexpr Mode host = Mode::host;
constexpr std::string_view unseeded = "seed=0 seed2=0";
constexpr std::string_view seeded = "shape:constant, seed";
constexpr std::string_view keyed = "shape:constant, key, counter, alg:constant";
constexpr std::string_view in_float32 = "dtype=float32";
constexpr std::string_view only_philox = "Philox only.";

constexpr auto ops = std::to_array<Op>({
    {"Multinomial", "logits, num_samples:constant", floats, multinomial, "seed=0 seed2=0 output_dtype=int64",
     host, "A seeded node repeats TensorFlow's draws only on its first run."},
    {"RandomShuffle", "value", reals | booleans, shuffle, unseeded, host},
    {"RandomStandardNormal", "shape:constant", indices, floats_op<stateful, normal>, unseeded, host},
    {"RandomUniform", "shape:constant", indices, floats_op<stateful, uniform>, unseeded, host},
    {"RandomUniformInt", "shape:constant, *minval, maxval", indices, integers_op<stateful>, unseeded, host},
    {"StatelessRandomGetAlg", "", all, philox_number},
    {"StatelessRandomGetKeyCounter", "seed", indices, key_and_counter, "", host},
    {"StatelessRandomGetKeyCounterAlg", "seed", indices, key_counter_and_algorithm, "", host},
    {"StatelessRandomNormal", seeded, indices, floats_op<from_seed, normal>, in_float32, host},
    {"StatelessRandomNormalV2", keyed, indices, floats_op<from_key, normal>, in_float32, host, only_philox},
    {"StatelessRandomUniform", seeded, indices, floats_op<from_seed, uniform>, in_float32, host},
    {"StatelessRandomUniformInt", "shape:constant, seed, *minval, maxval", indices, integers_op<from_seed>,
     "", host},
    {"StatelessRandomUniformIntV2", "shape:constant, key, counter, alg:constant, *minval, maxval", indices,
     integers_op<from_key>, "", host, only_philox},
    {"StatelessRandomUniformV2", keyed, indices, floats_op<from_key, uniform>, in_float32, host, only_philox},
    {"StatelessTruncatedNormal", seeded, indices, floats_op<from_seed, truncated_normal>, in_float32, host},
    {"StatelessTruncatedNormalV2", keyed, indices, floats_op<from_key, truncated_normal>, in_float32, host,
     only_philox},
    {"TruncatedNormal", "shape:constant", indices, floats_op<stateful, truncated_normal>, unseeded, host},
});

}  // namespace

Family random_ops() { return ops; }

}  // namespace tfkiln::lower
