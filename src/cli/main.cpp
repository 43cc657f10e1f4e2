#include <malloc.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <csignal>
#include <cstdio>

#include "base/text.h"
#include "cli/commands.h"
#include "lower/op.h"

namespace tfkiln::cli {
namespace {

constexpr int status_failed = 1, status_usage = 2;

std::optional<std::int64_t> parse_count(std::string_view digits) {
  std::int64_t count = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), count);
  return error == std::errc() && end == digits.end() && count >= 0 ? std::optional(count) : std::nullopt;
}

Extent parse_extent(std::string_view word) {
  const std::size_t dots = word.find("..");
  const auto low = parse_count(word.substr(0, dots));
  const auto high = dots == std::string_view::npos ? low : parse_count(word.substr(dots + 2));
  if (low && high && *low <= *high) return {*low, *high};
  throw CLI::ValidationError("--shape",
                             text("\"{}\" is neither a size such as 8 nor a range such as 1..64", word));
}

/// [KEY=]EXTENT,EXTENT,...
void add_shape(std::string_view value, Shapes& shapes) {
  const std::size_t equals = value.rfind('=');
  const std::string_view key = equals == std::string_view::npos ? "" : value.substr(0, equals);
  const auto [entry, is_new] = shapes.try_emplace(std::string(key));
  if (!is_new) throw CLI::ValidationError("--shape", text("\"{}\" is given twice", key));
  value.remove_prefix(equals + 1);
  for (std::size_t start = 0; !value.empty() && start <= value.size();) {
    const std::size_t end = std::min(value.find(',', start), value.size());
    entry->second.push_back(parse_extent(value.substr(start, end - start)));
    start = end + 1;
  }
}

/// A flag that takes one value each time it is given.
template <class Consumer>
CLI::Option* add_repeatable(CLI::App& command, const std::string& flag, const std::string& help,
                            const Consumer& consume) {
  return command.add_option_function<std::string>(flag, consume, help + " (repeatable)")->trigger_on_parse();
}

void add_named_paths(CLI::App& command, const std::string& flag, const std::string& help,
                     std::vector<NamedPath>& paths) {
  add_repeatable(command, flag, help, [flag, &paths](const std::string& value) {
    const std::size_t equals = value.find('=');
    if (equals == std::string::npos)
      throw CLI::ValidationError(flag, text("expected KEY=PATH, got \"{}\"", value));
    paths.emplace_back(value.substr(0, equals), value.substr(equals + 1));
  })->type_name("KEY=PATH");
}

void add_shape_flag(CLI::App& command, Arguments& arguments) {
  add_repeatable(command, "--shape", "An input's shape, as x=8,224,224,3 or x=1..64,224,224,3",
                 [&](const std::string& value) { add_shape(value, arguments.shape); })
      ->type_name("KEY=SHAPE");
}

void add_runtime_build_flag(CLI::App& command, Arguments& arguments) {
  command.add_flag("--build-at-runtime,!--no-build-at-runtime", arguments.build_at_runtime,
                   "Whether shapes outside every profile are planned for, or refused");
}

void add_profile_flags(CLI::App& command, Arguments& arguments) {
  const auto set_strategy = [&](const std::string& name) {
    try {
      arguments.profile_strategy = parse_profile_strategy(name);
    } catch (const InputError& error) {
      throw CLI::ValidationError("--profile-strategy", error.what());
    }
  };
  command.add_option_function<std::string>(
      "--profile-strategy", set_strategy,
      "How samples become profiles: Optimal, Range, Range+Optimal or ImplicitBatchModeCompatible");
  command.add_flag("--implicit-batch", arguments.implicit_batch,
                   "Serve each batch up to a sample's or a call's");
  add_runtime_build_flag(command, arguments);
  command
      .add_option("--workspace-bytes", arguments.workspace_bytes,
                  "The most scratch memory for one GPU kernel")
      ->check(CLI::NonNegativeNumber);
}

