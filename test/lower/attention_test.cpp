#include "lower/fixture.h"

namespace tenfuse {
namespace {

class Attentions : public LoweringTest {
 protected:
  Value grouped(const Value& queries, const Value& keys, const Value& values, const Value& mask = std::nullopt) {
    return op("scaled_dot_product_attention", {queries, keys, values, mask, 0.0, false, std::nullopt, true});
  }

  static Size tasks_of(const Plan& plan) { return launches_in(plan.steps).back().tasks; }
};

TEST_F(Attentions, KeepNoScoreMatrix) {
  const Value keys = input({1, 2, 150, 20});
  const Value out = op("scaled_dot_product_attention",
                       {input({1, 2, 150, 20}), keys, input({1, 2, 150, 13}), std::nullopt, 0.0, true});
  const Plan plan = check({out});
  EXPECT_EQ(plan.steps.size(), 1U);
  EXPECT_EQ(plan.workspace_bytes, 0);
}

TEST_F(Attentions, ServeOneQueryAndAnyNumber) {
  const Value keys = input({1, 2, n, 16});
  const Value one = op("scaled_dot_product_attention", {input({1, 2, 1, 16}), keys, keys});
  const Value many = op("scaled_dot_product_attention", {keys, keys, keys, input({n, n}, DType::boolean)});
  EXPECT_LE(check({one, many}, {1, 7, 140}).steps.size(), 5U);
}

TEST_F(Attentions, LayersShareTheScanOfTheirMask) {
  const Value at = op("add", {op("arange", {n}), 100});
  const Value mask = op("le", {op("arange", {300}), op("unsqueeze", {at, 1})});
  Value x = input({1, 2, n, 8});
  const Value keys = input({1, 2, 300, 8});
  for (int layer = 0; layer < 3; ++layer) x = op("scaled_dot_product_attention", {x, keys, keys, mask});
  // Two kernels for each attention, and at most three for the mask.
  EXPECT_LE(check({x}, {1, 3, 4, 40}).steps.size(), 9U);
}

TEST_F(Attentions, PaddingMaskIsKeptOnceForAllQueries) {
  const Value flags = op("expand", {op("gt", {input({1, 1, 1, 150}), 0}), list({1, 1, 150, 150})});
  const Value x = input({1, 8, 150, 4});
  const Plan plan = check({op("scaled_dot_product_attention", {x, x, x, op("where", {flags, 0.0, -1e9})})});
  EXPECT_LT(plan.workspace_bytes.constant(), 150 * 150);
}

TEST_F(Attentions, TakeHeadsOfAnySize) {
  std::vector<Value> outputs;
  for (const Size& head : {n, Size(530)}) {
    const Value keys = input({1, 135, head});
    for (const int queries : {2, 5})
      outputs.push_back(op("scaled_dot_product_attention", {input({1, queries, head}), keys, keys}));
  }
  EXPECT_EQ(check(outputs, {0, 1, 24, 520}).workspace_bytes, 0);
}

TEST_F(Attentions, HeadsThatShareTheirKeysShareATask) {
  const Value out = grouped(input({2, 9, 1, 20}), input({2, 3, n, 20}), input({2, 3, n, 37}), input({n}));
  EXPECT_EQ(tasks_of(check({out}, {1, 23, 24, 47, 48, 133, 200, 265})), 6);
}

TEST_F(Attentions, ManyHeadsOnOneKeyAreCutEvenly) {
  const Value keys = input({1, 1, 150, 6}, DType::float64);
  EXPECT_EQ(tasks_of(check({grouped(input({1, 14, 2, 6}, DType::float64), keys, keys)})), 4);
}

TEST_F(Attentions, HeadsThatSeeOtherBlocksStayApart) {
  const Value keys = input({1, 2, 140, 8});
  const Value mask = input({4, 1, 140}, DType::boolean);
  EXPECT_EQ(tasks_of(check({grouped(input({1, 4, 1, 8}), keys, keys, mask)})), 4);
}

}  // namespace
}  // namespace tenfuse
