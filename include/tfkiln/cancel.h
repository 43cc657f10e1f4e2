#pragma once

#include <functional>
#include <stdexcept>

#include "tfkiln/error.h"

// Stopping a build, a load or a run that is under way.
//
//   const tfkiln::CancelScope scope([&] { return token.stop_requested(); });
//   engine.run(inputs);  // Throws Cancelled soon after another thread requests the stop.

namespace tfkiln {

/// It is no Error, since nothing has failed, so that code which recovers from those lets it through. The
/// engine and its state are as they were before the call.
struct TFKILN_API Cancelled : std::runtime_error {
  Cancelled() : std::runtime_error("the call was cancelled") {}
};

/// While it lives, the calls that this thread makes throw Cancelled once `should_stop` has returned true.
/// That is asked on this thread and very often, between nodes, kernels and the passes of a loop, so it must
/// be cheap and must not throw. Scopes nest, and any of them can stop a call.
class TFKILN_API CancelScope {
 public:
  explicit CancelScope(std::function<bool()> should_stop);
  CancelScope(const CancelScope&) = delete;
  CancelScope& operator=(const CancelScope&) = delete;
  ~CancelScope();

 private:
  friend void check_cancelled();

  std::function<bool()> should_stop_;
  const CancelScope* outer_;
  mutable bool has_stopped_ = false;
};

/// Throws Cancelled if one of this thread's scopes asks for it. Long host code of a custom op should call it.
TFKILN_API void check_cancelled();

}  // namespace tfkiln
