#include "lower/host/digest.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

namespace tfkiln::lower {
namespace {

using Word = std::uint64_t;
using std::rotl;
using std::rotr;

constexpr Word farm0 = 0xc3a5c85c97cb3127, farm1 = 0xb492b66fbe98f273, farm2 = 0x9ae16a3b2f90404f;
constexpr Word murmur_factor = 0xc6a4a7935bd1e995;

/// Up to `count` bytes from `at`, as a little-endian number.
Word load(std::string_view bytes, std::size_t at, std::size_t count = 8) {
  static_assert(std::endian::native == std::endian::little);
  Word word = 0;
  std::memcpy(&word, bytes.data() + at, std::min(count, bytes.size() - at));
  return word;
}

Word fold(Word word) { return word ^ (word >> 47); }

Word blend(Word a, Word b, Word factor) { return fold((b ^ fold((a ^ b) * factor)) * factor) * factor; }

Word fingerprint_up_to_16(std::string_view bytes) {
  const std::size_t size = bytes.size();
  const Word factor = farm2 + 2 * size;
  if (size >= 8) {
    const Word head = load(bytes, 0) + farm2, tail = load(bytes, size - 8);
    return blend(rotr(tail, 37) * factor + head, (rotr(head, 25) + tail) * factor, factor);
  }
  if (size >= 4) return blend(size + (load(bytes, 0, 4) << 3), load(bytes, size - 4, 4), factor);
  if (size == 0) return farm2;
  const Word front = load(bytes, 0, 1) + (load(bytes, size / 2, 1) << 8);
  const Word back = size + (load(bytes, size - 1, 1) << 2);
  return fold((front * farm2) ^ (back * farm0)) * farm2;
}

Word fingerprint_up_to_64(std::string_view bytes) {
  const std::size_t size = bytes.size();
  const Word factor = farm2 + 2 * size;
  const Word a = load(bytes, 0) * (size <= 32 ? farm1 : farm2), b = load(bytes, 8);
  const Word c = load(bytes, size - 8) * factor;
  const Word sum = rotr(a + b, 43) + rotr(c, 30) + load(bytes, size - 16) * farm2;
  const Word outer = blend(sum, a + rotr(b + farm2, 18) + c, factor);
  if (size <= 32) return outer;
  const Word e = load(bytes, 16) * factor, f = load(bytes, 24);
  const Word g = (sum + load(bytes, size - 32)) * factor, h = (outer + load(bytes, size - 24)) * factor;
  return blend(rotr(e + f, 43) + rotr(g, 30) + h, e + rotr(f + a, 18) + g, factor);
}

/// The fingerprint of more than 64 bytes, which are taken in blocks of 64.
class LongFingerprint {
 public:
  static Word of(std::string_view bytes) {
    LongFingerprint state;
    state.x_ = seed * farm2 + load(bytes, 0);
    for (std::size_t at = 0; at + 64 < bytes.size(); at += 64) state.absorb(bytes.substr(at), farm1, 1);
    return state.finish(bytes);
  }

 private:
  using Pair = std::array<Word, 2>;
  static constexpr Word seed = 81;

  static Pair mix_32_bytes(std::string_view bytes, Word a, Word b) {
    const Word first = a + load(bytes, 0), last = load(bytes, 24);
    const Word sum = first + load(bytes, 8) + load(bytes, 16);
    return {sum + last, rotr(b + first + last, 21) + rotr(sum, 44) + first};
  }

  void absorb(std::string_view block, Word factor, Word weight) {
    x_ = (rotr(x_ + y_ + v_[0] + load(block, 8), 37) * factor) ^ (w_[1] * weight);
    y_ = rotr(y_ + v_[1] + load(block, 48), 42) * factor + v_[0] * weight + load(block, 40);
    z_ = rotr(z_ + w_[0], 33) * factor;
    v_ = mix_32_bytes(block, v_[1] * factor, x_ + w_[0]);
    w_ = mix_32_bytes(block.substr(32), z_ + w_[1], y_ + load(block, 16));
    std::swap(x_, z_);
  }

  /// The last block is the last 64 bytes, so it may overlap the one before.
  Word finish(std::string_view bytes) {
    const Word factor = farm1 + 2 * (z_ & 0xff);
    w_[0] += (bytes.size() - 1) % 64;
    v_[0] += w_[0];
    w_[0] += v_[0];
    absorb(bytes.substr(bytes.size() - 64), factor, 9);
    return blend(blend(v_[0], w_[0], factor) + fold(y_) * farm0 + z_, blend(v_[1], w_[1], factor) + x_,
                 factor);
  }

  Word x_ = 0, y_ = seed * farm1 + 113, z_ = fold(y_ * farm2 + 113) * farm2;
  Pair v_{}, w_{};
};

Word murmur_mix(Word hash, Word word) {
  return (hash ^ (fold(word * murmur_factor) * murmur_factor)) * murmur_factor;
}
Word murmur_finish(Word hash) { return fold(fold(hash) * murmur_factor); }

void sip_rounds(std::array<Word, 4>& state, int rounds) {
  const auto half_round = [](Word& a, Word& b, Word& c, Word& d, int turn_b, int turn_d) {
    a += b;
    c += d;
    b = rotl(b, turn_b) ^ a;
    d = rotl(d, turn_d) ^ c;
    a = rotl(a, 32);
  };
  for (int round = 0; round < rounds; ++round) {
    half_round(state[0], state[1], state[2], state[3], 13, 16);
    half_round(state[2], state[1], state[0], state[3], 17, 21);
  }
}

}  // namespace

Word fingerprint(std::string_view bytes) {
  if (bytes.size() <= 16) return fingerprint_up_to_16(bytes);
  return bytes.size() <= 64 ? fingerprint_up_to_64(bytes) : LongFingerprint::of(bytes);
}

Word chain_fingerprints(Word first, Word second) {
  return murmur_finish(murmur_mix(first ^ murmur_factor, second));
}

Word murmur_hash(std::string_view bytes) {
  Word hash = 0xdecafcaffe ^ (bytes.size() * murmur_factor);
  for (; bytes.size() >= 8; bytes.remove_prefix(8)) hash = murmur_mix(hash, load(bytes, 0));
  if (!bytes.empty()) hash = (hash ^ load(bytes, 0)) * murmur_factor;
  return murmur_finish(hash);
}

Word sip_hash(const SipKey& key, std::string_view bytes) {
  std::array<Word, 4> state{key[0] ^ 0x736f6d6570736575, key[1] ^ 0x646f72616e646f6d,
                            key[0] ^ 0x6c7967656e657261, key[1] ^ 0x7465646279746573};
  for (std::size_t at = 0; at <= bytes.size(); at += 8) {
    const Word word = load(bytes, at) | (at + 8 > bytes.size() ? Word{bytes.size()} << 56 : 0);
    state[3] ^= word;
    sip_rounds(state, 2);
    state[0] ^= word;
  }
  state[2] ^= 0xff;
  sip_rounds(state, 4);
  return state[0] ^ state[1] ^ state[2] ^ state[3];
}

}  // namespace tfkiln::lower
