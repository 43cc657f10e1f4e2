#include "cuda/fold_norms.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <utility>

#include "cuda/codegen/programs.h"
#include "cuda/layer_norm.h"
#include "cuda/parallel.h"
#include "cuda/tasks/families.h"

namespace tfkiln::cuda {
namespace {

using ir::ScalarOp;
using passes::Group;
using passes::Instruction;
using passes::Program;
using Kind = Instruction::Kind;
using Column = std::vector<double>;

/// A dense layer after the norm, as a function of the norm's source times its scale.
struct FoldedLayer {
  ir::Constant filter, bias;
};

struct Fold {
  const Group* group;
  LayerNorm norm;
  std::vector<const Group*> readers;
  /// By reader: set for those that multiply the norm's result.
  std::vector<std::optional<FoldedLayer>> layers;
  bool fits_halves = true;
};

ir::Constant as_constant(const Column& values) {
  const std::vector<float> narrow(values.begin(), values.end());
  return ir::Constant(Tensor::copy_of(DType::float32, {std::ssize(narrow)}, narrow.data()));
}

/// The sum of a filter's rows, each times its factor.
Column weighted_rows(std::span<const float> filter, std::span<const float> factors) {
  Column sum(filter.size() / factors.size());
  for (std::size_t k = 0; k < factors.size(); ++k) {
    for (std::size_t n = 0; n < sum.size(); ++n) sum[n] += double{factors[k]} * filter[k * sum.size() + n];
  }
  return sum;
}

/// Of a filter and a gain. Weights that sum to zero ignore the row's mean.
Tensor centred_filter(std::span<const Tensor> sources) {
  const std::span<const float> filter = sources[0].values<float>(), gain = sources[1].values<float>();
  Column centre = weighted_rows(filter, gain);
  for (double& sum : centre) sum /= static_cast<double>(gain.size());
  Tensor folded(DType::float32, sources[0].shape());
  float* next = folded.values<float>().data();
  for (std::size_t k = 0; k < gain.size(); ++k) {
    for (std::size_t n = 0; n < centre.size(); ++n)
      *next++ = static_cast<float>(double{gain[k]} * filter[k * centre.size() + n] - centre[n]);
  }
  return folded;
}

Tensor shifted_bias(std::span<const Tensor> sources) {
  return as_constant(weighted_rows(sources[0].values<float>(), sources[1].values<float>())).value();
}

Tensor sum_of_biases(std::span<const Tensor> sources) {
  Tensor sum(DType::float32, sources[0].shape());
  std::ranges::transform(sources[0].values<float>(), sources[1].values<float>(), sum.values<float>().begin(),
                         std::plus());
  return sum;
}

/// Nothing if it would not fit halves.
std::optional<FoldedLayer> fold_layer(const LayerNorm& norm, const ir::Constant& filter,
                                      std::int64_t features) {
  FoldedLayer layer{
      ir::Constant::derive(filter.type(), "centred filter", {filter, as_constant(norm.gain)}, centred_filter),
      ir::Constant::derive({DType::float32, {features}}, "shifted bias", {filter, as_constant(norm.shift)},
                           shifted_bias)};
  const bool fits =
      layer.filter.largest_magnitude() < vast_limit && layer.bias.largest_magnitude() < vast_limit / 2;
  return fits ? std::optional(layer) : std::nullopt;
}

/// Whether the reader is a pipelined product with the norm's rows, that takes `buffer` only whole and in
/// order.
bool can_absorb(const Layout& layout, const Group& reader, const Group& norm) {
  const auto product = Product::of(layout, &reader);
  if (!product || !can_pipeline(layout, *product) || !product->geometry.is_pointwise() ||
      product->m != norm.rows)
    return false;
  const passes::View whole = passes::View::identity(norm.rows * norm.columns);
  if (product->input.buffer == norm.output &&
      (product->input.view.merged() != whole || !product->filter.view.merged().is_identity()))
    return false;
  return std::ranges::all_of(reader.program, [&](const Instruction& step) {
    return step.buffer != norm.output || (step.kind == Kind::load && step.view == whole);
  });
}

/// By group: the layer norms that all their readers could absorb.
std::vector<std::optional<LayerNorm>> absorbable_norms(const Layout& layout) {
  std::vector<std::optional<LayerNorm>> norms(layout.groups().size());
  std::vector<const Group*> suitable;
  for (const Group& group : layout.groups()) {
    if (group.kind == Group::Kind::rows && !layout.is_port(group.output) && group.columns % 32 == 0 &&
        group.columns <= 2048 && std::ranges::all_of(layout.readers(group.output), [&](const Group* reader) {
          return can_absorb(layout, *reader, group);
        })) {
      suitable.push_back(&group);
    }
  }
  parallel_for(suitable.size(), [&](std::size_t i) {
    norms[layout.position(*suitable[i])] = as_layer_norm(layout.graph(), *suitable[i]);
  });
  return norms;
}

std::vector<Fold> find_folds(const Layout& layout) {
  std::vector<Fold> folds;
  std::vector<std::optional<LayerNorm>> norms = absorbable_norms(layout);
  // An epilogue is given the moments of one norm, and leaves those of one.
  std::set<const Group*> readers, writers;
  for (const Group& group : layout.groups()) {
    std::optional<LayerNorm>& norm = norms[layout.position(group)];
    if (!norm || std::ranges::any_of(layout.readers(group.output),
                                     [&](const Group* reader) { return readers.contains(reader); }))
      continue;
    const auto writer = Product::of(layout, layout.producer(norm->source));
    if (!writer || !can_pipeline(layout, *writer) || writer->n != group.columns || writer->m != group.rows ||
        layout.storage(norm->source) != layout.half_type() ||
        layout.storage(group.output) != layout.half_type() || !writers.insert(writer->group).second) {
      continue;
    }
    readers.insert(layout.readers(group.output).begin(), layout.readers(group.output).end());
    folds.push_back({&group, std::move(*norm), layout.readers(group.output)});
  }
  parallel_for(folds.size(), [&](std::size_t i) {
    for (const Group* reader : folds[i].readers) {
      std::optional<FoldedLayer>& layer = folds[i].layers.emplace_back();
      const Product product = *Product::of(layout, reader);
      if (product.input.buffer != folds[i].group->output) continue;
      layer = fold_layer(folds[i].norm, *layout.node(product.filter.buffer).as<ir::Constant>(), product.n);
      folds[i].fits_halves = folds[i].fits_halves && layer;
    }
  });
  std::erase_if(folds, [](const Fold& fold) { return !fold.fits_halves; });
  return folds;
}

/// Rewrites one reader of a norm.
class ReaderRewriter {
 public:
  ReaderRewriter(ir::Graph& graph, const Fold& fold, const FoldedNorm& folded, Group& reader)
      : graph_(graph),
        fold_(fold),
        folded_(folded),
        reader_(reader),
        features_(graph[reader.anchor].type.shape.back()) {}

