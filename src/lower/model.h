#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "lower/op.h"
#include "tf/graph.h"

namespace tfkiln::lower {

/// A shared object that host code changes, and that can take back what a run has done to it.
struct Journaled : Object {
  /// Keeps or undoes the changes since the last call.
  virtual void settle(bool keeps_changes) = 0;
};

/// One instance of a model, as all its plans share it.
class Model {
 public:
  /// `graph` must outlive the model.
  explicit Model(const tf::FrozenGraph& graph) : graph_(&graph) {}

  const tf::FrozenGraph& graph() const { return *graph_; }

  /// See Stage::shared. Thread-safe.
  std::shared_ptr<Object> shared(const std::string& name,
                                 const std::function<std::shared_ptr<Object>()>& make) {
    const std::scoped_lock lock(mutex_);
    std::shared_ptr<Object>& object = objects_[name];
    if (!object) object = make();
    return object;
  }

  /// Settles every shared object that is Journaled.
  void settle(bool keeps_changes) {
    const std::scoped_lock lock(mutex_);
    for (const auto& [name, object] : objects_) {
      if (auto* journaled = dynamic_cast<Journaled*>(object.get())) journaled->settle(keeps_changes);
    }
  }

  /// The values that the initializers gave to variables.
  std::map<std::string, Tensor> initial_values;

 private:
  const tf::FrozenGraph* graph_;
  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<Object>> objects_;
};

}  // namespace tfkiln::lower
