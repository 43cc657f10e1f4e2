#include "passes/simplify.h"

#include <gmock/gmock.h>

#include "ir/text.h"
#include "passes/group.h"
#include "support/random_graph.h"

namespace tfkiln::passes {
namespace {

using ir::Value;
using ::testing::HasSubstr;
using ::testing::Not;
using Op = ir::ScalarOp;

/// Simplifies, and checks that the results stay the same.
ir::Graph checked(const ir::Graph& graph) {
  ir::Graph simple = simplify(graph);
  const std::vector<Tensor> inputs = testing::random_inputs(graph);
  EXPECT_TRUE(testing::are_close(ir::evaluate(simple, inputs), ir::evaluate(graph, inputs)))
      << ir::print(graph) << "became\n"
      << ir::print(simple);
  return simple;
}

/// The kinds of the nodes that remain, other than inputs, constants and Reshapes.
std::string kinds(const ir::Graph& graph) {
  std::vector<std::string_view> names;
  for (const ir::Node& node : checked(graph).nodes) {
    if (!node.operands.empty() && !node.is<ir::Reshape>()) names.push_back(ir::kind_name(node.operation));
  }
  return join(names, " ");
}

class Simplify : public ::testing::Test {
 protected:
  Value input(Shape shape, DType dtype = DType::float32) { return builder_.input({dtype, std::move(shape)}); }
  Value weights(Shape shape) {
    return builder_.constant(testing::random_tensor({DType::float32, std::move(shape)}, random_));
  }
  template <class... Values>
  ir::Graph graph(Values... outputs) {
    return builder_.finish(std::array{outputs...});
  }

  Value dense(Value x, std::int64_t features) {
    const Value rows = ir::reshape(x, {x.size() / x.extent(-1), x.extent(-1)});
    Shape shape = x.shape();
    shape.back() = features;
    return ir::reshape(ir::dot(rows, weights({x.extent(-1), features})), shape) + weights({features});
  }

  Value conv(Value x, std::int64_t features) {
    return ir::conv(x, weights({3, 3, x.extent(-1), features}), {{{3, 3}, {1, 1}, {1, 1}, {0, 0}, {0, 0}}});
  }

  static Value softmax(Value x, std::int64_t axis = 3) {
    const Value terms = ir::map(Op::exp, x - ir::reduce(x, Op::max, {axis}));
    return terms / ir::reduce(terms, Op::add, {axis});
  }

  /// Self-attention over [2, 5, 12] with 3 heads, where `weigh` turns the scores into weights.
  Value attend(Value x, const std::function<Value(Value)>& weigh) {
    const auto heads = [&](ir::Axes order) {
      return ir::transpose(ir::reshape(dense(x, 12), {2, 5, 3, 4}), std::move(order));
    };
    const Value q = heads({0, 2, 1, 3});
    const Value k = heads({0, 2, 3, 1});
    const Value mixed = ir::dot(weigh(ir::dot(q, k)), heads({0, 2, 1, 3}));
    return dense(ir::reshape(ir::transpose(mixed, {0, 2, 1, 3}), {2, 5, 12}), 12) + x;
  }

  static const ir::Node* find_attention(const ir::Graph& graph) {
    const auto found = std::ranges::find_if(graph.nodes, &ir::Node::is<ir::Attention>);
    return found == graph.nodes.end() ? nullptr : &*found;
  }

