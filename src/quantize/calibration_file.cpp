#include "quantize/calibration_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "ir/graph.h"

namespace tfkiln::quantize {
namespace {

/// With float numbers, which print in the fewest digits that read back exactly.
using Json =
    nlohmann::basic_json<std::map, std::vector, std::string, bool, std::int64_t, std::uint64_t, float>;

constexpr std::string_view format_name = "tfkiln calibration";
constexpr int current_version = 1;
constexpr auto lift_names = std::to_array<std::string_view>({"sensitive", "overflows", "very sensitive"});
constexpr auto precision_names =
    std::to_array<std::string_view>({"fp32", "tf32", "bf16", "fp16", "int8", "fp8"});

constexpr std::string_view tensorrt_prefix = "TRT-";
constexpr float tensorrt_levels = 127;

template <class Enum>
Enum named(std::span<const std::string_view> names, const Json& name) {
  const auto found = std::ranges::find(names, name.get<std::string>());
  if (found == names.end()) fail<FileError>("{} is not one of {}", name.dump(), join(names));
  return static_cast<Enum>(found - names.begin());
}

/// JSON has no infinity, which an error can be.
Json error_to_json(double error) { return std::min<double>(error, std::numeric_limits<float>::max()); }

/// The decimal that was written, rather than the float nearest to it.
double error_from(const Json& json) {
  const std::string digits = text("{}", json.get<float>());
  double error = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), error);
  return error;
}

Json to_json(const Recipe& recipe) {
  Json json{{"precision", precision_names.at(static_cast<std::size_t>(recipe.precision))},
            {"ranges", Json::object()},
            {"lifted", Json::object()},
            {"unmatched", recipe.unmatched},
            {"input_shapes", recipe.input_shapes}};
  for (const auto& [name, range] : recipe.ranges) {
    json["ranges"][name] = {{"low", range.kept.low},
                            {"high", range.kept.high},
                            {"channel_peaks", range.channel_peaks},
                            {"channel_means", range.channel_means},
                            {"given", range.is_given}};
  }
  for (const auto& [name, lift] : recipe.lifted)
    json["lifted"][name] = lift_names.at(static_cast<std::size_t>(lift));
  if (recipe.guard) {
    json["guard"] = {{"budget", error_to_json(recipe.guard->budget)},
                     {"unguarded_error", error_to_json(recipe.guard->unguarded_error)},
                     {"error", error_to_json(recipe.guard->error)}};
  }
  return json;
}

TensorRange range_from(const std::string& name, const Json& json) {
  TensorRange range{{json.at("low"), json.at("high")},
                    json.at("channel_peaks"),
                    json.at("channel_means"),
                    json.at("given")};
  const auto is_magnitude = [](float value) { return std::isfinite(value) && value >= 0; };
  if (!is_magnitude(range.kept.high - range.kept.low) ||
      !std::ranges::all_of(range.channel_peaks, is_magnitude))
    fail<FileError>("the range of \"{}\" is impossible", name);
  return range;
}

Recipe recipe_from(const Json& json) {
  Recipe recipe{.precision = named<Precision>(precision_names, json.at("precision")),
                .unmatched = json.at("unmatched"),
                .input_shapes = json.value("input_shapes", decltype(Recipe::input_shapes)())};
  for (const auto& [name, range] : json.at("ranges").items()) recipe.ranges[name] = range_from(name, range);
  for (const auto& [name, lift] : json.at("lifted").items())
    recipe.lifted[name] = named<Lift>(lift_names, lift);
  if (const auto guard = json.find("guard"); guard != json.end())
    recipe.guard = GuardResult{error_from(guard->at("budget")), error_from(guard->at("unguarded_error")),
                               error_from(guard->at("error"))};
  return recipe;
}

/// No recipe nests deeply, and the library recurses on what does.
Json parse_json(std::string_view source) {
  return Json::parse(source, [](int depth, Json::parse_event_t /*event*/, Json& /*parsed*/) {
    if (depth > 8) fail<FileError>("it nests too deeply");
    return true;
  });
}

