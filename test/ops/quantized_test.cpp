#include "ops/harness.h"

namespace tenfuse::ops {
namespace {

Value quantize(const Numbers& values, double scale, int zero_point, DType dtype = uint8) {
  return op("aten::quantize_per_tensor", {row(float32, values), scale, zero_point, code_of(dtype, true)});
}

TEST(Quantized, RoundsToEvenAndSaturates) {
  const Tensor q = run("aten::alias", {quantize({0.25, 0.75, -100, 1e30}, 0.5, 3)});
  EXPECT_TRUE(holds(q, uint8, {3, 5, 0, 255}));
  EXPECT_EQ(q.quantization(), (Quantization{0.5, 3}));
  EXPECT_TRUE(holds(run("aten::dequantize", {quantize({-100, 1.2}, 0.5, -3, int8)}), float32, {-62.5, 1}));
  EXPECT_TRUE(holds(run("aten::int_repr", {quantize({1e30, -1e30}, 1, 0, int32)}), int32, {INT32_MAX, INT32_MIN}));
}

TEST(Quantized, OpsRequantize) {
  const Value a = quantize({-1, 2}, 0.5, 10);
  const Value b = quantize({3, 100}, 1, 0);
  EXPECT_TRUE(holds(run("quantized::add", {a, b, 0.25, 1}), uint8, {9, 255}));
  EXPECT_TRUE(holds(run("quantized::mul", {a, b, 2.0, 5}), uint8, {3, 105}));
  EXPECT_TRUE(holds(run("quantized::cat", {list({a, b}), 0, 2.0, 4}), uint8, {4, 5, 6, 54}));
  EXPECT_TRUE(holds(run("aten::relu", {a}), uint8, {10, 14}));
  const Tensor gate = run("aten::sigmoid", {quantize({0, 20}, 1, 0, int8)});
  EXPECT_TRUE(holds(gate, int8, {0, 127}));
  EXPECT_EQ(gate.quantization(), (Quantization{1.0 / 256, -128}));
}

TEST(Quantized, NeverMixesSilentlyWithPlainTensors) {
  const Value q = quantize({1}, 0.5, 0);
  EXPECT_TRUE(refuses("aten::exp", {q}, "dequantize"));
  EXPECT_TRUE(refuses("aten::add", {q, q}, "dequantize"));
  EXPECT_TRUE(refuses("aten::to", {q, code_of(float32)}, "dequantize"));
  EXPECT_TRUE(refuses("quantized::add", {q, row(uint8, {1}), 1.0, 0}, "expected a quantized tensor"));
  EXPECT_TRUE(refuses("aten::quantize_per_tensor", {row(float32, {1}), 1.0, 300, code_of(uint8, true)}, "zero point"));
}

TEST(Quantized, DecomposedOpsWorkOnPlainIntegers) {
  const int code = static_cast<int>(code_of(int8));
  const Value x = tensor(float32, {2, 2}, {1, 100, 1, -100});
  EXPECT_TRUE(holds(run("quantized_decomposed::quantize_per_tensor", {x, 0.5, 1, -127, 127, code}), int8, {2, 2},
                    {3, 127, 3, -127}));
  const Value scales = row(float64, {1, 0.25});
  const Value zero_points = row(int64, {0, 2});
  const Value q = op("quantized_decomposed::quantize_per_channel", {x, scales, zero_points, 0, -128, 127, code});
  EXPECT_TRUE(holds(run("quantized_decomposed::dequantize_per_channel", {q, scales, zero_points, 0, -128, 127, code}),
                    float32, {2, 2}, {1, 100, 1, -32.5}));
}

}  // namespace
}  // namespace tenfuse::ops
