#include "tf/model_file.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <limits>

#include "base/file.h"
#include "base/text.h"
#include "base/unicode.h"

namespace tfkiln::tf {
namespace {

namespace fs = std::filesystem;
namespace protobuf = google::protobuf;

std::optional<fs::path> saved_model_in(const fs::path& folder) {
  for (const char* name : {"saved_model.pb", "saved_model.pbtxt"}) {
    if (std::error_code error; fs::exists(fs::symlink_status(folder / name, error))) return folder / name;
  }
  return std::nullopt;
}

/// What to do with a folder that holds something else; empty if that is nothing known.
std::string advice_on(const fs::path& folder) {
  std::error_code ignored;
  if (fs::exists(folder / "model.weights.h5", ignored)) {
    return "; it is an unpacked .keras file, so load it in Keras and give the folder that model.export() "
           "writes";
  }
  if (fs::exists(folder / "checkpoint", ignored)) {
    return "; it is a training checkpoint, so restore it in TensorFlow and export a SavedModel";
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (saved_model_in(entry.path()) || entry.path().extension() == ".pb") {
      return text("; did you mean {}?", entry.path().string());
    }
  }
  return {};
}

/// The SavedModel in a folder, or in the highest of its numbered versions.
fs::path find_saved_model(const fs::path& folder) {
  if (const auto file = saved_model_in(folder)) return *file;
  std::map<std::uint64_t, fs::path> versions;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename();
    std::uint64_t version = 0;
    if (std::from_chars(name.data(), name.data() + name.size(), version).ptr != name.data() + name.size())
      continue;
    if (const auto file = saved_model_in(entry.path())) versions[version] = *file;
  }
  if (error) fail<FileError>("cannot read {}: {}", folder.string(), error.message());
  if (versions.empty()) {
    fail<FileError>("{} is not a SavedModel: it holds no saved_model.pb, and no numbered folder with one{}",
                    folder.string(), advice_on(folder));
  }
  return versions.rbegin()->second;
}

struct OtherFormat {
  std::size_t offset;
  std::string_view magic, description;
};

constexpr auto other_formats = std::to_array<OtherFormat>({
    {4, "TFL3", "a TensorFlow Lite model; give the SavedModel that it was converted from"},
    {0, "\x89HDF", "a Keras HDF5 file; load it in Keras, and give the folder that model.export() writes"},
    {0, "PK\x03\x04",
     "a zip archive; unpack it or, if it is a .keras file, load it in Keras and give the folder that "
     "model.export() writes"},
    {0, "\x1f\x8b", "compressed with gzip; unpack it first"},
});

/// An ONNX model starts with its IR version, which is above a SavedModel's schema version of 1.
bool is_onnx(std::string_view bytes) { return bytes.size() > 2 && bytes[0] == 0x08 && bytes[1] >= 3; }

void refuse_other_formats(const fs::path& path, std::string_view bytes) {
  if (bytes.empty()) fail<FileError>("{} is empty", path.string());
  for (const OtherFormat& format : other_formats) {
    if (bytes.size() > format.offset && bytes.substr(format.offset).starts_with(format.magic)) {
      fail<FileError>("{} is {}", path.string(), format.description);
    }
  }
  if (is_onnx(bytes)) {
    fail<FileError>("{} is an ONNX model; give the TensorFlow SavedModel or GraphDef", path.string());
  }
  if (bytes.size() > std::numeric_limits<int>::max()) {
    fail<FileError>("{} is larger than the 2 GiB that a graph can be", path.string());
  }
}

/// No binary message starts as a mark does, since that would be a field of an invalid wire type.
std::string_view without_byte_order_mark(const fs::path& path, std::string_view bytes, std::string& storage) {
  try {
    return as_utf8(bytes, storage);
  } catch (const Error& error) {
    fail<FileError>("{} is damaged: {}", path.string(), error.what());
  }
}

struct FirstError : protobuf::io::ErrorCollector {
  void RecordError(int line, protobuf::io::ColumnNumber /*column*/, absl::string_view message) override {
    if (description.empty()) description = text("line {}: {}", line + 1, std::string(message));
  }
  std::string description;
};

/// The one kind of packed message that is read is an asset's.
struct AssetFinder : protobuf::TextFormat::Finder {
  const protobuf::Descriptor* FindAnyType(const protobuf::Message& /*message*/, const std::string& /*prefix*/,
                                          const std::string& name) const override {
    return name == "tensorflow.AssetFileDef" ? proto::Asset::descriptor() : proto::Shape::Dim::descriptor();
  }
};

/// Parses a binary or text message. Returns what is wrong with a file that starts as text.
std::string parse(std::string_view bytes, protobuf::Message& message,
                  bool (*is_filled)(const protobuf::Message&)) {
  if (message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size())) && is_filled(message)) return {};
  message.Clear();
  const bool is_text = std::ranges::none_of(bytes.substr(0, 256), [](unsigned char letter) {
    return letter < ' ' && letter != '\t' && letter != '\n' && letter != '\r';
  });
  if (!is_text) return {};
  FirstError error;
  const AssetFinder finder;
  protobuf::TextFormat::Parser parser;
  parser.AllowUnknownField(true);
  parser.RecordErrorsTo(&error);
  parser.SetFinder(&finder);
  parser.SetRecursionLimit(100);
  if (!parser.ParseFromString(bytes, &message)) message.Clear();
  return error.description;
}

bool has_nodes(const protobuf::Message& message) {
  const auto& nodes = static_cast<const proto::Graph&>(message).node();
  return !nodes.empty() && !nodes[0].name().empty() && !nodes[0].op().empty();
}

bool has_graph(const protobuf::Message& message) {
  const auto& graphs = static_cast<const proto::SavedModel&>(message).meta_graphs();
  return !graphs.empty() && has_nodes(graphs[0].graph_def());
}

}  // namespace

ModelFile::ModelFile(const std::string& path)
    : contents_(protobuf::Arena::Create<proto::SavedModel>(&arena_)) {
  std::error_code ignored;
  const fs::path file = fs::is_directory(path, ignored) ? find_saved_model(path) : fs::path(path);
  if (read(bytes_of(read_data_file(file)), file)) folder_ = fs::absolute(file).parent_path();
}

ModelFile::ModelFile(std::string_view bytes, const std::string& name)
    : contents_(protobuf::Arena::Create<proto::SavedModel>(&arena_)) {
  if (read(bytes, name)) fail<FileError>("{} is a SavedModel, not a GraphDef; give its folder", name);
}

bool ModelFile::read(std::string_view bytes, const fs::path& file) {
  std::string converted;
  bytes = without_byte_order_mark(file, bytes, converted);
  refuse_other_formats(file, bytes);

  proto::Graph& graph = *contents_->add_meta_graphs()->mutable_graph_def();
  std::string error = parse(bytes, graph, has_nodes);
  if (has_nodes(graph)) return false;
  contents_->Clear();
  if (std::string other = parse(bytes, *contents_, has_graph); error.empty()) error = std::move(other);
  if (!has_graph(*contents_)) {
    fail<FileError>("{} is damaged, or neither a SavedModel nor a GraphDef{}{}", file.string(),
                    error.empty() ? "" : ": ", error);
  }
  return true;
}

}  // namespace tfkiln::tf
