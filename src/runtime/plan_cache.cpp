#include "runtime/plan_cache.h"

#include <algorithm>
#include <utility>

#include "base/file.h"

namespace tfkiln::runtime {
namespace {

/// The bounds of one plan's tree.
constexpr std::size_t max_paths = 128;
constexpr std::size_t max_steps = 1 << 15;

void append(std::string& key, std::int64_t number) {
  key.append(reinterpret_cast<const char*>(&number), sizeof number);
}

std::string key_of(const lower::Outcome& outcome) {
  std::string key;
  for (const ir::Type& type : outcome.types) {
    append(key, type.rank() << 8 | static_cast<int>(type.dtype));
    for (const std::int64_t extent : type.shape) append(key, extent);
  }
  if (!outcome.value) return key;
  if (outcome.value->dtype() != DType::string) return std::string(bytes_of(*outcome.value));
  for (const std::string& element : outcome.value->values<std::string>()) {
    append(key, std::ssize(element));
    key += element;
  }
  return key;
}

bool has_type(const Array& array, const ir::Type& type) {
  return array.tensor.dtype() == type.dtype && array.tensor.shape() == type.shape;
}

}  // namespace

// A path can be too long for each node to destroy the next, so the outermost destructor does it for all.
PlanCache::Node::~Node() {
  thread_local std::vector<NodePointer>* doomed = nullptr;
  std::vector<NodePointer> own;
  if (doomed == nullptr) doomed = &own;
  for (auto& [key, child] : next_) doomed->push_back(std::move(child));
  if (doomed != &own) return;
  while (!own.empty()) {
    const NodePointer last = std::move(own.back());
    own.pop_back();
  }
  doomed = nullptr;
}

PlanCache::NodePointer PlanCache::first(std::span<const Array> inputs) {
  const std::scoped_lock lock(mutex_);
  const auto plan = std::ranges::find_if(plans_, [&](const Plan& candidate) {
    return std::ranges::equal(inputs, candidate.summary.inputs, has_type);
  });
  if (plan == plans_.end()) return nullptr;
  plans_.splice(plans_.begin(), plans_, plan);
  return plan->first;
}

PlanCache::NodePointer PlanCache::next(const Node& node, const lower::Outcome& outcome) {
  const std::string key = key_of(outcome);
  const std::scoped_lock lock(mutex_);
  const auto found = node.next_.find(key);
  if (found == node.next_.end()) return nullptr;
  found->second->last_use_ = ++clock_;
  return found->second;
}

bool PlanCache::has_next(const Node& node) const {
  const std::scoped_lock lock(mutex_);
  return !node.next_.empty();
}

void PlanCache::add_first(std::vector<ir::Type> inputs, NodePointer node) {
  std::list<Plan> evicted;
  const std::scoped_lock lock(mutex_);
  plans_.push_front({{.inputs = std::move(inputs)}, std::move(node)});
  ++added_;
  if (plans_.size() > max_plans_) evicted.splice(evicted.end(), plans_, std::prev(plans_.end()));
}

void PlanCache::add_next(Node& previous, const lower::Outcome& outcome, NodePointer node) {
  std::string key = key_of(outcome);
  const std::scoped_lock lock(mutex_);
  node->last_use_ = ++clock_;
  previous.next_.emplace(std::move(key), std::move(node));
}

/// While the tree is too large, cuts off the path whose end was reached longest ago.
void PlanCache::drop_stale_paths(Node& first) {
  struct Tail {
    /// The last fork before the end of a path, and the way from there.
    Node* fork = nullptr;
    const std::string* key = nullptr;
    Node* node = nullptr;
  };
  for (;;) {
    std::size_t steps = 0;
    std::vector<Tail> ends;
    for (std::vector<Tail> pending{{.node = &first}}; !pending.empty(); ++steps) {
      const Tail tail = pending.back();
      pending.pop_back();
      const auto& next = tail.node->next_;
      if (next.empty()) ends.push_back(tail);
      for (const auto& [key, child] : next) {
        pending.push_back(next.size() > 1 ? Tail{tail.node, &key, child.get()}
                                          : Tail{tail.fork, tail.key, child.get()});
      }
    }
    if (ends.size() == 1 || (ends.size() <= max_paths && steps <= max_steps)) return;
    const Tail oldest = std::ranges::min(ends, {}, [](const Tail& tail) { return tail.node->last_use_; });
    oldest.fork->next_.erase(oldest.fork->next_.find(*oldest.key));
  }
}

void PlanCache::complete(const Node& first, PlanSummary summary) {
  const std::scoped_lock lock(mutex_);
  const auto plan =
      std::ranges::find(plans_, &first, [](const Plan& candidate) { return candidate.first.get(); });
  if (plan == plans_.end()) return;
  if (!summary.outputs.empty()) {
    summary.inputs = std::move(plan->summary.inputs);
    plan->summary = std::move(summary);
  }
  drop_stale_paths(*plan->first);
}

void PlanCache::drop(const std::function<bool(const InputTypes&, const Node&)>& is_unwanted) {
  std::list<Plan> dropped;
  const std::scoped_lock lock(mutex_);
  for (auto next = plans_.begin(); next != plans_.end();) {
    const auto plan = next++;
    if (is_unwanted(plan->summary.inputs, *plan->first)) dropped.splice(dropped.end(), plans_, plan);
  }
}

std::size_t PlanCache::added() const {
  const std::scoped_lock lock(mutex_);
  return added_;
}

std::vector<PlanSummary> PlanCache::summaries() const {
  const std::scoped_lock lock(mutex_);
  std::vector<PlanSummary> summaries;
  for (const Plan& plan : plans_) summaries.push_back(plan.summary);
  return summaries;
}

}  // namespace tfkiln::runtime
