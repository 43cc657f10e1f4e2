#include "lower/op.h"

#include <algorithm>
#include <unordered_map>

#include "base/dtype.h"
#include "ir/evaluate.h"
#include "lower/new_strings.h"
#include "lower/ops/complex.h"
#include "tf/graph.h"

namespace tfkiln::lower {
namespace {

/// parameters(), parsed once on each thread.
const std::vector<Parameter>& parameters_of(const Op& op) {
  thread_local std::unordered_map<std::string_view, std::vector<Parameter>> parsed;
  const auto found = parsed.find(op.operands);
  return (found != parsed.end() ? found : parsed.emplace(op.operands, parameters(op)).first)->second;
}

/// The declaration of the operand at `position`. Several repeated parameters share the operands equally.
Parameter parameter_at(const std::vector<Parameter>& declared, int count, int position) {
  const auto lists = std::ranges::count_if(declared, &Parameter::repeated);
  const auto length = lists == 0 ? 0 : (count - (std::ssize(declared) - lists)) / lists;
  std::int64_t end = 0;
  for (const Parameter& parameter : declared) {
    end += parameter.repeated ? length : 1;
    if (position < end) return parameter;
  }
  return {.name = "..."};
}

std::string_view operand_name(const Context& context, int position) {
  return parameter_at(parameters_of(context.op()), context.count(), position).name;
}

void check_operands(const Op& op, const std::vector<Term>& operands) {
  const std::vector<Parameter>& declared = parameters_of(op);
  const auto count = static_cast<int>(operands.size());
  const auto lists = std::ranges::count_if(declared, &Parameter::repeated);
  if (lists == 0 ? count != std::ssize(declared) : count < std::ssize(declared) - lists) {
    fail<ModelError>("it has {} operands, but {} takes ({})", count, op.name, op.operands);
  }
  for (int position = 0; position < count; ++position) {
    const Parameter parameter = parameter_at(declared, count, position);
    const Term& operand = operands[position];
    if (parameter.typed && !operand.is_opaque() && !op.dtypes.contains(operand.dtype)) {
      fail<UnsupportedError>("the operand \"{}\" of {} is {}, not one of {}", parameter.name, op.name,
                             operand.dtype, join(op.dtypes.members()));
    }
  }
}

std::vector<Term> run(const Context& like, std::vector<Term> operands) {
  Context context(like.op(), like.node(), std::move(operands), like.stage());
  like.op().lower(context);
  return context.outputs();
}

std::vector<Term> run_on_complex_parts(const Context& context) {
  const auto run_on = [&](ir::Value Complex::* part) {
    std::vector<Term> operands = context.terms();
    for (Term& operand : operands) {
      if (is_complex(operand.dtype)) operand = parts_of(operand).*part;
    }
    return run(context, std::move(operands));
  };
  std::vector<Term> outputs = run_on(&Complex::real);
  const std::vector<Term> imaginary = run_on(&Complex::imag);
  for (std::size_t i = 0; i < outputs.size(); ++i) outputs[i] = Complex{outputs[i].value, imaginary[i].value};
  return outputs;
}

/// Position 0 stands for the empty string, so that what fills with zeros fills with those. The tables follow.
Tensor strings_at(std::span<const Tensor> tables, const Tensor& chosen) {
  const std::span<const std::int64_t> positions = chosen.values<std::int64_t>();
  std::vector<std::int64_t> starts{1};
  for (const Tensor& table : tables) starts.push_back(starts.back() + table.size());
  Tensor result;
  for (std::size_t done = 0, count = 0; done < positions.size(); done += count) {
    const std::int64_t first = positions[done];
    const auto table = std::ranges::upper_bound(starts, first) - starts.begin() - 1;
    count = 1;
    if (table < 0) continue;
    const auto most = std::min<std::size_t>(positions.size() - done, starts.at(table + 1) - first);
    while (count < most && positions[done + count] == positions[done + count - 1] + 1) ++count;
    std::string* run = &tables[table].values<std::string>()[first - starts[table]];
    if (count == positions.size()) return {DType::string, chosen.shape(), {tables[table].storage(), run}};
    if (result.size() == 0) result = Tensor(DType::string, chosen.shape());
    copy_to_new_strings({run, count}, &result.values<std::string>()[done]);
  }
  return result.size() > 0 ? result : Tensor(DType::string, chosen.shape());
}

std::vector<Tensor> look_up_strings(std::span<const Tensor> tables, std::span<const Tensor> positions) {
  std::vector<Tensor> results;
  for (const Tensor& chosen : positions) results.push_back(strings_at(tables, chosen));
  return results;
}

std::vector<Term> run_on_string_positions(const Context& context) {
  std::vector<Term> operands = context.terms();
  std::vector<Term> arguments;
  std::int64_t first = 1;
  for (Term& operand : operands) {
    if (operand.dtype != DType::string) continue;
    const std::int64_t size = element_count(operand.shape);
    arguments.push_back(operand);
    operand = reshape(context.builder().iota(DType::int64, size) + first, operand.shape);
    first += size;
  }
  const std::size_t tables = arguments.size();
  for (const Term& positions : run(context, std::move(operands))) arguments.push_back(positions);
  const auto look_up = [tables](std::span<const Tensor> all) {
    return look_up_strings(all.first(tables), all.subspan(tables));
  };
  return context.stage().host(look_up, std::move(arguments), Effect::pure);
}

void require_one_element(const Context& context, int position) {
  const Shape& shape = context.term(position).shape;
  if (element_count(shape) != 1)
    context.reject(position, "must be a scalar, but has the shape " + to_string(shape));
}

}  // namespace

Term Term::complex(ir::Value pairs) {
  if ((pairs.dtype() != DType::float32 && pairs.dtype() != DType::float64) || pairs.extent(-1) != 2) {
    fail<InputError>("complex numbers are pairs of float32 or float64");
  }
  Term term(pairs);
  term.dtype = pairs.dtype() == DType::float32 ? DType::complex64 : DType::complex128;
  term.shape.pop_back();
  return term;
}

Term Term::strings(Shape shape, std::shared_ptr<Object> record) {
  Term term = opaque(std::move(record));
  term.dtype = DType::string;
  term.shape = std::move(shape);
  return term;
}

Term Term::opaque(std::shared_ptr<Object> object) {
  Term term;
  term.object = std::move(object);
  return term;
}

std::vector<Term> lower_node(const Op& op, const tf::Node& node, std::vector<Term> operands, Stage& stage) {
  check_operands(op, operands);
  Context context(op, node, std::move(operands), stage);
  if (op.mode == Mode::by_parts) {
    for (int position = 0; position < context.count(); ++position) {
      const DType dtype = context.term(position).dtype;
      const bool is_data = parameter_at(parameters_of(op), context.count(), position).typed;
      if (is_data && dtype == DType::string) return run_on_string_positions(context);
      if (is_data && is_complex(dtype)) return run_on_complex_parts(context);
    }
  }
  op.lower(context);
  return context.outputs();
}

const std::string& Context::name() const { return node_->name; }

const Term& Context::term(int position) const {
  if (position < 0 || position >= count())
    fail<ModelError>("it has too few operands for {}({})", op_->name, op_->operands);
  return operands_[position];
}

ir::Value Context::operator[](int position) const {
  const Term& operand = term(position);
  if (!operand.value || is_complex(operand.dtype)) {
    fail<UnsupportedError>("the operand \"{}\" of {} must be a real tensor, not {}",
                           operand_name(*this, position), op_->name,
                           operand.is_opaque() ? "a resource or variant" : to_string(operand.dtype));
  }
  return operand.value;
}

ir::Value Context::ranked(int position, int rank) const {
  const ir::Value value = (*this)[position];
  if (value.rank() != rank)
    reject(position, text("must have rank {}, but has the shape {}", rank, to_string(value.shape())));
  return value;
}

std::vector<ir::Value> Context::values(int first, int count) const {
  std::vector<ir::Value> found;
  found.reserve(operands_.size());
  for (int i = 0; i < count; ++i) found.push_back((*this)[first + i]);
  return found;
}

void Context::reject(int position, std::string_view complaint) const {
  fail<InputError>("the operand \"{}\" {}", operand_name(*this, position), complaint);
}

Tensor Context::known(int position) const {
  if (term(position).is_opaque()) reject(position, "must be a tensor, not a resource or variant");
  return stage_->known(term(position));
}

std::vector<std::int64_t> Context::known_integers(int position) const {
  if (!is_integer(term(position).dtype))
    reject(position, text("must hold integers, not {}", term(position).dtype));
  const Tensor wide = ir::cast(known(position), DType::int64);
  return {wide.values<std::int64_t>().begin(), wide.values<std::int64_t>().end()};
}

std::int64_t Context::known_integer(int position) const {
  require_one_element(*this, position);
  return known_integers(position).front();
}

double Context::known_number(int position) const {
  require_one_element(*this, position);
  return ir::cast(known(position), DType::float64).values<double>().front();
}

std::string Context::message(std::string_view complaint) const {
  return text("node \"{}\" ({}): {}", name(), op_->name, complaint);
}

void Context::check(ir::Value condition, std::string_view complaint) const {
  const ir::Value holds = reduce(reshape(condition, {condition.size()}), ir::ScalarOp::min, {0});
  if (!holds.is_known()) {
    // Only index 0 is in range.
    stage_->keep(
        gather(builder().full(DType::int32, {1}, 0), 0, cast(~holds, DType::int32), message(complaint)));
  } else if (holds.splat() == 0) {
    throw InputError(std::string(complaint));
  }
}

void Context::give_host(HostFunction function, Effect effect) {
  for (Term& result : stage_->host(std::move(function), operands_, effect)) give(std::move(result));
}

}  // namespace tfkiln::lower