  void rewrite(std::optional<FoldedLayer> layer) {
    const Program old = std::exchange(reader_.program, {});
    const std::optional<std::size_t> absorbed = layer ? absorb_bias(old, layer->bias) : std::nullopt;
    std::vector<int> moved;
    for (Instruction step : old) {
      for (int& argument : step.arguments) argument = moved[argument];
      if (moved.size() == absorbed) {
        moved.push_back(product_);
      } else if (step.kind == Kind::anchor && layer) {
        moved.push_back(product_ = map(ScalarOp::add, map(ScalarOp::mul, push(step), row(folded_.scale)),
                                       column(layer->bias)));
      } else if (step.buffer == fold_.group->output) {
        step.buffer = fold_.norm.source;
        const int centre = map(ScalarOp::mul, row(folded_.mean), row(folded_.scale));
        const int normal = map(ScalarOp::sub, map(ScalarOp::mul, push(step), row(folded_.scale)), centre);
        moved.push_back(map(ScalarOp::add, map(ScalarOp::mul, normal, column(as_constant(fold_.norm.gain))),
                            column(as_constant(fold_.norm.shift))));
      } else {
        moved.push_back(push(step));
      }
    }
    reader_.program = pruned(reader_.program, moved.back());
    if (!layer) return;
    reader_.operands[0].buffer = fold_.norm.source;
    reader_.operands[1].buffer = constant(layer->filter);
  }

