#include "fuzz/trial.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "base/file.h"
#include "cli/npz.h"

namespace tfkiln::fuzz {

namespace fs = std::filesystem;

Seed::Seed(const fs::path& folder) : folder(folder), inputs(cli::read_arrays(folder / "inputs.npz")) {
  const auto facts = nlohmann::json::parse(contents_of(folder / "case.json"));
  model = folder / facts.at("model").get<std::string>();
  options.fetch = facts.at("outputs");
  if (const auto key = facts.value("signature", nlohmann::json()); key.is_string()) options.signature = key;
  if (const auto tags = facts.value("tags", nlohmann::json()); tags.is_array()) options.tags = tags;
  for (const auto& [key, tensor] : inputs) options.feed.push_back(key);
  options.threads = 1;
}

Engine Trial::build(const fs::path& model) const { return Engine::build(model, seed.options); }

Tensors Trial::run(const Engine& engine) const { return engine.run(seed.inputs); }

fs::path Trial::copy_model() const {
  fs::path copy = scratch / seed.model.filename();
  if (!fs::is_directory(seed.model)) {
    overwrite(copy, contents_of(seed.model));
    return copy;
  }
  // Not fs::copy, which would keep the files read-only if they are.
  fs::create_directory(copy);
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(seed.model)) {
    const fs::path to = copy / entry.path().lexically_relative(seed.model);
    entry.is_directory() ? void(fs::create_directory(to)) : overwrite(to, contents_of(entry.path()));
  }
  return copy;
}

std::string contents_of(const fs::path& path) { return std::string(bytes_of(read_file(path))); }

void overwrite(const fs::path& path, std::string_view bytes) {
  fs::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
}

void require_same(const Tensors& got, const Tensors& expected) {
  for (const auto& [key, a] : got) {
    const auto is_same = [&](const Tensors::value_type& other) {
      const Tensor& b = other.second;
      // A name that is damaged is refused when it is looked up.
      if (expected.contains(key) && other.first != key) return false;
      if (a.dtype() != b.dtype() || a.shape() != b.shape()) return false;
      return a.dtype() == DType::string ? std::ranges::equal(a.values<std::string>(), b.values<std::string>())
                                        : bytes_of(a) == bytes_of(b);
    };
    if (std::ranges::none_of(expected, is_same)) throw WrongResult("\"" + key + "\" has changed");
  }
}

}  // namespace tfkiln::fuzz
