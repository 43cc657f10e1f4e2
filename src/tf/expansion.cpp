#include "tf/expansion.h"

#include <optional>
#include <unordered_map>

#include "base/text.h"
#include "tf/rewrite.h"

namespace tfkiln::tf {
namespace {

using Nodes = google::protobuf::RepeatedPtrField<proto::Node>;

/// As much as a graph file can hold.
constexpr std::size_t max_bytes = std::size_t{1} << 31;

struct Size {
  std::size_t nodes = 0, bytes = 0;
};

/// What a copy of the node takes. Copies share their tensors, and hints are dropped.
std::size_t copied_bytes(const proto::Node& node) {
  std::size_t bytes = node.name().size() + node.op().size() + node.input_size() * sizeof(Edge);
  for (const proto::NamedAttribute& attribute : node.attr()) {
    if (attribute.key().starts_with('_')) continue;
    bytes += attribute.value().has_tensor() ? attribute.key().size() : attribute.ByteSizeLong();
  }
  return bytes;
}

class Counter {
 public:
  explicit Counter(const proto::Graph& graph) {
    for (const proto::Function& function : graph.library().function()) {
      library_[function.signature().name()] = {&function};
    }
  }

  Size of(const Nodes& nodes, int depth) {
    Size total;
    for (const proto::Node& node : nodes) {
      const auto add_callee = [&](std::string_view name) {
        const Size callee = of(name, depth + 1);
        total.nodes += callee.nodes;
        // An inlined node's name starts with that of its call.
        total.bytes += callee.bytes + callee.nodes * node.name().size();
        if (total.bytes <= max_bytes) return;
        fail<ModelError>("inlining \"{}\" makes the graph larger than 2 GiB", name);
      };
      ++total.nodes;
      total.bytes += copied_bytes(node);
      add_callee(node.op());
      for (const proto::NamedAttribute& attribute : node.attr()) {
        if (attribute.key().starts_with('_')) continue;
        if (attribute.value().has_func()) add_callee(attribute.value().func().name());
        for (const proto::FunctionCall& call : attribute.value().list().func()) add_callee(call.name());
      }
    }
    return total;
  }

 private:
  struct Entry {
    const proto::Function* function = nullptr;
    std::optional<Size> size;
  };

  /// Recursion and deep nesting count as nothing: the importer refuses them where they matter.
  Size of(std::string_view name, int depth) {
    const auto found = library_.find(name);
    if (found == library_.end() || depth > max_nesting) return {};
    Entry& entry = found->second;
    if (entry.size) return *entry.size;
    entry.size = Size{};
    entry.size = of(entry.function->node_def(), depth);
    if (entry.size->nodes > max_nodes) {
      fail<ModelError>("inlining the function \"{}\" makes more than {} nodes", name, max_nodes);
    }
    return *entry.size;
  }

  std::unordered_map<std::string_view, Entry> library_;
};

}  // namespace

void check_expansion(const proto::Graph& graph) {
  if (!graph.library().function().empty()) Counter(graph).of(graph.node(), 0);
}

}  // namespace tfkiln::tf