/// NAME=LOW..HIGH or NAME=MAGNITUDE.
void add_range(const std::string& value, CalibrationOptions& options) {
  const auto number = [&](std::string_view digits) {
    float parsed = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), parsed);
    if (error == std::errc() && end == digits.end() && value.find('=') != std::string::npos) return parsed;
    throw CLI::ValidationError("--range",
                               text("expected NAME=LOW..HIGH or NAME=MAGNITUDE, got \"{}\"", value));
  };
  const std::size_t equals = value.rfind('=');
  const std::string_view bounds = std::string_view(value).substr(equals + 1);
  const std::size_t dots = bounds.find("..");
  options.ranges[value.substr(0, equals)] =
      dots == std::string_view::npos
          ? ValueRange{-number(bounds), number(bounds)}
          : ValueRange{number(bounds.substr(0, dots)), number(bounds.substr(dots + 2))};
}

void add_calibration_flags(CLI::App& command, CalibrationArguments& calibration) {
  CalibrationOptions& options = calibration.options;
  command.add_option("--calibration", calibration.data, "Batches of typical inputs, or folders of them")
      ->type_name("NPZ");
  const auto set_method = [&](const std::string& name) {
    try {
      options.method = parse_calibration_method(name);
    } catch (const InputError& error) {
      throw CLI::ValidationError("--calibration-method", error.what());
    }
  };
  command.add_option_function<std::string>("--calibration-method", set_method,
                                           "minmax, entropy or percentile");
  command.add_option("--percentile", options.percentile, "For that method; by default 99.999");
  command
      .add_option("--calibration-file", options.file,
                  "Read if it exists, in tfkiln's format or TensorRT's; else written")
      ->type_name("PATH");
  add_repeatable(command, "--range", "A tensor's range, as relu=0..6 or x=3.5",
                 [&](const std::string& value) { add_range(value, options); })
      ->type_name("NAME=RANGE");
  command.add_option("--error-budget", calibration.guard.budget, "The relative error that the guard allows")
      ->check(CLI::PositiveNumber);
  command.add_flag("--guard,!--no-guard", calibration.guard.enabled,
                   "Whether layers are lifted to meet the budget");
}

CLI::Option* add_input_flags(CLI::App& command, Arguments& arguments, const std::string& help) {
  auto* inputs =
      command.add_option("--inputs", arguments.inputs, help)->type_name("NPZ")->allow_extra_args(false);
  add_named_paths(command, "--input-file", "A file's bytes as a string input", arguments.input_files);
  return inputs;
}

std::string check_device(const std::string& name) {
  const bool is_numbered = name.starts_with("cuda:") && parse_count(name.substr(5));
  const bool is_valid =
      is_numbered || name == "auto" || name == "cpu" || name == "cuda" || name == "reference";
  return is_valid ? "" : text("\"{}\" is not one of auto, cpu, cuda, cuda:N, reference", name);
}

void add_shared_flags(CLI::App& command, Arguments& arguments) {
  command
      .add_option("--device", arguments.device, "auto (a GPU where one works), cpu, cuda[:N] or reference")
      ->check(check_device);
  const auto set_precision = [&](const std::string& name) {
    try {
      arguments.precision = parse_precision(name);
    } catch (const InputError& error) {
      throw CLI::ValidationError("--precision", error.what());
    }
  };
  command.add_option_function<std::string>(
      "--precision", set_precision,
      "fp32, tf32, bf16, fp16, int8 or fp8; by default fp32, or an engine's own");
  command.add_option("--signature", arguments.signature, "A SavedModel's signature")->type_name("KEY");
  command.add_option("--tags", arguments.tags, "The tags of a SavedModel's meta graph")
      ->type_name("A,B")
      ->delimiter(',')
      ->allow_extra_args(false);
  add_repeatable(command, "--fetch", "A tensor of a GraphDef to compute", [&](const std::string& name) {
    arguments.fetch.push_back(name);
  })->type_name("TENSOR");
  command.add_option("--threads", arguments.threads, "CPU threads; by default all")
      ->check(CLI::Range(0, 4096));
}

