#include <algorithm>
#include <utility>

#include "base/file.h"
#include "base/text.h"
#include "tf/attribute_codec.h"
#include "tf/attribute_encoder.h"
#include "tf/load.h"
#include "tf/proto/archive.pb.h"
#include "tf/rewrite.h"

namespace tfkiln::tf {
namespace {

using Message = proto::Archive;

class Writer {
 public:
  Archive write(const FrozenGraph& graph) && {
    Message message;
    message.set_signature(graph.signature);
    message.mutable_tags()->Assign(graph.tags.begin(), graph.tags.end());
    for (const Port& feed : graph.feeds) write(feed, *message.add_feeds());
    for (const Port& fetch : graph.fetches) write(fetch, *message.add_fetches());
    write(graph.main, *message.mutable_main());
    for (const Function& initializer : graph.initializers) write(initializer, *message.add_initializers());
    for (const auto& [name, function] : graph.functions) {
      Message::Function& entry = *message.add_functions();
      entry.set_name(name);
      write(function, entry);
    }
    for (const std::string& name : graph.written_variables) message.add_written_variables(name);
    for (const auto& [name, contents] : graph.assets) {
      proto::NamedString& entry = *message.add_assets();
      entry.set_key(name);
      entry.set_value(contents);
    }
    if (!std::in_range<int>(message.ByteSizeLong())) {
      fail<UnsupportedError>("the model's strings, assets and nodes take more than 2 GiB");
    }
    return {message.SerializeAsString(), std::move(blobs_)};
  }

 private:
  static void write(const Port& port, Message::Port& message) {
    message.set_key(port.key);
    message.set_tensor(port.tensor);
    if (port.dtype) message.set_dtype(encode(to_data_type(*port.dtype)));
    encode(port.shape, *message.mutable_shape());
  }

  static void write(const Edge& edge, Message::Edge& message) {
    message.set_node(edge.node);
    message.set_output(edge.output);
  }

  bool store_blob(const Tensor& tensor, proto::Tensor& message) {
    constexpr std::size_t smallest_blob = 1024;
    if (tensor.byte_size() < smallest_blob) return false;
    const auto [entry, is_new] = positions_.emplace(bytes_of(tensor), blobs_.size());
    if (is_new) blobs_.emplace_back(DType::uint8, Shape{std::ssize(entry->first)}, tensor.storage());
    message.set_blob(entry->second);
    return true;
  }

  void write(const Node& node, Message::Node& message) {
    message.set_name(node.name);
    message.set_op(node.op);
    for (const Edge& input : node.inputs) write(input, *message.add_inputs());
    message.mutable_controls()->Assign(node.controls.begin(), node.controls.end());
    for (const auto& [key, attribute] : node.attributes) {
      proto::NamedAttribute& entry = *message.add_attributes();
      entry.set_key(key);
      encode(attribute, *entry.mutable_value(), std::bind_front(&Writer::store_blob, this));
    }
  }

  void write(const Function& function, Message::Function& message) {
    for (const Node& node : function.nodes) write(node, *message.add_nodes());
    for (const Edge& result : function.results) write(result, *message.add_results());
    message.mutable_effects()->Assign(function.effects.begin(), function.effects.end());
  }

  std::vector<Tensor> blobs_;
  /// By content.
  std::map<std::string_view, std::size_t> positions_;
};

Port read(const Message::Port& message) {
  return {message.key(), message.tensor(), to_dtype(decode(message.dtype())), decode(message.shape())};
}

Function read(const Message::Function& message, AttributeDecoder& decoder) {
  Function function;
  const auto earlier = [&](int node) {
    if (node < 0 || node >= std::ssize(function.nodes)) fail<ModelError>("its nodes are out of order");
    return node;
  };
  const auto edge = [&](const Message::Edge& stored) {
    if (stored.output() < 0) fail<ModelError>("an edge is malformed");
    return Edge{earlier(stored.node()), stored.output()};
  };
  const auto by_name = [](const proto::FunctionCall& call) { return FunctionName{call.name()}; };
  for (const Message::Node& stored : message.nodes()) {
    Node node{.name = stored.name(), .op = stored.op()};
    for (const Message::Edge& input : stored.inputs()) node.inputs.push_back(edge(input));
    for (const int control : stored.controls()) node.controls.push_back(earlier(control));
    for (const proto::NamedAttribute& attribute : stored.attributes()) {
      node.attributes.emplace(attribute.key(), decoder.decode(attribute.value(), by_name));
    }
    function.nodes.push_back(std::move(node));
  }
  for (const Message::Edge& result : message.results()) function.results.push_back(edge(result));
  for (const int effect : message.effects()) function.effects.push_back(earlier(effect));
  return function;
}

FrozenGraph read(const Archive& archive) {
  Message message;
  if (!message.ParseFromString(archive.graph) || !message.has_main()) fail<ModelError>("it does not parse");
  AttributeDecoder decoder(archive.blobs);
  FrozenGraph graph{.signature = message.signature(),
                    .tags = {message.tags().begin(), message.tags().end()},
                    .main = read(message.main(), decoder)};
  for (const Message::Port& feed : message.feeds()) graph.feeds.push_back(read(feed));
  for (const Message::Port& fetch : message.fetches()) graph.fetches.push_back(read(fetch));
  if (graph.fetches.size() != graph.main.results.size()) fail<ModelError>("its outputs are miscounted");
  for (const auto& initializer : message.initializers())
    graph.initializers.push_back(read(initializer, decoder));
  for (const auto& function : message.functions()) graph.functions[function.name()] = read(function, decoder);
  graph.written_variables = {message.written_variables().begin(), message.written_variables().end()};
  for (const proto::NamedString& asset : message.assets()) graph.assets[asset.key()] = asset.value();
  return graph;
}

}  // namespace

Archive serialize(const FrozenGraph& graph) { return Writer().write(graph); }

FrozenGraph parse(const Archive& archive) {
  try {
    return read(archive);
  } catch (const ModelError& error) {
    fail<FileError>("the engine's graph is damaged: {}", error.what());
  }
}

}  // namespace tfkiln::tf