 private:
  /// If all that the program does with its anchor is to add constants, adds those to `bias`, and gives the
  /// sum's position.
  std::optional<std::size_t> absorb_bias(const Program& program, ir::Constant& bias) const {
    const int anchor = anchor_of(program);
    const auto uses_anchor = [&](const Instruction& step) {
      return std::ranges::count(step.arguments, anchor) > 0;
    };
    const auto sum = std::ranges::find_if(program, uses_anchor);
    if (std::ranges::count_if(program, uses_anchor) != 1 || sum->kind != Kind::map ||
        sum->op != ScalarOp::add)
      return std::nullopt;
    const auto added =
        column_constants(graph_, program[sum->arguments[0] + sum->arguments[1] - anchor], features_);
    if (!added) return std::nullopt;
    bias = ir::Constant::derive(bias.type(), "sum of biases", {bias, as_constant(*added)}, sum_of_biases);
    return sum - program.begin();
  }

  int push(Instruction step) {
    reader_.program.push_back(std::move(step));
    return static_cast<int>(reader_.program.size()) - 1;
  }

  int map(ScalarOp op, int a, int b) { return push({.kind = Kind::map, .op = op, .arguments = {a, b}}); }

  int load(ir::NodeId buffer, Shape strides) {
    return push({.buffer = buffer,
                 .view = passes::View{{fold_.group->rows, features_}, std::move(strides)}.merged()});
  }
  int row(ir::NodeId buffer) { return load(buffer, {1, 0}); }

  int column(const ir::Constant& values) { return load(constant(values), {0, 1}); }

  ir::NodeId constant(const ir::Constant& value) {
    graph_.nodes.push_back({.operation = value, .type = value.type()});
    return static_cast<ir::NodeId>(graph_.nodes.size()) - 1;
  }

  ir::Graph& graph_;
  const Fold& fold_;
  const FoldedNorm& folded_;
  Group& reader_;
  const std::int64_t features_;
  int product_ = -1;
};

}  // namespace

std::unique_ptr<Layout> fold_norms(std::unique_ptr<Layout> layout) {
  std::vector<Fold> folds = find_folds(*layout);
  if (folds.empty()) return layout;
  const Target target = layout->target();
  passes::FusedGraph fused = std::move(*layout).release();
  const auto add_buffer = [&](Shape shape) {
    fused.graph.nodes.push_back({.operation = ir::Input{-1}, .type = {DType::float32, std::move(shape)}});
    return static_cast<ir::NodeId>(fused.graph.nodes.size()) - 1;
  };
  std::vector<FoldedNorm> norms;
  std::set<ir::NodeId> gone;
  for (Fold& fold : folds) {
    const std::int64_t rows = fold.group->rows, columns = fold.group->columns;
    // Fine granules leave small products free to use narrow tiles; coarse ones are less to read.
    const std::int64_t granule = std::gcd(columns, rows >= 8192 ? 128 : rows >= 2048 ? 64 : 32);
    norms.push_back({.source = fold.norm.source,
                     .sums = add_buffer({rows, columns / granule, 2}),
                     .mean = add_buffer({rows}),
                     .scale = add_buffer({rows}),
                     .columns = columns,
                     .granule = granule,
                     .epsilon = fold.norm.epsilon});
    for (std::size_t i = 0; i < fold.layers.size(); ++i) {
      Group& reader = fused.groups[fold.readers[i] - fused.groups.data()];
      ReaderRewriter(fused.graph, fold, norms.back(), reader).rewrite(std::move(fold.layers[i]));
    }
    gone.insert(fold.group->output);
  }
  std::erase_if(fused.groups, [&](const Group& group) { return gone.contains(group.output); });
  return std::make_unique<Layout>(std::move(fused), target, std::move(norms));
}

}  // namespace tfkiln::cuda
