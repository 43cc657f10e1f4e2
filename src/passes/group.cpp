#include "passes/group.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "ir/evaluate.h"
#include "ir/text.h"

namespace tfkiln::passes {
namespace {

/// Nothing for the identity; else "[extent:stride,...]+offset".
std::string view_text(const View& view) {
  if (view.is_identity()) return "";
  std::vector<std::string> axes;
  for (std::size_t axis = 0; axis < view.extents.size(); ++axis) {
    axes.push_back(text("{}:{}", view.extents[axis], view.strides[axis]));
  }
  return text("[{}]{}", join(axes, ","), view.offset == 0 ? "" : text("+{}", view.offset));
}

std::string instruction_text(const Instruction& instruction, const std::vector<std::string>& names) {
  std::vector<std::string> arguments;
  for (const int argument : instruction.arguments) arguments.push_back(names[argument]);
  switch (instruction.kind) {
    case Instruction::Kind::load:
      return text("%{}{}", instruction.buffer, view_text(instruction.view));
    case Instruction::Kind::gather:
      return text("gather(%{}{}, {})", instruction.buffer, view_text(instruction.view), join(arguments));
    case Instruction::Kind::constant:
      return text("{:g}", ir::cast(instruction.value, DType::float64).values<double>()[0]);
    case Instruction::Kind::index:
      return "index" + view_text(instruction.view);
    case Instruction::Kind::anchor:
      return "anchor";
    case Instruction::Kind::reduce:
      return text("reduce_{}({})", to_string(instruction.op), join(arguments));
    default:
      return text("{}({})", to_string(instruction.op), join(arguments));
  }
}

/// One nested expression, after a definition of each operation that is read more than once.
std::string program_text(const Program& program) {
  std::vector<int> readers(program.size());
  for (const Instruction& instruction : program) {
    for (const int argument : instruction.arguments) ++readers[argument];
  }
  std::vector<std::string> names;
  std::vector<std::string> statements;
  for (const Instruction& instruction : program) {
    std::string name = instruction_text(instruction, names);
    if (readers[names.size()] > 1 && !instruction.arguments.empty()) {
      statements.push_back(text("t{} = {}", statements.size(), name));
      name = text("t{}", statements.size() - 1);
    }
    names.push_back(std::move(name));
  }
  statements.push_back(names.back());
  return join(statements, "; ");
}

std::string group_text(const ir::Graph& graph, const Group& group) {
  std::vector<std::string> operands;
  for (const Operand& operand : group.operands) {
    operands.push_back(text("%{}{}", operand.buffer, view_text(operand.view)));
  }
  for (const Program& source : group.sources) operands.push_back(program_text(source));
  std::string head = group.kind == Group::Kind::loop ? "loop" : text("rows {}x{}", group.rows, group.columns);
  if (group.anchor >= 0) head = text("{}({})", ir::kind_name(graph[group.anchor].operation), join(operands));
  const ir::Type& type = graph[group.output].type;
  return text("%{} {}{} = {}{}\n", group.output, type.dtype, to_string(type.shape), head,
              group.program.empty() ? "" : ": " + program_text(group.program));
}

template <class Visit>
void for_each_read(const Group& group, const Visit& visit) {
  const auto scan = [&](const auto& readers) {
    for (const auto& reader : readers) {
      if (reader.buffer >= 0) visit(reader.buffer, reader.view);
    }
  };
  scan(group.operands);
  for (const Program& source : group.sources) scan(source);
  scan(group.program);
}

}  // namespace

std::vector<ir::NodeId> Group::reads() const {
  std::vector<ir::NodeId> buffers;
  for_each_read(*this, [&](ir::NodeId buffer, const View& /*view*/) {
    if (std::ranges::count(buffers, buffer) == 0) buffers.push_back(buffer);
  });
  return buffers;
}

double Group::flops(const ir::Graph& graph) const {
  if (kind != Kind::compute) return 0;
  const ir::Node& node = graph[anchor];
  const auto results = static_cast<double>(node.type.size());
  const auto shape = [&](int operand) -> const Shape& { return operands[operand].view.extents; };
  if (node.is<ir::Dot>()) return 2 * results * shape(0).back();
  if (node.is<ir::Conv>()) return 2 * results * element_count(shape(1)) / shape(1).back();
  if (node.is<ir::Attention>()) return 2 * (results + element_count(shape(0))) * shape(1)[1];
  return results * element_count(node.as<ir::Pool>()->window.size);
}

std::map<ir::NodeId, std::int64_t> Group::elements_moved(const ir::Graph& graph) const {
  std::map<ir::NodeId, std::int64_t> elements{{output, graph[output].type.size()}};
  for_each_read(*this, [&](ir::NodeId buffer, const View& view) {
    elements[buffer] = std::min(elements[buffer] + view.size(), graph[buffer].type.size());
  });
  return elements;
}

double Group::bytes(const ir::Graph& graph) const {
  double total = 0;
  for (const auto& [buffer, count] : elements_moved(graph))
    total += static_cast<double>(count * size_of(graph[buffer].type.dtype));
  return total;
}

std::string to_text(const FusedGraph& fused) {
  std::string lines;
  for (const Group& group : fused.groups) lines += group_text(fused.graph, group);
  return lines;
}

}  // namespace tfkiln::passes
