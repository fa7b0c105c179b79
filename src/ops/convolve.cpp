#include "ops/convolve.h"

#include "loops/dot.h"
#include "ops/reduce.h"

namespace tenfuse::ops {
namespace {

Sizes spatial(const Sizes& all) { return {all.begin() + 2, all.end()}; }

constexpr const char* kChannelsDiffer = "an input of sizes {} does not fit a weight of sizes {} in {} groups";

/// A weight with zeros between its taps.
Buffer dilated(const Buffer& weight, const Sizes& dilation) {
  Buffer spread = weight;
  for (int axis = 2; axis < weight.rank(); ++axis) {
    const Size& gap = dilation[axis - 2];
    if (is_one(gap)) continue;
    const Sizes i = axes_for(replaced(spread.sizes(), axis, (spread.sizes()[axis] - 1) * gap + 1));
    const Expr tap = spread.at(replaced(i, axis, i[axis] / gap));
    spread = pointwise("dilated", i, select(eq(Expr(i[axis] % gap), 0), tap, 0));
  }
  return spread;
}

/// Where the zeros that fill a transposed convolution's kernel met an infinity or a NaN of `x`, `sums` has a NaN that
/// eager has not. This sums such elements again, over the true taps. For a finite `x` its loops are empty.
Buffer without_stray_nans(const Buffer& sums, const Buffer& x, const Buffer& weight, const Window& window,
                          const Size& groups) {
  const Buffer is_special = map("special", [](const Expr& value) { return ~(abs(widen(value)) < kInfinity); }, x);
  const Buffer any = reduced(converted(is_special, DType::int32), axes_from(0, x.rank()), Combine::maximum);
  const Size depth = weight.sizes()[0] / groups;
  const Size& per_group = weight.sizes()[1];
  const Sizes i = axes_for(sums.sizes());
  const Sizes r = inner_axes_for(joined({to_index(any(), 0, 2)}, joined(spatial(weight.sizes()), {depth})));
  const Size channel = i[1] / per_group * depth + r.back();
  Sizes source = {i[0], channel};
  Sizes tap = {channel, i[1] % per_group};
  Expr lands = number_expr(true);
  for (int k = 0; k + 2 < x.rank(); ++k) {
    const Size stretched = i[k + 2] + window.before[k] - r[k + 1] * window.dilation[k];
    source.push_back(min(max(stretched / window.stride[k], 0), x.sizes()[k + 2] - 1));
    tap.push_back(r[k + 1]);
    lands = lands & eq(Expr(source.back() * window.stride[k]), Expr(stretched));
  }
  const Expr term = select(lands, widen(x.at(source)) * widen(weight.at(tap)), 0);
  const Buffer again = sequential("true_taps", i, r, term, Combine::sum);
  return pointwise("interleaved", i, select(is_nan(sums.at(i)) & ne(any(), 0), again.at(i), sums.at(i)));
}

/// Of the result, for an `input` that is padded already.
Sizes result_sizes(const Call& call, const Buffer& input, const Buffer& weight, const Window& window) {
  const Sizes kernel = spatial(weight.sizes());
  Sizes sizes = {input.sizes()[0], weight.sizes()[0]};
  for (std::size_t k = 0; k < kernel.size(); ++k) {
    const Size reach = (kernel[k] - 1) * window.dilation[k] + 1;
    call.require_le(1, kernel[k], "the kernel {} is empty", kernel);
    call.require_le(reach, input.sizes()[k + 2], "the kernel {} is larger than the padded input {}", kernel,
                    input.sizes());
    sizes.push_back((input.sizes()[k + 2] - reach) / window.stride[k] + 1);
  }
  return sizes;
}

/// `x` with the window's padding, and so many more channels.
Buffer padded_for(const Buffer& x, const Window& window, const Size& channels, const Expr& value) {
  const Sizes before = joined({0, 0}, window.before);
  const Sizes after = joined({0, channels}, window.after);
  const Sizes none(x.rank());
  return before == none && after == none ? x : padded(x, before, after, value);
}

}  // namespace

Sizes per_axis(const Call& call, int k, int count, std::int64_t least, const char* what) {
  Sizes values = call.sizes(k);
  if (values.size() == 1) values = Sizes(count, values[0]);
  expect(std::ssize(values) == count, "the {} must have {} numbers, not {}", what, count, values);
  for (const Size& value : values)
    call.require_le(least, value, "the {} must be at least {}, not {}", what, least, values);
  return values;
}

Buffer convolve(const Call& call, const Buffer& x, const Buffer& weight, const Window& window, const Size& groups,
                MemoryFormat format) {
  const Size& outputs = weight.sizes()[0];
  const Size& depth = weight.sizes()[1];
  require_groups(call, outputs, groups);
  call.require_equal(x.sizes()[1], depth * groups, kChannelsDiffer, x.sizes(), weight.sizes(), groups);

  const Buffer input = padded_for(x, window, 0, constant(x.dtype(), 0));
  const Sizes kernel = spatial(weight.sizes());
  const Sizes sizes = result_sizes(call, input, weight, window);

  // A group has an axis of its own, unless the channel tells it without a division.
  const Size per_group = outputs / groups;
  const bool split = !is_one(groups) && !(is_one(per_group) && is_one(depth));
  const Sizes i = axes_for(split ? inserted(replaced(sizes, 1, groups), 2, per_group) : sizes);
  const Sizes r = inner_axes_for(joined(kernel, {depth}));
  const Size group = is_one(groups) ? Size(0) : i[1];
  const Size channel = is_one(depth) ? Size(0) : r.back();
  Sizes source = {i[0], group * depth + channel};
  Sizes tap = {split ? group * per_group + i[2] : i[1], channel};
  for (std::size_t k = 0; k < kernel.size(); ++k) {
    source.push_back(i[i.size() - kernel.size() + k] * window.stride[k] + r[k] * window.dilation[k]);
    tap.push_back(r[k]);
  }
  Definition definition = contraction(i, r, input.at(source), weight.at(tap));
  return reshape(contracted("convolution", std::move(definition), split ? Sizes() : strides_in(format, sizes)), sizes);
}

Buffer convolve_bytes(const Call& call, const Buffer& x, const Buffer& words, const Window& window,
                      const Expr& padding) {
  const Size& count = words.sizes()[1];
  call.require_equal(ceil_div(x.sizes()[1], kWordBytes), count, kChannelsDiffer, x.sizes(), words.sizes(), 1);
  const Buffer input = padded_for(x, window, count * kWordBytes - x.sizes()[1], padding);
  const Sizes kernel = spatial(words.sizes());
  const Sizes i = axes_for(result_sizes(call, input, words, window));
  const Sizes r = inner_axes_for(joined(kernel, {count, kWordBytes}));
  Sizes source = {i[0], r[kernel.size()] * kWordBytes + r.back()};
  Sizes tap = {i[1], r[kernel.size()]};
  for (std::size_t k = 0; k < kernel.size(); ++k) {
    source.push_back(i[k + 2] * window.stride[k] + r[k] * window.dilation[k]);
    tap.push_back(r[k]);
  }
  return define("convolution", DType::int32, {i, Contraction{r, input.at(source), words.at(tap), ByteProducts{}}});
}

Buffer convolve_pointwise(const Call& call, const Buffer& x, const BlockWeight& weight, const Window& window) {
  call.require_equal(x.sizes()[1], weight.decoded.sizes()[1], kChannelsDiffer, x.sizes(), weight.decoded.sizes(), 1);
  const Sizes sizes = result_sizes(call, x, weight.decoded, window);
  const Sizes pixel = axes_for(joined(erased(sizes, 1), {x.sizes()[1]}));
  Sizes source = {pixel[0], pixel.back()};
  for (std::size_t k = 0; k < window.stride.size(); ++k) source.push_back(pixel[k + 1] * window.stride[k]);
  const Buffer sums = multiply_by_blocks(pointwise("pixels", pixel, x.at(source)), weight);
  const Sizes i = axes_for(sizes);
  return pointwise("convolution", i, sums.at(joined(erased(i, 1), {i[1]})));
}

// The outputs with one remainder by the stride use the same taps. So each remainder is a channel of a plain
// convolution, and no time goes to the zeros that stretching the input would add.
Buffer convolve_transposed(const Call& call, const Buffer& x, const Buffer& weight, const Window& window,
                           const Size& groups) {
  require_groups(call, weight.sizes()[0], groups);
  call.require_equal(x.sizes()[1], weight.sizes()[0], kChannelsDiffer, x.sizes(), weight.sizes(), groups);
  const Size depth = weight.sizes()[0] / groups;
  const Size& per_group = weight.sizes()[1];
  const Buffer spread = dilated(weight, window.dilation);
  const Sizes kernel = spatial(spread.sizes());
  const int count = static_cast<int>(kernel.size());

  Sizes taps;
  Sizes filling = {0, 0};
  call.require_le(1, product(spatial(x.sizes())), "an input of sizes {} is empty", x.sizes());
  Window plain{Sizes(count, 1), {}, {}, Sizes(count, 1)};
  Sizes sizes = {x.sizes()[0], per_group * groups};
  for (int k = 0; k < count; ++k) {
    const Size& stride = window.stride[k];
    call.require_le(1, kernel[k], "the kernel {} is empty", kernel);
    taps.push_back(ceil_div(kernel[k], stride));
    filling.push_back(taps[k] * stride - kernel[k]);
    plain.before.push_back(taps[k] - 1);
    plain.after.push_back(taps[k] - 1 + ceil_div(max(-window.after[k], 0), stride));
    sizes.push_back((x.sizes()[k + 2] - 1) * stride + kernel[k] - window.before[k] - window.after[k]);
    call.require_le(1, sizes.back(), "the padding leaves nothing of an input of sizes {}", x.sizes());
  }

  const Buffer whole = padded(spread, Sizes(count + 2), filling, constant(weight.dtype(), 0));
  const Sizes w = axes_for(joined(joined({groups, per_group}, window.stride), joined({depth}, taps)));
  Sizes source = {w[0] * depth + w[count + 2], w[1]};
  for (int k = 0; k < count; ++k) source.push_back(w[k + 2] + (taps[k] - 1 - w[count + 3 + k]) * window.stride[k]);
  const Size phases = product(window.stride);
  const Buffer by_phase = reshape(pointwise("phases", w, whole.at(source)), joined({sizes[1] * phases, depth}, taps));
  const Buffer sums = convolve(call, x, by_phase, plain, groups);

  const Sizes i = axes_for(sizes);
  Sizes place = {i[0], i[1]};
  for (int k = 0; k < count; ++k) {
    const Size position = i[k + 2] + window.before[k];
    place[1] = place[1] * window.stride[k] + position % window.stride[k];
    place.push_back(position / window.stride[k]);
  }
  const Buffer result = pointwise("interleaved", i, sums.at(place));
  const bool has_zero_taps = whole.sizes() != weight.sizes() && is_float(x.dtype()) && !is_empty(sizes);
  return has_zero_taps ? without_stray_nans(result, x, weight, window, groups) : result;
}

}  // namespace tenfuse::ops
