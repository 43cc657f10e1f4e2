#include "cuda/driver/library.h"

#include <dlfcn.h>

#include <cstdlib>
#include <filesystem>
#include <sstream>
#include <vector>

#include "base/text.h"

namespace tfkiln::cuda {
namespace {

namespace fs = std::filesystem;

std::vector<fs::path> package_folders() {
  std::vector<fs::path> folders;
  const char* listed = std::getenv("TFKILN_NVIDIA_PATH");
  std::istringstream entries(listed != nullptr ? listed : "");
  for (std::string entry; std::getline(entries, entry, ':');) {
    if (!entry.empty()) folders.emplace_back(entry);
  }
  if (Dl_info self; dladdr(reinterpret_cast<void*>(&package_folders), &self) != 0) {
    folders.push_back(fs::absolute(self.dli_fname).parent_path().parent_path());
  }
  return folders;
}

void* load(const fs::path& file) { return dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL); }

}  // namespace

Library::Library(const std::string& file, const char* remedy) : handle_(load(file)) {
  if (handle_ != nullptr) return;
  const std::string reason = dlerror();
  for (const fs::path& folder : package_folders()) {
    for (const char* package : {"cu13", "cudnn"}) {
      handle_ = load(folder / "nvidia" / package / "lib" / file);
      if (handle_ != nullptr) return;
    }
  }
  fail<DeviceError>("cannot load {} ({}); {}", file, reason, remedy);
}

void* Library::find(const char* symbol) const {
  void* address = dlsym(handle_, symbol);
  if (address == nullptr) fail<DeviceError>("NVIDIA's software is too old, CUDA 13 is needed: {}", dlerror());
  return address;
}

}  // namespace tfkiln::cuda