std::string compact(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

/// Of the contents, whatever their spacing and line ends.
std::string checksum(const Json& json) { return ir::fingerprint(compact(json)); }

std::string encode_own(const CalibrationFile& file) {
  Json json = to_json(file.recipe);
  json.update({{"format", format_name}, {"version", current_version}, {"model", file.model}});
  json["checksum"] = checksum(json);
  // One line for each tensor and layer.
  std::vector<std::string> members;
  for (const auto& [key, value] : json.items()) {
    std::vector<std::string> lines;
    if (value.is_object()) {
      for (const auto& [name, entry] : value.items())
        lines.push_back(text("  {}: {}", compact(name), compact(entry)));
    }
    members.push_back(
        text(" \"{}\": {}", key, lines.empty() ? compact(value) : "{\n" + join(lines, ",\n") + "\n }"));
  }
  return "{\n" + join(members, ",\n") + "\n}\n";
}

CalibrationFile parse_own(std::string_view source) {
  Json json = parse_json(source);
  if (json.value("format", "") != format_name) fail<FileError>("it is JSON of another kind");
  if (json.at("version") != current_version) {
    fail<FileError>("it has format version {}, and this release reads {}", compact(json.at("version")),
                    current_version);
  }
  const std::string stated = json.at("checksum");
  json.erase("checksum");
  if (stated != checksum(json))
    fail<FileError>("its checksum does not match; to change a range, give it as an option");
  return {CalibrationFormat::tfkiln, recipe_from(json), json.at("model")};
}

std::string encode_tensorrt(const Recipe& recipe) {
  std::string lines = text("{}8601-EntropyCalibration2\n", tensorrt_prefix);
  for (const auto& [name, range] : recipe.ranges) {
    const float peak = std::max(std::abs(range.kept.low), std::abs(range.kept.high));
    lines += text("{}: {:08x}\n", name, std::bit_cast<std::uint32_t>(peak / tensorrt_levels));
  }
  return lines;
}

std::string_view trimmed(std::string_view part) {
  constexpr std::string_view blanks = " \t\r\n";
  part.remove_prefix(std::min(part.size(), part.find_first_not_of(blanks)));
  return part.substr(0, part.find_last_not_of(blanks) + 1);
}

CalibrationFile parse_tensorrt(std::string_view source) {
  CalibrationFile file{CalibrationFormat::tensorrt};
  for (int number = 2; source.find('\n') != std::string_view::npos; ++number) {
    source.remove_prefix(source.find('\n') + 1);
    const std::string_view line = trimmed(source.substr(0, source.find('\n')));
    if (line.empty()) continue;
    const std::size_t colon = line.rfind(':');
    const std::string_view digits = trimmed(line.substr(colon + 1));
    std::uint32_t bits = 0;
    const auto [end, error] = std::from_chars(digits.begin(), digits.end(), bits, 16);
    const float peak = std::bit_cast<float>(bits) * tensorrt_levels;
    // Any scale of use has eight digits, so that fewer mean a line cut short.
    if (colon == std::string_view::npos || error != std::errc() || end != digits.end() ||
        !std::isfinite(peak) || peak < 0 || (bits != 0 && digits.size() < 8)) {
      fail<FileError>("line {} is not a name, a colon and the eight hexadecimal digits of a scale", number);
    }
    file.recipe.ranges[std::string(trimmed(line.substr(0, colon)))] = {{-peak, peak}};
  }
  if (file.recipe.ranges.empty()) fail<FileError>("it holds no range");
  return file;
}

}  // namespace

std::string encode_recipe(const Recipe& recipe) { return compact(to_json(recipe)); }

Recipe decode_recipe(std::string_view json) try {
  return recipe_from(parse_json(json));
} catch (const Json::exception& error) {
  fail<FileError>("{}", error.what());
}

std::string encode_calibration(const CalibrationFile& file) {
  return file.format == CalibrationFormat::tensorrt ? encode_tensorrt(file.recipe) : encode_own(file);
}

CalibrationFile parse_calibration(std::string_view bytes, const std::string& path) {
  const auto refuse = [&](std::string_view reason) {
    return FileError(text("cannot read the calibration file {}: {}", path, reason));
  };
  if (bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff"))
    throw refuse("it is UTF-16; save it as UTF-8");
  if (constexpr std::string_view mark = "\xef\xbb\xbf"; bytes.starts_with(mark))
    bytes.remove_prefix(mark.size());
  bytes = trimmed(bytes);
  try {
    if (bytes.starts_with(tensorrt_prefix)) return parse_tensorrt(bytes);
    if (bytes.starts_with('{')) return parse_own(bytes);
  } catch (const Json::exception& error) {
    throw refuse(error.what());
  } catch (const FileError& error) {
    throw refuse(error.what());
  }
  throw refuse(bytes.empty() ? "it is empty"
                             : "it starts neither as tfkiln's format does, nor with TensorRT's \"TRT-\"");
}

}  // namespace tfkiln::quantize
