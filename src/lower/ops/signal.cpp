// Fourier transforms, as matrix products, and the audio front end.

#include <algorithm>
#include <bit>
#include <cmath>
#include <numbers>

#include "lower/ops/complex.h"

namespace tfkiln::lower {
namespace {

/// A transform up to this length is one product.
constexpr std::int64_t longest_direct = 48;
/// Up to this length it is one product for each of a few factors, none of which may exceed the next bound. A
/// longer one is split into such transforms.
constexpr std::int64_t longest_staged = 1 << 15;
constexpr std::int64_t largest_radix = 512;
/// Bounds the tables of roots and the mel filters, which are computed while planning.
constexpr std::int64_t longest = 1 << 26;

/// The length of a transform, and the sign of its exponent: -1 forwards, 1 backwards.
struct Transform {
  std::int64_t length;
  int sign;

  /// exp(sign * 2 pi i * power / length), for constant powers.
  Complex roots(Value power, DType dtype) const {
    const Value turns = power.builder().iota(DType::float64, length) / length;
    const Complex all = unit(turns * (sign * 2 * std::numbers::pi));
    return all.each([&](Value part) {
      return power.builder().constant(gather(cast(part, dtype), 0, power % length).tensor());
    });
  }

  /// Of the powers row * column.
  Complex root_matrix(Value like, std::int64_t rows, std::int64_t columns) const {
    return roots(positions(like.builder(), {rows, 1}) * positions(like.builder(), {columns}), like.dtype());
  }
};

Complex resized(Complex z, int axis, std::int64_t length) {
  return z.each([&](Value part) { return pad_or_crop(part, axis, 0, length - part.extent(axis)); });
}

Complex reshaped(Complex z, const Shape& shape) {
  return z.each([&](Value part) { return reshape(part, shape); });
}

Complex transform_axis(Complex z, int axis, Transform transform, std::int64_t outputs);

/// Cooley and Tukey's split of each row into a matrix with `height` rows.
Complex split_transform(Complex z, Transform transform, std::int64_t height) {
  const std::int64_t batch = z.real.extent(0);
  const std::int64_t width = transform.length / height;
  const Complex columns =
      transform_axis(reshaped(z, {batch, height, width}), 1, {height, transform.sign}, height);
  const Complex rows = transform_axis(columns * transform.root_matrix(z.real, height, width), 2,
                                      {width, transform.sign}, width);
  return reshaped(rows.each(transposed), z.real.shape());
}

/// Bluestein's form, for a prime length: a convolution with a chirp, done at a length that splits.
Complex chirp_transform(Complex z, Transform transform) {
  const std::int64_t length = transform.length;
  const auto padded = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(2 * length)));
  const auto chirp = [&](Value step) {
    return Transform{2 * length, transform.sign}.roots(step * step, z.real.dtype());
  };
  const Value step = positions(z.real.builder(), {1, padded});
  const Complex ends = chirp(slice_axis(step, 1, 0, length));
  const Complex spectrum =
      transform_axis(z * ends, 1, {padded, -1}, padded) *
      transform_axis(conjugate(chirp(minimum(step, padded - step))), 1, {padded, -1}, padded);
  return (transform_axis(spectrum, 1, {padded, 1}, length) * ends).each([&](Value part) {
    return part / padded;
  });
}

/// The divisor of `number` that is nearest to `aim` in ratio, other than 1.
std::int64_t divisor_near(std::int64_t number, double aim) {
  const auto distance = [&](std::int64_t divisor) {
    return std::abs(std::log(static_cast<double>(divisor) / aim));
  };
  std::int64_t best = number;
  for (std::int64_t divisor = 2; divisor < number; ++divisor) {
    if (number % divisor == 0 && distance(divisor) < distance(best)) best = divisor;
  }
  return best;
}

