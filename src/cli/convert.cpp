#include <algorithm>
#include <filesystem>
#include <map>

#include "cli/conversion.h"
#include "cli/npz.h"
#include "cli/open.h"
#include "cli/output.h"
#include "cli/progress_bar.h"

namespace tfkiln::cli {

ConvertOptions convert_options(const Arguments& arguments) {
  ConvertOptions options;
  options.device = arguments.device;
  options.precision = arguments.precision.value_or(options.precision);
  options.signature = arguments.signature;
  options.tags = arguments.tags;
  options.fetch = arguments.fetch;
  options.threads = arguments.threads;
  options.shape = arguments.shape;
  options.workspace_bytes = arguments.workspace_bytes.value_or(options.workspace_bytes);
  options.cached_engines = arguments.cached_profiles.value_or(options.cached_engines);
  options.dynamic_shape = !arguments.implicit_batch;
  options.profile_strategy = arguments.profile_strategy.value_or(options.profile_strategy);
  options.build_at_runtime = arguments.build_at_runtime.value_or(options.build_at_runtime);
  const ConversionArguments& given = arguments.conversion;
  options.minimum_segment_size = given.minimum_segment_size.value_or(options.minimum_segment_size);
  options.deny = given.deny;
  options.static_engine = given.static_engine;
  options.fallback = given.fallback;
  options.use_calibration = given.use_calibration;
  return options;
}

std::string summarize(const ConversionReport& report) {
  const auto engines = std::ranges::count(report.segments, true, &Segment::is_engine);
  return text("{} of {} ops ({:.1f}%) are in {} engine node{}", report.converted_ops, report.total_ops,
              100 * report.share(), engines, engines == 1 ? "" : "s");
}

std::vector<std::string> describe_cuts(const Segment& segment) {
  std::map<std::pair<std::string_view, std::string_view>, std::vector<std::string_view>> names;
  for (const Cut& cut : segment.cuts) names[{cut.reason, cut.op}].push_back(cut.name);
  std::vector<std::string> lines;
  for (const auto& [kind, all] : names) {
    lines.push_back(all.size() == 1
                        ? text("{} {}: {}", kind.second, all[0], kind.first)
                        : text("{} {}, such as {}: {}", all.size(), kind.second, all[0], kind.first));
  }
  return lines;
}

void print_conversion(const ConversionReport& report) {
  for (const Segment& segment : report.segments) {
    print("  {:20} {:5} op{}", segment.name, segment.op_count, segment.op_count == 1 ? "" : "s");
    if (segment.is_engine) {
      print("      takes {}", describe(segment.inputs));
      print("      gives {}", describe(segment.outputs));
    }
    for (const Shapes& profile : segment.profiles) print("      built for {}", describe(profile));
    if (!segment.note.empty()) print("      {}", segment.note);
    for (const std::string& line : describe_cuts(segment)) print("      {}", line);
  }
  print("{}", summarize(report));
}

void convert_command(const Arguments& arguments) {
  ConvertOptions options = convert_options(arguments);
  options.destination = arguments.output;
  Arguments data = arguments;
  data.model.clear();
  if (std::error_code absent; std::filesystem::is_regular_file(arguments.output, absent))
    check_destination(arguments.output, data);
  if (!arguments.conversion.picture.empty()) check_destination(arguments.conversion.picture, arguments);
  std::ranges::transform(arguments.inputs, std::back_inserter(options.inputs), read_arrays);
  options.progress = terminal_progress_bar();
  options.calibration = arguments.calibration.options;
  options.guard = arguments.calibration.guard;
  if (!arguments.calibration.data.empty()) {
    options.open_batches = [&] { return arguments.calibration.with_batches().batches; };
  }

  const ConvertedModel model = convert_and_build(arguments.model, options);
  model.save(arguments.output);
  const ConversionReport report = model.report();
  if (!arguments.conversion.picture.empty()) draw_conversion(report, arguments.conversion.picture);
  if (arguments.json) return print_json(report);
  print("wrote {}", arguments.output);
  print_conversion(report);
  const auto is_unbuilt = [](const Segment& segment) {
    return segment.is_engine && segment.profiles.empty();
  };
  if (std::ranges::none_of(report.segments, is_unbuilt)) return;
  print("{}; give --inputs or --shape to build for the shapes that will be served",
        !options.build_at_runtime ? "a node with no engine leaves every call to TensorFlow"
        : options.dynamic_shape
            ? "a node with no engine builds for its first call, and leaves other shapes to TensorFlow"
            : "a node with no engine builds when it is called");
}

}  // namespace tfkiln::cli
