#include "cuda/codegen/functor.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <limits>
#include <utility>

#include "base/dtype.h"
#include "cuda/codegen/addressing.h"
#include "ir/eight_bit.h"
#include "ir/evaluate.h"

namespace tfkiln::cuda {
namespace {

using ir::ScalarOp;
using passes::Instruction;
using Kind = Instruction::Kind;

/// In the type that it is computed in.
std::uint64_t bits_of(const Tensor& value) {
  const Tensor wide = ir::cast(value, widened(value.dtype()));
  std::uint64_t bits = 0;
  std::memcpy(&bits, wide.data(), size_of(wide.dtype()));
  return bits;
}

std::string from_bits(DType wide, std::string_view bits) {
  return text("{}({})",
              wide == DType::float32   ? "__uint_as_float"
              : wide == DType::float64 ? "__longlong_as_double"
                                       : cuda_type(wide),
              bits);
}

std::string print_literal(const Tensor& value) {
  return from_bits(widened(value.dtype()), text("{:#x}ULL", bits_of(value)));
}

/// Instruction i is the local `t<i>`, a vector of the functor's width or, if it is the same for all, of one
/// element. What load() reads is kept, as stored, in the member `m<i>`.
class FunctorPrinter {
 public:
  FunctorPrinter(KernelWriter& kernel, const passes::Program& program, const Access& access)
      : kernel_(kernel), program_(program), access_(access) {
    for (const Instruction& step : program) {
      widths_.push_back(width_of(step));
      const bool computed_late =
          step.kind == Kind::anchor || step.kind == Kind::reduce ||
          std::ranges::any_of(step.arguments, [&](int argument) { return late_[argument]; });
      late_.push_back(computed_late);
      const int position = static_cast<int>(late_.size()) - 1;
      if (step.kind == Kind::reduce) reductions_.push_back(position);
      if (access.staged_columns > 0 && reads_column_vector(step, kernel.layout().graph(), access.columns))
        staged_.push_back(position);
    }
  }

  std::string print(std::string_view name) {
    std::string members = print_staging(), reads;
    std::vector<bool> ready(program_.size());
    for (int i = 0; i < std::ssize(program_); ++i) {
      if (!is_preloaded(i)) continue;
      members += text("    {} m{};\n", stored_type(i), i);
      for (const int argument : program_[i].arguments) reads += compute(argument, ready);
      reads += read(i);
    }
    return text(
        "  struct {} {{\n    static constexpr int width = {};\n    using Result = {};\n    Index row, "
        "column;\n{}"
        "    INLINE void load(const Params& p, Index at_row, Index at_column) {{\n"
        "      row = at_row, column = at_column;\n{}    }}\n{}"
        "    INLINE Vec<Result, width> operator()(const Params& p{}) const {{\n{}    }}\n  }};\n",
        name, access_.width, cuda_type(access_.result), members, reads, print_reductions(), extra_parameter(),
        print_result());
  }

 private:
  int width_of(const Instruction& step) const {
    if (step.kind == Kind::anchor) return access_.width;
    if (step.kind == Kind::constant || step.kind == Kind::reduce) return 1;
    int width =
        step.kind == Kind::map || run_of(step.view, access_.width) == Run::one_element ? 1 : access_.width;
    for (const int argument : step.arguments) width = std::max(width, widths_[argument]);
    return width;
  }

  std::optional<std::ptrdiff_t> supplied_position(const Instruction& step) const {
    const auto found = std::ranges::find(access_.supplied, step.buffer);
    return found == access_.supplied.end() ? std::nullopt : std::optional(found - access_.supplied.begin());
  }

  bool is_preloaded(int i) const {
    const Instruction& step = program_[i];
    if (step.kind == Kind::gather) return !late_[i];
    if (supplied_position(step)) return false;
    return step.kind == Kind::load && (access_.preloads_constants || !kernel_.is_constant(step.buffer));
  }

