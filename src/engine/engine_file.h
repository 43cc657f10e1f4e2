#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "plan/backend.h"
#include "quantize/recipe.h"
#include "runtime/profiles.h"
#include "tf/load.h"

// The .kiln container, as docs/engine-files.md describes it.

namespace tfkiln::engine {

using runtime::InputTypes;

struct EngineFile {
  static constexpr std::uint32_t current_version = 2;

  /// Of a file that was read. One is written in the oldest version that holds it.
  std::uint32_t version = current_version;
  Precision precision = Precision::fp32;
  /// For information only.
  std::string device;
  std::vector<InputTypes> plans;
  std::vector<runtime::Profile> profiles;
  runtime::ShapePolicy policy;
  std::size_t workspace_bytes = 0;
  /// For `precision`.
  quantize::Recipe recipe;
  plan::Records records;
  tf::Archive archive;
};

bool is_engine_file(const std::string& path);
void write_engine_file(const std::string& path, const EngineFile& file);
/// The archive's blobs share one copy of the file. Throws FileError unless every byte is as it was written.
EngineFile read_engine_file(const std::string& path);
/// The same in memory, as a 64-byte-aligned uint8 vector. `path` is only for messages.
Tensor encode_engine_file(const EngineFile& file);
EngineFile parse_engine_file(const Tensor& bytes, const std::string& path);

/// Throws an InputError if the graph of the file at `path` was not built with the choice's tags, signature
/// and fetches, as far as it gives them.
void check_built_with(const tf::FrozenGraph& graph, const tf::LoadOptions& choice, const std::string& path);

}  // namespace tfkiln::engine
