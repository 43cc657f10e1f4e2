#include "cpu/simd/shuffles.h"

#include <algorithm>

#include "cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/simd/shuffles.cpp"
#include <hwy/foreach_target.h>
// Only after foreach_target.h.
#include "cpu/simd/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace tfkiln::cpu::simd::HWY_NAMESPACE {

Index shuffle_nearby(float* to, const float* from, const std::int32_t* positions, Index count, Index limit) {
  // The next position may go back to an earlier channel of the same pixel.
  constexpr Index slack = 3;
  constexpr Index window = 2 * lanes;
  Index done = 0;
  for (; done + lanes <= count && limit >= window; done += lanes) {
    const Index first = std::clamp<Index>(positions[done] - slack, 0, limit - window);
    const auto places =
        hn::Sub(hn::LoadU(ints, positions + done), hn::Set(ints, static_cast<std::int32_t>(first)));
    if (!hn::AllBits0(ints, hn::And(places, hn::Set(ints, -window)))) break;
    const auto indices = hn::IndicesFromVec(floats, places);
    store(hn::TwoTablesLookupLanes(floats, load(from + first), load(from + first + lanes), indices),
          to + done);
  }
  return done;
}

}  // namespace tfkiln::cpu::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tfkiln::cpu::simd {

HWY_EXPORT(shuffle_nearby);

Index gather_nearby(void* to, const void* from, const std::int32_t* positions, Index count, Index limit) {
  return HWY_DYNAMIC_DISPATCH(shuffle_nearby)(
      static_cast<float*>(to), static_cast<const float*>(from), positions, count,
      std::min<Index>(limit, std::numeric_limits<std::int32_t>::max()));
}

}  // namespace tfkiln::cpu::simd
#endif