void add_cache_flags(CLI::App& command, Arguments& arguments) {
  command.add_option("--cached-plans", arguments.cached_plans, "How many shapes keep their plans")
      ->check(CLI::PositiveNumber);
  command
      .add_option("--cached-profiles", arguments.cached_profiles,
                  "How many of the profiles that calls add are kept")
      ->check(CLI::PositiveNumber);
}

void add_segment_flags(CLI::App& command, ConversionArguments& conversion) {
  command
      .add_option("--minimum-segment-size", conversion.minimum_segment_size,
                  "The fewest ops that an engine node may replace; by default 3, and -1 only inlines calls")
      ->check(CLI::PositiveNumber | CLI::IsMember({-1}));
  command.add_option("--deny", conversion.deny, "Ops that stay in TensorFlow")
      ->type_name("OP,OP")
      ->delimiter(',')
      ->allow_extra_args(false);
  command.add_option("--picture", conversion.picture, "Draw the segments")->type_name("SVG");
}

void add_convert_flags(CLI::App& command, Arguments& arguments) {
  ConversionArguments& conversion = arguments.conversion;
  command.add_option("-o,--output", arguments.output, "The SavedModel folder or GraphDef file to write")
      ->required()
      ->type_name("PATH");
  command.add_option("--inputs", arguments.inputs, "A sample of the inputs to build for (repeatable)")
      ->type_name("NPZ")
      ->allow_extra_args(false);
  add_shape_flag(command, arguments);
  add_profile_flags(command, arguments);
  add_segment_flags(command, conversion);
  command
      .add_option("--cached-engines", arguments.cached_profiles,
                  "How many of the engines that calls build a node keeps")
      ->check(CLI::PositiveNumber);
  command.add_flag("--static-engine,!--no-static-engine", conversion.static_engine,
                   "Whether engines are built now and stored");
  command.add_flag("--fallback,!--no-fallback", conversion.fallback,
                   "Whether a call that no engine serves runs in TensorFlow, or fails");
  command.add_flag("--use-calibration,!--no-use-calibration", conversion.use_calibration,
                   "Whether data may give 8-bit ranges");
  command.add_flag("--json", arguments.json, "Print JSON");
}

