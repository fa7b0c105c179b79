#include "lower/fixture.h"

namespace tenfuse {
namespace {

using Integers = LoweringTest;

TEST_F(Integers, WholeBytesSumExactlyAtEveryEdge) {
  std::vector<Value> outputs;
  for (const auto& [rows, depth, columns] :
       {std::tuple{1, 37, 130}, {5, 9, 3}, {20, 1030, 17}, {30, 11, 1}, {3, 0, 5}}) {
    outputs.push_back(op("_int_mm", {input({rows, depth}, DType::uint8), weight({depth, columns}, DType::int8)}));
  }
  outputs.push_back(op("_int_mm", {input({7, 50}, DType::int8), input({50, 70}, DType::int8)}));
  EXPECT_TRUE(std::ranges::all_of(check(outputs).outputs, [](const TensorType& x) { return x.dtype == DType::int32; }));
}

TEST_F(Integers, EachSizeOfAProductMayBeSymbolic) {
  const Plan plan = check({op("_int_mm", {input({n, n}, DType::int8), input({n, n}, DType::int8)})}, {0, 1, 2, 7, 35});
  EXPECT_EQ(plan.setup.size(), 0U);
}

TEST_F(Integers, AConvolutionPadsWithItsZeroPoint) {
  const auto convolve = [&](const Value& x, const Shape& sizes, int stride) {
    const Value words = own_op("to_words", {weight(sizes, DType::int8)});
    return own_op("integer_convolution", {x, words, input({}, DType::uint8), list({stride}), list({1}), list({1})});
  };
  const Plan plan = check({convolve(input({2, 3, 9, 8}, DType::uint8), {20, 3, 3, 3}, 2),
                           convolve(input({1, 130, 4, n}, DType::uint8), {16, 130, 3, 2}, 1)},
                          {1, 4});
  EXPECT_EQ(plan.outputs.size(), 2U);
}

class Blocks : public LoweringTest, public testing::WithParamInterface<Quantize> {
 protected:
  Blocks() { quantize = GetParam(); }
};

INSTANTIATE_TEST_SUITE_P(Formats, Blocks, testing::Values(Quantize::int8, Quantize::int4));

TEST_P(Blocks, TheNormQuantizesAndTheProductHasTheEpilogue) {
  const Value x = op("layer_norm", {input({20, 384}), list({384})});
  const Plan plan = check({op("gelu", {op("linear", {x, weight({96, 384}), weight({96})})})});
  EXPECT_EQ(plan.steps.size(), 2U);
}

TEST_P(Blocks, OneWeightServesAnyRowsAtAnyEdge) {
  const Plan plan = check({op("linear", {input({n, 900}), weight({101, 900})})}, {0, 1, 2, 3, 14});
  EXPECT_EQ(plan.steps.size(), 3U);
}

using WeightOnly = LoweringTest;

TEST_F(WeightOnly, BytesAreDecodedInTheTile) {
  const Value codes = op("to", {op("view", {weight({72, 256}, DType::int8), list({72, 8, 32})}), DType::float32});
  const Value decoded = op("mul", {op("sub", {codes, weight({72, 8, 1})}), weight({72, 8, 1})});
  const Plan plan = check({op("linear", {input({n, 256}), op("view", {decoded, list({72, 256})})})}, {1, 7});
  EXPECT_EQ(plan.prepared_bytes, (std::vector<std::int64_t>{80 * 256, 80 * 8 * 4, 80 * 8 * 4}));
}

TEST_F(WeightOnly, OnlyTheRowsThatAreLookedUpAreDecoded) {
  const Value table = op("mul", {op("to", {weight({300, 64}, DType::int8), DType::float32}), weight({300, 1})});
  EXPECT_EQ(check({op("embedding", {table, input({5}, DType::int64)})}).setup.size(), 0U);
}

}  // namespace
}  // namespace tenfuse
