#include "ops/harness.h"

namespace tenfuse::ops {
namespace {

Size size_from(std::string_view name, const Values& arguments) { return std::get<Size>(op(name, arguments).form); }

TEST(Numbers, FollowPython) {
  EXPECT_EQ(size_from("aten::floordiv", {7, -2}), -4);
  EXPECT_EQ(size_from("aten::remainder", {-7, 2}), 1);
  EXPECT_EQ(size_from("aten::Int", {-2.75}), -2);
  EXPECT_EQ(size_from("aten::__getitem__", {ints({4, 5}), -1}), 5);
  EXPECT_EQ(std::get<double>(op("aten::div", {1, 4}).form), 0.25);
  EXPECT_TRUE(std::get<bool>(op("aten::eq", {ints({1, 2}), ints({1, 2})}).form));
  EXPECT_TRUE(refuses("aten::floordiv", {1, 0}, "division by zero"));
  EXPECT_TRUE(refuses("aten::IntImplicit", {tensor(float32, {}, {1.5})}, "not an int"));
}

TEST(Numbers, TracedSizeArithmeticStaysSymbolic) {
  const Size n = Size::symbol("n");
  const Value size = op("prim::NumToTensor", {op("aten::size", {typed({3, n}), -1})});
  const Value scaled = abstract(op("aten::sub", {op("aten::mul", {size, 6}), 2}));
  EXPECT_EQ(size_from("aten::Int", {op("aten::floor_divide", {scaled, 2})}), n * 3 - 1);
  EXPECT_EQ(size_from("aten::ceil", {op("aten::div", {n, 4})}), ceil_div(n, 4));
}

TEST(Numbers, ComparisonsOfSymbolsFoldOnlyWhereProved) {
  const Size n = Size::symbol("n", 1);
  EXPECT_TRUE(std::get<bool>(op("aten::gt", {n, 0}).form));
  const Value open = op("aten::le", {n, 2});
  ASSERT_NE(open.as<Expr>(), nullptr);
  const auto guards = evaluate({}, "aten::_assert_scalar", Values{open, "too long"}).guards;
  ASSERT_EQ(guards.size(), 1U);
  EXPECT_EQ(guards[0].non_negative, 2 - n);
}

TEST(Numbers, AnAssertionThatNoGuardCanStateIsACheck) {
  const Size n = Size::symbol("n");
  const Value both = op("aten::__and__", {op("aten::gt", {op("aten::div", {n, 3}), 1.2}), op("aten::le", {n, 9})});
  const Evaluation evaluation = evaluate({}, "aten::_assert_scalar", Values{both, "no"});
  ASSERT_EQ(evaluation.guards.size(), 1U);
  EXPECT_EQ(evaluation.guards[0].non_negative, 9 - n);
  EXPECT_TRUE(evaluation.check.defined());
}

TEST(Numbers, DataCanBeANumberButNotASize) {
  const Value count = op("aten::item", {op("aten::sum", {row(int64, {1, 2})})});
  EXPECT_TRUE(holds(run("aten::mul", {row(float32, {2}), count}), float32, {6}));
  EXPECT_TRUE(refuses("aten::zeros", {list({count})}, "known when the graph is compiled"));
}

}  // namespace
}  // namespace tenfuse::ops
