#include <gmock/gmock.h>

#include "io/scratch.h"
#include "tenfuse/import.h"

namespace tenfuse::test {
namespace {

/// Whether a condition with no symbol holds.
bool holds(const std::string& condition) {
  Importer importer({});
  importer.assume(condition, condition);
  return importer.assumption_count() == 0;
}

TEST(Formula, FollowsPython) {
  for (const char* truth : {
           "2 + 3*4 == 14",
           "-2 ** 2 == -4",
           "2 ** 3 ** 2 == 512",
           "2 ** -1 == 0.5",
           "7 // -2 == -4",
           "7 % -2 == -1",
           "(6 & (-1) + 6) == 4",
           "(1 | 2 ^ 3 & 5) == 3",
           "1 << 2 + 1 == 8",
           "not 1 > 2 and (1 > 2 or 2 > 1)",
           "1e-05*torch.sym_float(16) > 0.0001",
           "round(5 / 2) == 2",
           "round(2.675, 2) == 2.67",
           "1 // 0.1 == 9.0",
           "max(1, 5, 3) == 5",
           "math.ceil(7 / 2) == 4",
           "(4 if 1 > 2 else 5) == 5",
           "3 < math.inf",
           "9223372036854775808 > 1",
           "Equality(Add(Integer(1), Integer(2), Integer(-4)), Integer(-1))",
           "Equality(TruncToInt(Mul(Float('1.125', precision=53), ToFloat(Integer(9)))), Integer(10))",
           "Equality(Piecewise(ExprCondPair(Integer(1), false), ExprCondPair(Integer(2), true)), Integer(2))",
           "Equality(ModularIndexing(Integer(17), Integer(2), Integer(5)), Integer(3))",
       }) {
    EXPECT_TRUE(holds(truth)) << truth;
    EXPECT_FALSE(holds(std::string("not (") + truth + ")")) << truth;
  }
}

TEST(Formula, WhatCannotBeReadIsRefused) {
  for (const std::string& text :
       {std::string(), std::string("1 +"), std::string("(1"), std::string("f(1)"), std::string("max()"),
        std::string("Symbol('')"), std::string(5000, '('), std::string(100'000, '1')}) {
    EXPECT_THAT([&] { holds(text); }, FailsWith("calls could not check")) << text.substr(0, 20);
  }
}

}  // namespace
}  // namespace tenfuse::test
