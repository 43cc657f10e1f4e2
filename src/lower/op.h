#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ir/builder.h"

// The op table, and what a lowering sees. A lowering throws InputError where TensorFlow would reject its
// arguments, and UnsupportedError for what tfkiln lacks; the walker puts the node's name before the message.

namespace tfkiln::tf {
struct Node;
}

#pragma GCC visibility push(default)
namespace tfkiln::lower {

/// Base of whatever flows along an edge but is no IR value: a variable, a table, a tensor list, and the
/// walker's record of a string tensor.
struct Object {
  virtual ~Object() = default;
};

/// One TensorFlow tensor while it is lowered.
struct Term {
  Term() = default;
  /// A real tensor.
  Term(ir::Value real)  // NOLINT(google-explicit-constructor)
      : dtype(real.dtype()), shape(real.shape()), value(real) {}
  /// A complex tensor, from a float tensor whose last axis holds the real and imaginary parts.
  static Term complex(ir::Value pairs);
  static Term strings(Shape shape, std::shared_ptr<Object> record);
  /// A resource or variant.
  static Term opaque(std::shared_ptr<Object> object);

  bool is_opaque() const { return object && dtype != DType::string; }

  /// As TensorFlow sees them. Meaningless if is_opaque().
  DType dtype = DType::float32;
  Shape shape;
  /// For a real or complex tensor.
  ir::Value value;
  std::shared_ptr<Object> object;
};

/// Host code. It outlives the lowering, so it captures by value; any number of threads may call it at once.
/// Complex and string tensors come and go in their own dtypes, and the results may have any shapes.
using HostFunction = std::function<std::vector<Tensor>(std::span<const Tensor> arguments)>;

enum class Effect : std::uint8_t {
  /// The results depend on the arguments alone, so a call with constant arguments is folded.
  pure,
  /// It reads or writes state, or is random: called on every run, in the order lowered.
  stateful,
  /// The same, and it gets one more argument, a bool that is true if the run only serves to plan or to time.
  /// Such a run must leave the state as it was.
  advancing,
};

/// The plan that is being built; the walker implements it. `known` and `host` first run, as a stage, the IR
/// that their arguments need. Every value stays valid. A lowering must be deterministic.
class Stage {
 public:
  virtual ~Stage() = default;

  virtual ir::Builder& builder() = 0;
  /// A constant of any dtype.
  virtual Term constant(Tensor value) = 0;
  /// The elements of a tensor. If they depend on data, later stages are cached by them.
  virtual Tensor known(const Term& term) = 0;
  /// Calls host code. Later stages are cached by the dtypes and shapes of the results.
  virtual std::vector<Term> host(HostFunction function, std::vector<Term> arguments, Effect effect) = 0;
  /// Has `value` computed on every run, though nothing reads it, for the error that it may raise.
  virtual void keep(ir::Value value) = 0;
  /// The engine's object of this name, made on first use. It lasts across runs and plans.
  virtual std::shared_ptr<Object> shared(const std::string& name,
                                         const std::function<std::shared_ptr<Object>()>& make) = 0;
  /// The contents of the model's asset that a filename operand names. Throws UnsupportedError for any other
  /// file. The bytes last as long as the engine.
  virtual std::string_view asset(std::string_view filename) = 0;
};

class DTypes {
 public:
  constexpr DTypes(std::initializer_list<DType> members) {
    for (const DType dtype : members) bits_ |= 1U << static_cast<unsigned>(dtype);
  }
  constexpr bool contains(DType dtype) const { return ((bits_ >> static_cast<unsigned>(dtype)) & 1U) != 0; }
  constexpr DTypes operator|(DTypes other) const {
    other.bits_ |= bits_;
    return other;
  }
  constexpr bool operator==(const DTypes&) const = default;
  std::vector<DType> members() const;

