#include "engine/engine_file.h"

#include <sys/mman.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <filesystem>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "base/text.h"
#include "engine/ports.h"
#include "quantize/calibration_file.h"
#include "tfkiln/engine.h"

namespace tfkiln::engine {
namespace {

static_assert(std::endian::native == std::endian::little, "engine files are little-endian");

// The high byte and the line feed show up a copy made in text mode.
constexpr std::string_view magic = "\x89KILN\r\n\x1a";
constexpr std::size_t alignment = 64;
// The manifest and the graph.
constexpr std::size_t fixed_sections = 2;

std::size_t padding_after(std::size_t offset) { return (alignment - offset % alignment) % alignment; }

template <class Number>
std::string encode(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

std::uint64_t checksum(std::span<const std::string_view> pieces) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> state(XXH3_createState(), XXH3_freeState);
  if (!state) throw std::bad_alloc();
  XXH3_64bits_reset(state.get());
  for (const std::string_view piece : pieces) XXH3_64bits_update(state.get(), piece.data(), piece.size());
  return XXH3_64bits_digest(state.get());
}

nlohmann::json write_types(const InputTypes& types) {
  auto list = nlohmann::json::array();
  for (const ir::Type& type : types) list.push_back({{"dtype", type.dtype}, {"shape", type.shape}});
  return list;
}

InputTypes read_types(const nlohmann::json& list) {
  InputTypes types;
  for (const auto& type : list) {
    types.push_back({type.at("dtype"), type.at("shape")});
    if (types.back().dtype > DType::string) fail<FileError>("it names an unknown dtype");
    element_count(types.back().shape);  // Refuses what no tensor can have.
  }
  return types;
}

nlohmann::json write_shapes(const EngineFile& file) {
  auto profiles = nlohmann::json::array();
  for (const runtime::Profile& profile : file.profiles) {
    profiles.push_back({{"low", write_types(profile.low)},
                        {"high", write_types(profile.high)},
                        {"favours_high", profile.favours_high},
                        {"from_call", profile.from_call}});
  }
  return {{"profiles", profiles},
          {"profile_strategy", to_string(file.policy.strategy)},
          {"implicit_batch", file.policy.implicit_batch},
          {"build_at_runtime", file.policy.build_at_runtime},
          {"cached_plans", file.policy.cached_plans},
          {"cached_profiles", file.policy.cached_profiles},
          {"workspace_bytes", file.workspace_bytes}};
}

void read_shapes(const nlohmann::json& shapes, EngineFile& file) {
  for (const auto& entry : shapes.at("profiles")) {
    const runtime::Profile& profile =
        file.profiles.emplace_back(read_types(entry.at("low")), read_types(entry.at("high")),
                                   entry.at("favours_high"), entry.at("from_call"));
    if (!profile.contains(profile.low)) fail<FileError>("one of its profiles is no range");
  }
  file.policy = {.strategy = parse_profile_strategy(shapes.at("profile_strategy").get<std::string>()),
                 .implicit_batch = shapes.at("implicit_batch"),
                 .build_at_runtime = shapes.at("build_at_runtime"),
                 .cached_plans = shapes.at("cached_plans"),
                 .cached_profiles = shapes.at("cached_profiles")};
  file.workspace_bytes = shapes.at("workspace_bytes");
}

std::string write_manifest(const EngineFile& file) {
  auto plans = nlohmann::json::array();
  for (const InputTypes& types : file.plans) plans.push_back(write_types(types));
  return nlohmann::json{{"written_by", version()},
                        {"precision", to_string(file.precision)},
                        {"device", file.device},
                        {"plans", plans},
                        {"shapes", write_shapes(file)},
                        {"records", file.records.size()},
                        {"recipe", quantize::encode_recipe(file.recipe)}}
      .dump();
}

/// Returns the number of records.
std::size_t read_manifest(std::string_view source, EngineFile& file) {
  const auto manifest = nlohmann::json::parse(source);
  file.precision = parse_precision(manifest.at("precision").get<std::string>());
  file.device = manifest.at("device");
  for (const auto& plan : manifest.at("plans")) file.plans.push_back(read_types(plan));
  if (manifest.contains("shapes")) read_shapes(manifest.at("shapes"), file);
  file.recipe = {.precision = file.precision};
  if (file.version > 1 || manifest.contains("recipe"))
    file.recipe = quantize::decode_recipe(manifest.at("recipe").get<std::string>());
  if (file.recipe.precision != file.precision) fail<FileError>("its ranges are for another precision");
  return manifest.at("records");
}

/// Walks through a file's bytes, and never past their end.
class Cursor {
 public:
  explicit Cursor(Tensor file) : file_(std::move(file)) {}

  Tensor take(std::size_t size) {
    if (size > file_.byte_size() - offset_) fail<FileError>("it is cut short, at {} bytes", file_.size());
    void* start = static_cast<char*>(file_.data()) + offset_;
    offset_ += size;
    return {DType::uint8, {static_cast<std::int64_t>(size)}, {file_.storage(), start}};
  }

  template <class Number>
  Number read() {
    Number number{};
    std::memcpy(&number, take(sizeof(number)).data(), sizeof(number));
    return number;
  }

  std::size_t offset() const { return offset_; }

