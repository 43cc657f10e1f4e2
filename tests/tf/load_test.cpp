#include "tf/load.h"

#include <gmock/gmock.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "base/text.h"

namespace tfkiln::tf {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

FrozenGraph load_text(const std::string& contents, const LoadOptions& options = {}) {
  const struct File {
    ~File() { std::filesystem::remove(path); }
    std::string path = text("{}graph {}.txt", ::testing::TempDir(), getpid());
  } file;
  std::ofstream(file.path, std::ios::binary) << contents;
  return load(file.path, options);
}

/// The fields of a node. `inputs` is a list in text format.
std::string fields(std::string_view name, std::string_view op, std::string_view inputs,
                   std::string_view more) {
  return text("{{ name: '{}' op: '{}' input: [{}] {} }}\n", name, op, inputs, more);
}

std::string node(std::string_view name, std::string_view op, std::string_view inputs = "",
                 std::string_view more = "") {
  return "node " + fields(name, op, inputs, more);
}

std::string inner(std::string_view name, std::string_view op, std::string_view inputs,
                  std::string_view more = "") {
  return "node_def " + fields(name, op, inputs, more);
}

std::string attribute(std::string_view key, std::string_view value) {
  return text("attr {{ key: '{}' value {{ {} }} }} ", key, value);
}

/// A function from "x" to "y".
std::string function(std::string_view name, std::string_view body, std::string_view result,
                     std::string_view signature = "") {
  return text(
      "function {{ signature {{ name: '{}' input_arg {{ name: 'x' }} output_arg {{ name: 'y' }} {} }} {} "
      "ret {{ key: 'y' value: '{}' }} }}\n",
      name, signature, body, result);
}

std::string library(std::string_view functions) { return text("library {{ {} }}", functions); }

std::string constant(std::string_view name, std::string_view tensor) {
  return node(name, "Const", "", attribute("value", text("tensor {{ {} }}", tensor)));
}

const std::string placeholder = node("x", "Placeholder", "", attribute("dtype", "type: DT_FLOAT"));

std::vector<std::string> ops_of(const Function& function) {
  std::vector<std::string> ops;
  for (const Node& item : function.nodes) {
    if (item.op != "Identity" && item.op != "NoOp" && item.op != argument_op) ops.push_back(item.op);
  }
  return ops;
}

std::vector<std::string> keys_of(const std::vector<Port>& ports) {
  std::vector<std::string> keys(ports.size());
  std::ranges::transform(ports, keys.begin(), &Port::key);
  return keys;
}

TEST(Load, KeepsWhatIsFetchedInOrderAndFeedsAnyTensor) {
  const std::string graph = node("c", "Add", "'b', 'x'") + node("b", "Neg", "'a:1'") +
                            node("a", "Split", "'gone'") + node("other", "Unknown", "'missing'") +
                            placeholder;
  const FrozenGraph frozen = load_text(graph, {.fetches = {"c"}, .feeds = {"a:1"}});
  EXPECT_THAT(ops_of(frozen.main), ElementsAre("Neg", "Add"));
  EXPECT_THAT(keys_of(frozen.feeds), ElementsAre("a:1", "x:0"));
  EXPECT_EQ(frozen.feeds[1].dtype, DType::float32);
  EXPECT_EQ(frozen.fetches[0].tensor, "c:0");
}

TEST(Load, FindsTheOutputsOfAGraphSavedOnWindows) {
  const std::string graph = placeholder + node("y", "Neg", "'x'") + node("init", "NoOp");
  std::string saved = "\xef\xbb\xbf";
  for (const char letter : graph) saved += letter == '\n' ? "\r\n" : std::string(1, letter);
  EXPECT_THAT(keys_of(load_text(saved).fetches), ElementsAre("y:0"));
}

TEST(Load, AnOldScalarPlaceholderTakesAnyShape) {
  const std::string graph =
      node("x", "Placeholder", "", attribute("shape", "shape {}")) + node("y", "Neg", "'x'");
  EXPECT_EQ(load_text(graph).feeds[0].shape, std::nullopt);
  EXPECT_EQ(load_text(graph + "versions { producer: 22 }").feeds[0].shape, Shape{});
}

TEST(Load, ExpandsShortConstants) {
  const auto value = [](std::string_view listed) {
    const std::string graph =
        constant("c", text("dtype: DT_INT32 tensor_shape {{ dim {{ size: 3 }} }} {}", listed));
    const auto tensor = load_text(graph, {.fetches = {"c"}}).main.nodes[0].get<Tensor>("value");
    return std::vector(tensor.values<int>().begin(), tensor.values<int>().end());
  };
  EXPECT_THAT(value("int_val: [4, 5]"), ElementsAre(4, 5, 5));
  EXPECT_THAT(value(""), ElementsAre(0, 0, 0));
}

TEST(Inline, KeepsAControlOutputAndDropsWhatIsUnused) {
  const std::string body = inner("m", "Mul", "'x', 'x'") + inner("a", "Add", "'x', 'x'") +
                           inner("s", "Sub", "'x', 'x'") + "control_ret { key: 'kept' value: 'a' }";
  const FrozenGraph frozen =
      load_text(placeholder + node("y", "F", "'x'") + library(function("F", body, "m:z:0")));
  EXPECT_THAT(ops_of(frozen.main), ::testing::UnorderedElementsAre("Mul", "Add"));
  EXPECT_TRUE(frozen.functions.empty());
}

TEST(Inline, PassesTypesThroughNestedCalls) {
  const std::string generic = "attr { name: 'T' }";
  const std::string forwarded =
      attribute("f", "func { name: 'Inner' " + attribute("T", "placeholder: 'T'") + "}");
  const FrozenGraph frozen =
      load_text(placeholder + node("a", "Outer", "'x'", attribute("T", "type: DT_INT32")) +
                node("b", "Outer", "'a'", attribute("T", "type: DT_DOUBLE")) +
                library(function("Outer", inner("call", "PartitionedCall", "'x'", forwarded), "call:output:0",
                                 generic) +
                        function("Inner", inner("c", "Cast", "'x'", attribute("DstT", "placeholder: 'T'")),
                                 "c:y:0", generic)));
  std::vector<DType> targets;
  for (const Node& item : frozen.main.nodes) {
    if (item.op == "Cast") targets.push_back(item.get<DType>("DstT"));
  }
  EXPECT_THAT(targets, ElementsAre(DType::int32, DType::float64));
}

TEST(Inline, ResolvesNamedOutputs) {
  const FrozenGraph frozen = load_text(placeholder + node("y", "F", "'x'") +
                                       library(function("F", inner("u", "Unique", "'x'"), "u:idx:0")));
  EXPECT_EQ(frozen.main.nodes[frozen.main.results[0].node].inputs[0].output, 1);
}

TEST(Inline, LeavesMarkedCalls) {
  const FrozenGraph frozen =
      load_text(placeholder + node("a", "F", "'x'", attribute("_tpu_replicate", "s: 'c'")) +
                node("b", "F", "'a'", attribute("_xla_compile_id", "s: 'c'")) +
                library(function("F", inner("n", "Neg", "'x'"), "n:y:0")));
  EXPECT_THAT(ops_of(frozen.main), ElementsAre("StatefulPartitionedCall", "StatefulPartitionedCall"));
  EXPECT_EQ(frozen.functions.size(), 1);
}

TEST(Load, NamesWhatIsWrongWithAGraph) {
  const std::string calls_f = placeholder + node("y", "F", "'x'");
  const std::string reads_c = node("y", "Neg", "'c'");
  const std::vector<std::pair<std::string, std::string>> graphs{
      {node("y", "Neg", "'z'"), R"(node "y": there is no node "z")"},
      {placeholder + placeholder, "two nodes are named"},
      {node("a", "Neg", "'b'") + node("b", "Neg", "'a'") + node("y", "Neg", "'a'"), "a cycle"},
      {calls_f + library(function("F", inner("f", "F", "'x'"), "f:y:0")), "\"F\" is recursive"},
      {calls_f + library(function("F", inner("u", "Unique", "'x'"), "u:z:0")), "no tensor \"u:z:0\""},
      {node("y", "PartitionedCall", "", attribute("f", "func { name: 'G' }")),
       "\"G\", which the model lacks"},
      {reads_c + constant("c", "dtype: DT_FLOAT tensor_content: 'abc'"), "holds 3 bytes, not 4"},
      {reads_c + constant("c", "dtype: DT_FLOAT tensor_shape { dim { size: -1 } }"), "negative"},
      {reads_c + constant("c", "dtype: DT_FLOAT tensor_shape { dim { size: 9000000000 } }"), "above 2 GiB"},
      {placeholder, "no evident outputs"},
  };
  for (const auto& entry : graphs) {
    EXPECT_THAT([&] { load_text(entry.first); }, ThrowsMessage<ModelError>(HasSubstr(entry.second)));
  }
}

TEST(Load, NamesOtherKindsOfFile) {
  using namespace std::string_literals;
  const std::vector<std::pair<std::string, std::string>> files{
      {"", "is empty"},
      {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"},
      {"\x1c\0\0\0TFL3\0\0"s, "TensorFlow Lite"},
      {"\x08\x07\x12\x07pytorch", "ONNX"},
      {"\x89HDF\r\n\x1a\n", "HDF5"},
      {"PK\x03\x04\x14", ".keras"},
      {"\x0a\x7f\x01\x02", "damaged"},
      {placeholder + "node { name 'y' }", "line 2"},
  };
  for (const auto& entry : files) {
    EXPECT_THAT([&] { load_text(entry.first); }, ThrowsMessage<FileError>(HasSubstr(entry.second)));
  }
}

FrozenGraph rich_graph() {
  const std::string large = "dtype: DT_FLOAT tensor_shape { dim { size: 500 } } float_val: 1.5";
  const std::string attributes =
      attribute("i", "i: -3") + attribute("f", "f: 0.5") + attribute("b", "b: true") +
      attribute("s", "list { s: ['a', '\\377'] }") + attribute("none", "list {}") +
      attribute("shapes", "list { shape { unknown_rank: true } shape { dim { size: -1 } } }") +
      attribute("body", "func { name: 'F' }") + attribute("T", "type: DT_QINT8");
  FrozenGraph graph = load_text(placeholder + constant("a", large) + constant("b", large) +
                                constant("words", "dtype: DT_STRING string_val: 'x\\0y'") +
                                node("y", "Custom", "'a', 'b', 'x', '^words'", attributes) +
                                library(function("F", inner("n", "Neg", "'x'"), "n:y:0")));
  graph.assets["assets/words.txt"] = "one\ntwo";
  graph.written_variables = {"count"};
  graph.initializers = {graph.functions.at("F")};
  return graph;
}

TEST(Archive, KeepsEverythingAndStoresEqualTensorsOnce) {
  const Archive archive = serialize(rich_graph());
  ASSERT_EQ(archive.blobs.size(), 1);
  const FrozenGraph graph = parse(archive);
  EXPECT_EQ(serialize(graph).graph, archive.graph);
  const Node& last = graph.main.nodes.back();
  EXPECT_EQ(graph.main.nodes[last.inputs[1].node].get<Tensor>("value").data(), archive.blobs[0].data());
  EXPECT_EQ(graph.main.nodes[last.controls[0]].get<Tensor>("value").values<std::string>()[0].size(), 3);
  EXPECT_EQ(last.get<std::int64_t>("i"), -3);
  EXPECT_EQ(last.get<float>("f"), 0.5F);
  EXPECT_TRUE(last.get<bool>("b"));
  EXPECT_EQ(to_string(last.get<DataType>("T")), "qint8");
  EXPECT_THAT(last.get<std::vector<std::string>>("s"), ElementsAre("a", "\xff"));
  EXPECT_THAT(last.get<std::vector<float>>("none"), ElementsAre());
  EXPECT_THAT(last.get<std::vector<PartialShape>>("shapes"), ElementsAre(std::nullopt, Shape{-1}));
  EXPECT_THAT(ops_of(graph.functions.at(last.get<FunctionName>("body").name)), ElementsAre("Neg"));
  EXPECT_THAT(ops_of(graph.initializers.at(0)), ElementsAre("Neg"));
  EXPECT_EQ(graph.assets.at("assets/words.txt"), "one\ntwo");
  EXPECT_THAT(graph.written_variables, ElementsAre("count"));
}

TEST(Archive, ADamagedOneIsRefusedOrStillInOrder) {
  const Archive whole = serialize(rich_graph());
  EXPECT_THROW(parse({whole.graph, {}}), FileError);
  int refused = 0;
  for (std::size_t position = 0; position < whole.graph.size(); ++position) {
    Archive damaged = whole;
    damaged.graph[position] ^= 0x11;
    try {
      const FrozenGraph graph = parse(damaged);
      for (int id = 0; const Node& item : graph.main.nodes) {
        for (const Edge& input : item.inputs) EXPECT_LT(input.node, id);
        ++id;
      }
    } catch (const FileError&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
}

}  // namespace
}  // namespace tfkiln::tf