/// Factors of the length, for the stages in order. The last is the width of the earlier stages' products, so
/// it should fill two vectors.
Shape choose_radices(std::int64_t length) {
  constexpr std::int64_t last = 16;
  constexpr double widest = 32.5;
  Shape radices{divisor_near(length, last)};
  for (length /= radices[0]; length > 1; length /= radices.end()[-2]) {
    const double stages = std::ceil(std::log(length) / std::log(widest));
    radices.insert(radices.end() - 1, divisor_near(length, std::pow(length, 1 / stages)));
  }
  return radices;
}

/// A transform by decimation in time. After some stages each signal is [frequencies, parts, rest]: for every
/// offset among `rest`, the spectrum of the samples that lie `rest` apart. The twiddle factors are part of
/// the stages' matrices, and the frequencies stay in the order in which they arise, so nothing moves in
/// between.
class Stages {
 public:
  Stages(Complex z, Transform transform)
      : transform_(transform),
        is_real_(z.imag.splat() == 0),
        values_(is_real_ ? insert_axis(z.real, 1) : stack({z.real, z.imag}, 1)) {
    values_ = insert_axis(values_, 1);
  }

  /// Lengthens the spectra `radix` times.
  void advance(std::int64_t radix) {
    // The spectrum of a real signal mirrors itself, so half of the first stage's frequencies are enough.
    const std::int64_t outputs = is_real_ && done_ == 1 ? radix / 2 + 1 : radix;
    const Shape shape{values_.extent(0), values_.extent(1), values_.extent(2) * radix,
                      values_.extent(3) / radix};
    const Value matrices = stage_matrices(radix, outputs);
    const Value x = reshape(values_, shape);
    const Value y = shape[3] > 1
                        ? matmul(matrices, x)
                        : move_axis(matmul(move_axis(drop_axes(x, {3}), 0, 1), transposed(matrices)), 0, 1);
    values_ = reshape(y, {shape[0], shape[1] * outputs, 2, shape[3]});
  }

  /// The first `outputs` frequencies, once all the stages are done.
  Complex spectrum(std::int64_t outputs) const {
    Axes places(transform_.length, -1);
    for (std::int64_t place = 0; const std::int64_t frequency : frequencies_) places[frequency] = 2 * place++;
    Axes sources;
    std::vector<double> signs;
    for (std::int64_t frequency = 0; frequency < outputs; ++frequency) {
      const bool is_mirrored = places[frequency] < 0;
      sources.push_back(places[is_mirrored ? transform_.length - frequency : frequency]);
      signs.push_back(is_mirrored ? -1 : 1);
    }
    ir::Builder& builder = values_.builder();
    const Value index = builder.integers(sources, DType::int32);
    const Value imag = gather(as_matrix(values_, 1), 1, index + 1);
    return {gather(as_matrix(values_, 1), 1, index),
            is_real_ ? imag * builder.reals(signs, imag.dtype()) : imag};
  }

 private:
  /// [frequencies so far, outputs * 2, parts * radix]. Also lists the new frequencies.
  Value stage_matrices(std::int64_t radix, std::int64_t outputs) {
    ir::Builder& builder = values_.builder();
    const Shape shape{std::ssize(frequencies_), outputs * 2, values_.extent(2) * radix};
    Axes frequencies;
    for (const std::int64_t low : frequencies_) {
      for (std::int64_t high = 0; high < outputs; ++high) frequencies.push_back(low + done_ * high);
    }
    frequencies_ = std::move(frequencies);
    done_ *= radix;
    const Value powers = insert_axis(builder.integers(frequencies_), 1) * positions(builder, {radix});
    const Complex roots = Transform{done_, transform_.sign}.roots(powers, values_.dtype());
    const Value rows = values_.extent(2) == 1 ? stack({roots.real, roots.imag}, 1)
                                              : stack({roots.real, -roots.imag, roots.imag, roots.real}, 1);
    return builder.fold(reshape(rows, shape));
  }

  Transform transform_;
  bool is_real_;
  /// [signals, frequencies, parts, rest].
  Value values_;
  /// The length of the spectra so far, and which of their frequencies are held.
  std::int64_t done_ = 1;
  Axes frequencies_{0};
};

