#include "onnx/file.h"

#include <xxhash.h>

#include <array>
#include <deque>
#include <filesystem>
#include <limits>

#include "base/file.h"
#include "base/text.h"
#include "onnx/proto/onnx.pb.h"

namespace tfkiln::onnx {
namespace {

// The first operator set in which convolutions take bfloat16, and the version of the format that goes with
// it.
constexpr std::int64_t opset_version = 22, ir_version = 10;
constexpr std::size_t largest_protobuf = std::numeric_limits<std::int32_t>::max();
/// Runtimes infer shapes from small tensors, and only from those in the model's own file.
constexpr std::size_t smallest_external = 1024;
/// Lets a runtime map each tensor.
constexpr std::size_t page = 4096;

/// The bytes of a message, which refer to the weights where they lie and so take no memory of their own.
class Pieces {
 public:
  void borrow(std::string_view bytes) {
    views_.push_back(bytes);
    size_ += bytes.size();
  }
  void add(std::string bytes) { borrow(owned_.emplace_back(std::move(bytes))); }

  std::span<const std::string_view> views() const { return views_; }
  std::size_t size() const { return size_; }

 private:
  std::deque<std::string> owned_;
  std::vector<std::string_view> views_;
  std::size_t size_ = 0;
};

/// What comes before the contents of a field that is a message or a string.
std::string field_header(int number, std::uint64_t size) {
  constexpr unsigned length_delimited = 2;
  std::string header;
  for (std::uint64_t value : {static_cast<std::uint64_t>(number) << 3U | length_delimited, size}) {
    for (; value >= 0x80; value >>= 7U) header += static_cast<char>(value | 0x80U);
    header += static_cast<char>(value);
  }
  return header;
}

void encode(const Port& port, proto::Port& message) {
  message.set_name(port.name);
  proto::Port::TensorType& type = *message.mutable_type()->mutable_tensor_type();
  type.set_elem_type(type_number(port.dtype));
  proto::Port::Shape& shape = *type.mutable_shape();
  for (const std::int64_t extent : port.shape) {
    if (extent >= 0) {
      shape.add_dim()->set_value(extent);
    } else {
      shape.add_dim()->set_param(extent == -1 ? "batch" : text("batch_times_{}", -extent));
    }
  }
}

void encode(const Attribute& attribute, proto::Attribute& message) {
  if (const auto* number = std::get_if<std::int64_t>(&attribute)) {
    message.set_kind(proto::Attribute::INT);
    message.set_i(*number);
  } else if (const auto* numbers = std::get_if<ir::Axes>(&attribute)) {
    message.set_kind(proto::Attribute::INTS);
    message.mutable_ints()->Assign(numbers->begin(), numbers->end());
  } else {
    message.set_kind(proto::Attribute::STRING);
    message.set_s(std::get<std::string>(attribute));
  }
}

void encode(const Node& node, proto::Node& message) {
  message.set_name(node.outputs.front());
  message.set_op_type(node.op);
  for (const std::string& input : node.inputs) message.add_input(input);
  for (const std::string& output : node.outputs) message.add_output(output);
  for (const auto& [name, attribute] : node.attributes) {
    proto::Attribute& entry = *message.add_attribute();
    entry.set_name(name);
    encode(attribute, entry);
  }
}

std::string graph_without_initializers(const Model& model) {
  proto::Graph graph;
  graph.set_name("tfkiln");
  for (const Node& node : model.nodes) encode(node, *graph.add_node());
  for (const Port& input : model.inputs) encode(input, *graph.add_input());
  for (const Port& output : model.outputs) encode(output, *graph.add_output());
  return graph.SerializeAsString();
}

std::string model_without_graph(const FileOptions& options) {
  proto::Model model;
  model.set_ir_version(ir_version);
  model.set_producer_name("tfkiln");
  model.set_producer_version(options.producer_version);
  proto::OperatorSet& standard = *model.add_opset_import();
  standard.set_domain("");
  standard.set_version(opset_version);
  return model.SerializeAsString();
}

/// The second file of a model.
struct ExternalData {
  std::string path;
  Pieces contents;
  std::map<std::string, std::size_t> offsets;
};

ExternalData set_aside(const Model& model, const std::string& model_path) {
  static constexpr std::array<char, page> zeros{};
  ExternalData data;
  std::uint64_t digest = 0;
  for (const auto& [name, initializer] : model.initializers) {
    const std::string_view bytes = bytes_of(initializer.value);
    if (bytes.size() < smallest_external) continue;
    data.contents.borrow({zeros.data(), (page - data.contents.size() % page) % page});
    data.offsets[name] = data.contents.size();
    data.contents.borrow(bytes);
    digest = XXH3_64bits_withSeed(bytes.data(), bytes.size(), digest);
  }
  if (!data.offsets.empty()) data.path = text("{}.{:016x}.data", model_path, digest);
  return data;
}

void add_initializer(const std::string& name, const Tensor& value, const ExternalData& data, Pieces& graph) {
  proto::Tensor message;
  message.set_name(name);
  message.set_data_type(type_number(value.dtype()));
  message.mutable_dims()->Assign(value.shape().begin(), value.shape().end());
  const auto offset = data.offsets.find(name);
  const bool is_external = offset != data.offsets.end();
  if (is_external) {
    const auto note = [&](const char* key, const std::string& content) {
      proto::Tensor::Entry& entry = *message.add_external_data();
      entry.set_key(key);
      entry.set_value(content);
    };
    message.set_data_location(proto::Tensor::EXTERNAL);
    note("location", std::filesystem::path(data.path).filename());
    note("offset", std::to_string(offset->second));
    note("length", std::to_string(value.byte_size()));
  }
  const std::string_view elements = is_external ? "" : bytes_of(value);
  std::string head = message.SerializeAsString();
  if (!is_external) head += field_header(proto::Tensor::kRawDataFieldNumber, elements.size());
  graph.add(field_header(proto::Graph::kInitializerFieldNumber, head.size() + elements.size()) + head);
  graph.borrow(elements);
}

Pieces encode_graph(const Model& model, const ExternalData& data) {
  Pieces graph;
  graph.add(graph_without_initializers(model));
  for (const auto& [name, initializer] : model.initializers)
    add_initializer(name, initializer.value, data, graph);
  return graph;
}

}  // namespace

std::string write_model(const std::string& path, const Model& model, const FileOptions& options) {
  ExternalData data;
  Pieces graph = encode_graph(model, data);
  const auto head = [&] {
    return model_without_graph(options) + field_header(proto::Model::kGraphFieldNumber, graph.size());
  };
  const auto fits = [&] { return head().size() + graph.size() < largest_protobuf - page; };
  if (options.external_data || !fits()) {
    data = set_aside(model, path);
    graph = encode_graph(model, data);
    if (!fits())
      fail<UnsupportedError>("the graph takes over 2 GiB without its weights, which ONNX rules out");
  }
  const std::string start = head();
  std::vector<std::string_view> pieces{start};
  pieces.insert(pieces.end(), graph.views().begin(), graph.views().end());
  if (!data.path.empty()) write_file(data.path, data.contents.views());
  write_file(path, pieces);
  return data.path;
}

}  // namespace tfkiln::onnx
