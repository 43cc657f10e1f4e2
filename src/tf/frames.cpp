#include <algorithm>
#include <optional>
#include <utility>

#include "base/text.h"
#include "tf/rewrite.h"

namespace tfkiln::tf {
namespace {

bool is(const Node& node, std::string_view op) {
  return node.op == op || (node.op.starts_with("Ref") && node.op.substr(3) == op);
}

/// The Enter nodes of each frame.
std::map<std::string, std::vector<int>> find_entries(const Function& function) {
  std::map<std::string, std::vector<int>> entries;
  for (int id = 0; const Node& node : function.nodes) {
    if ((is(node, "Enter") || is(node, "Exit") || is(node, "NextIteration")) && node.inputs.size() != 1) {
      fail<ModelError>("the {} node \"{}\" must have one input", node.op, node.name);
    }
    if (is(node, "Enter")) entries[node.get<std::string>("frame_name", "")].push_back(id);
    ++id;
  }
  return entries;
}

using Readers = std::vector<std::vector<int>>;

Readers find_readers(const Function& function) {
  Readers readers(function.nodes.size());
  for (int id = 0; const Node& node : function.nodes) {
    for (const Edge& input : node.inputs) readers[input.node].push_back(id);
    for (const int control : node.controls) readers[control].push_back(id);
    ++id;
  }
  return readers;
}

/// The nodes from a frame's Enters to its Exits; nothing if another frame lies among them.
std::optional<std::set<int>> find_members(const Function& function, const Readers& readers,
                                          std::vector<int> pending) {
  std::set<int> members(pending.begin(), pending.end());
  while (!pending.empty()) {
    const int id = pending.back();
    pending.pop_back();
    if (is(function.nodes[id], "Exit")) continue;
    for (const int reader : readers[id]) {
      if (!members.insert(reader).second) continue;
      if (is(function.nodes[reader], "Enter")) return std::nullopt;
      pending.push_back(reader);
    }
  }
  return members;
}

/// Moves one frame, with no other inside it, into a function of its own.
class Extractor {
 public:
  Extractor(Function& outer, const std::set<int>& members, const std::string& name)
      : outer_(&outer), frame_{.name = name, .op = std::string(frame_op)} {
    for (const int id : members) {
      inner_[id] = static_cast<int>(body_.nodes.size());
      body_.nodes.push_back(outer.nodes[id]);
    }
  }

  void extract(Functions& functions) && {
    for (const auto& [id, inner] : inner_) carry(id);
    frame_.attributes["carried"] = static_cast<std::int64_t>(frame_.inputs.size());
    for (const auto& [id, inner] : inner_) connect(id);
    replace_members();
    prune(body_);
    const std::string key = text("{} (loop {})", frame_.name, functions.size());
    functions[key] = std::move(body_);
    frame_.attributes["body"] = FunctionName{key};
    outer_->nodes.push_back(std::move(frame_));
  }

 private:
  Edge add_argument(Edge value) {
    body_.nodes.push_back(make_argument(outer_->nodes[value.node].name, std::ssize(frame_.inputs)));
    frame_.inputs.push_back(value);
    return {static_cast<int>(body_.nodes.size()) - 1, 0};
  }

  /// Makes a loop variable of a Merge that joins an Enter and a NextIteration.
  void carry(int id) {
    const Node& node = outer_->nodes[id];
    const auto input_from = [&](std::string_view op) {
      return std::ranges::find_if(node.inputs, [&](Edge input) {
        return inner_.contains(input.node) && is(outer_->nodes[input.node], op);
      });
    };
    const auto next = input_from("NextIteration");
    if (!is(node, "Merge") || next == node.inputs.end()) return;
    const auto enter = input_from("Enter");
    if (enter == node.inputs.end())
      fail<ModelError>("the loop variable \"{}\" has no first value", node.name);
    variables_[id] = add_argument(outer_->nodes[enter->node].inputs[0]);
    body_.results.push_back({inner_.at(next->node), 0});
  }

  Edge inside(Edge edge) {
    if (const auto member = inner_.find(edge.node); member != inner_.end()) {
      return {member->second, edge.output};
    }
    if (!captures_.contains(edge)) captures_[edge] = add_argument(edge);
    return captures_[edge];
  }

  void connect(int id) {
    const Node& original = outer_->nodes[id];
    std::vector<Edge> inputs;
    if (variables_.contains(id)) {
      inputs = {variables_[id]};
    } else {
      for (const Edge& input : original.inputs) inputs.push_back(inside(input));
    }
    Node& node = body_.nodes[inner_[id]];
    node.inputs = std::move(inputs);
    node.controls.clear();
    for (const int control : original.controls) {
      if (inner_.contains(control)) {
        node.controls.push_back(inner_[control]);
      } else {
        frame_.controls.push_back(control);
      }
    }
    if (is(node, "Enter") || is(node, "Exit") || is(node, "NextIteration")) {
      node.op = "Identity";
      node.attributes.clear();
    }
  }

  /// Leaves of the members only the Exits, which pass on the frame's outputs.
  void replace_members() {
    const int frame = static_cast<int>(outer_->nodes.size());
    for (const Edge& result : outer_->results) {
      const Node& node = outer_->nodes[result.node];
      if (inner_.contains(result.node) && !is(node, "Exit")) {
        fail<ModelError>("\"{}\" is inside a loop, so it cannot be fetched", node.name);
      }
    }
    for (int& effect : outer_->effects) {
      if (inner_.contains(effect)) body_.effects.push_back(inner_[std::exchange(effect, frame)]);
    }
    int outputs = 0;
    for (const auto& [id, inner] : inner_) {
      Node& node = outer_->nodes[id];
      if (is(node, "Exit")) {
        body_.results.push_back({inner, 0});
        node = {.name = node.name, .op = "Identity", .inputs = {{frame, outputs++}}};
      } else {
        node = {.name = node.name, .op = "NoOp"};
      }
    }
  }

  Function* outer_;
  Node frame_;
  Function body_;
  /// Each member's position in the body.
  std::map<int, int> inner_;
  /// The body's arguments: by the Merge that reads them, and by the outer edge that they stand for.
  std::map<int, Edge> variables_;
  std::map<Edge, Edge> captures_;
};

}  // namespace

void extract_frames(Function& function, Functions& functions) {
  auto entries = find_entries(function);
  for (int depth = 0; !entries.empty(); ++depth) {
    if (depth == max_nesting) {
      fail<ModelError>("the loop \"{}\" is malformed or nested too deeply", entries.begin()->first);
    }
    const Readers readers = find_readers(function);
    std::map<std::string, std::set<int>> innermost;
    for (const auto& [name, enters] : entries) {
      if (auto members = find_members(function, readers, enters)) innermost[name] = std::move(*members);
    }
    for (const auto& [name, members] : innermost) {
      Extractor(function, members, name).extract(functions);
      entries.erase(name);
    }
  }
}

}  // namespace tfkiln::tf