Complex transform_rows(Complex z, Transform transform, std::int64_t outputs) {
  const Shape radices = transform.length > longest_direct && transform.length <= longest_staged
                            ? choose_radices(transform.length)
                            : Shape{transform.length};
  if (radices.size() > 1 && std::ranges::max(radices) <= largest_radix && radices.back() <= longest_direct) {
    Stages stages(resized(z, 1, transform.length), transform);
    for (const std::int64_t radix : radices) stages.advance(radix);
    return stages.spectrum(outputs);
  }
  if (transform.length <= largest_radix) {
    const Complex matrix = transform.root_matrix(z.real, z.real.extent(1), outputs);
    return z.imag.splat() == 0 ? matrix.each([&](Value part) { return matmul(z.real, part); })
                               : bilinear(z, matrix, matmul);
  }
  auto height = static_cast<std::int64_t>(std::sqrt(transform.length));
  while (transform.length % height != 0) --height;
  z = resized(z, 1, transform.length);
  return resized(height > 1 ? split_transform(z, transform, height) : chirp_transform(z, transform), 1,
                 outputs);
}

/// The first `outputs` of the unscaled transform along an axis, which is taken as zero beyond its end.
Complex transform_axis(Complex z, int axis, Transform transform, std::int64_t outputs) {
  require(transform.length <= longest, "a transform of length {} is too long", transform.length);
  const int last = z.real.rank() - 1;
  z = z.each([&](Value part) { return move_axis(part, axis, last); });
  const Shape shape = joined({extents(z.real, 0, last), {outputs}});
  const Complex rows = z.each([&](Value part) { return as_matrix(part, last); });
  return reshaped(transform_rows(rows, transform, outputs), shape).each([&](Value part) {
    return move_axis(part, last, axis);
  });
}

Complex inverse_axis(Complex z, int axis, std::int64_t length) {
  return transform_axis(z, axis, {length, 1}, length).each([&](Value part) { return part / length; });
}

template <int Rank, int Sign>
void complex_transform(Context& c) {
  require_rank_at_least(c, 0, Rank);
  Complex z = parts_of(c.term(0));
  for (int axis = z.real.rank() - Rank; axis < z.real.rank(); ++axis) {
    const std::int64_t length = z.real.extent(axis);
    z = Sign < 0 ? transform_axis(z, axis, {length, -1}, length) : inverse_axis(z, axis, length);
  }
  c.give(z);
}

/// The operand "fft_length", and the input cropped to it. Half of the last axis is implied in a spectrum.
std::pair<Shape, Complex> cropped_input(const Context& c, int rank, bool is_spectrum) {
  require_rank_at_least(c, 0, rank);
  const Shape lengths = shape_operand(c, 1);
  if (std::ssize(lengths) != rank || element_count(lengths) == 0)
    c.reject(1, text("must hold {} positive lengths", rank));
  Complex z = parts_of(c.term(0));
  for (int i = 0; i < rank; ++i) {
    const int axis = z.real.rank() - rank + i;
    const std::int64_t needed = is_spectrum && i == rank - 1 ? lengths[i] / 2 + 1 : lengths[i];
    if (z.real.extent(axis) > 0 && z.real.extent(axis) < needed)
      c.reject(0, text("must have at least {} elements along axis {}", needed, axis));
    z = resized(z, axis, needed);
  }
  return {lengths, z};
}

template <int Rank>
void real_transform(Context& c) {
  auto [lengths, z] = cropped_input(c, Rank, false);
  for (int i = Rank - 1; i >= 0; --i) {
    z = transform_axis(z, z.real.rank() - Rank + i, {lengths[i], -1},
                       i == Rank - 1 ? lengths[i] / 2 + 1 : lengths[i]);
  }
  c.give(z);
}

