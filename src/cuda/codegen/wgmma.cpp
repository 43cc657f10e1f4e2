#include "cuda/codegen/wgmma.h"

#include <vector>

#include "base/text.h"
#include "cuda/codegen/kernel_writer.h"

namespace tfkiln::cuda {

std::string print_wgmma(std::string_view name, std::int64_t columns, DType dtype, WgmmaForm form) {
  const std::int64_t sums = columns / 2;
  const bool is_integer = dtype == DType::int8 || dtype == DType::uint8;
  std::vector<std::string> registers, operands;
  for (std::int64_t i = 0; i < sums; ++i) {
    registers.push_back(text("%{}", i));
    operands.push_back(text("\"+{}\"(d[{}])", is_integer ? 'r' : 'f', i));
  }
  const bool fragment = form.left_in_registers;
  const std::string left =
      fragment ? text("{{%{},%{},%{},%{}}}", sums + 2, sums + 3, sums + 4, sums + 5) : text("%{}", sums + 2);
  const std::string types = is_integer ? text("k32.s32.{}.s8", dtype == DType::int8 ? "s8" : "u8")
                            : dtype == DType::float8 ? "k32.f32.e4m3.e4m3"
                                                     : text("k16.f32.{0}.{0}", cuda_type(dtype));
  const std::string signs_and_layouts =
      is_integer               ? ""
      : dtype == DType::float8 ? ", 1, 1"
                               : text(", 1, 1, {}{:d}", fragment ? "" : "0, ", form.right_transposed);
  const std::string instruction =
      text("wgmma.mma_async.sync.aligned.m64n{}{} {{{}}}, {}, %{}, adds{};", columns, types,
           join(registers, ","), left, sums + 1, signs_and_layouts);
  return text(
      "INLINE static void {}({}* d, {} a, u64 b, bool adds) {{\n"
      "    asm volatile(\"{{ .reg .pred adds; setp.ne.b32 adds, %{}, 0; {} }}\"\n"
      "      : {} : \"r\"(int(adds)), \"l\"(b), {});\n  }}",
      name, is_integer ? "int" : "float", fragment ? "const u32*" : "u64", sums, instruction,
      join(operands, ","), fragment ? R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))" : R"("l"(a))");
}

}  // namespace tfkiln::cuda
