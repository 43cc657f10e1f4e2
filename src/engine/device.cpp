#include "engine/device.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <utility>

#include "base/text.h"
#include "cpu/backend.h"
#include "cuda/backend.h"
#include "engine/reference.h"
#include "tfkiln/cancel.h"
#include "tfkiln/engine.h"

namespace tfkiln {
namespace {

constexpr auto precision_names =
    std::to_array<std::string_view>({"fp32", "tf32", "bf16", "fp16", "int8", "fp8"});

std::optional<int> cuda_ordinal(std::string_view device) {
  constexpr std::string_view prefix = "cuda:";
  if (device == "cuda") return 0;
  if (!device.starts_with(prefix)) return std::nullopt;
  int ordinal = 0;
  const auto [end, error] = std::from_chars(device.begin() + prefix.size(), device.end(), ordinal);
  if (error != std::errc() || end != device.end() || ordinal < 0) return std::nullopt;
  return ordinal;
}

}  // namespace

std::string_view to_string(Precision precision) {
  return precision_names.at(static_cast<std::size_t>(precision));
}

Precision parse_precision(std::string_view name) {
  const auto* found = std::ranges::find(precision_names, name);
  if (found == precision_names.end()) {
    fail<InputError>("the precision \"{}\" is not one of {}", name, join(precision_names));
  }
  return static_cast<Precision>(found - precision_names.begin());
}

std::unique_ptr<plan::Backend> engine::open_device(std::string_view device, plan::BackendOptions options) {
  if (options.threads < 0) fail<InputError>("threads must be 0 or more, not {}", options.threads);
  // Wherever a device reports progress, it can also stop.
  options.progress = [report = std::move(options.progress)](auto... state) {
    check_cancelled();
    if (report) report(state...);
  };
  if (device == "cpu") return cpu::make_backend(std::move(options));
  if (device == "reference") return make_reference_backend();
  if (const auto ordinal = cuda_ordinal(device)) return cuda::make_backend(*ordinal, std::move(options));
  if (device != "auto") {
    fail<InputError>("the device \"{}\" is not one of auto, cpu, cuda, cuda:N, reference", device);
  }
  try {
    return cuda::make_backend(0, options);
  } catch (const DeviceError&) {
    return cpu::make_backend(std::move(options));
  }
}

}  // namespace tfkiln