  std::string stored_type(int i) const {
    return text("Vec<{}, {}>", cuda_type(kernel_.storage(program_[i].buffer)), widths_[i]);
  }

  std::string element(int i) const { return text("t{}[{}]", i, widths_[i] == 1 ? "0" : "j"); }

  /// Statements that fill m<i>.
  std::string read(int i) {
    if (const auto found = std::ranges::find(staged_, i); found != staged_.end()) {
      return text("      m{} = ::load<float, width>(staged, {});\n", i,
                  (found - staged_.begin()) * access_.staged_columns);
    }
    const Instruction& step = program_[i];
    const bool whole =
        widths_[i] == 1 ||
        (run_of(step.view, access_.width) == Run::aligned_vector &&
         (step.kind == Kind::load || (widths_[step.arguments[0]] == 1 && step.stride % access_.width == 0)));
    // With the offset in the pointer, the steps of an unrolled loop share their kernels.
    passes::View view = step.view;
    const std::int64_t lowest =
        std::ranges::any_of(view.strides, [](std::int64_t stride) { return stride < 0; })
            ? 0
            : std::exchange(view.offset, 0);
    const std::string_view stored = cuda_type(kernel_.storage(step.buffer));
    std::string address =
        text("static_cast<const {}*>(p.pointers[{}]){}", stored, kernel_.slot(step.buffer, lowest),
             print_address(kernel_, view, access_.columns, whole ? "column" : "column + j"));
    if (step.kind == Kind::gather)
      address += text(" + Index({}) * {}", element(step.arguments[0]), kernel_.size(step.stride));
    const std::string type = text("{}, {}", stored, whole ? widths_[i] : 1);
    std::string value = text("::load<{}, {}>({}, 0)", type, kernel_.is_constant(step.buffer), address);
    if (step.kind == Kind::gather) value = text("({} ? {} : Vec<{}>{{}})", range_check(step), value, type);
    return whole ? text("      m{} = {};\n", i, value)
                 : text("      UNROLL for (int j = 0; j < width; ++j) m{}[j] = {}[0];\n", i, value);
  }

  std::string range_check(const Instruction& gather) {
    const ir::Node& node = kernel_.layout().node(gather.node);
    const std::string extent = kernel_.size(kernel_.layout().node(node.operands[0]).type.shape[1]);
    const std::string index = element(gather.arguments[0]);
    if (node.as<ir::Gather>()->range_error.empty())
      return text("check_index({}, {}, nullptr)", index, extent);
    const int fault = kernel_.slot(Pointer{.kind = Pointer::Kind::fault, .node = gather.node});
    return text("check_index({}, {}, p.pointers[{}])", index, extent, fault);
  }

  bool is_loaded_bytes(int i) const {
    const Instruction& step = program_[i];
    return step.kind == Kind::load && widths_[i] >= 4 &&
           (step.dtype == DType::int8 || step.dtype == DType::uint8);
  }

  std::string print_map(const Instruction& step) const {
    std::vector<std::string> arguments;
    for (const int argument : step.arguments) arguments.push_back(element(argument));
    const DType from = program_[step.arguments[0]].dtype;
    switch (step.op) {
      case ScalarOp::select:
        return text("{} ? {} : {}", arguments[0], arguments[1], arguments[2]);
      case ScalarOp::quantize:
        return text("widen(quantize<{}>({}))", cuda_type(step.dtype), arguments[0]);
      case ScalarOp::cast:
        if (step.dtype == DType::float32 && is_loaded_bytes(step.arguments[0]))
          return text("byte_as_float(m{}, j)", step.arguments[0]);
        return text("convert<{}>({})", cuda_type(widened(step.dtype)), arguments[0]);
      case ScalarOp::bitcast:
        return text("widen(bit_cast<{}>(narrow<{}>({})))", cuda_type(step.dtype), cuda_type(from),
                    arguments[0]);
      default:
        return text("op_{}<{}>({})", ir::to_string(step.op), cuda_type(widened(from)), join(arguments));
    }
  }

