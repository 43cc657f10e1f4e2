#include "ir/scalar_op.h"

#include <array>

#include "ir/scalar_math.h"

namespace tfkiln::ir {
namespace {

struct Facts {
  std::string_view name;
  int arity;
  Domain domain;
};

#define TFKILN_FACTS(name, arity, domain, expression) Facts{#name, arity, Domain::domain},
constexpr std::array facts{TFKILN_SCALAR_OPS(TFKILN_FACTS) Facts{"select", 3, Domain::any},
                           Facts{"cast", 1, Domain::any}, Facts{"bitcast", 1, Domain::any},
                           Facts{"quantize", 1, Domain::any}};
#undef TFKILN_FACTS

}  // namespace

std::string_view to_string(ScalarOp op) { return facts.at(static_cast<std::size_t>(op)).name; }
int arity(ScalarOp op) { return facts.at(static_cast<std::size_t>(op)).arity; }
Domain domain(ScalarOp op) { return facts.at(static_cast<std::size_t>(op)).domain; }

}  // namespace tfkiln::ir
