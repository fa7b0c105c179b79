#include "loops/walk.h"
#include "ops/convolve.h"
#include "ops/families/families.h"
#include "ops/reduce.h"
#include "ops/views.h"

namespace tenfuse::ops {
namespace {

/// Windows over the last axes of the argument `at`, which the other arguments follow.
struct Windows {
  Buffer x;
  /// The first spatial axis.
  int first = 0;
  Sizes sizes;
  Sizes axes;
  Sizes inner_axes;
  /// What is added around `x`, and where each term is in the padded tensor.
  Sizes before;
  Sizes after;
  Sizes source;
  /// A dilated window can miss the image. For each spatial axis, its first position that is not before the image.
  Sizes past_start;

  Windows(const Call& call, int count, int at)
      : x(call.tensor(at)), first(x.rank() - count), before(x.rank()), after(x.rank()) {
    expect(first == 1 || first == 2, "expected {} or {} dimensions, found {}", count + 1, count + 2, x.sizes());
    expect(x.dtype() != DType::boolean, "bool tensors are not supported");
    sizes = part(x.sizes(), 0, first);
    for (int axis = first; axis < x.rank(); ++axis)
      call.require_le(1, x.sizes()[axis], "an input of sizes {} is empty", x.sizes());
  }

  Sizes strides() const { return first == 2 ? image_strides(sizes, {x}) : contiguous_strides(sizes); }

