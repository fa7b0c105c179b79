#include "lower/fixture.h"

namespace tenfuse {
namespace {

class Windows : public LoweringTest {
 protected:
  /// x[i] + x[i + 1] * x[i + 2] along an axis, for every `step`th i.
  Value window(const Value& x, int axis, int step = 1) {
    const auto from = [&](int first) {
      return op("slice", {x, axis, first, first == 2 ? Value(std::nullopt) : Value(first - 2), step});
    };
    return op("add", {from(0), op("mul", {from(1), from(2)})});
  }

  static void expect_one_kernel(const Plan& plan) {
    EXPECT_EQ(plan.steps.size(), 1U);
    EXPECT_EQ(plan.workspace_bytes, 0);
  }
};

TEST_F(Windows, SlideDownBandsOfRows) {
  const Plan plan = check({window(window(window(input({203, 171}), 1), 0), 0)});
  expect_one_kernel(plan);
  EXPECT_TRUE(is_vectorised(plan));
}

TEST_F(Windows, WideRowsAreCutIntoStrips) {
  expect_one_kernel(check({window(window(window(input({11, 7001}), 1), 0), 1)}));
}

TEST_F(Windows, StridesScaleTheRowsOfAStep) {
  expect_one_kernel(check({window(window(window(window(input({407, 403}), 1), 0, 2), 1, 2), 0, 5)}));
}

TEST_F(Windows, OneAxisHasStripsAlone) { expect_one_kernel(check({window(window(input({40001}), 0), 0)})); }

TEST_F(Windows, PaddingClampsThem) {
  const Value padded = op("constant_pad_nd", {window(input({2, 150, 131}), 2), list({1, 1, 2, 0})});
  expect_one_kernel(check({op("tanh", {window(window(padded, 1), 2)})}));
}

TEST_F(Windows, SizesMayBeSymbolic) {
  expect_one_kernel(check({window(window(window(input({n + 4, n * 3 + 2}), 1), 0), 0)}, {1, 2, 70}));
}

TEST_F(Windows, PoolingIsAStage) {
  const Value x = op("tanh", {input({1, 3, 110, 120})});
  expect_one_kernel(check({op("max_pool2d", {x, list({3, 3}), list({2, 2})})}));
}

TEST_F(Windows, ResultThatOthersNeedStaysInMemory) {
  const Value across = window(input({203, 171}), 1);
  EXPECT_NE(check({window(across, 0), op("sum", {across, list({0})})}).workspace_bytes, 0);
}

TEST_F(Windows, RowsThatAreTooShortDoNotSlide) {
  EXPECT_EQ(check({window(window(input({9000, 6}), 1), 0)}).steps.size(), 2U);
}

}  // namespace
}  // namespace tenfuse
