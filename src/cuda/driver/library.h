#pragma once

#include <string>

namespace tfkiln::cuda {

/// One of NVIDIA's shared libraries, loaded at run time and never unloaded.
class Library {
 public:
  /// Tries the system's search path, then NVIDIA's Python packages: those under the folders listed in
  /// TFKILN_NVIDIA_PATH, and those installed beside tfkiln. Throws a DeviceError that quotes `remedy`.
  Library(const std::string& file, const char* remedy);

  void* find(const char* symbol) const;

 private:
  void* handle_ = nullptr;
};

}  // namespace tfkiln::cuda

#define TFKILN_QUOTE(name) #name
/// Declares a pointer to `name`, found in the member `library`. NVIDIA's headers rename many functions to
/// versioned ones with macros, which this follows.
// NOLINTBEGIN(bugprone-macro-parentheses): the argument is declared, not evaluated.
#define TFKILN_IMPORT(name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>(library.find(TFKILN_QUOTE(name)))
// NOLINTEND(bugprone-macro-parentheses)
