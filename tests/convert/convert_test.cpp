#include "tfkiln/convert.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <thread>

#include "base/file.h"
#include "convert/engine_node.h"
#include "convert/graphs.h"
#include "tf/attribute_codec.h"

// Converted graphs, and their engine nodes run without TensorFlow.

namespace tfkiln::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::ThrowsMessage;

proto::Graph parse(const ConvertedModel& model) {
  proto::Graph graph;
  EXPECT_TRUE(graph.ParseFromString(model.graph_def()));
  return graph;
}

std::ptrdiff_t count_ops(const proto::Graph& graph, std::string_view op) {
  return std::ranges::count(graph.node(), op, &proto::Node::op);
}

/// Does for the only engine node of a graph what the op does in TensorFlow.
class Served {
 public:
  explicit Served(const ConvertedModel& model) : graph_(parse(model)) {
    EXPECT_EQ(count_ops(graph_, convert::engine_op), 1);
    const proto::Node& message = *std::ranges::find(graph_.node(), convert::engine_op, &proto::Node::op);
    node_.emplace(message.SerializeAsString(), [this](const std::string& line) { log.push_back(line); });
    for (int i = static_cast<int>(spec().input_types.size()); i < message.input_size(); ++i) {
      const proto::Node& weight = *std::ranges::find(graph_.node(), message.input(i), &proto::Node::name);
      const auto value = std::ranges::find(weight.attr(), "value", &proto::NamedAttribute::key);
      weights_.push_back(std::get<Tensor>(tf::AttributeDecoder().decode(value->value(), {})));
    }
    reset_engine_node_counters();
  }

  const convert::NodeSpec& spec() const { return node_->spec(); }
  EngineNodeCounters counters() const { return engine_node_counters()[spec().name]; }

  /// Empty if the call is left to TensorFlow.
  std::vector<float> operator()(const Tensor& input) const {
    const auto outputs = node_->run(std::array{input}, [&] { return weights_; });
    return outputs ? floats_of(outputs->at(0)) : std::vector<float>();
  }

  std::vector<std::string> log;

 private:
  proto::Graph graph_;
  std::optional<convert::EngineNode> node_;
  std::vector<Tensor> weights_;
};

/// output = input * [42, 137] + input
GraphInMemory scale_model(bool has_variable = false, bool has_function = false) {
  const std::string dtype = attribute("dtype", "type: DT_FLOAT");
  const std::string value =
      "tensor { dtype: DT_FLOAT tensor_shape { dim { size: 2 } } float_val: [42, 137] }";
  GraphInMemory model{placeholder("input")};
  std::string& graph = model.graph_def;
  graph += has_variable
               ? node("w", "VarHandleOp", {}, dtype + attribute("shape", "shape { dim { size: 2 } }"))
               : node("w", "Const", {}, dtype + attribute("value", value));
  if (has_variable)
    model.variables["w"] = Tensor::copy_of(DType::float32, {2}, std::array{42.0F, 137.0F}.data());
  if (!has_function) {
    graph += (has_variable ? node("read", "ReadVariableOp", {"w"}, dtype) : node("read", "Identity", {"w"})) +
             node("scaled", "Mul", {"input", "read"}) + node("output", "AddV2", {"scaled", "input"});
    return model;
  }
  const std::string type = has_variable ? "type: DT_RESOURCE" : "type: DT_FLOAT";
  const std::string body =
      (has_variable ? "node_def " + fields("read", "ReadVariableOp", {"w"}, dtype) : "") + "node_def " +
      fields("scaled", "Mul", {"x", has_variable ? "read:value:0" : "w"}) + "node_def " +
      fields("sum", "AddV2", {"scaled:z:0", "x"});
  graph += call("output", "scale", {"input", "w"}, "type: DT_FLOAT " + type) +
           library(function("scale", body, "sum:z:0", text("input_arg {{ name: 'w' {} }}", type)));
  return model;
}

std::vector<float> scaled(std::int64_t rows) {
  std::vector<float> values = floats_of(counting({rows, 2}));
  for (std::size_t i = 0; i < values.size(); ++i) values[i] *= i % 2 == 0 ? 43 : 138;
  return values;
}