template <int Rank>
void inverse_real_transform(Context& c) {
  auto [lengths, z] = cropped_input(c, Rank, true);
  for (int i = 0; i < Rank - 1; ++i) z = inverse_axis(z, z.real.rank() - Rank + i, lengths[i]);
  // Hartley's transform of the difference of the parts. The upper frequencies mirror the lower, and one that
  // is its own mirror image has no imaginary part.
  const int last = z.real.rank() - 1;
  const std::int64_t length = lengths.back();
  const std::int64_t pairs = (length - 1) / 2;
  const Complex paired = z.each([&](Value part) { return slice_axis(part, last, 1, pairs); });
  const Value folded = concat(std::array{slice_axis(z.real, last, 0, 1), paired.real - paired.imag,
                                         slice_axis(z.real, last, pairs + 1, length - 1 - 2 * pairs),
                                         reversed(paired.real + paired.imag, last)},
                              last);
  const Complex spectrum = transform_axis(parts_of(folded), last, {length, 1}, length);
  c.give((spectrum.real + spectrum.imag) * (1 / static_cast<double>(length)));
}

void audio_spectrogram(Context& c) {
  const Value samples = transposed(c.ranked(0, 2));
  const std::int64_t window = c.integer("window_size");
  const std::int64_t stride = c.integer("stride");
  require(window >= 2 && stride >= 1, "the window must hold at least 2 samples, and the stride be positive");
  const std::int64_t count = samples.extent(1) < window ? 0 : (samples.extent(1) - window) / stride + 1;
  const Value frames =
      gather(samples, 1, positions(c.builder(), {count, 1}) * stride + positions(c.builder(), {window}));
  const Value hann =
      0.5 - 0.5 * cos(c.builder().iota(DType::float64, window) * (2 * std::numbers::pi) / window);
  const auto length = static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(window)));
  const Complex z =
      transform_axis(parts_of(frames * cast(hann, frames.dtype())), 2, {length, -1}, length / 2 + 1);
  const Value power = z.real * z.real + z.imag * z.imag;
  c.give(c.flag("magnitude_squared") ? power : sqrt(power));
}

/// [bins, channels]: triangles that are evenly spaced on the mel scale.
Value mel_filters(const Context& c, std::int64_t bins, std::int64_t channels) {
  const double lowest_hz = c.number("lower_frequency_limit");
  const double highest_hz = c.number("upper_frequency_limit");
  const double bin_hz = 0.5 * c.known_number(1) / static_cast<double>(bins - 1);
  require(bins >= 2 && bin_hz > 0 && lowest_hz >= 0 && lowest_hz < highest_hz,
          "the sample rate or the frequency limits are out of range");
  const auto mel = [](Value hz) { return log1p(hz / 700); };
  const auto limit = [&](double hz) { return mel(c.builder().scalar(DType::float64, hz)); };
  const Value bin = insert_axis(c.builder().iota(DType::float64, bins), 1);
  const Value place =
      (mel(bin * bin_hz) - limit(lowest_hz)) / (limit(highest_hz) - limit(lowest_hz)) * (channels + 1);
  const Value triangles = maximum(1 - abs(place - 1 - c.builder().iota(DType::float64, channels)), 0);
  return select((bin >= std::floor(1.5 + lowest_hz / bin_hz)) & (bin <= highest_hz / bin_hz), triangles, 0);
}

void mfcc(Context& c) {
  const Value power = c.ranked(0, 3);
  const std::int64_t channels = c.integer("filterbank_channel_count");
  const std::int64_t coefficients = c.integer("dct_coefficient_count");
  require(coefficients >= 1 && coefficients <= channels, "{} coefficients cannot come from {} channels",
          coefficients, channels);
  require(channels <= longest / std::max(power.extent(2), coefficients), "{} channels are too many",
          channels);
  const Value energies = matmul(sqrt(power), cast(mel_filters(c, power.extent(2), channels), power.dtype()));
  const Value phase = insert_axis(c.builder().iota(DType::float64, channels) + 0.5, 1) *
                      c.builder().iota(DType::float64, coefficients);
  const Value cosines =
      cos(phase * std::numbers::pi / channels) * std::sqrt(2 / static_cast<double>(channels));
  c.give(matmul(log(maximum(energies, 1e-12)), cast(cosines, power.dtype())));
}

