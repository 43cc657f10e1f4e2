#pragma once

#include <vector>

#include "convert/node_format.h"
#include "tensorflow_op/c_api.h"

namespace tfkiln::tensorflow {

/// An engine node's original subgraph, in a TensorFlow session of its own. Any number of threads may run it.
class Fallback {
 public:
  /// Takes the weights from the call's inputs.
  Fallback(const convert::NodeSpec& spec, Context* context);

  /// Sets the call's outputs.
  void run(Context* context) const;

 private:
  /// A placeholder, and the position of the node's input that feeds it.
  struct Feed {
    Output placeholder;
    std::size_t position;
  };

  void open_session(Context* context);
  Operation* find(const std::string& name) const;
  std::vector<Owned<Value>> evaluate(Context* context, const std::vector<Feed>& feeds,
                                     const std::vector<Output>& fetches, const Operation* target) const;

  Owned<Graph> graph_;
  Owned<Session> session_;
  std::vector<Feed> feeds_;
  std::vector<Output> fetches_;
  const Operation* effects_ = nullptr;
};

}  // namespace tfkiln::tensorflow
