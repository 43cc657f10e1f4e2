#pragma once

#include <algorithm>
#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tf/import.h"

// Functions into protobuf messages.

namespace tfkiln::convert {

template <class Message>
using Repeated = google::protobuf::RepeatedPtrField<Message>;

/// The names that are taken in one graph or function.
class Names {
 public:
  void reserve(const std::string& name) { suffixes_.try_emplace(name, 0); }
  bool is_taken(const std::string& name) const { return suffixes_.contains(name); }
  /// Takes the name, or one like it that is free.
  std::string take(const std::string& wanted);

 private:
  /// For each name, the last number that was put after it.
  absl::flat_hash_map<std::string, int> suffixes_;
};

enum class Place : std::uint8_t { graph, function };

class Encoder {
 public:
  /// The importer knows the messages of the nodes that have one. Both must outlive the encoder.
  Encoder(const tf::Function& function, const tf::Importer& importer, Place place);

  /// Says that a node is there already, as a node of the graph or an argument of the function. A feed stands
  /// for one output of its node.
  void refer(int node, std::string name, int first_output = 0);
  bool is_referred(int node) const { return labels_[node].exists; }
  /// Gives a node a name that is reserved for it.
  void insist(int node, std::string name) { labels_[node].name = std::move(name); }

  /// Names and writes the nodes that are not there already, each as its message has it.
  void write(Names& names, Repeated<proto::Node>& messages);

  const std::string& name_of(int node) const { return labels_[node].name; }
  std::string name_of(tf::Edge edge) const;

 private:
  struct Label {
    std::string name;
    bool exists = false;
    int first_output = 0;
  };

  proto::Node message_of(const tf::Node& node) const;

  const tf::Function* function_;
  const tf::Importer* importer_;
  Place place_;
  std::vector<Label> labels_;
};

/// Null if there is no such entry in one of TensorFlow's maps.
template <class Entries>
auto* find_entry(Entries& entries, std::string_view key) {
  const auto found = std::ranges::find_if(entries, [&](const auto& entry) { return entry.key() == key; });
  return found == entries.end() ? nullptr : &*found;
}

template <class Message, class Predicate>
void erase_if(Repeated<Message>& messages, const Predicate& is_unwanted) {
  const auto is_wanted = [&](const Message* message) { return !is_unwanted(*message); };
  const auto kept = std::stable_partition(messages.pointer_begin(), messages.pointer_end(), is_wanted);
  const auto count = static_cast<int>(kept - messages.pointer_begin());
  messages.DeleteSubrange(count, messages.size() - count);
}

/// The functions of the library that the nodes and the functions `named` may run, directly or not.
std::set<std::string> functions_used(const proto::Graph::Library& library, const Repeated<proto::Node>& nodes,
                                     std::vector<std::string> named = {});

/// The message in binary. Throws an UnsupportedError if it is too large for that.
std::string serialize(const google::protobuf::Message& message);

}  // namespace tfkiln::convert