 private:
  ir::Builder builder_;
  std::mt19937 random_{1};
};

TEST_F(Simplify, KeepsTheResultsOfRandomGraphs) {
  for (unsigned seed = 1000; seed < 1600 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    checked(testing::RandomGraph::make(seed, 16));
  }
}

TEST_F(Simplify, FoldsPaddingAndBatchNormIntoAConv) {
  EXPECT_EQ(ir::print(checked(ir::parse(R"(%x = input float32[1,2,2,1]
                                           %zero = constant float32[] {0}
                                           %w = constant float32[1,1,1,2] {1,3}
                                           %mean = constant float32[1,1,1,2] {1,2}
                                           %spread = constant float32[1,1,1,2] {2,4}
                                           %p = pad(%x, %zero) float32[1,3,4,1] low=0,1,0,0 high=0,0,2,0
                                           %c = conv(%p, %w) float32[1,3,4,2] size=1,1
                                           %d = sub(%mean, %c) float32[1,3,4,2]
                                           %y = div(%d, %spread) float32[1,3,4,2]
                                           return %y)"))),
            R"(%0 = input float32[1,2,2,1]
%1 = constant float32[1,1,1,2] {-0.5,-0.75}
%2 = conv(%0, %1) float32[1,3,4,2] size=1,1 stride=1,1 dilation=1,1 low=1,0 high=0,2 groups=1
%3 = constant float32[1,1,1,2] {0.5,0.5}
%4 = add(%2, %3) float32[1,3,4,2]
return %4
)");
}

TEST_F(Simplify, LeavesScalesThatAreNotPerFeatureOrWhoseInputIsReadElsewhere) {
  const Value y = conv(input({1, 5, 5, 2}), 3);
  EXPECT_EQ(kinds(graph(y * weights({3, 1}))), "conv mul");
  EXPECT_EQ(kinds(graph(y * weights({3}), y)), "conv mul");
  EXPECT_EQ(kinds(graph(weights({3}) / y)), "conv div");
}

TEST_F(Simplify, FoldsPaddingIntoAMaxPoolOnlyWhereZeroCannotWin) {
  const Value x = input({1, 4, 4, 2});
  const auto pooled = [&](Value image, std::int64_t margin, bool average) {
    const Value padded = ir::pad(image, {0, margin, 1, 0}, {0, 1, 1, 0});
    return kinds(graph(ir::pool(padded, {average, {{2, 2}, {1, 1}, {1, 1}, {0, 0}, {0, 0}}})));
  };
  EXPECT_EQ(pooled(ir::maximum(x, 0), 1, false), "max pool");
  EXPECT_EQ(pooled(ir::maximum(x, 0), 2, false), "max pad pool");
  EXPECT_EQ(pooled(x, 1, false), "pad pool");
  EXPECT_EQ(pooled(x, 2, true), "pool");
}

TEST_F(Simplify, CancelsTheTransposesOfAChannelsFirstGraph) {
  const auto layer = [&](Value x) {
    const Value padded = ir::pad(x, {0, 0, 1, 1}, {0, 0, 1, 1});
    return ir::transpose(conv(ir::transpose(padded, {0, 2, 3, 1}), 4), {0, 3, 1, 2}) * weights({4, 1, 1});
  };
  const Value first = ir::maximum(layer(ir::transpose(input({2, 5, 6, 3}), {0, 3, 1, 2})), 0);
  const Value gated = layer(first) * ir::reduce(first, Op::max, {2, 3});
  const Value joined = ir::concat(std::array{gated + first, ir::slice_axis(first, 1, 1, 2)}, 1);
  EXPECT_THAT(kinds(graph(ir::transpose(layer(joined), {0, 2, 3, 1}))),
              Not(::testing::ContainsRegex("transpose|pad")));
}

TEST_F(Simplify, RecognizesActivations) {
  const Value x = input({7});
  const Value erf = ir::map(Op::erf, x / std::sqrt(2.0));
  EXPECT_EQ(kinds(graph(ir::map(Op::sigmoid, x) * x)), "silu");
  EXPECT_EQ(kinds(graph(0.5 * x * (1 + erf))), "gelu");
  EXPECT_EQ(kinds(graph(x * (erf + 1) * 0.5)), "gelu");
  EXPECT_EQ(kinds(graph(x * (0.5 + 0.5 * erf))), "gelu");
  EXPECT_EQ(kinds(graph(0.5 * x * ir::map(Op::erfc, -x * std::sqrt(0.5)))), "gelu");
  EXPECT_EQ(kinds(graph(x * ir::map(Op::erfc, x))), "mul gelu mul");
  EXPECT_THAT(kinds(graph(x * (2 + erf))), Not(HasSubstr("gelu")));
}

TEST_F(Simplify, RecognizesAttentionWithEachFormOfMask) {
  const Value x = input({2, 5, 12});
  const Value keys = ir::reshape(ir::broadcast(input({2, 1, 5}, DType::boolean), {2, 5, 5}), {2, 1, 5, 5});
  const Value pairs = keys & input({2, 1, 5, 1}, DType::boolean);
  const auto number = [](Value mask) { return ir::cast(mask, DType::float32); };
  const auto expect_fused = [&](const Shape& bias, std::size_t groups,
                                const std::function<Value(Value)>& weigh) {
    const ir::Graph simple = checked(graph(attend(x, weigh)));
    const ir::Node* attention = find_attention(simple);
    ASSERT_NE(attention, nullptr) << ir::print(simple);
    EXPECT_EQ(attention->type.shape, (Shape{2, 5, 3, 4}));
    EXPECT_EQ(attention->operands.size() > 3 ? simple[attention->operands[3]].type.shape : Shape{}, bias);
    EXPECT_EQ(fuse(simple).groups.size(), groups) << to_text(fuse(simple));
  };
  const Value positions = x.builder().iota(DType::int32, 5);
  const Value causal = number(positions <= ir::reshape(positions, {5, 1}));
  expect_fused({1, 1, 5, 5}, 3, [&](Value s) { return softmax(s + (1 - causal) * -1e9) * causal; });
  const Value everywhere = x.builder().constant(x.builder().full(DType::boolean, {2, 3, 5, 5}, 1).tensor());
  expect_fused({2, 1, 1, 5}, 4, [&](Value s) { return softmax(ir::select(everywhere & keys, s, -1e9)); });
  expect_fused({2, 1, 1, 5}, 6,
               [&](Value s) { return softmax(s + (1 - number(keys)) * -1e9) * number(keys); });
  expect_fused({}, 3, [&](Value s) { return softmax(s / 2); });
  expect_fused({1, 3, 5, 5}, 3, [&](Value s) { return softmax((s + weights({3, 5, 5})) * 0.5); });
  expect_fused({2, 1, 1, 5}, 4, [&](Value s) { return softmax(s + (1 - number(keys)) * -50); });
  expect_fused({2, 1, 5, 5}, 4, [&](Value s) { return softmax(ir::select(pairs, s * 0.5, -1e9)); });
  expect_fused({2, 1, 5, 5}, 4, [&](Value s) { return softmax(ir::select(pairs, -2e38, s)); });
  expect_fused({2, 1, 5, 5}, 6,
               [&](Value s) { return softmax(s + (1 - number(pairs)) * -1e9) * number(pairs); });
  expect_fused({}, 3, [&](Value s) {
    return ir::transpose(softmax(ir::transpose(s, {0, 1, 3, 2}), 2), {0, 1, 3, 2});
  });
  expect_fused({}, 3, [&](Value s) { return ir::reshape(softmax(ir::reshape(s, {30, 5}), 1), s.shape()); });
}

TEST_F(Simplify, LeavesWhatOnlyResemblesAttention) {
  const Value x = input({2, 5, 12});
  const Value mask = input({2, 1, 1, 5}, DType::boolean);
  const auto is_recognized = [&](const std::function<Value(Value)>& weigh) {
    return find_attention(checked(graph(attend(x, weigh)))) != nullptr;
  };
  const Value regrouped = ir::reshape(softmax(ir::dot(input({1, 6, 1, 4}), input({1, 6, 4, 2}))), {6, 2});
  EXPECT_EQ(find_attention(checked(graph(ir::dot(regrouped, input({2, 3}))))), nullptr);
  EXPECT_FALSE(is_recognized([&](Value s) { return softmax(s, 2); }));
  EXPECT_FALSE(is_recognized([&](Value s) { return softmax(s) * ir::cast(mask, DType::float32); }));
  EXPECT_FALSE(is_recognized([&](Value s) { return softmax(ir::select(mask, s, -1)); }));
  EXPECT_FALSE(is_recognized([&](Value s) { return softmax(s * weights({5})); }));
}

TEST_F(Simplify, HoistsTheInputProjectionsOfAnUnrolledLoop) {
  const Value sequence = input({2, 6, 3});
  const Value kernel = weights({3, 4});
  const Value recurrent = weights({4, 4});
  Value state = input({2, 4});
  for (int step = 5; step >= 0; --step) {
    const Value x = ir::reshape(ir::slice_axis(sequence, 1, step, 1), {2, 3});
    state = ir::map(Op::tanh, ir::dot(x, kernel) + ir::dot(state, recurrent));
  }
  EXPECT_EQ(std::ranges::count_if(checked(graph(state)).nodes, &ir::Node::is<ir::Dot>), 7);
}

TEST_F(Simplify, ComputesOnlyThePixelsThatAreRead) {
  const auto pointwise = [&](Value x, std::int64_t stride) {
    return ir::conv(x, weights({1, 1, x.extent(3), 3}), {{{1, 1}, {stride, stride}, {1, 1}, {0, 0}, {0, 0}}});
  };
  const Value x = input({2, 9, 10, 3});
  const Value skip = input({2, 7, 8, 3});
  const Value y = ir::maximum(
      pointwise(ir::map(Op::tanh, conv(x, 4)), 1) + pointwise(skip, 1) + skip * weights({8, 1}), 0);
  for (const ir::Node& node : checked(graph(pointwise(y, 2), pointwise(y, 2))).nodes) {
    EXPECT_TRUE(!node.is<ir::Conv>() || (node.type.shape[1] == 4 && node.type.shape[2] == 4));
  }
  checked(graph(pointwise(y, 2), pointwise(y, 3)));
}

TEST_F(Simplify, ComputesOnlyTheRowsThatAreKept) {
  const Value y = attend(input({2, 5, 12}), [&](Value s) { return softmax(s); });
  const Value z = dense(ir::map(Op::tanh, y - ir::reduce(y, Op::max, {2})), 7);
  const ir::Graph simple = checked(graph(ir::slice_axis(z, 1, 3, 1)));
  ASSERT_NE(find_attention(simple), nullptr);
  EXPECT_EQ(find_attention(simple)->type.shape, (Shape{2, 1, 3, 4}));
  EXPECT_EQ(find_attention(checked(graph(ir::slice_axis(z, 1, 3, 1), y)))->type.shape, (Shape{2, 5, 3, 4}));
}

}  // namespace
}  // namespace tfkiln::passes
