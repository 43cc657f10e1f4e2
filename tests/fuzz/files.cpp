// The files that have checksums. Each is either damaged, and must then be refused or give the same result, or
// changed behind its checksum, which takes the change to the code beyond.

#include <crc32c/crc32c.h>
#include <xxhash.h>

#include <cstring>
#include <set>

#include "cli/npy.h"
#include "cli/npz.h"
#include "engine/engine_file.h"
#include "fuzz/trial.h"
#include "tf/proto/archive.pb.h"
#include "tf/sorted_table.h"

namespace tfkiln::fuzz {
namespace {

namespace fs = std::filesystem;

void damage(const fs::path& path, Mutator& mutator) {
  std::string bytes = contents_of(path);
  mutator.change_bytes(bytes);
  overwrite(path, bytes);
}

/// Outputs that vary from engine to engine, as random ones do, are left out.
void require_same_outputs(const Trial& trial, const Engine& engine) {
  Tensors got = trial.run(engine);
  const Tensors expected = trial.run(trial.build(trial.seed.model));
  try {
    require_same(trial.run(trial.build(trial.seed.model)), expected);
  } catch (const WrongResult&) {
    return;
  }
  require_same(got, expected);
}

template <class Parsed>
void change_serialized(std::string& bytes, Mutator& mutator) {
  Parsed message;
  if (mutator.one_in(5) || !message.ParseFromString(bytes)) return mutator.change_bytes(bytes);
  mutator.change_fields(message);
  bytes = message.SerializeAsString();
}

std::string varint(std::uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

/// Appends a block of a sorted table, and returns its handle.
std::string append_block(std::string& file, const std::map<std::string, std::string>& entries,
                         Mutator& mutator) {
  std::string block;
  for (const auto& [key, value] : entries) {
    block.append(varint(0)).append(varint(key.size())).append(varint(value.size())).append(key).append(value);
  }
  block.append(4, '\0');  // It has no restart points.
  if (mutator.one_in(8)) mutator.change_bytes(block);
  std::string handle = varint(file.size()) + varint(block.size());
  block += mutator.one_in(50) ? '\1' : '\0';  // Whether it is compressed.
  const std::uint32_t checksum = tf::mask_checksum(crc32c::Crc32c(block));
  file.append(block).append(reinterpret_cast<const char*>(&checksum), sizeof(checksum));
  return handle;
}

void change_index(const fs::path& path, Mutator& mutator) {
  constexpr std::size_t handles_size = 40, magic_size = 8;
  const std::string original = contents_of(path);
  auto entries = tf::read_sorted_table(original);
  auto& [key, value] = mutator.one_of(entries);
  key.empty() ? change_serialized<proto::BundleHeader>(value, mutator)
              : change_serialized<proto::BundleEntry>(value, mutator);
  std::string file;
  const std::string data = append_block(file, entries, mutator);
  std::string handles = varint(0) + varint(0) + append_block(file, {{"\xff", data}}, mutator);
  handles.resize(handles_size);
  overwrite(path, file + handles + original.substr(original.size() - magic_size));
}

void change_contents(engine::EngineFile& file, Mutator& mutator) {
  if (!file.plans.empty() && !file.plans[0].empty() && mutator.one_in(6)) {
    ir::Type& type = mutator.one_of(file.plans[0]);
    if (type.shape.empty() || mutator.one_in(4)) type.shape.push_back(1);
    mutator.one_of(type.shape) = mutator.integer(1);
    if (mutator.one_in(4)) file.plans[0].push_back({static_cast<DType>(mutator.below(20)), {}});
  } else if (!file.archive.blobs.empty() && mutator.one_in(10)) {
    Tensor& blob = mutator.one_of(file.archive.blobs);
    blob = Tensor::zeros(DType::uint8, {static_cast<std::int64_t>(mutator.below(blob.size() + 2))});
  } else {
    change_serialized<proto::Archive>(file.archive.graph, mutator);
  }
}

void reseal(const fs::path& path) {
  std::string bytes = contents_of(path);
  if (bytes.size() < sizeof(std::uint64_t)) return;
  const std::size_t covered = bytes.size() - sizeof(std::uint64_t);
  const std::uint64_t checksum = XXH3_64bits(bytes.data(), covered);
  std::memcpy(&bytes[covered], &checksum, sizeof(checksum));
  overwrite(path, bytes);
}

}  // namespace

void fuzz_checkpoint(Trial& trial) {
  const fs::path model = trial.copy_model();
  if (trial.mutator.one_in(3)) {
    const std::set<fs::path> files(fs::directory_iterator(model / "variables"), {});
    damage(trial.mutator.one_of(files), trial.mutator);
    return require_same_outputs(trial, trial.build(model));
  }
  change_index(model / "variables/variables.index", trial.mutator);
  trial.run(trial.build(model));
}

void fuzz_engine_file(Trial& trial) {
  const fs::path path = trial.scratch / "model.kiln";
  const auto load = [&] { return Engine::load(path, {.device = trial.seed.options.device, .threads = 1}); };
  trial.seed.options.inputs = {trial.seed.inputs};
  trial.build(trial.seed.model).save(path);
  if (trial.mutator.one_in(3)) {
    damage(path, trial.mutator);
    if (trial.mutator.one_in(3)) return require_same_outputs(trial, load());
    reseal(path);
  } else {
    engine::EngineFile file = engine::read_engine_file(path);
    change_contents(file, trial.mutator);
    engine::write_engine_file(path, file);
  }
  const Engine engine = load();
  engine.planned_inputs();
  trial.run(engine);
}

void fuzz_array_file(Trial& trial) {
  const fs::path path = trial.scratch / "arrays";
  if (trial.seed.inputs.empty() || trial.mutator.one_in(2)) {
    overwrite(path, contents_of(trial.seed.folder / "inputs.npz"));
    damage(path, trial.mutator);
    return require_same(cli::read_arrays(path), trial.seed.inputs);
  }
  // An .npy file has no checksum, and is what lies behind that of an .npz.
  std::string bytes = cli::encode_npy(trial.mutator.one_of(trial.seed.inputs).second);
  for (const auto& [from, to] : {std::pair{"False", "True "}, {"'<", "'>"}, {"f4", "U1"}, {"i8", "S8"}}) {
    const std::size_t at = bytes.find(from);
    if (at != std::string::npos && trial.mutator.one_in(3)) bytes.replace(at, std::strlen(from), to);
  }
  overwrite(path, bytes);
  damage(path, trial.mutator);
  cli::read_arrays(path);
}

}  // namespace tfkiln::fuzz
