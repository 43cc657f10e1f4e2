#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <exception>
#include <optional>
#include <vector>

#include "tfkiln/cancel.h"

// Calls into the library, during which other Python threads run and Ctrl-C works.

namespace tfkiln::python {

namespace nb = nanobind;

/// Defines what tfkiln.Cancellation is made of.
void define_cancellation(nb::module_& module);

class StopSignal;

/// Stops the library's work on this thread when a Cancellation that the caller has entered says so, or a
/// signal handler raises. It is made and destroyed with the GIL held.
class Watch {
 public:
  Watch();

  /// Raises what the signal handler raised, or else tfkiln.Cancelled.
  [[noreturn]] void raise() const;

 private:
  bool should_stop();

  nb::object entered_;
  std::vector<const StopSignal*> signals_;
  /// When signal handlers next get a turn. A brief call never gives them one.
  std::optional<std::chrono::steady_clock::time_point> next_turn_;
  std::exception_ptr raised_;
  CancelScope scope_;
};

template <class Work>
auto without_gil(const Work& work) {
  Watch watch;
  try {
    const nb::gil_scoped_release unlocked;
    return work();
  } catch (const Cancelled&) {
    watch.raise();
  }
}

}  // namespace tfkiln::python