class EngineNodeTest : public ::testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    options.device = GetParam();
    try {
      convert_and_build(scale_model(), options);
    } catch (const DeviceError& error) {
      GTEST_SKIP() << error.what();
    }
  }

  void add_samples(std::initializer_list<std::int64_t> batches) {
    for (const std::int64_t rows : batches) options.inputs.push_back({{"input", counting({rows, 2})}});
  }

  /// Calls each form of the model with these batches, of which the `served` ones must run in an engine.
  void check_each_form(const std::vector<std::int64_t>& batches, std::uint64_t served,
                       std::uint64_t built) const {
    for (int form = 0; form < 4; ++form) {
      SCOPED_TRACE(form);
      const Served node(convert_and_build(scale_model(form % 2 == 1, form / 2 == 1), options));
      EXPECT_EQ(node.spec().is_static, options.static_engine);
      EXPECT_EQ(node.spec().engine.empty(), !options.static_engine);
      for (std::size_t i = 0; i < batches.size(); ++i) {
        const std::vector<float> outputs = node(counting({batches[i], 2}));
        const double tolerance = options.precision == Precision::fp32 ? 0 : 1;
        EXPECT_THAT(outputs, ::testing::Pointwise(::testing::FloatNear(tolerance),
                                                  i < served ? scaled(batches[i]) : std::vector<float>()));
      }
      EXPECT_EQ(node.counters().engine_calls, served);
      EXPECT_EQ(node.counters().fallback_calls, batches.size() - served);
      EXPECT_EQ(node.counters().engines_built, built);
    }
  }

  ConvertOptions options;
};

INSTANTIATE_TEST_SUITE_P(Devices, EngineNodeTest, ::testing::Values("cpu", "cuda"),
                         [](const auto& info) { return std::string(info.param); });

TEST_P(EngineNodeTest, StaticWithDynamicShapes) {
  options.profile_strategy = ProfileStrategy::optimal;
  add_samples({1, 4});
  check_each_form({1, 4, 2}, 2, 0);
}

TEST_P(EngineNodeTest, StaticWithImplicitBatch) {
  options.precision = Precision::fp16;
  options.dynamic_shape = false;
  add_samples({1});
  check_each_form({1}, 1, 0);
}

TEST_P(EngineNodeTest, TheFirstShapeIsTheProfile) {
  options.profile_strategy = ProfileStrategy::optimal;
  options.static_engine = false;
  add_samples({1, 4});
  check_each_form({1, 4}, 1, 1);
}

TEST_P(EngineNodeTest, TwoEnginesAreCached) {
  options.precision = Precision::fp16;
  options.dynamic_shape = options.static_engine = false;
  options.cached_engines = 2;
  add_samples({1, 4});
  check_each_form({1, 4, 1, 3}, 4, 2);
}

TEST_P(EngineNodeTest, ARangeServesWhatLiesBetweenAndLogsTheRestOnce) {
  add_samples({2, 6});
  const Served node(convert_and_build(scale_model(), options));
  EXPECT_EQ(node(counting({3, 2})), scaled(3));
  EXPECT_THAT(node(counting({7, 2})), IsEmpty());
  EXPECT_THAT(node(counting({1, 2})), IsEmpty());
  EXPECT_THAT(node.log, ElementsAre(HasSubstr("no engine is built for the shapes [7,2]")));
}

TEST_P(EngineNodeTest, TheLeastRecentlyUsedEngineIsEvicted) {
  options.dynamic_shape = options.static_engine = false;
  options.cached_engines = 2;
  const Served node(convert_and_build(scale_model(), options));
  const Shape a{1, 1, 2}, b{1, 2, 2}, c{1, 3, 2};
  std::vector<std::uint64_t> built;
  for (const Shape& shape : {a, b, a, c, a, b}) {
    EXPECT_EQ(node(counting(shape)), scaled(shape[1]));
    built.push_back(node.counters().engines_built);
  }
  EXPECT_THAT(built, ElementsAre(1, 2, 2, 3, 3, 4));
}

