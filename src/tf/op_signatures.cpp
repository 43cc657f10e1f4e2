#include "tf/op_signatures.h"

#include <algorithm>
#include <cctype>
#include <memory>
#include <mutex>
#include <string>
#include <unordered_map>

namespace tfkiln::tf {
namespace {

/// op_signatures.txt, whose first lines give the syntax.
constexpr std::string_view listing =
#include "op_signatures.inc"
    ;

/// Removes the text up to the first separator, and gives it.
std::string_view take(std::string_view& rest, char separator) {
  const std::string_view first = rest.substr(0, rest.find(separator));
  rest.remove_prefix(std::min(first.size() + 1, rest.size()));
  return first;
}

int to_number(std::string_view digits) { return std::stoi(std::string(digits)); }

void read_type(std::string_view word, proto::Op::Argument& argument) {
  argument.set_is_ref(word.starts_with('&'));
  word.remove_prefix(argument.is_ref() ? 1 : 0);
  const std::string_view type = take(word, '*');
  argument.set_number_attr(word);
  if (type.starts_with('[')) {
    argument.set_type_list_attr(type.substr(1, type.size() - 2));
  } else if (std::isdigit(type[0]) != 0) {
    argument.set_type(static_cast<proto::DataType>(to_number(type)));
  } else {
    argument.set_type_attr(type);
  }
}

void read_default(std::string_view word, proto::Op::Parameter& parameter) {
  const bool is_type = word.find('=') != std::string_view::npos;
  parameter.set_name(take(word, is_type ? '=' : '*'));
  if (is_type) {
    parameter.mutable_default_value()->set_type(static_cast<proto::DataType>(to_number(word)));
  } else {
    parameter.mutable_default_value()->set_i(to_number(word));
  }
}

std::unique_ptr<proto::Op> read_signature(std::string_view row) {
  auto op = std::make_unique<proto::Op>();
  const std::string_view flags = take(row, '|');
  op->set_is_stateful(flags.starts_with("stateful"));
  if (flags.ends_with("deprecated")) op->mutable_deprecation();
  for (std::string_view inputs = take(row, '|'); !inputs.empty();) {
    read_type(take(inputs, ' '), *op->add_input_arg());
  }
  for (std::string_view outputs = take(row, '|'); !outputs.empty();) {
    proto::Op::Argument& output = *op->add_output_arg();
    output.set_name(take(outputs, ':'));
    read_type(take(outputs, ' '), output);
  }
  while (!row.empty()) read_default(take(row, ' '), *op->add_attr());
  return op;
}

/// A model uses few ops, so each is read when it is first asked for.
class Table {
 public:
  Table() {
    for (std::string_view rest = listing; !rest.empty();) {
      std::string_view row = take(rest, '\n');
      if (row.starts_with('#')) continue;
      for (std::string_view ops = take(row, '|'); !ops.empty();) entries_[take(ops, ' ')].row = row;
    }
  }

  const proto::Op* find(std::string_view op) {
    const auto found = entries_.find(op);
    if (found == entries_.end()) return nullptr;
    Entry& entry = found->second;
    std::call_once(entry.is_read, [&] { entry.signature = read_signature(entry.row); });
    return entry.signature.get();
  }

 private:
  struct Entry {
    std::string_view row;
    std::once_flag is_read;
    std::unique_ptr<proto::Op> signature;
  };

  std::unordered_map<std::string_view, Entry> entries_;
};

}  // namespace

const proto::Op* builtin_signature(std::string_view op) {
  static Table table;
  return table.find(op);
}

}  // namespace tfkiln::tf