void define_commands(CLI::App& app, Arguments& arguments) {
  const auto add = [&](const char* name, const char* help, void (*action)(const Arguments&)) -> CLI::App& {
    CLI::App& command = *app.add_subcommand(name, help);
    command.add_option("model", arguments.model, "A SavedModel folder, a GraphDef or an engine file")
        ->required()
        ->type_name("PATH");
    add_shared_flags(command, arguments);
    return *command.callback([action, &arguments] { action(arguments); });
  };
  const std::string one_sample = "The inputs, as .npz, or .npy for a lone one";

  CLI::App& inspect =
      add("inspect", "Show signatures, ops, segments, and why a node cannot run", inspect_command);
  add_shape_flag(inspect, arguments);
  add_segment_flags(inspect, arguments.conversion);
  inspect.add_flag("--ir", arguments.ir, "Also print the IR and its fused groups");
  inspect.add_flag("--json", arguments.json, "Print JSON");

  CLI::App& build = add("build", "Compile a model into an engine file", build_command);
  build.add_option("-o,--output", arguments.output, "The engine file to write")
      ->required()
      ->type_name("KILN");
  add_input_flags(build, arguments, "A sample of the inputs to plan for (repeatable)");
  add_shape_flag(build, arguments);
  add_profile_flags(build, arguments);
  add_cache_flags(build, arguments);
  build
      .add_option("--export-tensorrt-calibration", arguments.calibration.tensorrt_output,
                  "Also write the ranges in TensorRT's format")
      ->type_name("PATH");

  CLI::App& run = add("run", "Run a model or an engine once", run_command);
  run.add_option("-o,--output", arguments.output, "Where the outputs go")->required()->type_name("NPZ");
  add_input_flags(run, arguments, one_sample)->expected(1);
  add_named_paths(run, "--output-file", "Write a string output's bytes to a file", arguments.output_files);
  add_runtime_build_flag(run, arguments);

  CLI::App& verify = add("verify", "Check the outputs against expected ones", verify_command);
  add_input_flags(verify, arguments, one_sample)->expected(1);
  verify.add_option("--expected", arguments.expected, "By default the reference evaluator's outputs")
      ->type_name("NPZ");
  verify
      .add_option("--tolerance", arguments.tolerance,
                  "The largest relative L2 error; by default by precision")
      ->check(CLI::NonNegativeNumber);

  CLI::App& bench = add("bench", "Time a model or an engine", bench_command);
  CLI::Option* inputs = add_input_flags(bench, arguments, one_sample + "; by default random")->expected(1);
  add_shape_flag(bench, arguments);
  inputs->excludes("--shape");
  bench.add_option("--seconds", arguments.seconds, "How long to time for; by default 1")
      ->check(CLI::Range(0.0, 86400.0));
  bench.add_flag("--profile", arguments.profile, "Also time each kernel");
  bench.add_flag("--json", arguments.json, "Print JSON");

  CLI::App& convert = add("convert", "Write a TensorFlow model with engine nodes inside", convert_command);
  add_convert_flags(convert, arguments);

  CLI::App& onnx = add("export", "Write the optimised graph as ONNX", export_command);
  onnx.add_option("-o,--output", arguments.output, "The file to write")->required()->type_name("ONNX");
  add_input_flags(onnx, arguments, "A sample, for the shapes that the model leaves open (repeatable)");
  add_shape_flag(onnx, arguments);
  onnx.add_flag("--external-data", arguments.external_data,
                "Put the weights in a second file, even below 2 GiB");

  for (CLI::App* command : {&build, &run, &verify, &bench, &convert, &onnx})
    add_calibration_flags(*command, arguments.calibration);

  app.add_subcommand("ops", "List the supported TensorFlow ops, as Markdown")->callback([] {
    std::fputs(lower::op_manual().c_str(), stdout);
  });
}

int report(std::string_view message, int status) {
  std::fflush(stdout);
  std::fputs(text("tfkiln: {}\n", message).c_str(), stderr);
  return status;
}

int run_command_line(int argc, char** argv) {
  Arguments arguments;
  CLI::App app("Compiles TensorFlow models into inference engines for NVIDIA GPUs and CPUs.", "tfkiln");
  app.set_version_flag("--version", text("tfkiln {}", version()));
  app.require_subcommand(0, 1);
  define_commands(app, arguments);
  app.allow_extras();  // To be reported below. The commands do not inherit it.
  app.parse_complete_callback([&] {
    if (!app.remaining().empty())
      throw CLI::ValidationError(text("unknown command or flag: {}", app.remaining()[0]));
  });
  try {
    app.parse(argc, argv);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    return report(text("{} (see --help)", error.what()), status_usage);
  }
  if (app.get_subcommands().empty())
    return report(text("a command is required\n{}", app.help()), status_usage);
  if (std::fflush(stdout) != 0 || std::ferror(stdout)) fail<FileError>("cannot write to standard output");
  return 0;
}

}  // namespace
}  // namespace tfkiln::cli

int main(int argc, char** argv) {
  using namespace tfkiln::cli;
  std::signal(SIGXFSZ, SIG_IGN);  // Past a file size limit, a write then fails and is cleaned up.
  // A large graph builds faster if small blocks are merged as they are freed, while they are in cache.
  mallopt(M_MXFAST, 0);
  try {
    return run_command_line(argc, argv);
  } catch (const std::bad_alloc&) {
    return report("out of memory", status_failed);
  } catch (const std::exception& error) {
    return report(error.what(), status_failed);
  }
}
