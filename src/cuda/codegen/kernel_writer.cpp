#include "cuda/codegen/kernel_writer.h"

#include <algorithm>
#include <array>
#include <limits>

#include "base/text.h"
#include "cuda/codegen/functor.h"

namespace tfkiln::cuda {

std::string_view cuda_type(DType dtype) {
  if (dtype == DType::float8) return "f8";
  static constexpr auto names = std::to_array<std::string_view>(
      {"bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "bf16", "float", "double"});
  return names.at(static_cast<std::size_t>(dtype));
}

void KernelWriter::declare(std::string_view line) { members_ += text("  {}\n", line); }

void KernelWriter::set(Constants constants) {
  for (const auto& [name, value] : constants) {
    const bool fits = value <= std::numeric_limits<std::int32_t>::max();
    declare(text("static constexpr {} {} = {};", fits ? "int" : "Index", name, value));
  }
}

void KernelWriter::set_sizes(Constants sizes) {
  if (!layout_.is_ranged()) return set(sizes);
  for (const auto& [name, value] : sizes) declare(text("static constexpr auto {} = {};", name, size(value)));
}

std::string KernelWriter::size(std::int64_t value) {
  if (!layout_.is_ranged()) return text("Index({})", value);
  launch_.extents += (launch_.extents.empty() ? "" : ", ") + std::to_string(value);
  return argument(static_cast<std::uint32_t>(value));
}

std::string KernelWriter::argument(std::uint32_t value) {
  // A kernel's parameters are limited to 32 KiB.
  constexpr std::size_t most_arguments = 1024;
  if (launch_.sizes.size() == most_arguments) return text("{}U", value);
  launch_.sizes.push_back(value);
  return text("Size<{}>()", launch_.sizes.size() - 1);
}

void KernelWriter::set_type(std::string_view name, DType dtype) {
  declare(text("using {} = {};", name, cuda_type(dtype)));
}

void KernelWriter::set_pointer(std::string_view name, Pointer pointer) {
  set({{name, slot(std::move(pointer))}});
}

void KernelWriter::add_functor(std::string_view name, const passes::Program& program, const Access& access) {
  members_ += print_functor(*this, name, program, access);
}

int KernelWriter::slot(Pointer pointer) {
  launch_.pointers.push_back(std::move(pointer));
  return static_cast<int>(launch_.pointers.size()) - 1;
}

int KernelWriter::slot(ir::NodeId buffer, std::int64_t element) {
  const auto [entry, is_new] = slots_.try_emplace({buffer, element}, launch_.pointers.size());
  if (is_new) {
    launch_.pointers.push_back(added_.contains(buffer) ? added_[buffer].first : layout_.pointer(buffer));
    launch_.pointers.back().offset += element * static_cast<std::int64_t>(size_of(storage(buffer)));
  }
  return entry->second;
}

ir::NodeId KernelWriter::add_buffer(Pointer pointer, DType dtype) {
  const auto buffer = static_cast<ir::NodeId>(layout_.graph().nodes.size() + added_.size());
  added_[buffer] = {std::move(pointer), dtype};
  return buffer;
}

DType KernelWriter::storage(ir::NodeId buffer) const {
  const auto found = added_.find(buffer);
  return found != added_.end() ? found->second.second : layout_.storage(buffer);
}

Launch KernelWriter::finish(std::string_view file, std::string_view entry, const Grid& grid) {
  set({{"threads", grid.threads},
       {"shared_bytes", layout_.is_ranged() ? layout_.target().shared_bytes : grid.shared_bytes}});
  launch_.source = text(
      "#define TFKILN_INDEX {}\n#define TFKILN_MAPS {}\n#define TFKILN_POINTERS {}\n"
      "#define TFKILN_SIZES {}\n#define TFKILN_APPROXIMATE {:d}\n#include \"{}.cuh\"\n\nstruct C "
      "{{\n{}}};\n\n"
      "extern \"C\" __global__ void __launch_bounds__({}, {}) {}kernel(const __grid_constant__ Params p) {{\n"
      "  {}<C>(p);\n}}\n",

      layout_.is_huge() ? "unsigned long long" : "unsigned", launch_.maps.size(), launch_.pointers.size(),
      launch_.sizes.size(), layout_.half_type().has_value(), file, members_, grid.threads, grid.resident,
      grid.cluster > 1 ? text("__cluster_dims__({}) ", grid.cluster) : "", entry);
  launch_.blocks = grid.blocks;
  launch_.threads = static_cast<int>(grid.threads);
  launch_.shared_bytes = static_cast<int>(grid.shared_bytes);
  return std::move(launch_);
}

}  // namespace tfkiln::cuda
