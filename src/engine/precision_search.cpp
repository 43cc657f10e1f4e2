#include "engine/precision_search.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <filesystem>
#include <utility>

#include "base/arithmetic.h"
#include "base/dtype.h"
#include "base/file.h"
#include "engine/device.h"
#include "ir/evaluate.h"
#include "quantize/calibration_file.h"
#include "quantize/names.h"

namespace tfkiln::engine {
namespace {

using quantize::Sample;

constexpr std::size_t most_given_samples = 8;
/// The shares of the budget that the simulation gets: at first, and each time that the GPU has exceeded it.
constexpr std::array gpu_shares{0.95, 0.75, 0.4, 0.1};

void check_options(const BuildOptions& options) {
  if (const double percentile = options.calibration.percentile; !(percentile > 0 && percentile <= 100))
    fail<InputError>("the percentile must be above 0 and at most 100, not {}", percentile);
  if (const double budget = options.guard.budget.value_or(1); !(budget > 0 && std::isfinite(budget)))
    fail<InputError>("the error budget must be a positive number, not {}", budget);
  for (const auto& [name, range] : options.calibration.ranges) {
    if (!(range.low < range.high && std::isfinite(range.high - range.low))) {
      fail<InputError>("the range of \"{}\" must go from a number to a greater one, not from {} to {}", name,
                       range.low, range.high);
    }
  }
}

bool is_empty(const Sample& sample) {
  const auto has_no_rows = [](const Tensor& tensor) { return tensor.shape().empty() || tensor.size() == 0; };
  return std::ranges::count(sample, 0, &Tensor::size) > 0 && std::ranges::all_of(sample, has_no_rows);
}

void refuse_nan(const Sample& sample, const tf::FrozenGraph& graph) {
  for (std::size_t i = 0; i < sample.size(); ++i) {
    if (is_float(sample[i].dtype()) &&
        std::isnan(quantize::extremes_of(ir::cast(sample[i], DType::float32)).low))
      fail<InputError>("the input \"{}\" holds NaN", graph.feeds[i].key);
  }
}

bool exists(const std::string& path) {
  std::error_code absent;
  return std::filesystem::exists(path, absent);
}

}  // namespace

PrecisionSearch::PrecisionSearch(std::shared_ptr<const tf::FrozenGraph> graph, const BuildOptions& options,
                                 bool is_for_gpu, const quantize::Recipe& earlier)
    : graph_(std::move(graph)),
      options_(options),
      is_for_gpu_(is_for_gpu),
      budget_(options.guard.budget.value_or(quantize::default_budget(options.precision))),
      inputs_("input", graph_->feeds),
      rows_(*graph_),
      recipe_{.precision = options.precision} {
  check_options(options);
  if (options.precision == Precision::fp32) return;
  for (const std::string& name : earlier.fp32_layers()) recipe_.lifted[name] = earlier.lifted.at(name);
  host_ = open_device("cpu", {.threads = options.threads});
  for (const Tensors& inputs : options.inputs) {
    if (Sample sample = bind(inputs); given_.size() < most_given_samples && !is_empty(sample))
      given_.push_back(std::move(sample));
  }
  const bool is_guarded = gather_ranges();
  if (options.guard.enabled && (!given_.empty() || first_batch_)) {
    start_guard(/*cuts_samples=*/true);
    // Halves seldom miss their budget, which the GPU will show at no cost.
    if (is_eight_bit(options.precision) || !checks_gpu() || first_batch_)
      guard_->enforce(recipe_, budget_, checks_gpu() ? gpu_shares[0] : 1);
  } else if (options.guard.enabled && !is_guarded) {
    fail<InputError>(
        "the calibration file {} holds no accuracy check for {} within {}; give samples or calibration data "
        "for the guard, or turn the guard off",
        options.calibration.file, to_string(options.precision), budget_);
  }
  write_calibration_file();
}

bool PrecisionSearch::gather_ranges() {
  const CalibrationOptions& calibration = options_.calibration;
  const bool quantizes = is_eight_bit(options_.precision);
  const bool reads_file = !calibration.file.empty() && exists(calibration.file);
  owns_file_ = !calibration.file.empty() && !reads_file;
  const bool is_guarded = !reads_file || read_calibration_file();
  // Names are checked before the long work, and the ranges entered again after it.
  enter_given_ranges();
  const bool has_nodes = quantize::has_quantization_nodes(*graph_);
  if (calibration.batches) {
    if (!reads_file || !is_guarded || !calibration.ranges.empty())
      read_stream(calibration.batches, quantizes && !reads_file);
  } else if (quantizes && !reads_file && !has_nodes && !options_.inputs.empty()) {
    read_stream(stream_of(options_.inputs), true);
    if (given_.size() == options_.inputs.size()) streamed_.clear();
  } else if (owns_file_ && options_.inputs.empty() && !has_nodes && calibration.ranges.empty()) {
    fail<FileError>("the calibration file {} does not exist, and there is no data to make it from",
                    calibration.file);
  } else if (quantizes && !reads_file && !has_nodes && calibration.ranges.empty()) {
    fail<InputError>(
        "{} needs the ranges of the model's tensors: give calibration data or sample inputs, a calibration "
        "file "
        "or ranges, or a model with QuantizeAndDequantize or FakeQuant nodes",
        to_string(options_.precision));
  }
  enter_given_ranges();
  return is_guarded || !quantizes;
}

Sample PrecisionSearch::bind(const Tensors& inputs) const {
  Arrays arrays;
  for (const auto& [key, tensor] : inputs) arrays.emplace(key, Array{tensor});
  Sample sample;
  for (Array& array : inputs_.bind(arrays)) sample.push_back(std::move(array.tensor));
  return sample;
}

bool PrecisionSearch::read_calibration_file() {
  const std::string& path = options_.calibration.file;
  quantize::CalibrationFile file = quantize::parse_calibration(bytes_of(read_data_file(path)), path);
  if (file.format == CalibrationFormat::tensorrt) {
    recipe_.unmatched = quantize::enter_ranges(*graph_, file.recipe.ranges, recipe_);
    if (!recipe_.ranges.empty()) return false;
    fail<InputError>(
        "the calibration file {} was made for another model: none of its {} names, such as \"{}\", is a "
        "tensor of this one",
        path, file.recipe.ranges.size(), file.recipe.ranges.begin()->first);
  }
  if (file.model != quantize::model_fingerprint(*graph_) ||
      (!file.recipe.ranges.empty() &&
       quantize::enter_ranges(*graph_, file.recipe.ranges, recipe_).size() == file.recipe.ranges.size())) {
    fail<InputError>(
        "the calibration file {} was made for another model, or for other weights or outputs; "
        "calibrate again under another name",
        path);
  }
  if (is_eight_bit(options_.precision) && !is_eight_bit(file.recipe.precision)) {
    fail<InputError>(
        "the calibration file {} was made for {} and holds no ranges; calibrate under another name", path,
        to_string(file.recipe.precision));
  }
  if (file.recipe.precision != options_.precision) {
    recipe_.ranges = std::move(file.recipe.ranges);
    return false;
  }
  recipe_ = std::move(file.recipe);
  if (recipe_.guard && recipe_.guard->error > budget_) recipe_.guard.reset();
  return recipe_.guard.has_value();
}

void PrecisionSearch::write_calibration_file() const {
  if (!owns_file_) return;
  const std::string contents = quantize::encode_calibration(
      {CalibrationFormat::tfkiln, recipe_, quantize::model_fingerprint(*graph_)});
  write_file(options_.calibration.file, std::array{std::string_view(contents)});
}

void PrecisionSearch::enter_given_ranges() {
  std::map<std::string, quantize::TensorRange> ranges;
  for (const auto& [name, range] : options_.calibration.ranges)
    ranges[name] = {.kept = range, .is_given = true};
  if (ranges.empty()) return;
  if (const std::vector<std::string> unknown = quantize::enter_ranges(*graph_, ranges, recipe_);
      !unknown.empty())
    fail<InputError>("ranges were given for tensors that the model does not have: {}", join(unknown));
}

void PrecisionSearch::read_stream(const BatchStream& stream, bool calibrates) {
  CalibrationOptions choice{.percentile = options_.calibration.percentile};
  if (options_.precision == Precision::int8) choice.method = options_.calibration.method;
  quantize::Survey survey(&choice);
  std::optional<quantize::Workbench> workbench;
  if (calibrates) survey.watch(workbench.emplace(graph_, host_, /*cached_shapes=*/2));
  quantize::Reservoir reservoir(rows_);
  std::size_t number = 0;
  while (const std::optional<Tensors> batch = stream()) {
    ++number;
    try {
      const Sample sample = bind(*batch);
      if (is_empty(sample)) continue;
      refuse_nan(sample, *graph_);
      if (workbench) workbench->run(sample);
      reservoir.offer(sample);
      if (!first_batch_) first_batch_ = rows_.first(sample, rows_.count(sample));
    } catch (const InputError& error) {
      fail<InputError>("calibration batch {}: {}", number, error.what());
    }
  }
  if (!first_batch_)
    fail<InputError>("the calibration data is empty: it has no {}", number == 0 ? "batch" : "rows");
  streamed_ = reservoir.samples();
  recipe_.input_shapes.clear();
  for (const Tensor& input : *first_batch_) recipe_.input_shapes.push_back(input.shape());
  if (!calibrates) return;
  recipe_.ranges = survey.ranges();
  if (options_.guard.enabled) survey.lift_overflows(recipe_);
}

void PrecisionSearch::start_guard(bool cuts_samples) {
  std::vector<Sample> samples = given_;
  has_cut_samples_ = cuts_samples;
  if (cuts_samples) {
    for (Sample& sample : samples) sample = rows_.first(sample, ceil_div(rows_.wanted(), std::ssize(given_)));
    samples.insert(samples.end(), streamed_.begin(), streamed_.end());
  } else if (!streamed_.empty()) {
    samples.push_back(first_batch_.value());
  }
  try {
    guard_.emplace(graph_, host_, std::move(samples), given_.size(), options_.progress);
  } catch (const Error&) {
    // The model may take no smaller batch. If the fault is another, it recurs.
    if (!cuts_samples) throw;
    return start_guard(false);
  }
  guard_->lift_overflows(recipe_);
}

bool PrecisionSearch::confirm(const quantize::DeviceRun& planned, const quantize::DeviceRun& any) {
  if (!guard_ || !checks_gpu()) return true;
  std::vector<std::vector<Tensor>> outputs(given_.size());
  std::ranges::transform(given_, outputs.begin(), planned);
  double error = guard_->error_of_batches(outputs);
  const auto lifted = recipe_.lifted;
  // A row that the guard has not seen may overflow, or the rows may depend on each other.
  if (std::isinf(error) && has_cut_samples_) start_guard(false);
  if (error > budget_) error = guard_->error_on(has_cut_samples_ ? any : planned);

  recipe_.guard = {budget_, recipe_.guard ? recipe_.guard->unguarded_error : error, error};
  while (error > budget_ && recipe_.lifted == lifted && ++refusals_ <= gpu_shares.size()) {
    if (refusals_ < gpu_shares.size()) {
      guard_->enforce(recipe_, budget_, gpu_shares[refusals_]);
    } else {
      guard_->lift_all(recipe_);
    }
  }
  if (recipe_.lifted != lifted) return false;
  if (error > budget_) {
    fail<InputError>(
        "the error on the samples is {:.1e} even with every layer in FP32, above the budget of {}; "
        "build in fp32, or raise the budget",
        error, budget_);
  }
  write_calibration_file();
  return true;
}

}  // namespace tfkiln::engine
