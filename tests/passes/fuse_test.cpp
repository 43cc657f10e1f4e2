#include <gmock/gmock.h>

#include "ir/text.h"
#include "passes/access.h"
#include "passes/group.h"
#include "plan/arena.h"
#include "support/random_graph.h"

namespace tfkiln::passes {
namespace {

std::string fused_text(std::string_view source) { return "\n" + to_text(fuse(ir::parse(source))); }

TEST(View, ComposesExactlyOrNotAtAll) {
  int composed = 0;
  for (unsigned seed = 0; seed < 600; ++seed) {
    const ir::Graph graph = testing::RandomGraph::make(seed, 20);
    for (const ir::Node& node : graph.nodes) {
      if (!is_movement(graph, node) || !is_movement(graph, graph[node.operands[0]]) ||
          node.type.size() > 2000)
        continue;
      const View first = movement_view(graph, node);
      const View second = movement_view(graph, graph[node.operands[0]]);
      const std::optional<View> both = compose(first, second);
      composed += both ? 1 : 0;
      for (std::int64_t i = 0; both && i < node.type.size(); ++i)
        ASSERT_EQ((*both)(i), second(first(i))) << seed;
    }
  }
  EXPECT_GT(composed, 300);
}

TEST(View, MergesAndSplits) {
  const View heads{{2, 3, 4, 1, 5}, {180, 60, 5, 9, 1}, 20};
  EXPECT_EQ(heads.merged(), (View{{6, 20}, {60, 1}, 20}));
  EXPECT_EQ(heads.split({6, 2, 10}), (View{{6, 2, 10}, {60, 10, 1}, 20}));
  EXPECT_EQ(heads.split({3, 40}), std::nullopt);
  EXPECT_EQ(compose({{4}, {1}, 1}, transposed_view({2, 3}, {1, 0})), std::nullopt);
}

TEST(Fuse, GivesEachProductItsOwnEpilogue) {
  EXPECT_EQ(fused_text(R"(%0 = input float32[4,8]
                          %1 = constant float32[8,8] {...}
                          %2 = constant float32[1,8] {...}
                          %3 = dot(%0, %1) float32[4,8]
                          %4 = transpose(%1) float32[8,8] order=1,0
                          %5 = dot(%0, %4) float32[4,8]
                          %6 = add(%3, %2) float32[4,8]
                          %7 = add(%6, %5) float32[4,8]
                          %8 = tanh(%7) float32[4,8]
                          %9 = mul(%7, %8) float32[4,8]
                          %10 = reshape(%9) float32[32]
                          return %10)"),
            R"(
%6 float32[4,8] = dot(%0, %1): add(anchor, %2[4:0,8:1])
%10 float32[32] = dot(%0, %1[8:1,8:8]): t0 = add(%6, anchor); mul(t0, tanh(t0))
)");
}

TEST(Fuse, MakesOneGroupOfANormAndWhatFeedsIt) {
  EXPECT_EQ(fused_text(R"(%0 = input int32[4]
                          %1 = constant float32[1,9,8] {...}
                          %2 = gather(%1, %0) float32[1,4,8]
                          %3 = reduce(%2) float32[1,4,1] combine=add axes=2
                          %4 = sub(%2, %3) float32[1,4,8]
                          %5 = mul(%4, %4) float32[1,4,8]
                          %6 = reduce(%5) float32[1,4,1] combine=add axes=2
                          %7 = rsqrt(%6) float32[1,4,1]
                          %8 = mul(%4, %7) float32[1,4,8]
                          return %8)"),
            R"(
%8 float32[1,4,8] = rows 4x8: t0 = gather(%1[4:0,8:1], %0[4:1,8:0]); t1 = sub(t0, reduce_add(t0)); mul(t1, rsqrt(reduce_add(mul(t1, t1))))
)");
}

TEST(Fuse, DoesNotRepeatExpensiveWorkUnderABroadcast) {
  EXPECT_EQ(fused_text(R"(%0 = input float32[2,5,3]
                          %1 = input float32[1,5,1]
                          %2 = reduce(%0) float32[2,1,3] combine=add axes=1
                          %3 = sigmoid(%2) float32[2,1,3]
                          %4 = neg(%1) float32[1,5,1]
                          %5 = mul(%0, %3) float32[2,5,3]
                          %6 = add(%5, %4) float32[2,5,3]
                          return %6)"),
            R"(
%3 float32[2,1,3] = rows 6x5: sigmoid(reduce_add(%0[2:15,3:1,5:3]))
%6 float32[2,5,3] = loop: add(mul(%0, %3[2:3,5:0,3:1]), neg(%1[2:0,5:1,3:0]))
)");
}

TEST(Fuse, CopiesOnlyOutputsThatHaveNoBufferOfTheirOwn) {
  EXPECT_EQ(fused_text(R"(%0 = input float32[6]
                          %1 = exp(%0) float32[6]
                          %2 = reshape(%1) float32[2,3]
                          return %2, %1, %0)"),
            R"(
%2 float32[2,3] = loop: exp(%0)
%3 float32[6] = loop: %2
%4 float32[6] = loop: %0
)");
}

TEST(Fuse, BoundsTheSizeOfAGroup) {
  ir::Builder builder;
  std::vector<ir::Value> parts{builder.input({DType::float32, {2}})};
  ir::Value chain = parts[0];
  for (int i = 0; i < 5000; ++i) {
    parts.push_back(builder.input({DType::float32, {2}}));
    chain = ir::map(ir::ScalarOp::tanh, i < 500 ? chain + parts.back() : chain);
  }
  const FusedGraph fused = fuse(builder.finish(std::array{chain, ir::concat(parts, 0)}));
  EXPECT_LT(fused.groups.size(), 130U);
  for (const Group& group : fused.groups) {
    EXPECT_LE(group.reads().size(), 64U);
    EXPECT_LE(group.program.size(), 256U);
  }
}

TEST(Arena, WastesNothingOnBottleneckBlocks) {
  const std::vector<plan::Lifetime> blocks{{1, 0, 3}, {1, 1, 2}, {1, 2, 3}, {4, 3, 6},
                                           {1, 4, 5}, {1, 5, 6}, {4, 6, 7}};
  EXPECT_EQ(plan::plan_arena(blocks, 1).bytes, 9U);
}

TEST(Arena, SharesMemoryOnlyBetweenDisjointLifetimes) {
  std::mt19937 random(1);
  std::vector<plan::Lifetime> blocks;
  for (int step = 0; step < 300; ++step)
    blocks.push_back({1 + random() % 1000, step, step + static_cast<int>(random() % 6)});
  std::ranges::shuffle(blocks, random);
  const plan::Arena arena = plan::plan_arena(blocks, 64);
  EXPECT_LE(arena.bytes, 8 * 1024U);
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    ASSERT_EQ(arena.offsets[i] % 64, 0U);
    ASSERT_LE(arena.offsets[i] + blocks[i].bytes, arena.bytes);
    for (std::size_t j = 0; j < i; ++j) {
      ASSERT_TRUE(blocks[i].last < blocks[j].first || blocks[j].last < blocks[i].first ||
                  arena.offsets[i] + blocks[i].bytes <= arena.offsets[j] ||
                  arena.offsets[j] + blocks[j].bytes <= arena.offsets[i]);
    }
  }
}

}  // namespace
}  // namespace tfkiln::passes
