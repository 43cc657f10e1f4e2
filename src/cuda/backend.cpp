#include "cuda/backend.h"

namespace tfkiln::cuda {

std::unique_ptr<plan::Backend> make_backend(int /*ordinal*/, plan::BackendOptions /*options*/) {
  throw DeviceError("this build has no CUDA engine");
}

}  // namespace tfkiln::cuda
