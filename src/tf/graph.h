#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tfkiln/tensor.h"

// A TensorFlow graph as plain data, with its names resolved to positions.

namespace tfkiln::tf {

/// TensorFlow's number for a type; a reference type has the number of what it refers to.
enum class DataType : std::uint8_t { invalid = 0, resource = 20, variant = 21 };

/// Quantised types give the integer that stores them. Resources, variants and exotic floats give nothing.
std::optional<DType> to_dtype(DataType type);
DataType to_data_type(DType dtype);
/// "float32", "qint8", "resource".
std::string to_string(DataType type);

/// Nothing if the rank is unknown; an unknown extent is -1.
using PartialShape = std::optional<Shape>;

/// Whether `shape` has the rank and extents that `declared` fixes.
bool matches(const PartialShape& declared, const Shape& shape);

/// A key of FrozenGraph::functions.
struct FunctionName {
  std::string name;
};

/// An empty list has no element type, and is stored as `std::monostate`.
using Attribute = std::variant<std::monostate, bool, std::int64_t, float, std::string, DataType, PartialShape,
                               Tensor, FunctionName, std::vector<bool>, std::vector<std::int64_t>,
                               std::vector<float>, std::vector<std::string>, std::vector<DataType>,
                               std::vector<PartialShape>, std::vector<Tensor>, std::vector<FunctionName>>;

/// One output of a node of the same function.
struct Edge {
  int node = 0;
  int output = 0;

  auto operator<=>(const Edge&) const = default;
};

struct Node {
  std::string name;
  std::string op;
  std::vector<Edge> inputs;
  /// Nodes that must run first.
  std::vector<int> controls;
  /// Only those that the file spells out: whoever reads an attribute supplies the op's default.
  std::map<std::string, Attribute, std::less<>> attributes;

  bool has(std::string_view key) const { return attributes.contains(key); }

  /// `T` is an alternative of Attribute, `DType` or `std::vector<DType>`. Throws ModelError if the attribute
  /// is missing or of another type, and UnsupportedError for a type that is no DType.
  template <class T>
  T get(std::string_view key) const;

  template <class T>
  T get(std::string_view key, T fallback) const {
    if (has(key)) return get<T>(key);
    return fallback;
  }
};

/// The op of a node that stands for the function's argument at the position in its "index" attribute.
inline constexpr std::string_view argument_op = "_Arg";

/// The op of a node that stands for a TF1 loop, whose function "body" is one pass through the loop's frame.
/// The first "carried" inputs are the loop variables and the rest are constant. The body takes all of them,
/// and returns each variable's next value and then the node's outputs. Either group is dead on every pass.
inline constexpr std::string_view frame_op = "_Frame";

/// In a frozen graph every node is needed, and comes after its inputs and controls.
struct Function {
  std::vector<Node> nodes;
  std::vector<Edge> results;
  /// Nodes that must run although no result may depend on them.
  std::vector<int> effects;
};

using Functions = std::map<std::string, Function, std::less<>>;

/// An input or output of a model, as the model declares it.
struct Port {
  /// The signature's key, or a GraphDef's tensor name as it was asked for.
  std::string key;
  /// "node:0".
  std::string tensor;
  /// A GraphDef declares none for most tensors inside it.
  std::optional<DType> dtype;
  PartialShape shape;
};

/// All that one signature needs, with nothing left to read from disk.
struct FrozenGraph {
  /// Both empty for a GraphDef.
  std::string signature;
  std::set<std::string> tags;
  /// The arguments and results of `main`, in order.
  std::vector<Port> feeds, fetches;
  Function main;
  /// Run once and in order, before `main`: they give variables and tables the checkpoint's values, which
  /// they hold as constants, and then do the work of the model's init op.
  std::vector<Function> initializers;
  /// Loop bodies, branches, and the calls that are not inlined. None is recursive.
  Functions functions;
  /// The variables, by resource_name(), that `main` may write. All others are constants once initialised.
  std::set<std::string, std::less<>> written_variables;
  /// The contents of asset files, by the name that the graph's string constants give them.
  std::map<std::string, std::string, std::less<>> assets;
};

/// For messages: node "dense/MatMul" (MatMul).
std::string describe(const Node& node);

/// The functions that the node's attributes name.
std::vector<std::string> callees(const Node& node);

/// What identifies the variable or table that `node` makes: its container and shared name, or its own name.
std::string resource_name(const Node& node);

}  // namespace tfkiln::tf
