#include "lower/fixture.h"

namespace tenfuse {
namespace {

using Contraction = LoweringTest;

TEST_F(Contraction, BiasActivationAndResidualAreTheEpilogue) {
  const Value product = op("linear", {input({13, 40}), weight({70, 40}), weight({70})});
  const Plan plan = check({op("add", {op("gelu", {product}), input({13, 70})})});
  EXPECT_EQ(plan.setup.size(), 1U);
  EXPECT_EQ(plan.steps.size(), 1U);
}

TEST_F(Contraction, EqualLayersShareKernelsAndMemory) {
  Value x = input({8, 32});
  for (int layer = 0; layer < 6; ++layer) x = op("relu", {op("linear", {x, weight({32, 32})})});
  const Plan plan = check({x});
  EXPECT_EQ(plan.kernels.size(), 2U);
  EXPECT_EQ(plan.workspace_bytes, 2 * 8 * 32 * 4);
}

TEST_F(Contraction, NarrowWeightsStayNarrow) {
  const Plan plan = check({op("linear", {input({3, 64}, DType::bfloat16), weight({64, 64}, DType::bfloat16)})});
  EXPECT_EQ(plan.prepared_bytes, (std::vector<std::int64_t>{64 * 64 * 2}));
}

TEST_F(Contraction, EveryPackingHandlesItsEdges) {
  std::vector<Value> outputs;
  for (const auto& [rows, depth, columns] :
       {std::tuple{1, 37, 130}, {5, 9, 3}, {20, 33, 17}, {7, 1700, 20}, {30, 11, 1}}) {
    outputs.push_back(op("linear", {input({rows, depth}), input({columns, depth})}));
    outputs.push_back(op("mm", {input({rows, depth}), weight({depth, columns})}));
  }
  EXPECT_EQ(check(outputs).outputs.size(), 10U);
}

TEST_F(Contraction, EveryScheduleSumsInTheDefinitionsBlocks) {
  const Value none = std::nullopt;
  const Plan plan = check({op("mm", {input({7, 4200}), weight({4200, 9})}), op("mm", {input({2, n}), input({n, 5})}),
                           op("einsum", {"ij,ij->i", list({input({3, 130}), input({3, 130})})}),
                           op("conv2d", {input({1, 3, 8, 9}), weight({5, 3, 7, 7})}),
                           op("conv2d", {input({1, 70, 3, 4}), weight({4, 70, 2, 2})}),
                           op("conv2d", {input({1, 2, 10, 10}), weight({2, 1, 9, 9}), none, 1, 0, 1, 2})},
                          {0, 64, 65, 4097});
  EXPECT_EQ(plan.outputs.size(), 6U);
}

TEST_F(Contraction, LongDotProductsPutTheirBlocksAlongTheVector) {
  const Value vector = input({n});
  const Plan plan =
      check({op("dot", {input({8192}), weight({8192})}), op("mv", {input({3, n}), vector})}, {0, 5, 64, 4096, 4200});
  EXPECT_GE(plan.steps.size(), 6U);
}

TEST_F(Contraction, OneKernelServesEverySize) {
  const Value x = op("linear", {input({2, n, 24}), weight({40, 24})});
  const Value scores = op("bmm", {x, op("transpose", {x, 1, 2})});
  EXPECT_TRUE(is_vectorised(check({op("bmm", {scores, x})}, {0, 1, 7, 35})));
}

TEST_F(Contraction, ConvolutionsKeepChannelsInnermostBetweenThem) {
  const auto convolve = [&](const Value& x, Shape sizes, int stride, int groups) {
    const std::int64_t pad = sizes[2] / 2;
    return op("conv2d", {x, weight(std::move(sizes)), std::nullopt, list({stride, stride}), list({pad, pad}),
                         list({1, 1}), groups});
  };
  Value x = op("relu", {convolve(input({2, 3, 13, 11}), {24, 3, 3, 3}, 2, 1)});
  x = convolve(convolve(x, {24, 1, 3, 3}, 1, 24), {18, 12, 1, 1}, 1, 2);
  EXPECT_TRUE(is_vectorised(check({op("max_pool2d", {x, list({3, 3}), list({2, 2}), list({1, 1})})})));
}

TEST_F(Contraction, LargeInputIsPackedOnce) {
  EXPECT_EQ(check({op("mm", {input({97, 259}), input({259, 37})})}).steps.size(), 2U);
}

TEST_F(Contraction, DepthwiseTilesTakeAnyWindow) {
  const Value x = op("permute", {input({2, n + 14, 23, 19}), list({0, 3, 1, 2})});
  std::vector<Value> results;
  for (const auto& [side, stride, dilation] : {std::tuple(3, 1, 1), {3, 2, 1}, {5, 1, 3}, {7, 2, 1}, {9, 1, 1}}) {
    results.push_back(op("relu", {op("conv2d", {x, weight({19, 1, side, side}), weight({19}), list({stride, stride}),
                                                list({1, 1}), list({dilation, dilation}), 19})}));
  }
  check(results, {1, 4});
}

TEST_F(Contraction, DepthwiseTileHasSeveralPixels) {
  const Value x = op("permute", {input({1, 9, 9, 16}), list({0, 3, 1, 2})});
  const Plan plan =
      check({op("conv2d", {x, weight({16, 1, 3, 3}), std::nullopt, list({1, 1}), list({0, 0}), list({1, 1}), 16})});
  // Seven pixels by a row of three taps.
  EXPECT_EQ(count(plan, Op::fma), 21);
}

TEST_F(Contraction, WinogradTakesOddAndSymbolicImages) {
  const Value x = own_op("winograd", {input({2, 5, n, 7}), weight({19, 5, 3, 3}), weight({19}), list({1, 2})});
  check({own_op("winograd", {op("relu", {x}), weight({33, 19, 3, 3}), std::nullopt, list({1, 0})})}, {1, 4, 5});
}

TEST_F(Contraction, ReductionEndsInsideThePadThatTakesIt) {
  const Value x = own_op("winograd", {input({1, 16, 6, 6}), weight({16, 16, 3, 3}), weight({16}), list({0, 0})});
  const Plan plan = check({own_op("winograd", {op("relu", {x}), weight({16, 16, 3, 3}), std::nullopt, list({1, 1})})});
  // The pad's kernel reads nothing, and only fills the border.
  EXPECT_EQ(std::ranges::count(launches_in(plan.steps), 1U, [](const Launch& x) { return x.buffers.size(); }), 1);
}

TEST_F(Contraction, LoopWalksItsWeightBackAndForth) {
  const Value parameters = list({weight({432, 5}), weight({432, 144})});
  const Value x = input({n + 1, 1, 5});
  const Plan plan =
      check(op("gru", {x, input({1, 1, 144}), parameters, false, 1, 0.0, false, false, false}, 2), {0, 3});
  EXPECT_EQ(std::ranges::count_if(plan.kernels, [](const Kernel& kernel) { return kernel.turn != 0; }), 1);
}

TEST_F(Contraction, TilesAreWrittenStraightIntoACat) {
  const Value x = input({9, 16});
  const Value left = op("relu", {op("linear", {x, weight({24, 16})})});
  const Value right = op("linear", {left, weight({40, 24})});
  const Plan plan = check({cat({left, right}, 1)});
  EXPECT_EQ(plan.steps.size(), 2U);
  EXPECT_EQ(plan.workspace_bytes, 0);
}

}  // namespace
}  // namespace tenfuse
