// Recognises a product whose epilogue adds another, as a residual block's projected shortcut is added.

#include <algorithm>

#include "cuda/codegen/programs.h"
#include "cuda/tasks/families.h"
#include "ir/evaluate.h"

namespace tfkiln::cuda {
namespace {

using passes::Instruction;
using passes::Program;
using Kind = Instruction::Kind;

/// The last of the additions that instruction `term` goes into, each being its only use.
int enclosing_sum(const Program& program, int term) {
  for (;;) {
    std::vector<int> users;
    for (int i = term + 1; i < std::ssize(program); ++i)
      users.insert(users.end(), std::ranges::count(program[i].arguments, term), i);
    if (users.size() != 1 || program[users[0]].kind != Kind::map || program[users[0]].op != ir::ScalarOp::add)
      return term;
    term = users[0];
  }
}

}  // namespace

std::optional<ProductSum> ProductSum::with_shortcut(const Layout& layout, const Product& product) {
  const Program& program = product.group->program;
  for (int i = 0; i < std::ssize(program); ++i) {
    const Instruction& step = program[i];
    if (step.kind != Kind::load || step.view != passes::View::identity(product.m * product.n)) continue;
    const auto other = Product::of(layout, layout.producer(step.buffer));
    if (!other || layout.sole_reader(*other->group) != product.group || step.buffer == product.input.buffer ||
        std::ranges::count(program, step.buffer, &Instruction::buffer) != 1 || other->m != product.m ||
        other->n != product.n || other->operand_type != product.operand_type) {
      continue;
    }
    Program inner = other->group->program;
    if (enclosing_sum(program, i) == enclosing_sum(program, anchor_of(program)) &&
        enclosing_sum(inner, anchor_of(inner)) == std::ssize(inner) - 1) {
      // Adding this zero, unlike the other, is no operation.
      const float nothing = -0.0F;
      inner[anchor_of(inner)] = {
          .kind = Kind::constant,
          .dtype = step.dtype,
          .value = ir::cast(Tensor::copy_of(DType::float32, {}, &nothing), step.dtype)};
      return ProductSum{{product, *other}, spliced(program, step.buffer, inner)};
    }
  }
  return std::nullopt;
}

}  // namespace tfkiln::cuda
