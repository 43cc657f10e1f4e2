#include <gmock/gmock.h>

#include "lower/op.h"

namespace tfkiln::lower {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

void pass_on(Context& c) { c.give(c.term(0)); }

TEST(Table, ReadsOperandDeclarations) {
  EXPECT_THAT(parameters({.operands = "axis:constant, *values...:either, table:resource"}),
              ElementsAre(FieldsAre("axis", Role::constant, false, false),
                          FieldsAre("values", Role::either, true, true),
                          FieldsAre("table", Role::resource, false, false)));
}

TEST(Table, RefusesBadRows) {
  const auto refused = [](const Op& op, const std::string& reason) {
    EXPECT_THAT([&] { register_op(op); }, ThrowsMessage<InputError>(HasSubstr(reason)));
  };
  refused({.name = "Relu", .operands = "x", .lower = pass_on}, "Relu is already registered");
  refused({.name = "Mine", .operands = "x:const", .lower = pass_on}, "the role \"const\"");
  refused({.name = "Mine", .operands = "x"}, "needs a name and a lowering");
  EXPECT_EQ(find_op("Mine"), nullptr);
}

}  // namespace
}  // namespace tfkiln::lower
