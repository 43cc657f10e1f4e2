#include "convert/segmenter.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "convert/components.h"

namespace tfkiln::convert {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

const tf::DataType floats = tf::to_data_type(DType::float32);

struct Sketch {
  int add(Role role, std::vector<tf::Edge> inputs, std::string op = "Neg", tf::DataType type = floats) {
    const auto id = static_cast<int>(marks.size());
    graph.main.nodes.push_back(
        {.name = "n" + std::to_string(id), .op = std::move(op), .inputs = std::move(inputs)});
    graph.types.push_back({type, type});
    marks.push_back({role});
    graph.main.results = {{id, 0}};
    return id;
  }

  int engine(std::vector<tf::Edge> inputs) { return add(Role::engine, std::move(inputs)); }
  int native(std::vector<tf::Edge> inputs) { return add(Role::tensorflow, std::move(inputs)); }
  Segmentation cut(int minimum_size = 1) const { return segment(graph, marks, minimum_size); }

  FlatGraph graph;
  std::vector<Mark> marks;
};

TEST(Segmenter, APathThroughTensorFlowSplitsASegment) {
  Sketch s;
  const int first = s.engine({{s.native({})}});
  s.engine({{first}, {s.native({{first}})}});
  EXPECT_THAT(s.cut().owners, ElementsAre(-1, 0, -1, 1));
}

TEST(Segmenter, SoDoesAPathOfControlEdges) {
  Sketch s;
  const int first = s.engine({{s.native({})}});
  const int write = s.native({});
  const int second = s.engine({{first}});
  s.graph.main.nodes[write].controls = {first};
  s.graph.main.nodes[second].controls = {write};
  EXPECT_THAT(s.cut().owners, ElementsAre(-1, 0, -1, 1));
}

TEST(Segmenter, ASideBranchJoinsTheSegmentThatReadsIt) {
  Sketch s;
  const int late = s.native({{s.engine({{s.native({})}})}});
  s.engine({{late}, {s.engine({{s.native({})}})}});
  EXPECT_THAT(s.cut().owners, ElementsAre(-1, 0, -1, -1, 1, 1));
}

TEST(Segmenter, EachSegmentHasItsConstantsAndCountsThem) {
  Sketch s;
  const int weight = s.add(Role::constant, {}, "Const");
  const int first = s.engine({{s.native({})}, {weight}});
  const int second = s.engine({{s.native({{first}})}, {weight}});
  const Segmentation two = s.cut(2);
  ASSERT_EQ(two.regions.size(), 2);
  EXPECT_THAT(two.regions[0].nodes, ElementsAre(weight, first));
  EXPECT_THAT(two.regions[1].nodes, ElementsAre(weight, second));
  EXPECT_TRUE(s.cut(3).regions.empty());
  EXPECT_THAT(s.cut(3).marks[first].reason, HasSubstr("fewer than 3"));
}

TEST(Segmenter, AListNeverCrossesAnEdge) {
  Sketch s;
  const int size = s.engine({{s.native({})}});
  const int list = s.add(Role::engine, {{size}}, "TensorListFromTensor", tf::DataType::variant);
  const int item = s.engine({{list}});
  const int last = s.engine({{list}, {s.native({{item}})}});
  s.engine({{last}});
  EXPECT_THAT(s.cut().owners, ElementsAre(-1, 0, -1, -1, -1, -1, 1));
}

TEST(Segmenter, AConditionLiesWhollyInsideOrOutside) {
  for (const Role branch : {Role::engine, Role::tensorflow}) {
    Sketch s;
    const int x = s.engine({{s.native({})}});
    const int fork = s.add(Role::engine, {{x}, {x}}, "Switch");
    const int one = s.engine({{fork, 0}});
    s.engine({{s.add(Role::engine, {{one}, {s.add(branch, {{fork, 1}})}}, "Merge")}});
    EXPECT_EQ(s.cut().owners, branch == Role::engine ? std::vector({-1, 0, 0, 0, 0, 0, 0})
                                                     : std::vector({-1, 0, -1, -1, -1, -1, 1}));
  }
}

/// Whether the graph has a cycle once the nodes of each owner are one.
bool has_cycle(const tf::Function& function, const std::vector<int>& owners) {
  const auto count = static_cast<int>(owners.size());
  const auto vertex = [&](int id) { return owners[id] < 0 ? id : count + owners[id]; };
  std::vector<std::vector<int>> edges(2 * owners.size());
  for (int id = 0; id < count; ++id) {
    for (const tf::Edge& input : function.nodes[id].inputs) edges[vertex(id)].push_back(vertex(input.node));
    for (const int control : function.nodes[id].controls) edges[vertex(id)].push_back(vertex(control));
  }
  return strong_components(edges).size() != edges.size();
}

Sketch random_sketch(unsigned seed) {
  std::mt19937 random(seed);
  Sketch s;
  s.native({});
  const auto earlier = [&] {
    return std::max(0, static_cast<int>(s.marks.size()) - 1 - static_cast<int>(random() % 8));
  };
  while (s.marks.size() < 40) {
    std::vector<int> controls(random() % 6 == 0 ? 1 : 0, earlier());
    const int id = s.add(random() % 5 == 0 ? Role::tensorflow : Role::engine, {{earlier()}, {earlier()}});
    s.graph.main.nodes[id].controls = controls;
  }
  for (int id = 0; id < 39; ++id) s.graph.main.results.push_back({id});
  return s;
}

TEST(Segmenter, RandomGraphsGetNoCycleAndNoTwoNeighboursThatCouldBeOne) {
  for (unsigned seed = 0; seed < 300; ++seed) {
    const Sketch s = random_sketch(seed);
    const std::vector<int> owners = s.cut().owners;
    ASSERT_FALSE(has_cycle(s.graph.main, owners)) << seed;
    for (std::size_t id = 0; id < owners.size(); ++id) {
      ASSERT_EQ(owners[id] >= 0, s.marks[id].role == Role::engine) << seed;
      for (const tf::Edge& input : s.graph.main.nodes[id].inputs) {
        if (owners[id] < 0 || owners[input.node] < 0 || owners[id] == owners[input.node]) continue;
        std::vector<int> merged = owners;
        std::ranges::replace(merged, owners[input.node], owners[id]);
        ASSERT_TRUE(has_cycle(s.graph.main, merged)) << seed;
      }
    }
  }
}

}  // namespace
}  // namespace tfkiln::convert