/// Reads the little-endian fields of a RIFF file in turn.
class Riff {
 public:
  explicit Riff(std::string_view bytes) : rest_(bytes) {}

  std::string_view take(std::size_t count) {
    require(count <= rest_.size(), "the WAV data ends too soon");
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  std::uint32_t number(std::size_t bytes) {
    std::uint32_t value = 0;
    for (int shift = 0; const char byte : take(bytes))
      value |= std::uint32_t{static_cast<unsigned char>(byte)} << std::exchange(shift, shift + 8);
    return value;
  }

  /// The contents of the next chunk of this name.
  std::string_view chunk(std::string_view name) {
    while (take(4) != name) take(number(4));
    return take(number(4));
  }

 private:
  std::string_view rest_;
};

/// The samples as int16 [frames, channels], and their rate.
std::vector<Tensor> read_wav(std::span<const Tensor> contents) {
  Riff file(contents[0].values<std::string>().front());
  const std::string_view header = file.take(12);
  require(header.starts_with("RIFF") && header.ends_with("WAVE"), "the data is not a WAV file");
  Riff format(file.chunk("fmt "));
  const bool is_pcm = format.number(2) == 1;
  const std::int64_t channels = format.number(2);
  const std::uint32_t rate = format.number(4);
  format.take(6);
  require(is_pcm && channels > 0 && format.number(2) == 16, "the WAV data is not 16-bit PCM");
  const std::string_view samples = file.chunk("data");
  return {Tensor::copy_of(DType::int16, {std::ssize(samples) / 2 / channels, channels}, samples.data()),
          Tensor::copy_of(DType::int32, {}, &rate)};
}

void decode_wav(Context& c) {
  if (!c.term(0).shape.empty()) c.reject(0, "must be a scalar");
  const std::vector<Term> decoded = c.stage().host(read_wav, c.terms(), Effect::pure);
  Value audio = cast(decoded[0].value, DType::float32) / 32768;
  if (const std::int64_t frames = c.integer("desired_samples"); frames >= 0)
    audio = pad_or_crop(audio, 0, 0, frames - audio.extent(0));
  if (const std::int64_t channels = c.integer("desired_channels"); channels >= 0) {
    audio = gather(audio, 1, minimum(c.builder().iota(DType::int64, channels), audio.extent(1) - 1));
  }
  c.give(audio);
  c.give(decoded[1]);
}

using namespace dtypes;
constexpr DTypes wide_floats{DType::float32, DType::float64};
constexpr std::string_view with_length = "input, fft_length:constant";

constexpr auto ops = std::to_array<Op>({
    {"AudioSpectrogram", "input", {DType::float32}, audio_spectrogram, "magnitude_squared=false"},
    {"DecodeWav", "contents", strings, decode_wav, "desired_channels=-1 desired_samples=-1", Mode::host},
    {"FFT", "input", complexes, complex_transform<1, -1>},
    {"FFT2D", "input", complexes, complex_transform<2, -1>},
    {"FFT3D", "input", complexes, complex_transform<3, -1>},
    {"IFFT", "input", complexes, complex_transform<1, 1>},
    {"IFFT2D", "input", complexes, complex_transform<2, 1>},
    {"IFFT3D", "input", complexes, complex_transform<3, 1>},
    {"IRFFT", with_length, complexes, inverse_real_transform<1>},
    {"IRFFT2D", with_length, complexes, inverse_real_transform<2>},
    {"IRFFT3D", with_length, complexes, inverse_real_transform<3>},
    {"Mfcc",
     "spectrogram, sample_rate:constant",
     {DType::float32},
     mfcc,
     "upper_frequency_limit=4000 lower_frequency_limit=20 filterbank_channel_count=40 "
     "dct_coefficient_count=13"},
    {"RFFT", with_length, wide_floats, real_transform<1>},
    {"RFFT2D", with_length, wide_floats, real_transform<2>},
    {"RFFT3D", with_length, wide_floats, real_transform<3>},
});

}  // namespace

Family signal_ops() { return ops; }

}  // namespace tfkiln::lower
