#include "loops/walk.h"
#include "lower/fixture.h"
#include "tenfuse/compile.h"

namespace tenfuse {
namespace {

using Fusion = LoweringTest;

TEST_F(Fusion, ChainOfOpsAndViewsIsOneLoopNest) {
  const Value x = op("add", {op("t", {input({37, 45})}), input({37})});
  const Value y = op("tanh", {op("slice", {x, 0, 2, 40})});
  const Plan plan = check({op("mul", {y, 2}), op("relu", {y})});
  EXPECT_EQ(plan.steps.size(), 1U);
  EXPECT_EQ(plan.workspace_bytes, 0);
  EXPECT_TRUE(is_vectorised(plan));
}

TEST_F(Fusion, InputAxesMayInterleave) {
  EXPECT_EQ(check({op("neg", {input({6, 3}, DType::float32, {4, 5})})}).steps.size(), 1U);
}

TEST_F(Fusion, CastUndoesTheCastOfAnotherOutput) {
  const Value wide = op("to", {input({37}), DType::float64});
  EXPECT_EQ(check({wide, op("to", {wide, DType::float32})}).steps.size(), 1U);
}

TEST_F(Fusion, SharedValueIsComputedOnce) {
  Value x = input({67});
  for (int k = 0; k < 60; ++k) x = op("add", {x, x});
  EXPECT_EQ(count(check({x}), Op::add), 60);
}

TEST_F(Fusion, StencilChainDoesNotExplode) {
  Value x = input({100});
  for (int k = 0; k < 40; ++k) x = op("sub", {op("slice", {x, 0, 1}), op("slice", {x, 0, 0, -1})});
  EXPECT_LE(count(check({x}), Op::sub), 80);
}

TEST_F(Fusion, ChainOfReshapesAndTransposesStaysSmall) {
  Value x = input({6, 35});
  for (int k = 0; k < 30; ++k) x = op("reshape", {op("t", {x}), list({k % 2 == 0 ? 10 : 14, -1})});
  EXPECT_LE(check({op("neg", {x})}).steps.size(), 30U);
}

TEST_F(Fusion, ScansAlongMemoryTakeRowsSideBySide) {
  const Value bytes = input({5, 7, n}, DType::uint8);
  const Plan plan = check({op("cumsum", {op("exp", {input({35, n})}), 1}), op("cumprod", {bytes, 2})}, {1, 9});
  EXPECT_TRUE(is_vectorised(plan));
}

TEST_F(Fusion, ScansTakeAnyNumberOfRows) {
  check({op("cumsum", {input({n, 37}), 1}), op("cumsum", {input({3, n, n}), 2})}, {0, 1, 8, 19, 32});
}

TEST_F(Fusion, SymbolicRowsAreOneKernel) {
  EXPECT_EQ(check({op("softmax", {input({20, n}), 1})}, {0, 1, 15, 16, 17, 33, 4100}).steps.size(), 1U);
}

TEST_F(Fusion, ThreadsKeepTheirRowsApart) {
  check({op("softmax", {op("permute", {input({n, 3, n}), list({1, 0, 2})}), 2})}, {0, 5, 400});
}

TEST_F(Fusion, RowsOfUnknownLengthShareAPass) {
  const Value x = input({17, n});
  const Value sum = op("add", {op("sum", {op("mul", {x, x}), list({1})}), op("mean", {x, list({1})})});
  const Plan plan = check({op("div", {sum, op("amax", {x, list({1})})})}, {1, 16, 700, 9000});
  ASSERT_EQ(plan.steps.size(), 1U);
  int passes = 0;
  for_each_stmt(plan.kernels[0].body, [&](const Stmt& stmt) {
    passes += as<For>(stmt) != nullptr && as<For>(stmt)->var.name().ends_with(".chunk") ? 1 : 0;
  });
  EXPECT_EQ(passes, 1);
}

TEST(Sum, OfRowsHasTheSameBitsWithSymbolicSizes) {
  const auto sums = [](const Size& length, const Tensor& terms) {
    GraphBuilder builder;
    const auto x = builder.input("x", TensorType::contiguous(DType::float32, {16, length}));
    const Graph graph = builder.finish({builder.op("aten::sum", {x, builder.list({1})})});
    return compile(graph, {.caching = Caching::off})({terms})[0];
  };
  constexpr std::int64_t kLength = 13'000;
  std::vector<double> values(16 * kLength);
  std::ranges::generate(values, [random = std::mt19937()]() mutable { return static_cast<double>(random()) / 7; });
  const Tensor terms = Tensor::of(DType::float32, {16, kLength}, values);
  const Tensor fixed = sums(kLength, terms);
  const Tensor symbolic = sums(Size::symbol("n"), terms);
  for (int row = 0; row < 16; ++row) EXPECT_EQ(fixed.at(row), symbolic.at(row));
}

TEST_F(Fusion, VarianceOfColumnsStoresNoDeviations) {
  EXPECT_LT(check({op("var", {input({300, 200}), list({0})})}).workspace_bytes.constant(), 20'000);
}

TEST_F(Fusion, LargeTransposeTakesWholeLines) {
  EXPECT_TRUE(is_vectorised(check({op("add", {input({500, 531}), op("t", {input({531, 500})})})})));
}

TEST_F(Fusion, BusyLoopsFetchAhead) {
  const Value x = input({n});
  const Value y = op("mul", {op("tanh", {x}), op("sigmoid", {x})});
  EXPECT_NE(to_string(check({y}, {1, 100})).find("prefetch"), std::string::npos);
}

TEST_F(Fusion, SymbolicTransposeTakesStrips) {
  check({op("add", {input({21, n}), op("t", {input({n, 21})})})}, {1, 7, 1031, 2048});
}

TEST_F(Fusion, GroupedConvolutionKeepsItsEpilogue) {
  const Value sums = op("conv2d", {input({1, 32, 9, 9}), weight({32, 16, 1, 1}), std::nullopt, 1, 0, 1, 2});
  const Value y = op("relu", {sums});
  EXPECT_EQ(check({op("mul", {y, op("mean", {y, list({2, 3}), true})})}).steps.size(), 3U);
}

TEST_F(Fusion, CatHasNoConditionals) {
  const Value joined = cat({input({5, 160}), op("neg", {input({5, 14})}), input({5, 3})}, 1);
  const Plan plan = check({op("mul", {joined, input({177})})});
  EXPECT_EQ(plan.steps.size(), 1U);
  EXPECT_EQ(count(plan, Op::cases) + count(plan, Op::select), 0);
  EXPECT_TRUE(is_vectorised(plan));
}

TEST_F(Fusion, ManyLikeOperandsShareOneBody) {
  std::vector<Value> operands;
  for (int k = 0; k < 40; ++k) operands.push_back(input({3, 2 + k * 7 % 50}));
  const Plan plan = check({op("tanh", {cat(operands, 1)})});
  EXPECT_EQ(count(plan, Op::cases), 0);
  EXPECT_LE(count(plan, Op::math), 3);
}

TEST_F(Fusion, CutsFollowStepsFlipsAndSymbols) {
  const Value joined = cat({input({n}), input({19}), input({n})}, 0);
  const Value stepped = op("slice", {joined, 0, 1, Size::kUnbounded, 3});
  EXPECT_EQ(count(check({op("abs", {stepped}), op("flip", {joined, list({0})})}, {0, 1, 50}), Op::cases), 0);
}

TEST_F(Fusion, LargeCatAlongTheOuterAxisIsParallel) {
  EXPECT_NE(launches_in(check({op("exp", {cat({input({40, 500}), input({33, 500})}, 0)})}).steps)[0].tasks, 1);
}

TEST_F(Fusion, BroadcastOperandIsComputedOncePerElement) {
  const Plan plan = check({op("mul", {input({64, 40}), op("sin", {input({40})})})});
  EXPECT_EQ(plan.steps.size(), 2U);
}

TEST_F(Fusion, ConstantWorkRunsInTheSetup) {
  const Plan plan = check({op("mul", {input({4, 5000}), op("erf", {weight({5000})})})});
  EXPECT_EQ(plan.setup.size(), 1U);
  EXPECT_EQ(plan.steps.size(), 1U);
}

TEST_F(Fusion, ResidualAndLayerNormIsOneKernel) {
  const Value sum = op("add", {input({n, 197}), input({n, 197})});
  const Plan plan = check({op("layer_norm", {sum, list({197}), input({197}), input({197})})}, {0, 1, 70});
  EXPECT_EQ(plan.steps.size(), 1U);
  EXPECT_EQ(plan.workspace_bytes, 0);
}

TEST_F(Fusion, MaskedSoftmaxIsOneKernel) {
  const Value masked = op("masked_fill", {op("mul", {input({20, 3, 67}), 0.5}), input({67}, DType::boolean), -1e9});
  const Plan plan = check({op("softmax", {masked, -1})});
  EXPECT_EQ(plan.steps.size(), 1U);
  EXPECT_EQ(plan.workspace_bytes, 0);
}

TEST_F(Fusion, ReductionsOverEachAxisAreVectorisedAndParallel) {
  const Value x = input({600, 530});
  const Plan plan = check({op("sum", {x}), op("sum", {x, list({0})}), op("amax", {x, list({1})})});
  EXPECT_GE(std::ranges::count_if(launches_in(plan.steps), [](const Launch& step) { return step.tasks != 1; }), 3);
}

TEST_F(Fusion, ReductionsOfTheSameRowsShareAKernel) {
  const Value x = input({30, 70});
  EXPECT_EQ(check({op("div", {op("sum", {x, list({1})}), op("amax", {x, list({1})})})}).steps.size(), 1U);
}

TEST_F(Fusion, LongWindowReadsItsRowsResult) {
  const Value x = input({20, 40});
  check({op("avg_pool1d", {op("sub", {x, op("amax", {x, list({1}), true})}), list({40})})});
}

TEST_F(Fusion, WideTransposeIsTiledInStrips) {
  EXPECT_TRUE(is_vectorised(check({op("add", {input({6, 2100}), op("t", {input({2100, 6})})})})));
}

TEST_F(Fusion, LargeResultsBypassTheCache) {
  // Three rows take the ordinary stores, and 900 the streaming ones.
  const Value wide = op("to", {input({n, 1}), DType::float64});
  const Plan plan = check({op("clone", {op("expand", {wide, list({-1, 4096})})})}, {3, 900});
  EXPECT_NE(to_string(plan).find("streaming"), std::string::npos);
}

TEST(Sum, OfEqualTermsDoesNotDrift) {
  constexpr std::int64_t kCount = 1'000'000;
  GraphBuilder builder;
  const auto x = builder.input("x", TensorType::contiguous(DType::float32, {kCount}));
  const CompiledGraph sum = compile(builder.finish({builder.op("aten::sum", {x})}), {.caching = Caching::off});
  const Tensor terms = Tensor::of(DType::float32, {kCount}, std::vector<double>(kCount, 0.6));
  constexpr double kUlp = 0.0625;
  EXPECT_NEAR(sum({terms})[0].at(0), kCount * double{0.6F}, 3 * kUlp);
}

TEST_F(Fusion, ShortRowsAreVectorisedAcrossRows) {
  EXPECT_TRUE(is_vectorised(check({op("sum", {input({100, 3}), list({1})})})));
}

TEST_F(Fusion, SymbolicRowLengthHasEveryTail) {
  const Plan plan = check({op("softmax", {input({3, n}), 1})}, {0, 1, 31, 32, 33, 4097});
  EXPECT_EQ(plan.symbols.size(), 1U);
}

TEST_F(Fusion, SumOfUnknownLengthTakesItsOperandInline) {
  const Plan plan = check({op("sum", {op("tanh", {op("sub", {input({n, n}), input({n, n})})})})}, {0, 75});
  EXPECT_EQ(plan.steps.size(), 2U);
}

TEST_F(Fusion, CacheWriteTouchesItsOwnElements) {
  const Value cache = input({2, 50, 16});
  op("index_copy_", {cache, 1, input({1}, DType::int64), input({2, 1, 16})});
  const Plan plan = check({op("sum", {cache, list({1})})});
  EXPECT_LT(plan.workspace_bytes.constant(), 2 * 50 * 16 * 4);
}

TEST_F(Fusion, InPlaceOpsNeedNoCopy) {
  const Value x = input({67});
  const Value y = input({67});
  const Value old = op("mul", {x, 3});
  op("add_", {x, y});
  op("mul_", {y, old});
  const Plan plan = check({});
  EXPECT_EQ(plan.steps.size(), 1U);
  EXPECT_EQ(plan.workspace_bytes, 0);
}

TEST_F(Fusion, InputWrittenFromItsOwnFlipIsReadFirst) {
  const Value x = input({5, 67});
  op("copy_", {x, op("flip", {x, list({0, 1})})});
  EXPECT_NE(check({}).workspace_bytes, 0);
}

}  // namespace
}  // namespace tenfuse
