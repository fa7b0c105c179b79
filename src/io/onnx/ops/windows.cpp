// Convolution and pooling.

#include "io/onnx/ops/windows.h"

#include "io/onnx/ops/families.h"

namespace tenfuse::io::onnx {
namespace {

Sizes image_of(const Array& x) { return sizes_between(x, 2, x.rank()); }

/// An attribute with `count` numbers, each from `least` on, which is also the default.
Sizes per_axis(Node& n, std::string_view name, std::size_t count, std::int64_t least) {
  Shape values = n.integers(name);
  if (values.empty()) values.assign(count, least);
  if (values.size() != count || std::ranges::any_of(values, [&](std::int64_t x) { return x < least || x > INT32_MAX; }))
    fail("'{}' must be {} numbers from {} to {}, not {}", name, count, least, INT32_MAX, to_string(values));
  return to_sizes(values);
}

std::string_view auto_pad_of(Node& n) {
  return n.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""});
}

Results convolution_transposed(Node& n) {
  const Array weight = n[1];
  const Array x = pinned(n[0], 1, weight.size(0));
  n.ignore({"kernel_shape"});
  Window window(n, image_of(weight), {});
  const std::size_t count = window.kernel.size();
  expect_rank(x, weight.rank(), "the input");
  const Sizes extra = per_axis(n, "output_padding", count, 0);
  const Shape stated = n.integers("output_shape");
  if (!stated.empty() && stated.size() < count) fail("'output_shape' must have {} sizes", count);
  const std::string_view auto_pad = auto_pad_of(n);
  Sizes sizes;
  Sizes output_padding;
  for (std::size_t k = 0; k < count; ++k) {
    const Size whole = (x.sizes()[k + 2] - 1) * window.strides[k] + window.reach(k);
    sizes.push_back(whole + extra[k] - window.before[k] - window.after[k]);
    if (!stated.empty() || auto_pad.starts_with("SAME")) {
      sizes[k] = stated.empty() ? x.sizes()[k + 2] * window.strides[k] : stated[stated.size() - count + k];
      const Size total = max(whole + extra[k] - sizes[k], 0);
      window.before[k] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
    }
    output_padding.push_back(max(sizes[k] - (whole - window.before[k] * 2), 0));
  }
  Array result = call("aten::convolution", x,
                      {weight, n.optional(2), window.strides, window.before, window.dilations, true, output_padding,
                       n.count("group", 1)});
  for (std::size_t k = 0; k < count; ++k) result = narrow(result, static_cast<int>(k) + 2, 0, sizes[k]);
  return result;
}

Results causal_convolution(Node& n) {
  const Array weight = n[1];
  expect_rank(weight, 3, "the weight");
  const Size dilation = n.count("dilation", 1);
  const Size history = (weight.size(2) - 1) * dilation;
  const Array x = n.optional(3) ? concatenate({n[3], n[0]}, 2) : pad_axis(n[0], 2, history, 0, 0);
  const Array bias = n.optional(2);
  const Array result =
      n[0].size(2) == 0 ? n[0]
                        : call("aten::conv1d", x, {weight, bias, Sizes{1}, Sizes{0}, Sizes{dilation}, weight.size(0)});
  const bool is_plain = n.choice("activation", {"none", "silu", "swish"}) == "none";
  return Arrays{is_plain ? result : swish(result, 1), narrow(x, 2, n[0].size(2), history)};
}

/// [batch, channel, position..., tap...], of an `x` that has all its padding.
Array unfolded(Array x, const Window& window) {
  for (std::size_t k = 0; k < window.kernel.size(); ++k) {
    x = call("aten::unfold", x, {static_cast<int>(k) + 2, window.reach(k), window.strides[k]});
    x = narrow(x, -1, 0, window.kernel[k], window.dilations[k].constant());
  }
  return x;
}

class Pooling {
 public:
  Pooling(Node& n, const Array& x)
      : window(n, per_axis(n, "kernel_shape", image_of(x).size(), 1), image_of(x)),
        rounds_up(n.flag("ceil_mode") && (auto_pad_of(n) == "NOTSET" || auto_pad_of(n).empty())),
        taps(axes_between(x.rank(), 2 * x.rank() - 2)) {
    for (std::size_t k = 0; k < window.kernel.size(); ++k) {
      const Size start = x.sizes()[k + 2] + window.before[k];
      const Size room = start + window.after[k] - window.reach(k);
      const Size& stride = window.strides[k];
      // Rounding up adds no window that would start in the padding.
      overhang_.push_back(rounds_up ? min(ceil_div(room, stride), (start - 1) / stride) * stride - room : 0);
    }
  }

