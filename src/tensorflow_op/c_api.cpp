#include "tensorflow_op/c_api.h"

#include <dlfcn.h>

#include "base/text.h"

namespace tfkiln::tensorflow {
namespace {

/// A C program's TensorFlow is visible to all. Python keeps its own private, so that one is asked for by
/// name.
void* find_function(const char* name) {
  if (void* function = ::dlsym(RTLD_DEFAULT, name)) return function;
  for (const char* library :
       {"libtensorflow_cc.so.2", "libtensorflow.so.2", "_pywrap_tensorflow_internal.so"}) {
    void* loaded = ::dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    if (void* function = loaded != nullptr ? ::dlsym(loaded, name) : nullptr) return function;
  }
  fail("this process has no TensorFlow with the function {}; load a recent TensorFlow first", name);
}

Api load_api() {
  Api loaded;
#define TFKILN_LOAD(Result, name, ...) \
  loaded.name = reinterpret_cast<decltype(loaded.name)>(find_function("TF_" #name));
  TFKILN_TENSORFLOW_FUNCTIONS(TFKILN_LOAD)
#undef TFKILN_LOAD
  return loaded;
}

}  // namespace

const Api& api() {
  static const Api loaded = load_api();
  return loaded;
}

}  // namespace tfkiln::tensorflow