 private:
  std::uint32_t bits_ = 0;
};

namespace dtypes {
inline constexpr DTypes booleans{DType::boolean};
inline constexpr DTypes strings{DType::string};
inline constexpr DTypes indices{DType::int32, DType::int64};
inline constexpr DTypes integers =
    indices | DTypes{DType::int8, DType::int16, DType::uint8, DType::uint16, DType::uint32, DType::uint64};
inline constexpr DTypes floats{DType::float16, DType::bfloat16, DType::float32, DType::float64};
inline constexpr DTypes complexes{DType::complex64, DType::complex128};
inline constexpr DTypes reals = integers | floats;
inline constexpr DTypes numbers = reals | complexes;
inline constexpr DTypes all = numbers | booleans | strings;
}  // namespace dtypes

class Context;

/// Where an op's work is done.
enum class Mode : std::uint8_t {
  device,
  /// On the device, and the lowering only moves or adds elements, so it is written for real tensors alone. It
  /// is run on each part of complex operands, and on the positions of strings.
  by_parts,
  host,
};

/// One row of the op table. Its strings must live as long as the process.
struct Op {
  std::string_view name;
  /// Names, with commas between: "input, axis:constant". After a colon comes the role:
  ///   tensor (the default)  read at run time
  ///   constant              its value is needed to lower the node; if that depends on data, the plan splits
  ///   either                any tensor, but a constant gives a better plan
  ///   resource              a variable, table or list
  /// "values..." stands for any number of operands. A leading * marks the operand that `dtypes` applies to,
  /// if that is not the first.
  std::string_view operands;
  DTypes dtypes = dtypes::all;
  void (*lower)(Context&) = nullptr;
  /// For attributes that a node may leave out: "keep_dims=false dilations=1,1,1,1 out_type=int32 mode=".
  std::string_view defaults = {};
  Mode mode = Mode::device;
  /// For the manual: where the op falls short of TensorFlow's.
  std::string_view limits = {};
};

enum class Role : std::uint8_t { tensor, constant, either, resource };

/// One entry of Op::operands.
struct Parameter {
  std::string_view name;
  Role role = Role::tensor;
  bool repeated = false;
  bool typed = false;
};
std::vector<Parameter> parameters(const Op& op);

/// Null if there is no such op.
const Op* find_op(std::string_view name);
/// Sorted by name.
std::vector<const Op*> all_ops();
/// The table as Markdown: the text of docs/ops.md.
std::string op_manual();
/// Adds a user's op to the table. Throws InputError if the name is taken or the row is malformed.
void register_op(const Op& op);

/// Checks the operands against `op`, lowers the node and returns its outputs.
std::vector<Term> lower_node(const Op& op, const tf::Node& node, std::vector<Term> operands, Stage& stage);

/// One node, as its lowering sees it.
class Context {
 public:
  Context(const Op& op, const tf::Node& node, std::vector<Term> operands, Stage& stage)
      : op_(&op), node_(&node), operands_(std::move(operands)), stage_(&stage) {}

  const Op& op() const { return *op_; }
  const tf::Node& node() const { return *node_; }
  const std::string& name() const;
  Stage& stage() const { return *stage_; }
  ir::Builder& builder() const { return stage_->builder(); }

  // Operands, by position.
  int count() const { return static_cast<int>(operands_.size()); }
  const std::vector<Term>& terms() const { return operands_; }
  const Term& term(int position) const;
  /// A real tensor.
  ir::Value operator[](int position) const;
  /// The same, which must have this rank.
  ir::Value ranked(int position, int rank) const;
  std::vector<ir::Value> values(int first, int count) const;
  template <class Kind>
  std::shared_ptr<Kind> object(int position) const {
    auto found = std::dynamic_pointer_cast<Kind>(term(position).object);
    if (!found) reject(position, "is not the kind of resource that the op takes");
    return found;
  }
  /// Throws an InputError: the operand "name" `complaint`.
  [[noreturn]] void reject(int position, std::string_view complaint) const;

  // The values of operands; see Stage::known.
  Tensor known(int position) const;
  /// Flattened.
  std::vector<std::int64_t> known_integers(int position) const;
  /// Of an operand with one element.
  std::int64_t known_integer(int position) const;
  double known_number(int position) const;

  // Attributes, with the op's defaults. Getters throw ModelError if one is missing or of another kind.
  bool has(std::string_view attribute) const;
  bool flag(std::string_view attribute) const;
  std::int64_t integer(std::string_view attribute) const;
  float number(std::string_view attribute) const;
  std::string string(std::string_view attribute) const;
  DType dtype(std::string_view attribute) const;
  /// Unknown extents are -1; nothing if the rank is unknown.
  std::optional<Shape> shape(std::string_view attribute) const;
  std::vector<std::int64_t> integers(std::string_view attribute) const;
  std::vector<float> numbers(std::string_view attribute) const;
  std::vector<std::string> strings(std::string_view attribute) const;
  std::vector<DType> dtypes(std::string_view attribute) const;

  /// `complaint` after the node's name, for an error that a run raises.
  std::string message(std::string_view complaint) const;
  /// Fails a run with an InputError, naming the node, unless every element of `condition` is true. It does
  /// not split the plan.
  void check(ir::Value condition, std::string_view complaint) const;

  /// Appends to the node's outputs.
  void give(Term output) { outputs_.push_back(std::move(output)); }
  /// Gives the results of calling host code on all the operands.
  void give_host(HostFunction function, Effect effect = Effect::pure);
  const std::vector<Term>& outputs() const { return outputs_; }

 private:
  const Op* op_;
  const tf::Node* node_;
  std::vector<Term> operands_, outputs_;
  Stage* stage_;
};

}  // namespace tfkiln::lower
#pragma GCC visibility pop