 private:
  Tensor file_;
  std::size_t offset_ = 0;
};

std::vector<Tensor> read_sections(const Tensor& bytes, Cursor& cursor) {
  const std::size_t count = cursor.read<std::uint32_t>();
  Cursor sizes(cursor.take(count * sizeof(std::uint64_t)));
  std::vector<Tensor> sections;
  for (std::size_t i = 0; i < count; ++i) {
    cursor.take(padding_after(cursor.offset()));
    sections.push_back(cursor.take(sizes.read<std::uint64_t>()));
  }
  const std::string_view covered = bytes_of(bytes).substr(0, cursor.offset());
  if (cursor.read<std::uint64_t>() != checksum({&covered, 1})) fail<FileError>("its checksum does not match");
  if (cursor.offset() != bytes.byte_size()) fail<FileError>("other data follows its end");
  return sections;
}

void read_contents(std::span<const Tensor> sections, EngineFile& file) {
  if (sections.size() < fixed_sections) fail<FileError>("it has no graph");
  const std::size_t records = read_manifest(bytes_of(sections[0]), file);
  file.archive.graph = bytes_of(sections[1]);
  sections = sections.subspan(fixed_sections);
  if (records > sections.size() / 2) fail<FileError>("it lacks some of its kernel records");
  for (std::size_t i = 0; i < records; ++i) {
    file.records.emplace(bytes_of(sections[2 * i]), bytes_of(sections[2 * i + 1]));
  }
  sections = sections.subspan(2 * records);
  file.archive.blobs.assign(sections.begin(), sections.end());
}

/// A part of a private block, whose whole pages go back to the system when its own last owner lets go.
Tensor freed_alone(const Tensor& part) {
  const auto give_back = [block = part.storage(), bytes = part.byte_size()](void* start) mutable {
    const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
    if (std::align(page, page, start, bytes) != nullptr) madvise(start, bytes / page * page, MADV_DONTNEED);
    block.reset();  // Weak pointers keep a deleter alive.
  };
  return {part.dtype(), part.shape(), {part.data(), give_back}};
}

/// Calls `consume` with the pieces that make up the file.
template <class Consumer>
auto with_pieces(const EngineFile& file, const Consumer& consume) {
  const std::string manifest = write_manifest(file);
  std::vector<std::string_view> sections{manifest, file.archive.graph};
  for (const auto& [key, value] : file.records) sections.insert(sections.end(), {key, value});
  for (const Tensor& blob : file.archive.blobs) sections.push_back(bytes_of(blob));

  // A reader of version 1 would ignore the recipe.
  const std::uint32_t format = file.recipe.changes_layers() ? 2 : 1;
  std::string header = std::string(magic) + encode(format) + encode<std::uint32_t>(sections.size());
  for (const std::string_view section : sections) header += encode<std::uint64_t>(section.size());

  static constexpr std::array<char, alignment> zeros{};
  std::vector<std::string_view> pieces{header};
  std::size_t offset = header.size();
  for (const std::string_view section : sections) {
    pieces.insert(pieces.end(), {{zeros.data(), padding_after(offset)}, section});
    offset += padding_after(offset) + section.size();
  }
  const std::string trailer = encode(checksum(pieces));
  pieces.emplace_back(trailer);
  return consume(std::span<const std::string_view>(pieces));
}

}  // namespace

bool is_engine_file(const std::string& path) {
  std::error_code absent;
  return std::filesystem::is_regular_file(path, absent) &&
         bytes_of(read_file_part(path, 0, magic.size())) == magic;
}

void write_engine_file(const std::string& path, const EngineFile& file) {
  with_pieces(file, [&](auto pieces) { write_file(path, pieces); });
}

Tensor encode_engine_file(const EngineFile& file) {
  return with_pieces(file, [](auto pieces) {
    std::int64_t size = 0;
    for (const std::string_view piece : pieces) size += std::ssize(piece);
    Tensor bytes(DType::uint8, {size});
    char* end = static_cast<char*>(bytes.data());
    for (const std::string_view piece : pieces) end = std::ranges::copy(piece, end).out;
    return bytes;
  });
}

EngineFile read_engine_file(const std::string& path) {
  EngineFile file = parse_engine_file(read_data_file(path), path);
  for (Tensor& blob : file.archive.blobs) blob = freed_alone(blob);
  return file;
}

EngineFile parse_engine_file(const Tensor& bytes, const std::string& path) {
  if (!bytes_of(bytes).starts_with(magic)) {
    fail<FileError>("{} is not a tfkiln engine file; `tfkiln build` makes one from a model", path);
  }
  EngineFile file;
  try {
    Cursor cursor(bytes);
    cursor.take(magic.size());
    file.version = cursor.read<std::uint32_t>();
    if (file.version <= EngineFile::current_version) read_contents(read_sections(bytes, cursor), file);
  } catch (const std::exception& error) {
    fail<FileError>("the engine file {} is damaged: {}", path, error.what());
  }
  if (file.version > EngineFile::current_version) {
    fail<FileError>(
        "the engine file {} has format version {}, and tfkiln {} reads up to {}; use a later release", path,
        file.version, version(), EngineFile::current_version);
  }
  return file;
}

void check_built_with(const tf::FrozenGraph& graph, const tf::LoadOptions& choice, const std::string& path) {
  const auto require = [&](bool holds, std::string_view what, const std::string& asked,
                           const std::string& held) {
    if (holds) return;
    fail<InputError>("the engine {} was built with {}, not \"{}\"; build another from the model", path,
                     held.empty() ? text("no {}", what) : text("the {} \"{}\"", what, held), asked);
  };
  require(choice.tags.empty() || std::set(choice.tags.begin(), choice.tags.end()) == graph.tags, "tags",
          join(choice.tags, ","), join(graph.tags, ","));
  require(choice.signature.empty() || choice.signature == graph.signature, "signature", choice.signature,
          graph.signature);
  const std::vector<TensorSpec> outputs = specs_of(graph.fetches);
  std::vector<std::string> keys(outputs.size());
  std::ranges::transform(outputs, keys.begin(), &TensorSpec::key);
  for (const std::string& name : choice.fetches)
    require(find_spec(outputs, name) != nullptr, "outputs", name, join(keys));
}

}  // namespace tfkiln::engine
