#include "cuda/codegen/nvrtc.h"

#include <nvrtc.h>

#include <array>
#include <map>
#include <memory>
#include <vector>

#include "base/text.h"
#include "cuda/driver/library.h"
#include "ir/graph.h"

namespace tfkiln::cuda {
namespace {

struct Header {
  const char* name;
  const char* content;
};

#define TFKILN_TABLE_ROW(name, arity, domain, expression) \
  " X(" #name ", " #arity ", " #domain ", " #expression ")"
constexpr auto headers = std::to_array<Header>({
    {"scalar_table.cuh", "#define TFKILN_SCALAR_OPS(X)" TFKILN_SCALAR_OPS(TFKILN_TABLE_ROW) "\n"},
#include "kernel_headers.inc"
});

constexpr const char* remedy = "install CUDA 13's NVRTC, for example with `pip install nvidia-cuda-nvrtc`";

struct NvrtcApi {
  Library library{"libnvrtc.so.13", remedy};
  TFKILN_IMPORT(nvrtcVersion);
  TFKILN_IMPORT(nvrtcCreateProgram);
  TFKILN_IMPORT(nvrtcDestroyProgram);
  TFKILN_IMPORT(nvrtcCompileProgram);
  TFKILN_IMPORT(nvrtcGetProgramLogSize);
  TFKILN_IMPORT(nvrtcGetProgramLog);
  TFKILN_IMPORT(nvrtcGetCUBINSize);
  TFKILN_IMPORT(nvrtcGetCUBIN);
  TFKILN_IMPORT(nvrtcGetPTXSize);
  TFKILN_IMPORT(nvrtcGetPTX);
  /// NVRTC opens this by name alone, which finds the copy in a Python package only if it is loaded already.
  Library builtins{builtins_name(), remedy};

  std::string builtins_name() const {
    int major = 0, minor = 0;
    nvrtcVersion(&major, &minor);
    return text("libnvrtc-builtins.so.{}.{}", major, minor);
  }
};

const NvrtcApi& nvrtc() {
  static const NvrtcApi api;
  return api;
}

std::string architecture_flag(const Target& target) {
  return text("-arch={}_{}{}", target.emulated ? "compute" : "sm", target.capability,
              target.is_hopper() ? "a" : "");
}

std::string read(nvrtcProgram program, decltype(&nvrtcGetPTXSize) get_size, decltype(&nvrtcGetPTX) get) {
  std::size_t size = 0;
  get_size(program, &size);
  std::string content(size, '\0');
  get(program, content.data());
  return content;
}

/// `source` followed by all that it includes.
std::string with_includes(std::string_view source) {
  std::string whole(source);
  for (const Header& header : headers) {
    if (source.find(text("#include \"{}\"", header.name)) != std::string::npos) {
      whole += ir::fingerprint(with_includes(header.content));
    }
  }
  return whole;
}

constexpr std::string_view include_directive = "#include ";

/// Stands for each header with all that it includes, by the line that includes it.
const std::map<std::string, std::string>& versions() {
  static const auto all = [] {
    std::map<std::string, std::string> by_line;
    for (const Header& header : headers)
      by_line[text("{}\"{}\"", include_directive, header.name)] =
          ir::fingerprint(with_includes(header.content));
    return by_line;
  }();
  return all;
}

}  // namespace

void require_nvrtc() { nvrtc(); }

std::string compile_kernel(const std::string& source, const Target& target) {
  const NvrtcApi& api = nvrtc();
  std::vector<const char*> names, contents;
  for (const Header& header : headers) {
    names.push_back(header.name);
    contents.push_back(header.content);
  }
  nvrtcProgram program = nullptr;
  if (api.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", headers.size(), contents.data(),
                             names.data()) != NVRTC_SUCCESS) {
    fail<DeviceError>("NVRTC could not start a compilation");
  }
  const std::shared_ptr<void> owner(nullptr, [&](void*) { api.nvrtcDestroyProgram(&program); });

  const std::string architecture = architecture_flag(target);
  const std::array flags{architecture.c_str(), "-std=c++20", "-default-device",
                         "-minimal",           "-no-cache",  "-w"};
  if (api.nvrtcCompileProgram(program, flags.size(), flags.data()) != NVRTC_SUCCESS) {
    fail<DeviceError>("NVRTC could not compile a kernel:\n{}\n{}", source,
                      read(program, api.nvrtcGetProgramLogSize, api.nvrtcGetProgramLog).c_str());
  }
  return target.emulated ? read(program, api.nvrtcGetPTXSize, api.nvrtcGetPTX)
                         : read(program, api.nvrtcGetCUBINSize, api.nvrtcGetCUBIN);
}

std::string kernel_key(const std::string& source, const Target& target) {
  // A source includes one template.
  const std::size_t name = source.find(include_directive);
  const auto version = name == std::string::npos
                           ? versions().end()
                           : versions().find(source.substr(name, source.find('\n', name) - name));
  return ir::fingerprint(architecture_flag(target) + source +
                         (version != versions().end() ? version->second : ""));
}

std::string templates_key(const Target& target) {
  std::string identity = architecture_flag(target);
  for (const auto& [directive, version] : versions()) identity += version;
  return ir::fingerprint(identity);
}

}  // namespace tfkiln::cuda
