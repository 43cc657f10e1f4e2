// Recognises the gate of a squeeze-and-excite, and instantiates kernels/excite.cuh.

#include <algorithm>

#include "cuda/codegen/addressing.h"
#include "cuda/tasks/families.h"

namespace tfkiln::cuda {
namespace {

using passes::Group;
using passes::Instruction;
using Kind = Instruction::Kind;

constexpr std::int64_t threads = 512;

/// Whether the group is a function of nothing but the sum over each image's pixels of `buffer`'s channels.
bool sums_pixels(const Layout& layout, const Group& group, ir::NodeId buffer, const Product& depthwise) {
  const std::int64_t images = depthwise.geometry.images, pixels = depthwise.m / images,
                     channels = depthwise.groups;
  const passes::View by_channel =
      passes::View{{images, channels, pixels}, {pixels * channels, 1, channels}}.merged();
  if (group.kind != Group::Kind::rows || group.columns != pixels ||
      layout.node(group.output).type.size() != images * channels)
    return false;
  int sums = 0;
  for (const Instruction& step : group.program) {
    const auto is_load = [&](int argument) { return group.program[argument].kind == Kind::load; };
    if (step.kind == Kind::reduce) {
      if (step.op != ir::ScalarOp::add || !is_load(step.arguments[0]) || ++sums > 1) return false;
    } else if (step.kind == Kind::load) {
      if (step.buffer != buffer || step.view != by_channel) return false;
    } else if (step.kind != Kind::constant &&
               (step.kind != Kind::map || std::ranges::any_of(step.arguments, is_load))) {
      return false;
    }
  }
  return sums == 1;
}

/// The dense layer that alone reads `group`, if it treats all of its `rows` alike.
std::optional<Product> next_layer(const Layout& layout, const Group& group, std::int64_t rows) {
  auto layer = Product::of(layout, layout.sole_reader(group));
  const bool suits = layer && layer->is_half_layer() && layer->geometry.is_pointwise() && layer->m == rows &&
                     layer->input.buffer == group.output && layer->input.view.merged().is_identity() &&
                     layer->m * layer->k == layout.node(group.output).type.size() &&
                     is_per_column(layer->group->program, layout.graph(), layer->n);
  return suits ? layer : std::nullopt;
}

}  // namespace

std::optional<Excitation> Excitation::after(const Layout& layout, const Product& depthwise) {
  const ir::NodeId buffer = depthwise.group->output;
  const std::vector<const Group*>& readers = layout.readers(buffer);
  if (readers.empty() || !sums_pixels(layout, *readers.front(), buffer, depthwise)) return std::nullopt;
  const auto hidden = next_layer(layout, *readers.front(), depthwise.geometry.images);
  const auto gate = hidden ? next_layer(layout, *hidden->group, hidden->m) : std::nullopt;
  // The depthwise output will appear only with the gate, so nothing may need it sooner.
  if (!gate || (readers.size() > 1 && readers[1] < gate->group)) return std::nullopt;
  const std::int64_t registers =
      ceil_div(hidden->n, threads / 32) * (ceil_div(hidden->k, 64) + 1) + hidden->n / 2;
  if (registers > 96 || hidden->k > 4 * threads) return std::nullopt;
  return Excitation{readers.front(), *hidden, *gate};
}

Launch excite_launch(const Layout& layout, const Excitation& excitation, const Pointer& sums,
                     std::int64_t parts) {
  const auto& [mean, hidden, gate] = excitation;
  const DType dtype = *hidden.operand_type;
  passes::Program squeeze = mean->program;
  for (Instruction& step : squeeze) {
    if (step.kind == Kind::load || step.kind == Kind::reduce)
      step = {.kind = Kind::anchor, .dtype = step.dtype};
  }
  KernelWriter kernel(layout);
  kernel.set({{"images", hidden.m},
              {"parts", parts},
              {"channels", hidden.k},
              {"hidden", hidden.n},
              {"outputs", gate.n}});
  kernel.set_type("Operand", dtype);
  kernel.add_functor("Squeeze", squeeze, {.columns = hidden.k, .width = 4});
  kernel.add_functor("Hidden", hidden.group->program, {.columns = hidden.n});
  kernel.add_functor("Gate", gate.group->program,
                     {.columns = gate.n, .result = layout.storage(gate.group->output)});
  kernel.set_pointer("sums", sums);
  kernel.set_pointer("first", weight_by_feature(layout, hidden, dtype));
  const std::int64_t pairs = ceil_div(gate.k, 2) * gate.n;
  kernel.set_pointer("second", packed_weight(layout, {&gate}, dtype, 2 * pairs, "by pairs",
                                             [pairs, n = gate.n](Packer& packer) {
                                               for (std::int64_t pair = 0; pair < pairs; ++pair)
                                                 packer.put(0, pair / n * 2, pair % n, 2);
                                             }));
  kernel.set_pointer("output", layout.pointer(gate.group->output));
  const std::int64_t slices = ceil_div(gate.n, threads);
  const std::int64_t turns = ceil_div(hidden.m * slices, layout.target().multiprocessors);
  return kernel.finish("excite", "excite",
                       {.blocks = slices * ceil_div(hidden.m, turns),
                        .threads = threads,
                        .shared_bytes = 16 * threads + 4 * (hidden.n + 1)});
}

}  // namespace tfkiln::cuda