  /// A constant may come from a size, as a mean's divisor does, or be a scale of one 8-bit layer among many
  /// alike. Zeros and exponents are worth compiling in.
  std::string print_constant(int i) {
    const Tensor& value = program_[i].value;
    const auto is_its_power = [&](const Instruction& step) {
      return step.kind == Kind::map && step.op == ScalarOp::pow && step.arguments[1] == i;
    };
    const std::uint64_t bits = bits_of(value);
    const auto is_byte = [](const Instruction& step) { return ir::is_eight_bit(step.dtype); };
    const bool may_vary =
        kernel_.layout().is_ranged() ||
        (is_eight_bit(kernel_.layout().target().precision) && std::ranges::any_of(program_, is_byte));
    if (!may_vary || bits == 0 || bits == std::bit_cast<std::uint32_t>(-0.0F) ||
        std::ranges::any_of(program_, is_its_power))
      return print_literal(value);
    const DType wide = widened(value.dtype());
    std::string given = text("u32({})", kernel_.argument(static_cast<std::uint32_t>(bits)));
    if (size_of(wide) == 8) given += text(" | u64(u32({})) << 32", kernel_.argument(bits >> 32));
    return from_bits(wide, given);
  }

  std::string print_value(int i) {
    const Instruction& step = program_[i];
    if (const auto position = supplied_position(step)) return text("supplied[{}]", *position);
    switch (step.kind) {
      case Kind::load:
      case Kind::gather:
        return text("widen(m{}[j])", i);
      case Kind::constant:
        return print_constant(i);
      case Kind::index:
        return print_offset(kernel_, step.view, access_.columns, "column + j");
      case Kind::anchor:
        return "anchor[j]";
      case Kind::reduce:
        return text("totals.r{}", i);
      case Kind::map:
        break;
    }
    return print_map(step);
  }

  /// Statements that define t<i>, and what it needs, unless they are `ready`.
  std::string compute(int i, std::vector<bool>& ready) {
    if (ready[i]) return "";
    ready[i] = true;
    const Instruction& step = program_[i];
    std::string code;
    if (step.kind != Kind::reduce && !is_preloaded(i)) {
      for (const int argument : step.arguments) code += compute(argument, ready);
      if (step.buffer >= 0 && !supplied_position(step))
        code += text("      {} m{};\n{}", stored_type(i), i, read(i));
    }
    std::string value = print_value(i);
    // A model that computes in halves rounds after every step.
    if (is_half(step.dtype) && step.buffer < 0)
      value = text("widen(narrow<{}>({}))", cuda_type(step.dtype), value);
    return code +
           text("      Vec<{0}, {1}> t{2};\n      UNROLL for (int j = 0; j < {1}; ++j) t{2}[j] = {3};\n",
                cuda_type(widened(step.dtype)), widths_[i], i, value);
  }

  /// Statements that define `result`: instruction i at the full width, in the type that it is computed in.
  std::string compute_result(int i) {
    std::vector<bool> ready(program_.size());
    return compute(i, ready) +
           text(
               "      Vec<{}, width> result;\n      UNROLL for (int j = 0; j < width; ++j) result[j] = {};\n",
               cuda_type(widened(program_[i].dtype)), element(i));
  }

  std::string print_result() {
    int last = static_cast<int>(program_.size()) - 1;
    if (is_preloaded(last) && widths_[last] == access_.width &&
        kernel_.storage(program_[last].buffer) == access_.result) {
      return text("      return m{};\n", last);
    }
    if (program_[last].kind == Kind::map && program_[last].op == ScalarOp::quantize &&
        program_[last].dtype == access_.result)
      return compute_result(program_[last].arguments[0]) + "      return quantize<Result>(result);\n";
    // Clamping commutes with rounding, so a closing ReLU can take two halves at a time.
    std::string before, after;
    const bool pairs =
        is_half(access_.result) && access_.width > 1 && kernel_.layout().target().capability >= 80;
    while (pairs && program_[last].kind == Kind::map &&
           (program_[last].op == ScalarOp::max || program_[last].op == ScalarOp::min)) {
      const std::vector<int>& arguments = program_[last].arguments;
      const std::size_t bound = program_[arguments[0]].kind == Kind::constant ? 0 : 1;
      if (program_[arguments[bound]].kind != Kind::constant) break;
      before += text("extreme<{}>(", program_[last].op == ScalarOp::max);
      after.insert(0, text(", narrow<Result>(splat<width>({})))", print_constant(arguments[bound])));
      last = arguments[1 - bound];
    }
    return compute_result(last) + text("      return {}narrow<Result>(result){};\n", before, after);
  }

