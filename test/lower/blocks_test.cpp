#include "lower/fixture.h"

namespace tenfuse {
namespace {

class Blocks : public LoweringTest {
 protected:
  /// Of an image with its channels innermost, so that no step transposes.
  Value winograd(const Sizes& sizes, int outputs) {
    const Value x = op("permute", {input(sizes), list({0, 3, 1, 2})});
    const Value filters = weight({outputs, sizes[3].constant(), 3, 3});
    return op("permute", {own_op("winograd", {x, filters, weight({outputs}), list({0, 0})}), list({0, 2, 3, 1})});
  }

  /// A 1x1 convolution to `channels`.
  Value expanded(const Sizes& sizes, int channels) {
    const Value x = op("permute", {input(sizes), list({0, 3, 1, 2})});
    return op("relu", {op("conv2d", {x, weight({channels, sizes[3].constant(), 1, 1}), weight({channels})})});
  }

  Value depthwise(const Value& x, int channels, int window, int stride, int padding, int dilation = 1) {
    const Value y = op("conv2d", {x, weight({channels, 1, window, window}), weight({channels}), list({stride, stride}),
                                  list({padding, padding}), list({dilation, dilation}), channels});
    return op("permute", {y, list({0, 2, 3, 1})});
  }
};

TEST_F(Blocks, WinogradIsOneKernel) {
  const Plan plan = check({winograd({1, 136, 124, 4}, 16)});
  EXPECT_EQ(plan.steps.size(), 1U);
  EXPECT_TRUE(is_vectorised(plan));
}

TEST_F(Blocks, ImagesMayBeOddAndTheBatchSymbolic) {
  // The pad, and the blocks.
  EXPECT_EQ(check({winograd({n, 59, 63, 2}, 19)}, {1, 3}).steps.size(), 2U);
}

TEST_F(Blocks, ImagesMayBeSymbolic) {
  EXPECT_EQ(check({winograd({2, n + 3, 2 * n + 4, 2}, 64)}, {0, 1, 27}).steps.size(), 2U);
}

TEST_F(Blocks, SymbolicImagesMayBeWiderThanABlockOrNone) {
  EXPECT_EQ(check({winograd({min(n, 1), 4, n + 3, 2}, 64)}, {0, 1, 270}).steps.size(), 2U);
}

TEST_F(Blocks, BatchMayBeEmpty) { EXPECT_TRUE(check({winograd({0, 136, 124, 4}, 16)}).steps.empty()); }

TEST_F(Blocks, ManyShareTheMemoryOfFew) {
  const Plan plan = check({op("amax", {op("linear", {input({30011, 2}), weight({37, 2})}), list({1})})});
  EXPECT_EQ(plan.steps.size(), 1U);
  EXPECT_LT(plan.workspace_bytes.constant(), 1 << 20);
}

TEST_F(Blocks, ProducerAloneJoins) {
  const Value rows = op("softmax", {input({97, 331, 33}), 2});
  EXPECT_EQ(check({op("linear", {rows, weight({5, 33})})}).steps.size(), 1U);
}

TEST_F(Blocks, ReaderAcrossTheRowsStaysApart) {
  const Value product = op("linear", {input({30011, 2}), weight({37, 2})});
  EXPECT_GT(check({op("amax", {product, list({0})})}).workspace_bytes.constant(), 4 << 20);
}

TEST_F(Blocks, ResultThatOthersNeedStaysWhole) {
  const Value product = op("linear", {input({30011, 2}), weight({37, 2})});
  EXPECT_EQ(check({op("amax", {product, list({1})}), product}).steps.size(), 2U);
}

TEST_F(Blocks, DepthwiseTakesItsInputFromTheCache) {
  EXPECT_EQ(check({depthwise(expanded({1, 83, 61, 2}, 40), 40, 3, 1, 1)}).steps.size(), 1U);
}

TEST_F(Blocks, WindowMayStrideAndTheBatchBeSymbolic) {
  EXPECT_EQ(check({depthwise(expanded({n, 98, 103, 2}, 40), 40, 5, 2, 2)}, {0, 2}).steps.size(), 1U);
}

TEST_F(Blocks, WindowNeedsNoPadding) {
  EXPECT_EQ(check({depthwise(expanded({1, 9, 600, 2}, 40), 40, 3, 2, 0, 2)}).steps.size(), 1U);
}

TEST_F(Blocks, PaddingMayBeUnevenAndWiderThanABlock) {
  const Value padded = op("constant_pad_nd", {expanded({1, 90, 60, 2}, 40), list({0, 1, 19, 2}), 3.0});
  EXPECT_EQ(check({depthwise(padded, 40, 3, 2, 0)}).steps.size(), 1U);
}

TEST_F(Blocks, PoolingIsAWindowToo) {
  const Value pooled = op("max_pool2d", {expanded({1, 83, 61, 2}, 40), list({3, 3}), list({2, 2}), list({1, 1})});
  EXPECT_EQ(check({op("permute", {pooled, list({0, 2, 3, 1})})}).steps.size(), 1U);
}

TEST_F(Blocks, ReflectedPaddingStaysApart) {
  const Value padded = op("reflection_pad2d", {expanded({1, 83, 61, 2}, 40), list({1, 1, 1, 1})});
  EXPECT_GT(check({depthwise(padded, 40, 3, 2, 0)}).steps.size(), 1U);
}

}  // namespace
}  // namespace tenfuse
