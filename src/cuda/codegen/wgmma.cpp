#include "cuda/codegen/wgmma.h"

#include <vector>

#include "base/text.h"
#include "cuda/codegen/kernel_writer.h"

namespace tfkiln::cuda {

std::string print_wgmma(std::string_view name, std::int64_t columns, DType dtype, WgmmaForm form) {
  const std::int64_t sums = columns / 2;
  std::vector<std::string> registers, operands;
  for (std::int64_t i = 0; i < sums; ++i) {
    registers.push_back(text("%{}", i));
    operands.push_back(text("\"+f\"(d[{}])", i));
  }
  const bool fragment = form.left_in_registers;
  const std::string left =
      fragment ? text("{{%{},%{},%{},%{}}}", sums + 2, sums + 3, sums + 4, sums + 5) : text("%{}", sums + 2);
  const std::string instruction =
      text("wgmma.mma_async.sync.aligned.m64n{0}k16.f32.{1}.{1} {{{2}}}, {3}, %{4}, adds, 1, 1, {5}{6:d};",
           columns, cuda_type(dtype), join(registers, ","), left, sums + 1, fragment ? "" : "0, ",
           form.right_transposed);
  return text(
      "INLINE static void {}(float* d, {} a, u64 b, bool adds) {{\n"
      "    asm volatile(\"{{ .reg .pred adds; setp.ne.b32 adds, %{}, 0; {} }}\"\n"
      "      : {} : \"r\"(int(adds)), \"l\"(b), {});\n  }}",
      name, fragment ? "const u32*" : "u64", sums, instruction, join(operands, ","),
      fragment ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))");
}

}  // namespace tfkiln::cuda
