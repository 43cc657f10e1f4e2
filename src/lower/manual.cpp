// docs/ops.md, from the op table.

#include <algorithm>

#include "base/text.h"
#include "lower/op.h"

namespace tfkiln::lower {
namespace {

constexpr std::string_view introduction = R"(# Ops

<!-- Generated: ./dev exec tfkiln ops > docs/ops.md -->

tfkiln runs the {} ops below with TensorFlow's semantics, and each is tested against TensorFlow. It also runs
function calls and control flow: `If`, `Case`, `While` and their stateless forms, and TF1's `Switch`, `Merge` and
loop frames. `tfkiln inspect` names any node of a model that it cannot run. To add an op, see
[Your own ops](custom-ops.md).

| Operand | Meaning |
|---|---|
| plain | Read at run time. |
| **bold** | Its value shapes the plan. It may depend on data, but the run then waits for it, and each new value is planned anew. |
| *italic* | Any tensor, but a constant gives a faster plan. |
| &name | A variable, table or list. |
| name... | Any number of operands. |

The dtypes are those of the first operand, or of the one named. `floats` are float16, bfloat16, float32 and
float64; `integers` have 8 to 64 bits, signed or not; `complex` is complex64 and complex128. A quantised type
counts as the integer that stores it. Strings are always handled on the host.

Where TensorFlow's CPU and GPU kernels differ, tfkiln follows the CPU's on both devices: an index out of range and
an integer division by zero fail the run.

In three places TensorFlow 2.19's CPU kernel contradicts the op's own definition, and tfkiln follows the definition:

| Op | TensorFlow's kernel | tfkiln |
|---|---|---|
| `Round` of integers | Gives zeros. `tf.round` never makes this node. | Gives the integers |
| `FusedPadConv2D` of a batch | Is right for the first image only | Pads and convolves each image |
| `Conv3D`, `MaxPool3D` and `AvgPool3D` with SAME padding, where the windows leave two or more elements unread at the end | Without oneDNN, skips half of those at the start, unlike oneDNN, XLA, its own gradient and the 2-D ops | Starts at the first element |
)";

std::string describe(const Parameter& parameter) {
  const std::string name = text("{}{}", parameter.name, parameter.repeated ? "..." : "");
  const std::string_view mark = parameter.role == Role::constant ? "**"
                                : parameter.role == Role::either ? "*"
                                                                 : "";
  return text("{}{}{}{}", parameter.role == Role::resource ? "&" : "", mark, name, mark);
}

std::string describe(DTypes allowed) {
  if (allowed == dtypes::all) return "any";
  std::vector<DType> rest = allowed.members();
  std::vector<std::string_view> names;
  for (const auto& [name, group] :
       {std::pair{"floats", dtypes::floats}, std::pair{"integers", dtypes::integers},
        std::pair{"complex", dtypes::complexes}}) {
    if ((allowed | group) != allowed) continue;
    names.emplace_back(name);
    std::erase_if(rest, [&group](DType dtype) { return group.contains(dtype); });
  }
  for (const DType dtype : rest) names.push_back(to_string(dtype));
  return join(names);
}

std::string row(const Op& op) {
  std::vector<std::string> operands;
  std::string allowed = describe(op.dtypes);
  for (const Parameter& parameter : parameters(op)) {
    if (parameter.typed && !operands.empty()) allowed = text("{}: {}", parameter.name, allowed);
    operands.push_back(describe(parameter));
  }
  return text("| `{}` | {} | {} | {} |\n", op.name, join(operands), allowed, op.limits);
}

}  // namespace

std::string op_manual() {
  const std::vector<const Op*> ops = all_ops();
  std::string manual = text(introduction, ops.size());
  for (const bool on_host : {false, true}) {
    manual += text("\n## On the {}\n\n| Op | Operands | Dtypes | Limits |\n|---|---|---|---|\n",
                   on_host ? "host" : "device");
    for (const Op* op : ops) {
      if ((op->mode == Mode::host) == on_host) manual += row(*op);
    }
  }
  return manual;
}

}  // namespace tfkiln::lower
