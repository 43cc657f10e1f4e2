#include "plan/backend.h"

#include "base/text.h"

namespace tfkiln::plan {

std::shared_ptr<void> Backend::allocate(std::size_t /*bytes*/, void* /*stream*/) {
  fail<InputError>("an engine on {} takes host tensors only", name());
}

void Backend::copy(Binding /*to*/, Binding /*from*/, std::size_t /*bytes*/, void* /*stream*/) {
  fail<InputError>("an engine on {} takes host tensors only", name());
}

}  // namespace tfkiln::plan
