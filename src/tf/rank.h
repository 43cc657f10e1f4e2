#pragma once

namespace tfkiln::tf {

/// The most axes that TensorFlow lets a tensor have.
inline constexpr int max_rank = 254;

}  // namespace tfkiln::tf