  std::string print_staging() {
    if (access_.staged_columns == 0) return "";
    std::string choice;
    for (std::size_t i = 0; i < staged_.size(); ++i) {
      const Instruction& step = program_[staged_[i]];
      choice += text("i == {} ? static_cast<const float*>(p.pointers[{}]) : ", i,
                     kernel_.slot(step.buffer, step.view.offset));
    }
    return text(
        "    const float* staged;\n    INLINE static const float* vector(const Params& p, int i) {{ return "
        "{}nullptr; }}\n",
        choice);
  }

  std::string print_reductions() {
    if (reductions_.empty()) return "";
    std::string totals, functions;
    for (std::size_t pass = 0; pass < reductions_.size(); ++pass) {
      const Instruction& step = program_[reductions_[pass]];
      const std::string tag = text("Tag<{}>", pass);
      totals += text(" {} r{};", cuda_type(widened(step.dtype)), reductions_[pass]);
      functions += text(
          "    {1}\n    INLINE static auto& total({0}, Totals& totals) {{ return totals.r{2}; }}\n"
          "    INLINE auto terms({0}, const Params& p, const Totals& totals) const {{\n{3}      return "
          "result;\n    }}\n",
          tag, print_monoid(step.op, step.dtype, tag), reductions_[pass], compute_result(step.arguments[0]));
    }
    return text("    static constexpr int reductions = {};\n    struct Totals {{{} }};\n{}",
                reductions_.size(), totals, functions);
  }

  std::string extra_parameter() const {
    if (!reductions_.empty()) return ", const Totals& totals";
    const auto anchor = std::ranges::find(program_, Kind::anchor, &Instruction::kind);
    if (anchor == program_.end()) return "";
    return text(
        ", const Vec<{}, width>& anchor{}", cuda_type(widened(anchor->dtype)),
        access_.supplied.empty() ? "" : text(", const Vec<float, {}>& supplied", access_.supplied.size()));
  }

  KernelWriter& kernel_;
  const passes::Program& program_;
  const Access& access_;
  std::vector<int> widths_, reductions_, staged_;
  /// Whether an instruction needs the anchor or a reduction.
  std::vector<bool> late_;
};

}  // namespace

std::string print_functor(KernelWriter& kernel, std::string_view name, const passes::Program& program,
                          const Access& access) {
  return FunctorPrinter(kernel, program, access).print(name);
}

std::string print_monoid(ScalarOp op, DType dtype, std::string_view tag) {
  // Casts saturate, so the infinities become an integer type's limits.
  constexpr double infinity = std::numeric_limits<double>::infinity();
  const double neutral = op == ScalarOp::min   ? infinity
                         : op == ScalarOp::max ? (dtype == DType::boolean ? 0 : -infinity)
                                               : static_cast<double>(op == ScalarOp::mul);
  const std::string_view type = cuda_type(widened(dtype));
  return text(
      "INLINE static {0} identity({1}) {{ return {2}; }} "
      "INLINE static {0} combine({1}{3}{0} a, {0} b) {{ return {4}; }}",
      type, tag, print_literal(ir::cast(Tensor::copy_of(DType::float64, {}, &neutral), dtype)),
      tag.empty() ? "" : ", ",
      op == ScalarOp::select ? "b" : text("op_{}<{}>(a, b)", ir::to_string(op), type));
}

}  // namespace tfkiln::cuda