  /// ATen's op for it, where that has such a window.
  std::optional<std::string> own_op(std::string_view stem) const {
    for (std::size_t k = 0; k < window.kernel.size(); ++k) {
      if (window.before[k] != window.after[k] || !provably_le(window.before[k], window.kernel[k] / 2))
        return std::nullopt;
    }
    return taps.size() <= 3 ? std::optional(fmt::format("aten::{}{}d", stem, taps.size())) : std::nullopt;
  }

  bool may_overhang() const {
    return !std::ranges::all_of(overhang_, [](const Size& size) { return provably_le(size, 0); });
  }

  /// `beyond` is for what hangs over the padding.
  Array windows(const Array& x, const Array& padding, const Array& beyond) const {
    return unfolded(pad(pad(x, window.before, window.after, padding), Sizes(taps.size()), overhang_, beyond), window);
  }

  Window window;
  bool rounds_up;
  /// The last axes of `windows`.
  Shape taps;

 private:
  Sizes overhang_;
};

/// Each maximum's position in the whole of `x`.
Array positions_of_maxima(const Pooling& pooling, const Array& x, bool is_column_major) {
  Shape order = axes_between(0, x.rank());
  if (is_column_major) std::reverse(order.begin() + 2, order.end());
  const Array numbers = permute(reshape(x.builder().iota(x.numel()), permute(x, order).sizes()), order);
  const auto in_rows = [&](const Array& values, const Array& padding) {
    const Array windows = pooling.windows(values, padding, padding);
    return reshape(windows, joined(sizes_between(windows, 0, x.rank()), {product(pooling.window.kernel)}));
  };
  const Array values = in_rows(x, lowest(x.dtype()));
  const Array places = in_rows(numbers, -1);
  const Array is_maximum = (places >= 0) & (equal(values, amax(values, {-1}, true)) | call("aten::isnan", values));
  return select(call("aten::gather", places, {-1, call("aten::argmax", cast(is_maximum, DType::uint8), {-1, true})}),
                -1, 0);
}

Results max_pool(Node& n) {
  const Array x = n[0];
  const Pooling pooling(n, x);
  const Window& window = pooling.window;
  const bool is_column_major = n.flag("storage_order");
  const std::optional<std::string> kind = pooling.own_op("max_pool");
  const Array maxima =
      kind ? call(*kind, x, {window.kernel, window.strides, window.before, window.dilations, pooling.rounds_up})
           : amax(pooling.windows(x, lowest(x.dtype()), lowest(x.dtype())), pooling.taps);
  return Arrays{maxima, n.wants(1) ? positions_of_maxima(pooling, x, is_column_major) : Array()};
}

Array lp_norm(Node& n, const Array& x, const Shape& axes, bool keep) {
  return call("aten::linalg_vector_norm", x, {n.count("p", 2), axes, keep});
}

Results columns_to_image(Node& n) {
  Builder& b = n.builder();
  const Array x = n[0];
  expect_rank(x, 3, "the input");
  const Sizes image = b.sizes_in(n[1], 0);
  const Window window(n, to_sizes(n.constant_integers(2)), image);
  // The padding is one more pixel, which is dropped.
  const Size pixels = product(image);
  const Array places =
      unfolded(pad(reshape(b.iota(pixels), joined({1, 1}, image)), window.before, window.after, pixels), window);
  const Size taps = product(window.kernel);
  const Array targets = flatten(transpose(reshape(places, {x.size(2), taps}), 0, 1));
  const Sizes planes{x.size(0), x.size(1) / taps};
  const Array sums = call("aten::index_add", b.full(joined(planes, {pixels + 1}), 0, x.dtype()),
                          {2, targets, reshape(x, joined(planes, {targets.size(0)}))});
  return reshape(narrow(sums, 2, 0, pixels), joined(planes, image));
}

}  // namespace