TEST_P(EngineNodeTest, CanBeToldNotToBuildAndNotToFallBack) {
  options.dynamic_shape = options.build_at_runtime = options.fallback = false;
  add_samples({2});
  const Served node(convert_and_build(scale_model(), options));
  EXPECT_EQ(node(counting({1, 2})), scaled(1));
  EXPECT_THAT([&] { node(counting({3, 2})); },
              ThrowsMessage<convert::FallbackRefused>(HasSubstr("building at run time is off")));
  EXPECT_EQ(node.counters().fallback_calls, 1);
}

TEST_P(EngineNodeTest, ACallThatFailsIsLeftToTensorFlowAndMakesNoProfile) {
  options.static_engine = false;
  const Served node(convert_and_build(scale_model(), options));
  EXPECT_THAT(node(counting({1, 3})), IsEmpty());
  EXPECT_THAT(node.log, ElementsAre(HasSubstr("its engine failed")));
  EXPECT_EQ(node(counting({2, 2})), scaled(2));
}

TEST_P(EngineNodeTest, ServesManyThreadsFromTheFirstCallOn) {
  options.static_engine = false;
  const Served node(convert_and_build(scale_model(true), options));
  {
    std::vector<std::jthread> threads;
    for (int i = 0; i < 8; ++i) {
      threads.emplace_back([&] {
        for (int call = 0; call < 100; ++call) EXPECT_EQ(node(counting({5, 2})), scaled(5));
      });
    }
  }
  EXPECT_EQ(node.counters().engine_calls, 800);
  EXPECT_EQ(node.counters().engines_built, 1);
}

TEST_P(EngineNodeTest, LargeWeightsAreStoredOnceAndRunAsInAStandaloneEngine) {
  const Tensor weight = counting({128, 128});
  const std::string shape = attribute("shape", "shape { dim { size: 128 } dim { size: 128 } }");
  const GraphInMemory model{
      placeholder("input") + node("w", "VariableV2", {}, attribute("dtype", "type: DT_FLOAT") + shape) +
          node("product", "MatMul", {"input", "w"}) + node("output", "Relu", {"product"}),
      {{"w:0", weight}}};
  const Tensor first_row = Tensor::zeros(DType::float32, {1, 128});
  first_row.values<float>()[0] = 1;
  options.inputs = {{{"input", first_row}}};
  const ConvertedModel converted = convert_and_build(model, options);
  EXPECT_EQ(Served(converted)(first_row), floats_of(counting({128})));
  EXPECT_LT(converted.without_engines().graph_def().size(), 1.1 * weight.byte_size());
}

TEST(EngineNode, RefusesALaterFormat) {
  proto::Graph graph = parse(convert_and_build(scale_model(), {.device = "cpu"}));
  proto::Node& message = *std::ranges::find(*graph.mutable_node(), convert::engine_op, &proto::Node::op);
  std::ranges::find(*message.mutable_attr(), "format_version", &proto::NamedAttribute::key)
      ->mutable_value()
      ->set_i(2);
  EXPECT_THAT([&] { convert::EngineNode(message.SerializeAsString(), {}); },
              ThrowsMessage<ModelError>(HasSubstr("use a later release")));
}

TEST(Variables, MustAllBeGivenAndFit) {
  const auto refusal = [](const Tensors& variables, const std::string& more = "") {
    return [=] {
      convert_and_build(GraphInMemory{scale_model(true).graph_def + more, variables}, {.device = "cpu"});
    };
  };
  EXPECT_THAT(refusal({{"v", counting({2})}}), ThrowsMessage<InputError>(HasSubstr("no such variable")));
  EXPECT_THAT(refusal({{"w", counting({3})}}), ThrowsMessage<InputError>(HasSubstr("its value float32[3]")));
  const std::string write =
      node("write", "AssignVariableOp", {"w", "input"}, attribute("dtype", "type: DT_FLOAT")) +
      node("last", "Identity", {"output", "^write"});
  EXPECT_THAT(refusal({{"w", counting({2})}}, write), ThrowsMessage<InputError>(HasSubstr("may write")));
}

