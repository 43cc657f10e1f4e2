#pragma once

#include <array>
#include <cstdint>
#include <string_view>

// The hash functions that TensorFlow's models depend on, bit for bit.

namespace tfkiln::lower {

/// FarmHash's Fingerprint64.
std::uint64_t fingerprint(std::string_view bytes);
/// TensorFlow's FingerprintCat64, which chains fingerprints.
std::uint64_t chain_fingerprints(std::uint64_t first, std::uint64_t second);
/// MurmurHash64A with TensorFlow's seed.
std::uint64_t murmur_hash(std::string_view bytes);

using SipKey = std::array<std::uint64_t, 2>;
/// SipHash-2-4.
std::uint64_t sip_hash(const SipKey& key, std::string_view bytes);

}  // namespace tfkiln::lower