Window::Window(Node& n, Sizes kernel_sizes, const Sizes& image)
    : kernel(std::move(kernel_sizes)),
      strides(per_axis(n, "strides", kernel.size(), 1)),
      dilations(per_axis(n, "dilations", kernel.size(), 1)) {
  const std::size_t count = kernel.size();
  if (count == 0 || (!image.empty() && image.size() != count))
    fail("a window of {} does not fit an image of {}", to_string(kernel), to_string(image));
  const Sizes pads = per_axis(n, "pads", 2 * count, 0);
  const std::string_view auto_pad = auto_pad_of(n);
  for (std::size_t k = 0; k < count; ++k) {
    before.push_back(auto_pad == "VALID" ? 0 : pads[k]);
    after.push_back(auto_pad == "VALID" ? 0 : pads[k + count]);
    if (image.empty() || !auto_pad.starts_with("SAME")) continue;
    const Size total = max((ceil_div(image[k], strides[k]) - 1) * strides[k] + reach(k) - image[k], 0);
    before[k] = auto_pad == "SAME_UPPER" ? total / 2 : total - total / 2;
    after[k] = total - before[k];
  }
}

Array Window::with_even_padding(const Array& x, const Array& value) {
  if (before == after) return x;
  const Sizes none(kernel.size());
  return pad(x, std::exchange(before, none), std::exchange(after, none), value);
}

Window window_for(Node& n, const Array& x, const Array& weight) {
  n.ignore({"kernel_shape"});
  expect_rank(x, weight.rank(), "the input");
  return {n, image_of(weight), image_of(x)};
}

Array convolve(const Array& x, const Array& weight, const Array& bias, Window window, std::int64_t groups) {
  const Array input = window.with_even_padding(pinned(x, 1, weight.size(1) * groups), 0);
  return call(
      "aten::convolution", input,
      {weight, bias, window.strides, window.before, window.dilations, false, Sizes(window.kernel.size()), groups});
}

Array average_pool(Node& n, const Array& x) {
  const Pooling pooling(n, x);
  const Window& window = pooling.window;
  const bool counts_padding = n.flag("count_include_pad");
  if (const auto kind = pooling.own_op("avg_pool"); kind && product(window.dilations) == 1)
    return call(*kind, x, {window.kernel, window.strides, window.before, pooling.rounds_up, counts_padding});
  // ONNX's reference counts what hangs over the padding, and ONNX Runtime does not. Nor does PyTorch, which settles it
  // for the windows that it can export.
  if (counts_padding && product(window.dilations) != 1 && pooling.may_overhang())
    fail("count_include_pad with ceil_mode and dilations is not supported: runtimes differ on its divisor");
  const Array wide = widened(x);
  const Array ones = n.builder().full(joined({1, 1}, image_of(x)), 1, wide.dtype());
  const Array counts = sum(pooling.windows(ones, counts_padding ? 1 : 0, 0), pooling.taps);
  return cast(sum(pooling.windows(wide, 0, 0), pooling.taps) / counts, x.dtype());
}

void add_windows(Meanings& ops) {
  ops.add("Conv",
          [](Node& n) { return convolve(n[0], n[1], n.optional(2), window_for(n, n[0], n[1]), n.count("group", 1)); });
  ops.add("ConvTranspose", convolution_transposed);
  ops.add("CausalConvWithState", causal_convolution);
  ops.add("MaxPool", max_pool);
  ops.add("AveragePool", [](Node& n) { return average_pool(n, n[0]); });
  ops.add("LpPool", [](Node& n) {
    const Pooling pooling(n, n[0]);
    return lp_norm(n, pooling.windows(n[0], 0, 0), pooling.taps, false);
  });
  ops.add("GlobalAveragePool", [](Node& n) { return mean(n[0], axes_between(2, n[0].rank()), true); });
  ops.add("GlobalMaxPool", [](Node& n) { return amax(n[0], axes_between(2, n[0].rank()), true); });
  ops.add("GlobalLpPool", [](Node& n) {
    return n[0].rank() > 2 ? lp_norm(n, n[0], axes_between(2, n[0].rank()), true)
                           : lp_norm(n, unsqueeze(n[0], -1), {-1}, false);
  });
  ops.add("Col2Im", columns_to_image);
}

}  // namespace tenfuse::io::onnx
