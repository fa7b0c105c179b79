#include "ops/reduce.h"

#include <numeric>

#include "core/polynomial.h"
#include "ops/views.h"
#include "tenfuse/math.h"

namespace tenfuse::ops {
namespace {

/// Terms in one partial result, which bounds the rounding error and gives threads their pieces.
constexpr std::int64_t kColumnChunk = 128;
/// So many rows are pieces enough.
constexpr double kManyRows = 16;

Reducer reducer_for(Combine combine, DType dtype) {
  switch (combine) {
    case Combine::sum: return Reducer::sum(dtype);
    case Combine::product: return Reducer::product(dtype);
    case Combine::maximum: return Reducer::maximum(dtype);
    case Combine::minimum: return Reducer::minimum(dtype);
    case Combine::first_maximum: return {lowest(dtype), [](const Expr& a, const Expr& b) { return maximum(b, a); }};
    default: return {lowest(dtype), [](const Expr& a, const Expr& b) { return max(a, b); }};
  }
}

std::string label_of(Combine combine) {
  if (combine == Combine::sum) return "sum";
  if (combine == Combine::product) return "prod";
  return combine == Combine::minimum ? "min" : "max";
}

Buffer reduction(std::string name, Sizes axes, Sizes inner_axes, Expr term, Combine combine, ReductionOrder order,
                 Sizes strides = {}) {
  const DType dtype = term.dtype();
  return define(
      std::move(name), dtype,
      {std::move(axes), Reduction{std::move(inner_axes), std::move(term), reducer_for(combine, dtype), order}},
      std::move(strides));
}

Buffer reduce_axis(const Buffer& x, int axis, Combine combine) {
  const Size& count = x.sizes()[axis];
  const bool is_row = axis == x.rank() - 1;
  const ReductionOrder order = is_row ? ReductionOrder::lanes : ReductionOrder::sequential;
  const std::int64_t chunk = is_row ? kRowChunk : kColumnChunk;
  const bool rounds = is_float(x.dtype()) && (combine == Combine::sum || combine == Combine::product);
  const std::string name = label_of(combine);
  const Sizes i = axes_for(erased(x.sizes(), axis));
  // One chunk has the same bits with the second stage and without it.
  const bool has_one_stage = provably_le(count, chunk) || (!is_row && !rounds);
  // A row of unknown length is mostly one chunk, and as one stage it fuses as well as a short one does.
  if (has_one_stage || (is_row && !count.is_constant() && estimate(product(erased(x.sizes(), axis))) >= kManyRows)) {
    const Sizes r = inner_axes_for({count});
    return reduction(name, i, r, x.at(inserted(i, axis, r[0])), combine,
                     has_one_stage ? order : ReductionOrder::chunks);
  }

  const Sizes p = axes_for(replaced(x.sizes(), axis, ceil_div(count, chunk)));
  const Sizes within = inner_axes_for({min(chunk, count - p[axis] * chunk)});
  const Buffer partials =
      reduction(name + "_part", p, within, x.at(replaced(p, axis, p[axis] * chunk + within[0])), combine, order);
  const Sizes r = inner_axes_for({partials.sizes()[axis]});
  const DType wide = rounds && combine == Combine::sum ? DType::float64 : x.dtype();
  return converted(sequential(name, i, r, cast(wide, partials.at(inserted(i, axis, r[0]))), combine), x.dtype());
}

}  // namespace

Axes axes_from(int first, int rank) {
  Axes axes(rank - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Axes axes_beside_channels(int rank) {
  Axes axes = axes_from(1, rank);
  axes.front() = 0;
  return axes;
}

Size count_of(const Buffer& x, const Axes& axes) {
  Size count = 1;
  for (const int axis : axes) count = count * x.sizes()[axis];
  return count;
}

Buffer reduced(const Buffer& x, const Axes& axes, Combine combine) {
  Buffer result = x;
  // Each run of adjacent axes counts as one axis, the innermost first.
  for (int end = static_cast<int>(axes.size()); end > 0;) {
    int begin = end - 1;
    while (begin > 0 && axes[begin - 1] + 1 == axes[begin]) --begin;
    const Sizes& sizes = result.sizes();
    const int first = axes[begin];
    const int after = axes[end - 1] + 1;
    const Sizes others = joined(part(sizes, 0, first), part(sizes, after, result.rank()));
    result = reduce_axis(reshape(result, inserted(others, first, product(part(sizes, first, after)))), first, combine);
    end = begin;
  }
  return result;
}

Buffer with_axes_kept(const Buffer& result, const Axes& axes) {
  Sizes sizes = result.sizes();
  for (const int axis : axes) sizes = inserted(std::move(sizes), axis, 1);
  return reshape(result, sizes);
}

Buffer mean_of(const Buffer& x, const Axes& axes) {
  const Expr count = cast(x.dtype(), count_of(x, axes));
  const Buffer mean = map("mean", [&](const Expr& sum) { return sum / count; }, reduced(x, axes, Combine::sum));
  return with_axes_kept(mean, axes);
}

Buffer centre_of(const Buffer& x, const Axes& axes) {
  const Size count = count_of(x, axes);
  Sizes kept = x.sizes();
  for (const int axis : axes) kept[axis] = 1;
  const Sizes i = axes_for(kept);
  Sizes corner = i;
  for (const int axis : axes) corner[axis] = 0;
  const Expr zero = constant(x.dtype(), 0);
  const Buffer first = pointwise("first", i, count == 0 ? zero : cases(0, {count}, {x.at(corner), zero}));
  const Buffer offsets = map("offset", [](const Expr& value, const Expr& from) { return value - from; }, x, first);
  const auto mean = [&](const Expr& sum, const Expr& from) { return from + sum / cast(x.dtype(), max(count, 1)); };
  return map("mean", mean, reduced_keeping(offsets, axes, Combine::sum), first);
}

Buffer mean_square_of(const Buffer& x, const Axes& axes) {
  return mean_of(map("square", [](const Expr& value) { return value * value; }, x), axes);
}

Buffer sequential(std::string name, Sizes axes, Sizes inner_axes, Expr term, Combine combine, Sizes strides) {
  return reduction(std::move(name), std::move(axes), std::move(inner_axes), std::move(term), combine,
                   ReductionOrder::sequential, std::move(strides));
}

Definition contraction(Sizes axes, Sizes inner_axes, const Expr& left, const Expr& right) {
  const DType dtype = left.dtype();
  expect(dtype != DType::boolean, "bool tensors are not supported");
  const DType accumulator = is_float(dtype) ? math_dtype(dtype) : promote(dtype, DType::int32);
  return {std::move(axes), Contraction{std::move(inner_axes), cast(accumulator, left), cast(accumulator, right)}};
}

Buffer contracted(std::string name, Definition definition, Sizes strides) {
  const DType dtype = term_of(definition).dtype();
  return define(std::move(name), dtype, std::move(definition), std::move(strides));
}

Exponentials::Exponentials(const Buffer& x, const Axes& axes, Unshifted unshifted)
    : shift(reduced_keeping(x, axes, Combine::plain_maximum)) {
  const auto finite = [&](const Expr& top) {
    return select(eq(unshifted == Unshifted::all_minus_infinity ? -top : abs(top), kInfinity), 0, top);
  };
  if (unshifted != Unshifted::none) shift = map("shift", finite, shift);
  terms = map("exp", [](const Expr& value, const Expr& top) { return exp(value - top); }, x, shift);
  sum = reduced_keeping(terms, axes, Combine::sum);
}

Buffer Exponentials::normalized() const {
  const Buffer scale = map("scale", [](const Expr& total) { return select(eq(total, 0), 0, 1 / total); }, sum);
  const Sizes i = axes_for(terms.sizes());
  return pointwise("softmax", i, element(terms, i) * element(scale, i));
}

Buffer Exponentials::log_sum() const {
  return map("logsumexp", [](const Expr& total, const Expr& top) { return log(total) + top; }, sum, shift);
}

}  // namespace tenfuse::ops
