#include "unlocked.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>

namespace tfkiln::python {

using Clock = std::chrono::steady_clock;

/// Readable with no GIL.
class StopSignal {
 public:
  explicit StopSignal(double seconds) : seconds_(seconds) {}

  void set() { is_set_ = true; }
  bool is_set() const { return is_set_ || Clock::now() - start_ >= seconds_; }

 private:
  Clock::time_point start_ = Clock::now();
  std::chrono::duration<double> seconds_;
  std::atomic<bool> is_set_ = false;
};

namespace {

/// Gives the signals of the Cancellations that the caller has entered. It lasts as long as the process.
nb::handle get_entered;

/// Python runs signal handlers on no other.
bool is_main_thread() { return ::syscall(SYS_gettid) == ::getpid(); }

}  // namespace

void define_cancellation(nb::module_& module) {
  nb::class_<StopSignal>(module, "StopSignal")
      .def(nb::init<double>())
      .def("set", &StopSignal::set)
      .def("is_set", &StopSignal::is_set);
  const nb::object entered =
      nb::module_::import_("contextvars").attr("ContextVar")("entered", nb::arg("default") = nb::tuple());
  module.attr("entered") = entered;
  get_entered = nb::getattr(entered, "get").release();
}

Watch::Watch() : entered_(get_entered()), scope_([this] { return should_stop(); }) {
  for (const nb::handle signal : nb::borrow<nb::tuple>(entered_)) {
    signals_.push_back(nb::cast<const StopSignal*>(signal));
  }
}

bool Watch::should_stop() {
  // Taking the GIL from a busy thread costs 5 ms.
  constexpr std::chrono::milliseconds interval(100);
  if (std::ranges::any_of(signals_, &StopSignal::is_set)) return true;
  const Clock::time_point now = Clock::now();
  if (!next_turn_) next_turn_ = now + interval;
  if (now < *next_turn_) return false;
  next_turn_ = Clock::time_point::max();  // A handler may call an engine itself.
  if (!is_main_thread()) return false;
  const nb::gil_scoped_acquire locked;
  if (PyErr_CheckSignals() != 0) raised_ = std::make_exception_ptr(nb::python_error());
  next_turn_ = Clock::now() + interval;
  return raised_ != nullptr;
}

void Watch::raise() const {
  if (raised_) std::rethrow_exception(raised_);
  PyErr_SetString(nb::getattr(nb::module_::import_("tfkiln._errors"), "Cancelled").ptr(), Cancelled().what());
  throw nb::python_error();
}

}  // namespace tfkiln::python
