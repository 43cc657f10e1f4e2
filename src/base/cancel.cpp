#include "tfkiln/cancel.h"

#include <utility>

namespace tfkiln {
namespace {

thread_local const CancelScope* innermost = nullptr;

}  // namespace

CancelScope::CancelScope(std::function<bool()> should_stop)
    : should_stop_(std::move(should_stop)), outer_(std::exchange(innermost, this)) {}

CancelScope::~CancelScope() { innermost = outer_; }

void check_cancelled() {
  for (const CancelScope* scope = innermost; scope != nullptr; scope = scope->outer_) {
    scope->has_stopped_ = scope->has_stopped_ || (scope->should_stop_ && scope->should_stop_());
    if (scope->has_stopped_) throw Cancelled();
  }
}

}  // namespace tfkiln
