// Fourier transforms and their windows. The last axis of a signal holds a real number, or the parts of a complex one.

#include <numbers>

#include "io/onnx/ops/families.h"

namespace tenfuse::io::onnx {
namespace {

Array fourier_transform(const Array& signal, int axis, const Size& length, bool is_inverse, bool is_one_sided) {
  Builder& b = signal.builder();
  if (signal.size(-1) != 1 && signal.size(-1) != 2) fail("the last axis must be 1 or 2, not {}", signal.size(-1).str());
  const Array real = select(widened(signal), -1, 0);
  const bool is_real = signal.size(-1) == 1;
  const Arrays parts{real, is_real ? b.full(real.sizes(), 0, real.dtype()) : select(widened(signal), -1, 1)};
  Array result;
  if (is_inverse && is_one_sided) {
    result = unsqueeze(b.op("complex::fft_irfft", {parts, length, axis}), -1);
  } else if (is_real && is_one_sided) {
    result = stack(b.op_with_list("complex::fft_rfft", {real, length, axis}, 2), -1);
  } else {
    result = stack(b.op_with_list(is_inverse ? "complex::fft_ifft" : "complex::fft_fft", {parts, length, axis}, 2), -1);
    if (is_one_sided) result = narrow(result, axis, 0, length / 2 + 1);
  }
  return cast(result, signal.dtype());
}

Results discrete_transform(Node& n) {
  const int axis = n[0].axis(n.opset() < 20 ? n.integer("axis", 1) : n.optional(2) ? n.constant_integer(2) : -2);
  const bool is_inverse = n.flag("inverse");
  const bool is_one_sided = n.flag("onesided");
  const Size usual = is_inverse && is_one_sided ? (n[0].size(axis) - 1) * 2 : n[0].size(axis);
  return fourier_transform(n[0], axis, n.optional(1) ? n.constant_integer(1) : usual, is_inverse, is_one_sided);
}

Results short_time_transform(Node& n) {
  const Array signal = n[0].rank() == 2 ? unsqueeze(n[0], -1) : n[0];
  expect_rank(signal, 3, "the signal");
  const Array window = n.optional(2);
  const Size length = n.optional(3) ? n.constant_integer(3) : window ? window.size(0) : signal.size(1);
  const Array frames = transpose(call("aten::unfold", signal, {1, length, n.constant_integer(1)}), 2, 3);
  return fourier_transform(window ? frames * unsqueeze(window, 1) : frames, 2, length, false, n.flag("onesided", true));
}

/// `a - b * cos(t) + c * cos(2 * t)`
Array cosine_window(Node& n, double a, double b, double c) {
  const Size size = n.builder().size_in(n[0], 0);
  const Size period = n.flag("periodic", true) ? size : size - 1;
  const Array t = cast(n.builder().iota(size), DType::float64) * (2 * std::numbers::pi) / period;
  return cast(a - b * call("aten::cos", t) + c * call("aten::cos", t * 2), n.dtype("output_datatype", DType::float32));
}

}  // namespace

void add_signals(Meanings& ops) {
  ops.add("DFT", discrete_transform);
  ops.add("STFT", short_time_transform);
  ops.add("HannWindow", [](Node& n) { return cosine_window(n, 0.5, 0.5, 0); });
  ops.add("BlackmanWindow", [](Node& n) { return cosine_window(n, 0.42, 0.5, 0.08); });
  ops.add("HammingWindow", [](Node& n) {
    if (n.opset() < 29) return cosine_window(n, 25.0 / 46, 21.0 / 46, 0);
    return cosine_window(n, n.real("alpha", 0.54), n.real("beta", 0.46), 0);
  });
}

}  // namespace tenfuse::io::onnx
