#include "cuda/fingerprint.h"

#include <xxhash.h>

#include "base/text.h"

namespace tfkiln::cuda {

std::string fingerprint(std::string_view bytes) {
  const XXH128_hash_t hash = XXH3_128bits(bytes.data(), bytes.size());
  return text("{:016x}{:016x}", hash.high64, hash.low64);
}

}  // namespace tfkiln::cuda