/// The graph with its calls inlined, and what a standalone engine makes of 10.
std::pair<proto::Graph, float> inline_and_run(const std::string& graph) {
  ConvertOptions options;
  options.minimum_segment_size = -1;
  const ConvertedModel model = convert_and_build(GraphInMemory{placeholder("in") + graph}, options);
  const std::string path = std::filesystem::temp_directory_path() / text("tfkiln-inlined-{}.pb", ::getpid());
  model.save(path);
  const Tensors outputs = Engine::build(path, {.device = "cpu"})
                              .run({{"in", Tensor::copy_of(DType::float32, {}, std::array{10.0F}.data())}});
  std::filesystem::remove(path);
  return {parse(model), floats_of(outputs.at("out:0"))[0]};
}

TEST(FunctionLowering, KeepsANodeThatOnlyAControlOutputNeeds) {
  const std::string body = "node_def " + fields("add", "Add", {"x", "x"}) + "node_def " +
                           fields("mul", "Mul", {"x", "x"}) + "control_ret { key: 'must_run' value: 'add' }";
  const auto [graph, result] =
      inline_and_run(call("out", "square", {"in"}) + library(function("square", body, "mul:z:0")));
  EXPECT_EQ(count_ops(graph, "StatefulPartitionedCall"), 0);
  EXPECT_EQ(count_ops(graph, "Mul"), 1);
  EXPECT_EQ(count_ops(graph, "Add"), 1);
  EXPECT_THAT(graph.library().function(), IsEmpty());
  EXPECT_EQ(result, 100);
}

TEST(FunctionLowering, LeavesCallsThatAreMarkedForATpuOrForXla) {
  const std::string calls =
      call("tpu", "twice", {"in"}, "type: DT_FLOAT", attribute("_tpu_replicate", "s: 'cluster'")) +
      call("xla", "twice", {"in"}, "type: DT_FLOAT", attribute("_xla_compile_id", "s: 'cluster'"));
  const auto [graph, result] =
      inline_and_run(calls + node("out", "Maximum", {"tpu", "xla"}) +
                     library(function("twice", "node_def " + fields("add", "Add", {"x", "x"}), "add:z:0")));
  EXPECT_EQ(count_ops(graph, "StatefulPartitionedCall"), 2);
  EXPECT_EQ(count_ops(graph, "Add"), 0);
  EXPECT_EQ(result, 20);
}

TEST(FunctionLowering, InlinesNestedFunctionsOfAnyType) {
  const auto generic = [](std::string_view name, const std::string& body, std::string_view result) {
    return text(
        "function {{ signature {{ name: '{}' input_arg {{ name: 'x' type_attr: 'T' }} output_arg {{ name: "
        "'y' type_attr: 'T' }} "
        "attr {{ name: 'T' type: 'type' }} }} {} ret {{ key: 'y' value: '{}' }} }}",
        name, body, result);
  };
  const std::string any = attribute("T", "placeholder: 'T'");
  const std::string twice = generic("Twice", "node_def " + fields("add", "Add", {"x", "x"}, any), "add:z:0");
  const std::string fourfold = generic(
      "Fourfold",
      "node_def " + fields("a", "Twice", {"x"}, any) + "node_def " + fields("b", "Twice", {"a:y:0"}, any),
      "b:y:0");
  const auto [graph, result] = inline_and_run(node("out", "Fourfold", {"in"}) + library(twice + fourfold));
  EXPECT_EQ(count_ops(graph, "Add"), 2);
  EXPECT_EQ(std::ranges::find(graph.node(), "Add", &proto::Node::op)->attr(0).value().type(),
            proto::DT_FLOAT);
  EXPECT_EQ(result, 40);
}

TEST(FunctionLowering, RefusesRecursion) {
  const std::string graph =
      node("out", "Endless", {"in"}, "") +
      library(function("Endless", "node_def " + fields("again", "Endless", {"x"}, ""), "again:y:0"));
  EXPECT_THAT([&] { inline_and_run(graph); }, ThrowsMessage<ModelError>(HasSubstr("recursive")));
}

}  // namespace
}  // namespace tfkiln::testing
