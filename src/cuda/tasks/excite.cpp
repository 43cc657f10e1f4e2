// Recognises the gate of a squeeze-and-excite, and instantiates kernels/excite.cuh.

#include <algorithm>

#include "cuda/codegen/addressing.h"
#include "cuda/tasks/families.h"

namespace tfkiln::cuda {
namespace {

using passes::Group;
using passes::Instruction;
using Kind = Instruction::Kind;

constexpr std::int64_t most_warps = 16;

std::int64_t first_layer_registers(const Product& layer, std::int64_t warps) {
  return 4 * ceil_div(layer.n, 16) * ceil_div(layer.k, 16 * warps);
}

/// The transposed filter as the row operands of 16x16 products.
Pointer row_fragments(const Layout& layout, const Product& layer) {
  const std::int64_t steps = ceil_div(layer.k, 16), pairs = ceil_div(layer.n, 16) * steps * 128;
  return packed_weight(layout, {&layer}, *layer.operand_type, 2 * pairs, "row fragments",
                       [steps, pairs](Packer& packer) {
                         for (std::int64_t at = 0; at < pairs; ++at) {
                           const std::int64_t lane = at / 4 % 32, fragment = at / 128;
                           packer.put(0, fragment % steps * 16 + at % 4 / 2 * 8 + lane % 4 * 2,
                                      fragment / steps * 16 + at % 2 * 8 + lane / 4, 2);
                         }
                       });
}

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
  if (first_layer_registers(*hidden, most_warps) > 64 || hidden->n > 128 || hidden->k > 2048)
    return std::nullopt;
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
  // A kernel for a range of shapes is laid out for middling sizes.
  const std::int64_t images = layout.is_ranged() ? 8 : hidden.m,
                     usual_parts = layout.is_ranged() ? 16 : parts;
  // Every block reads all of the first layer, so they are few: each takes more outputs, then more images.
  const std::int64_t blocks = layout.target().multiprocessors / 2, hidden_steps = ceil_div(hidden.n, 16);
  const std::int64_t warps =
      first_layer_registers(hidden, 8) <= 48 && usual_parts * hidden.k <= 8192 ? 8 : most_warps;
  const std::int64_t threads = 32 * warps;
  const std::int64_t own_outputs =
      std::min(ceil_div(images * ceil_div(gate.n, 16 * warps), blocks),
               std::min(ceil_div(gate.n, 16 * warps), ceil_div(6, hidden_steps)));
  const std::int64_t slices = ceil_div(gate.n, 16 * warps * own_outputs);
  const std::int64_t block_images = std::clamp<std::int64_t>(
      std::min(images * slices / blocks, 64 * threads / (usual_parts * hidden.k)), 1, 8);
  const std::int64_t sharers =
      std::clamp<std::int64_t>(std::min(4 * threads / (block_images * hidden.k), usual_parts / 4), 1, 32);
  KernelWriter kernel(layout);
  kernel.set_sizes({{"images", hidden.m}, {"parts", parts}});
  kernel.set({{"channels", hidden.k},
              {"hidden", hidden.n},
              {"outputs", gate.n},
              {"own_outputs", own_outputs},
              {"block_images", block_images},
              {"sharers", sharers}});
  kernel.set_type("Operand", dtype);
  kernel.add_functor("Squeeze", squeeze, {.columns = hidden.k, .width = 4, .result = dtype});
  kernel.add_functor("Hidden", hidden.group->program, {.columns = hidden.n, .result = dtype});
  kernel.add_functor("Gate", gate.group->program,
                     {.columns = gate.n, .result = layout.storage(gate.group->output)});
  kernel.set_pointer("sums", sums);
  kernel.set_pointer("first", row_fragments(layout, hidden));
  kernel.set_pointer("second", row_fragments(layout, gate));
  kernel.set_pointer("output", layout.pointer(gate.group->output));
  return kernel.finish(
      "excite", "excite",
      {.blocks = slices * ceil_div(hidden.m, block_images),
       .threads = threads,
       .shared_bytes = 16 * round_up(hidden.k, 16) + 256 + hidden_steps * (256 + 512 * warps)});
}

}  // namespace tfkiln::cuda
