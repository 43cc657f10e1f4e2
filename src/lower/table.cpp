#include <algorithm>
#include <mutex>
#include <unordered_map>

#include "base/text.h"
#include "lower/families.h"
#include "lower/op.h"
#include "lower/split.h"

namespace tfkiln::lower {
namespace {

class Table {
 public:
  static Table& instance() {
    static Table table;
    return table;
  }

  void add(const Op& op) {
    if (op.name.empty() || op.lower == nullptr) fail<InputError>("an op needs a name and a lowering");
    parameters(op);  // Rejects a malformed declaration.
    const std::scoped_lock lock(mutex_);
    if (!ops_.emplace(op.name, op).second) fail<InputError>("the op {} is already registered", op.name);
  }

  const Op* find(std::string_view name) {
    const std::scoped_lock lock(mutex_);
    const auto found = ops_.find(name);
    return found == ops_.end() ? nullptr : &found->second;
  }

  std::vector<const Op*> all() {
    const std::scoped_lock lock(mutex_);
    std::vector<const Op*> ops;
    ops.reserve(ops_.size());
    for (const auto& [name, op] : ops_) ops.push_back(&op);
    std::ranges::sort(ops, {}, &Op::name);
    return ops;
  }

 private:
  Table() {
    const std::initializer_list<Family> families{
        // clang-format off
        array_ops(),
        beam_search_ops(),
        binary_ops(),
        color_ops(),
        complex_ops(),
        conv_ops(),
        conversion_ops(),
        diagonal_ops(),
        example_ops(),
        formatting_ops(),
        gradient_ops(),
        hashing_ops(),
        index_ops(),
        linalg_ops(),
        list_ops(),
        matmul_ops(),
        nn_ops(),
        pool_ops(),
        quantize_ops(),
        ragged_ops(),
        ragged_variant_ops(),
        random_ops(),
        recurrent_ops(),
        reduce_ops(),
        resize_ops(),
        segment_ops(),
        selection_ops(),
        shape_ops(),
        signal_ops(),
        slice_ops(),
        sparse_math_ops(),
        sparse_ops(),
        string_ops(),
        structure_ops(),
        suppression_ops(),
        table_ops(),
        token_ops(),
        unary_ops(),
        variable_ops(),
        warp_ops(),
        // clang-format on
    };
    for (const Family family : families) {
      for (const Op& op : family) add(op);
    }
  }

  std::mutex mutex_;
  std::unordered_map<std::string_view, Op> ops_;
};

Role role_named(std::string_view name, const Op& op) {
  if (name == "tensor") return Role::tensor;
  if (name == "constant") return Role::constant;
  if (name == "either") return Role::either;
  if (name == "resource") return Role::resource;
  fail<InputError>("the op {} declares the role \"{}\", not one of tensor, constant, either, resource",
                   op.name, name);
}

}  // namespace

std::vector<Parameter> parameters(const Op& op) {
  std::vector<Parameter> declared;
  for (const std::string_view entry : split(op.operands, ", ")) {
    const std::size_t colon = entry.find(':');
    const std::vector<std::string_view> names = split(entry.substr(0, colon), "*.");
    if (names.size() != 1)
      fail<InputError>("the op {} declares the malformed operand \"{}\"", op.name, entry);
    declared.push_back(
        {.name = names.front(),
         .role = colon == std::string_view::npos ? Role::tensor : role_named(entry.substr(colon + 1), op),
         .repeated = entry.substr(0, colon).ends_with("..."),
         .typed = entry.starts_with('*')});
  }
  if (!declared.empty() && std::ranges::none_of(declared, &Parameter::typed)) declared.front().typed = true;
  return declared;
}

const Op* find_op(std::string_view name) { return Table::instance().find(name); }
std::vector<const Op*> all_ops() { return Table::instance().all(); }
void register_op(const Op& op) { Table::instance().add(op); }

std::vector<DType> DTypes::members() const {
  std::vector<DType> found;
  for (unsigned number = 0; (bits_ >> number) != 0; ++number) {
    if (contains(static_cast<DType>(number))) found.push_back(static_cast<DType>(number));
  }
  return found;
}

}  // namespace tfkiln::lower
