#pragma once

#include <filesystem>
#include <stdexcept>
#include <string>

#include "fuzz/mutator.h"
#include "tfkiln/engine.h"

namespace tfkiln::fuzz {

/// Damage that a checksum should have caught has changed a result.
struct WrongResult : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A model that runs, with inputs for it: a folder with inputs.npz, and a case.json that gives the `model`'s
/// path, the names of the `outputs`, and perhaps a `signature` and `tags`.
struct Seed {
  explicit Seed(const std::filesystem::path& folder);

  std::filesystem::path folder, model;
  BuildOptions options;
  Tensors inputs;
};

/// One try with one changed seed. A target returns if the change is accepted, and throws an Error if it is
/// refused. Anything else is a finding.
struct Trial {
  Seed seed;
  Mutator mutator;
  /// An empty folder for the changed files.
  std::filesystem::path scratch;

  /// Builds from `model` as the seed's options say, for the CPU or the reference evaluator.
  Engine build(const std::filesystem::path& model) const;
  /// Runs on the seed's inputs.
  Tensors run(const Engine& engine) const;
  /// Makes a copy of the seed's model in the scratch folder.
  std::filesystem::path copy_model() const;
};

std::string contents_of(const std::filesystem::path& path);
void overwrite(const std::filesystem::path& path, std::string_view bytes);
/// Throws WrongResult unless each of `got` has the bits of its namesake in `expected` or, if it has none, of
/// any.
void require_same(const Tensors& got, const Tensors& expected);

void fuzz_model(Trial& trial);
void fuzz_inputs(Trial& trial);
void fuzz_checkpoint(Trial& trial);
void fuzz_engine_file(Trial& trial);
void fuzz_calibration(Trial& trial);
void fuzz_array_file(Trial& trial);

}  // namespace tfkiln::fuzz
