#include "cuda/cases.h"

#include "cuda/net.h"

namespace tfkiln::testing {
namespace {

auto dense_case(std::int64_t m, std::int64_t k, std::int64_t n) {
  return [=] {
    Net net;
    return net.finish_inside(map(ScalarOp::gelu, net.dense(net.activation({m, k}), n) + net.input({m, n})));
  };
}

auto conv_case(const Shape& shape, std::int64_t features, std::int64_t size, std::int64_t stride,
               std::int64_t groups = 1, std::int64_t dilation = 1) {
  return [=] {
    Net net;
    return net.finish_inside(
        maximum(net.conv(net.activation(shape), features, size, stride, groups, dilation), 0));
  };
}

auto stem_case(const Shape& shape, std::int64_t features, std::int64_t size, bool pools) {
  return [=] {
    Net net;
    const Value x = net.conv(net.input(shape) * net.weight({shape[3]}) + 0.5, features, size, 2);
    const ir::Window window{{3, 3}, {2, 2}, {1, 1}, {1, 0}, {1, 1}};
    return net.finish_inside(pools ? pool(x, {false, window}) : relu6(x));
  };
}

/// An inverted residual; `wide` equal to the input's channels leaves the expansion out.
auto block_case(const Shape& shape, std::int64_t wide, std::int64_t features, std::int64_t size,
                std::int64_t stride, bool excites) {
  return [=] {
    Net net;
    const Value x = net.activation(shape);
    const auto activate = excites ? silu : relu6;
    Value y = activate(net.depthwise(wide == shape[3] ? x : activate(net.conv(x, wide)), size, stride));
    y = net.conv(excites ? net.excite(y, wide / 24 + 1) : y, features);
    return net.finish_inside(y.shape() == shape ? y + x : y);
  };
}

auto attention_case(std::int64_t queries, std::int64_t keys, std::int64_t depth, std::int64_t value_depth,
                    const Shape& mask) {
  return [=] {
    Net net;
    const Value q = reshape(net.dense(net.input({2 * queries, 16}), 3 * depth), {2, queries, 3, depth});
    const Value both = reshape(net.dense(net.input({2 * keys, 16}), 3 * (depth + value_depth)),
                               {2, keys, 3, depth + value_depth});
    const Value bias = mask.empty() ? Value() : cast(net.input(mask, DType::boolean), DType::float32) * -1e9;
    const Value y =
        attention(q, slice_axis(both, 3, 0, depth), slice_axis(both, 3, depth, value_depth), bias, 0.25);
    return net.finish_inside(y);
  };
}

ir::Graph transformer_layer(std::int64_t rows, std::int64_t width, bool norm_first) {
  Net net;
  Value x = net.dense(net.input({rows, 24}), width);
  for (int i = 0; i < 2; ++i) {
    const Value y =
        net.dense(map(ScalarOp::gelu, net.dense(norm_first ? net.normalize(x) : x, 2 * width)), width);
    x = norm_first ? x + y : net.normalize(x + y);
  }
  return net.finish_inside(x);
}

ir::Graph bottlenecks(const Shape& shape, std::int64_t narrow, std::int64_t stride) {
  Net net;
  Value x = net.activation(shape);
  for (int i = 0; i < 2; ++i) {
    const Value y = net.conv(
        maximum(net.conv(maximum(net.conv(x, narrow, 1, i == 0 ? stride : 1), 0), narrow, 3), 0), 4 * narrow);
    x = maximum(y + (i == 0 ? net.conv(x, 4 * narrow, 1, stride) : x), 0);
  }
  return net.finish_inside(x);
}

/// One 8-bit layer, whose input is quantised exactly as the evaluator does it.
auto bytes_case(DType dtype, const Shape& shape, std::int64_t features, std::int64_t size = 1,
                std::int64_t stride = 1) {
  return [=] {
    Net net;
    return net.finish(
        {net.layer_of_bytes(Net::narrowed(net.input(shape), dtype, 1), features, size, stride)});
  };
}

ir::Graph bottlenecks_of_bytes(const Shape& shape, std::int64_t narrow, std::int64_t stride) {
  Net net;
  const auto relu = [](Value x) { return Net::narrowed(x, DType::uint8, 2); };
  Value x = relu(net.input(shape));
  for (int i = 0; i < 2; ++i) {
    const Value y =
        relu(net.layer_of_bytes(relu(net.layer_of_bytes(x, narrow, 1, i == 0 ? stride : 1)), narrow, 3));
    x = relu(i == 0 ? net.scaled(net.sum_of_bytes(y, 4 * narrow) + net.sum_of_bytes(x, 4 * narrow, 1, stride),
                                 DType::uint8, narrow)
                    : net.layer_of_bytes(y, 4 * narrow) + Net::widened(x, 2));
  }
  return net.finish({Net::widened(x, 2)});
}

ir::Graph transformer_of_bytes() {
  Net net;
  const auto bytes = [](Value x) { return Net::narrowed(x, DType::int8, 3); };
  const Value x = net.normalize(net.dense(net.input({150, 24}), 128));
  const Value heads = reshape(net.layer_of_bytes(bytes(x), 384), {2, 75, 6, 64});
  const Value mixed = attention(slice_axis(heads, 2, 0, 2), slice_axis(heads, 2, 2, 2),
                                slice_axis(heads, 2, 4, 2), Value(), 0.25);
  return net.finish({net.layer_of_bytes(bytes(reshape(mixed, {150, 128})), 128) + x});
}

ir::Graph recurrence() {
  Net net;
  const Value inputs = net.input({3, 5, 96}), weights = net.weight({24, 96}, 0.3);
  Value hidden = net.input({5, 24}), cell = net.input({5, 24});
  for (int step = 0; step < 3; ++step) {
    const Value gates = dot(hidden, weights) + reshape(slice_axis(inputs, 0, step, 1), {5, 96});
    const auto gate = [&](int i, ScalarOp op) { return map(op, slice_axis(gates, 1, 24 * i, 24)); };
    cell = gate(1, ScalarOp::sigmoid) * cell + gate(0, ScalarOp::sigmoid) * gate(2, ScalarOp::tanh);
    hidden = gate(3, ScalarOp::sigmoid) * map(ScalarOp::tanh, cell);
  }
  return net.finish({hidden, cell});
}

ir::Graph reductions() {
  Net net;
  const Value wide = net.input({3, 20001});
  const Value weights = map(ScalarOp::exp, wide - reduce(wide, ScalarOp::max, {1}));
  return net.finish({net.normalize(net.input({37, 776})),
                     weights / reduce(weights, ScalarOp::add, {1}) * 1000,
                     reduce(net.input({2, 301, 70}), ScalarOp::add, {1}),
                     reduce(net.input({640, 512}), ScalarOp::max, {0, 1}),
                     reduce(net.input({700, 3}, DType::int8), ScalarOp::min, {1}),
                     reduce(net.input({5, 9}, DType::boolean), ScalarOp::max, {0})});
}

ir::Graph movement() {
  Net net;
  const Value x = net.input({3, 10, 16}), table = net.weight({6, 16});
  const Value looked_up = gather(table, 0, net.input({3, 5}, DType::int64));
  return net.finish({pad(x, {0, 1, 2}, {1, 0, 3}, 0.5), concat(std::array{x, looked_up}, 1),
                     transpose(x, {2, 0, 1}) + 1, slice(x, {2, 9, 1}, {-1, -2, 3}, {3, 5, 5}),
                     cast(x * 300, DType::int8)});
}

ir::Graph indexed() {
  Net net;
  const Value x = net.input({5, 700});
  return net.finish(
      {scatter(net.input({6, 40}), net.input({90}, DType::int32), net.input({90, 40}), ScalarOp::select),
       scan(net.input({2, 300, 3}, DType::int64), ScalarOp::add), arg_reduce(x, ScalarOp::min), top_k(x, 5),
       top_k(net.input({2, 300}, DType::int32), 100)});
}

ir::Graph many_updates() {
  Net net;
  const Value index = net.input({3001}, DType::int32);
  const auto scattered = [&](DType dtype, std::int64_t inner, ScalarOp combine) {
    return scatter(net.input({6, inner}, dtype), index, net.input({3001, inner}, dtype), combine);
  };
  return net.finish({scattered(DType::float32, 5, ScalarOp::add), scattered(DType::float32, 1, ScalarOp::max),
                     scattered(DType::float16, 3, ScalarOp::select), scattered(DType::int8, 2, ScalarOp::add),
                     scattered(DType::int64, 2, ScalarOp::mul), scattered(DType::uint64, 1, ScalarOp::min),
                     scattered(DType::boolean, 1, ScalarOp::max)});
}

ir::Graph scans() {
  Net net;
  return net.finish({scan(net.input({70, 301, 1}), ScalarOp::add),
                     scan(net.input({3, 100, 1}, DType::int8), ScalarOp::max),
                     scan(net.input({1, 5003, 1}, DType::int32), ScalarOp::add),
                     scan(net.input({2, 45, 333}), ScalarOp::min)});
}

ir::Graph thin_products() {
  Net net;
  return net.finish(
      {dot(net.input({50, 3, 3}), net.input({50, 3, 3})), dot(net.input({7, 9, 8}), net.input({7, 8, 12})),
       net.conv(net.input({2, 9, 11, 16}), 32, 3, 2, 4), net.conv(net.input({1, 9, 11, 3}), 3, 3)});
}

ir::Graph other_products() {
  Net net;
  const ir::Window window{{2, 3}, {2, 1}, {1, 1}, {0, 1}, {1, 1}};
  return net.finish({dot(net.input({2, 1, 33, 70}), transpose(net.input({1, 3, 20, 70}), {0, 1, 3, 2})),
                     dot(net.input({9, 5}, DType::int64), net.input({5, 3}, DType::int64)),
                     dot(net.input({9, 40}, DType::float64), net.input({40, 30}, DType::float64)),
                     pool(net.input({2, 7, 6, 12}), {true, window}),
                     net.conv(net.input({1, 7, 6, 5}), 15, 3, 1, 5)});
}

}  // namespace

const std::vector<KernelCase>& kernel_cases() {
  static const std::vector<KernelCase> cases{
      {"reductions", "rows", reductions},
      {"recurrence", "2 loops", recurrence},
      {"movement", "concat", movement},
      {"indexed", "sort", indexed},
      {"many_updates", "atomics", many_updates},
      {"scans", "scan", scans},
      {"thin_products", "thin product", thin_products},
      {"other_products", "scalar product", other_products},
      {"dense_odd", "mma", dense_case(37, 51, 13)},
      {"dense_one_row", "mma", dense_case(1, 2048, 1000)},
      {"dense_deep", "wgmma", dense_case(120, 3072, 200)},
      {"dense_wide", "input shared", dense_case(128, 768, 2304)},
      {"conv_deep", "split 8", conv_case({1, 7, 7, 512}, 256, 3, 1)},
      {"dense_many_tiles", "wgmma", dense_case(2100, 264, 504), 6},
      {"dense_thin", "wgmma", dense_case(9001, 24, 40), 4},
      {"conv_3x3", "wgmma", conv_case({3, 15, 13, 72}, 136, 3, 1), 4},
      {"conv_strided", "wgmma", conv_case({2, 30, 23, 64}, 96, 3, 2)},
      {"conv_dilated", "wgmma", conv_case({2, 14, 17, 16}, 32, 3, 1, 1, 2)},
      {"conv_odd", "mma", conv_case({2, 9, 11, 7}, 10, 5, 2)},
      {"conv_grouped", "scalar product", conv_case({2, 29, 31, 48}, 72, 3, 1, 3)},
      {"conv_volume", "mma", conv_case({2, 9, 10, 11, 16}, 24, 3, 1)},
      {"patches", "mma", conv_case({2, 33, 48, 3}, 40, 8, 8)},
      {"stem", "stem", stem_case({2, 45, 38, 3}, 24, 3, false), 4},
      {"stem_and_pool", "stem and pool", stem_case({3, 61, 70, 3}, 64, 7, true), 4},
      {"stem_marching", "marching", stem_case({2, 150, 301, 3}, 40, 5, true), 3},
      {"stem_even_window", "marching", stem_case({1, 31, 40, 1}, 64, 4, true)},
      {"block_plain", "depthwise, project", block_case({2, 23, 19, 32}, 32, 16, 3, 1, false), 4},
      {"block_residual", "expand, depthwise, project", block_case({3, 14, 15, 24}, 144, 24, 3, 1, false), 4},
      {"block_strided", "expand, depthwise, project", block_case({1, 29, 22, 16}, 88, 36, 5, 2, false)},
      {"block_excited", "expand, depthwise, excite", block_case({3, 7, 9, 40}, 600, 40, 5, 1, true), 8},
      {"block_excited_many", "excite", block_case({21, 5, 4, 16}, 104, 16, 3, 1, true), 4},
      {"block_excited_plain", "depthwise, excite", block_case({2, 40, 33, 32}, 32, 16, 3, 2, true)},
      {"attention", "attention with wgmma", attention_case(197, 197, 64, 64, {}), 4},
      {"attention_padded", "attention with wgmma", attention_case(70, 151, 64, 64, {2, 1, 1, 151}), 4},
      {"attention_masked", "attention", attention_case(50, 128, 32, 32, {2, 1, 1, 128})},
      {"attention_long", "attention", attention_case(19, 531, 24, 40, {1, 3, 19, 531})},
      {"norm_first", "norm", [] { return transformer_layer(150, 256, true); }},
      {"norm_last", "norm", [] { return transformer_layer(2100, 192, false); }, 4},
      {"norm_many_rows", "norm", [] { return transformer_layer(8200, 128, false); }, 4},
      {"norm_last_split", "norm", [] { return transformer_layer(70, 768, false); }},
      {"bottlenecks", "two inputs", [] { return bottlenecks({2, 21, 18, 64}, 64, 2); }, 3},
      {"int8_dense", "wgmma", bytes_case(DType::int8, {2100, 272}, 504), 6, "int8"},
      {"int8_deep", "split", bytes_case(DType::int8, {120, 3072}, 200), 132, "int8"},
      {"int8_odd", "mma", bytes_case(DType::int8, {2, 9, 11, 7}, 10, 5, 2), 132, "int8"},
      {"uint8_shallow", "wgmma", bytes_case(DType::uint8, {3, 25, 23, 48}, 72, 3), 4, "uint8"},
      {"fp8_conv", "wgmma", bytes_case(DType::float8, {2, 30, 23, 144}, 96, 3, 2), 4, "fp8", 89},
      {"fp8_small", "mma", bytes_case(DType::float8, {5, 200}, 40), 132, "fp8", 89},
      {"uint8_bottlenecks", "two inputs", [] { return bottlenecks_of_bytes({4, 29, 26, 64}, 64, 1); }, 3,
       "uint8"},
      {"uint8_strided", "two inputs", [] { return bottlenecks_of_bytes({4, 21, 18, 256}, 128, 2); }, 3,
       "uint8"},
      {"int8_transformer", "rows and loop", transformer_of_bytes, 132, "int8", 75, 2e-2},
  };
  return cases;
}

}  // namespace tfkiln::testing