  Expr term(const Buffer& from, const Expr& padding) const {
    const Sizes none(x.rank());
    return (before == none && after == none ? from : padded(from, before, after, padding)).at(source);
  }
};

/// For arguments `(self, kernel_size, stride, padding)`.
Windows sliding(const Call& call, int count, const Sizes& dilation, bool ceil_mode, int at = 0) {
  Windows windows(call, count, at);
  const Sizes kernel = per_axis(call, at + 1, count, 1, "kernel size");
  const Sizes stride = call.list(at + 2).empty() ? kernel : per_axis(call, at + 2, count, 1, "stride");
  const Sizes padding = per_axis(call, at + 3, count, 0, "padding");
  for (int k = 0; k < count; ++k) {
    const int axis = windows.first + k;
    const Size& size = windows.x.sizes()[axis];
    const Size reach = (kernel[k] - 1) * dilation[k] + 1;
    call.require_le(padding[k], kernel[k] / 2, "the padding {} is more than half the kernel {}", padding, kernel);
    const Size room = size + padding[k] * 2 - reach;
    // Rounding up adds no window that would start in the padding.
    const Size steps =
        ceil_mode ? min(ceil_div(room, stride[k]), (size + padding[k] - 1) / stride[k]) : room / stride[k];
    call.require_le(0, steps, "the kernel {} is larger than the padded input {}", kernel, windows.x.sizes());
    windows.sizes.push_back(steps + 1);
    windows.before[axis] = padding[k];
    windows.after[axis] = ceil_mode ? max(steps * stride[k] - room, 0) + padding[k] : padding[k];
  }
  windows.source = windows.axes = axes_for(windows.sizes);
  windows.inner_axes = inner_axes_for(kernel);
  for (int k = 0; k < count; ++k) {
    Size& index = windows.source[windows.first + k];
    const Size start = index * stride[k] - padding[k];
    if (dilation != Sizes(count, 1)) windows.past_start.push_back(max(start, start % dilation[k]));
    index = index * stride[k] + windows.inner_axes[k] * dilation[k];
  }
  return windows;
}

Windows adaptive(const Call& call, const Sizes& output_sizes, int at = 0) {
  const int count = static_cast<int>(output_sizes.size());
  Windows windows(call, count, at);
  windows.sizes = joined(windows.sizes, output_sizes);
  windows.source = windows.axes = axes_for(windows.sizes);
  Sizes extents;
  for (int axis = windows.first; axis < windows.x.rank(); ++axis) {
    const Size& size = windows.x.sizes()[axis];
    const Size parts = max(windows.sizes[axis], 1);
    windows.source[axis] = windows.axes[axis] * size / parts;
    extents.push_back(ceil_div((windows.axes[axis] + 1) * size, parts) - windows.source[axis]);
  }
  windows.inner_axes = inner_axes_for(extents);
  for (int k = 0; k < count; ++k)
    windows.source[windows.first + k] = windows.source[windows.first + k] + windows.inner_axes[k];
  return windows;
}

Buffer maxima(const Windows& windows) {
  const Expr term = widen(windows.term(windows.x, lowest(windows.x.dtype())));
  return sequential("max_pool", windows.axes, windows.inner_axes, term, Combine::first_maximum, windows.strides());
}

/// With each maximum, its position in its image: that of the first such element, or of the last NaN.
Values maxima_and_positions(const Windows& windows) {
  const Buffer& x = windows.x;
  const Buffer best = maxima(windows);
  const Sizes i = axes_for(x.sizes());
  const Buffer places =
      pointwise("place", i, ravel(part(i, windows.first, x.rank()), part(x.sizes(), windows.first, x.rank())));
  const Expr none = ~lowest(DType::int64);
  const Expr place = windows.term(places, none);
  const Expr value = widen(windows.term(x, lowest(x.dtype())));
  const Expr key = select(is_nan(value), ~place, select(eq(value, best.at(windows.axes)), place, none));
  const Buffer keys = sequential("first", windows.axes, windows.inner_axes, key, Combine::minimum, windows.strides());
  const Expr found = keys.at(windows.axes);
  Expr position = select(found < 0, ~found, found);
  if (!windows.past_start.empty())
    position = select(eq(found, none), ravel(windows.past_start, part(x.sizes(), windows.first, x.rank())), position);
  return {converted(best, x.dtype()), pointwise("indices", windows.axes, position, windows.strides())};
}

/// `divisor` is in the spatial axes of the windows.
Buffer averages(const Windows& windows, const Size& divisor) {
  const Buffer& x = windows.x;
  const Expr term = widen(windows.term(x, constant(x.dtype(), 0)));
  const Buffer sums = sequential("sum_pool", windows.axes, windows.inner_axes, term, Combine::sum, windows.strides());
  const Expr mean = sums.at(windows.axes) / cast(sums.dtype(), divisor);
  return pointwise("avg_pool", windows.axes, cast(x.dtype(), mean), windows.strides());
}

/// The gradient of `averages`, for that of its result in argument 0.
Buffer shares(const Call& call, const Windows& windows, const Size& divisor) {
  const Buffer& x = windows.x;
  const Buffer gradient = call.tensor(0);
  expect_float(x);
  expect_same_dtype(gradient, x);
  call.require_sizes(gradient, windows.sizes, "the gradient");
  const Sizes outer = make_axes(windows.sizes, "window");
  Rewriter renamed(zip(windows.axes, outer));
  const Expr share = widen(gradient.at(outer)) / cast(math_dtype(x.dtype()), renamed(divisor));
  const Buffer zeros =
      padded(filled(x.sizes(), constant(share.dtype(), 0)), windows.before, windows.after, constant(share.dtype(), 0));
  const Writes writes{joined(outer, renamed(windows.inner_axes)), renamed(windows.source), share,
                      Reducer::sum(share.dtype()).combine};
  Buffer sums = updated("shares", zeros, writes, {});
  for (int axis = windows.first; axis < x.rank(); ++axis)
    sums = slice(sums, axis, {windows.before[axis], x.sizes()[axis]});
  return in_format_of(x, converted(sums, x.dtype()));
}

Size area_of(const Windows& windows) {
  Size area = 1;
  for (const Size& axis : windows.inner_axes) area = area * axis.end();
  return area;
}

/// With `at` 1, its gradient.
Value avg_pool(const Call& call, int count, int at) {
  const Windows windows = sliding(call, count, Sizes(count, 1), call.flag(at + 4), at);
  const auto result = [&](const Size& divisor) {
    return at == 0 ? averages(windows, divisor) : shares(call, windows, divisor);
  };
  if (count > 1 && !call.is_none(at + 6)) {
    expect(call.integer(at + 6) != 0, "the divisor must not be 0");
    return result(call.size(at + 6));
  }
  Size divisor = 1;
  for (int k = 0; k < count; ++k) {
    const int axis = windows.first + k;
    const Size start = windows.source[axis] - windows.inner_axes[k];
    const Size& kernel = windows.inner_axes[k].end();
    const Size& padding = windows.before[axis];
    const Size end = windows.x.sizes()[axis] + padding;
    // What hangs over the padding never counts.
    const Size padded_count = call.flag(at + 4) ? min(kernel, end + padding - start) : kernel;
    divisor = divisor * (call.flag(at + 5) ? padded_count : min(start + kernel, end) - max(start, padding));
  }
  return result(divisor);
}

Value adaptive_avg_pool_backward(const Call& call, int count) {
  const Sizes sizes = call.tensor(0).sizes();
  expect(std::ssize(sizes) > count, "a gradient of sizes {} has too few dimensions", sizes);
  const Windows windows = adaptive(call, {sizes.end() - count, sizes.end()}, 1);
  return shares(call, windows, area_of(windows));
}

Value adaptive_avg_pool(const Call& call, int count) {
  const Windows windows = adaptive(call, per_axis(call, 1, count, 0, "output size"));
  const Buffer& x = windows.x;
  expect_float(x);
  if (part(windows.sizes, windows.first, x.rank()) == Sizes(count, 1)) {
    return restrided(converted(mean_of(widened(x), axes_from(windows.first, x.rank())), x.dtype()), windows.strides());
  }
  const Buffer means = averages(windows, area_of(windows));
  return count == 3 ? restrided(means, contiguous_strides(windows.sizes)) : means;
}

Windows max_windows(const Call& call, int count) {
  return sliding(call, count, per_axis(call, 4, count, 1, "dilation"), call.flag(5));
}

}  // namespace

void add_pooling(Registry& ops) {
  const auto add = [&](std::initializer_list<const char*> names, const char* format, Kind kind,
                       Value (*meaning)(const Call&, int)) {
    for (const char* name : names) {
      const int count = rank_in(name);
      const std::string sliding =
          message("Tensor self, int[{0}] kernel_size, int[{0}] stride=[], int[{0}] padding=0", count);
      ops.add_closure(name + message(format, count, sliding, count > 1 ? ", int? divisor_override=None" : ""), kind,
                      [=](Call& call) { return meaning(call, count); });
    }
  };
  add({"aten::max_pool1d", "aten::max_pool2d", "aten::max_pool3d"},
      "({1}, int[{0}] dilation=1, bool ceil_mode=False) -> Tensor", Kind::selection,
      [](const Call& call, int axes) -> Value {
        const Buffer best = converted(maxima(max_windows(call, axes)), call.tensor(0).dtype());
        return axes == 1 ? restrided(best, contiguous_strides(best.sizes())) : best;
      });
  add({"aten::max_pool1d_with_indices", "aten::max_pool2d_with_indices", "aten::max_pool3d_with_indices"},
      "({1}, int[{0}] dilation=1, bool ceil_mode=False) -> (Tensor, Tensor)", Kind::plain,
      [](const Call& call, int axes) -> Value { return maxima_and_positions(max_windows(call, axes)); });
  add({"aten::avg_pool1d", "aten::avg_pool2d", "aten::avg_pool3d"},
      "({1}, bool ceil_mode=False, bool count_include_pad=True{2}) -> Tensor", Kind::plain,
      [](const Call& call, int axes) { return avg_pool(call, axes, 0); });
  add({"aten::avg_pool2d_backward", "aten::avg_pool3d_backward"},
      "(Tensor grad_output, {1}, bool ceil_mode=False, bool count_include_pad=True{2}) -> Tensor", Kind::plain,
      [](const Call& call, int axes) { return avg_pool(call, axes, 1); });
  add({"aten::_adaptive_avg_pool2d_backward", "aten::_adaptive_avg_pool3d_backward"},
      "(Tensor grad_output, Tensor self) -> Tensor", Kind::plain, adaptive_avg_pool_backward);
  add({"aten::adaptive_avg_pool1d", "aten::adaptive_avg_pool2d", "aten::adaptive_avg_pool3d",
       "aten::_adaptive_avg_pool2d", "aten::_adaptive_avg_pool3d"},
      "(Tensor self, int[{0}] output_size) -> Tensor", Kind::plain, adaptive_avg_pool);
  add({"aten::adaptive_max_pool1d", "aten::adaptive_max_pool2d", "aten::adaptive_max_pool3d"},
      "(Tensor self, int[{0}] output_size) -> (Tensor, Tensor)", Kind::plain, [](const Call& call, int axes) -> Value {
        return maxima_and_positions(adaptive(call, per_axis(call, 1, axes, 0, "output size")));
      });
}

}  // namespace tenfuse::ops
