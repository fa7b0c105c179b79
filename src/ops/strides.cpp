#include "ops/strides.h"

#include <algorithm>
#include <numeric>

#include "ops/build.h"
#include "ops/views.h"

namespace tenfuse::ops {
namespace {

/// From the outermost axis.
std::vector<int> order_in(MemoryFormat format, int rank) {
  std::vector<int> order(rank);
  std::iota(order.begin(), order.end(), 0);
  if (format != MemoryFormat::contiguous) {
    const int wanted = format == MemoryFormat::channels_last ? 4 : 5;
    expect(rank == wanted, "this channels-last format needs a {}-d tensor, not a {}-d one", wanted, rank);
    std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  }
  return order;
}

bool is_dense_in(const std::vector<int>& order, const Buffer& x) {
  if (is_empty(x.sizes())) return true;
  Size expected = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    if (is_one(x.sizes()[*axis])) continue;
    if (x.strides()[*axis] != expected) return false;
    expected = expected * x.sizes()[*axis];
  }
  return true;
}

/// Positive if `inner` belongs outside `outer`, negative if not, and 0 if no operand tells.
int compare_axes(int inner, int outer, const Sizes& sizes, std::span<const Buffer> operands) {
  for (const Buffer& x : operands) {
    const auto stride = [&](int axis) {
      const int own = axis - static_cast<int>(sizes.size()) + x.rank();
      return own < 0 || (is_one(x.sizes()[own]) && !is_one(sizes[axis])) ? 0.0 : estimate(x.strides()[own]);
    };
    const double a = stride(inner);
    const double b = stride(outer);
    if (a == 0 || b == 0) continue;
    if (a != b) return a > b ? 1 : -1;
    if (estimate(sizes[inner]) > estimate(sizes[outer])) return 1;
  }
  return 0;
}

/// An insertion sort that steps over undecided pairs, as in ATen's TensorIterator.
Sizes sorted_strides(const Sizes& sizes, std::span<const Buffer> operands) {
  const int rank = static_cast<int>(sizes.size());
  std::vector<int> order(rank);
  std::iota(order.rbegin(), order.rend(), 0);
  for (int next = 1; next < rank; ++next) {
    int moving = next;
    for (int other = next - 1; other >= 0; --other) {
      const int verdict = compare_axes(order[other], order[moving], sizes, operands);
      if (verdict < 0) break;
      if (verdict == 0) continue;
      std::swap(order[other], order[moving]);
      moving = other;
    }
  }
  std::ranges::reverse(order);
  return dense_strides(sizes, order);
}

}  // namespace

MemoryFormat memory_format_of(std::int64_t code) {
  expect(code >= 0 && code <= static_cast<int>(MemoryFormat::channels_last_3d), "unknown memory format {}", code);
  return static_cast<MemoryFormat>(code);
}

Sizes strides_in(MemoryFormat format, const Sizes& sizes) {
  if (format == MemoryFormat::contiguous) return contiguous_strides(sizes);
  expect(format != MemoryFormat::preserve, "there is no memory format to preserve");
  return dense_strides(sizes, order_in(format, static_cast<int>(sizes.size())));
}

bool is_contiguous_in(MemoryFormat format, const Buffer& x) {
  if (format == MemoryFormat::preserve) format = MemoryFormat::contiguous;
  if (format != MemoryFormat::contiguous && x.rank() != (format == MemoryFormat::channels_last ? 4 : 5)) return false;
  return is_dense_in(order_in(format, x.rank()), x);
}

MemoryFormat suggested_format(const Buffer& x) {
  if (x.rank() != 4 && x.rank() != 5) return MemoryFormat::contiguous;
  const MemoryFormat format = x.rank() == 4 ? MemoryFormat::channels_last : MemoryFormat::channels_last_3d;
  const double channel_stride = estimate(x.strides()[1]);
  if (channel_stride == 0 || is_empty(x.sizes())) return MemoryFormat::contiguous;
  const std::vector<int> order = order_in(format, x.rank());
  Size least = 0;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    // With one element an image, both formats fit, and contiguous wins.
    const bool ambiguous = *axis == 0 && estimate(least) == channel_stride;
    if (estimate(x.strides()[*axis]) < estimate(least) || ambiguous) return MemoryFormat::contiguous;
    least = x.strides()[*axis] * x.sizes()[*axis];
  }
  return format;
}

Sizes image_strides(const Sizes& sizes, const std::vector<Buffer>& operands) {
  const auto is_channels_last = [](const Buffer& x) {
    return suggested_format(x.rank() == 3 ? unsqueeze(x, 2) : x) != MemoryFormat::contiguous;
  };
  std::vector<int> order = order_in(MemoryFormat::contiguous, static_cast<int>(sizes.size()));
  if (std::ranges::any_of(operands, is_channels_last)) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return dense_strides(sizes, order);
}

bool is_dense(const Buffer& x) {
  return is_contiguous_in(MemoryFormat::contiguous, x) || is_dense_in(memory_order(x.sizes(), x.strides()), x);
}

Sizes strides_like(const Buffer& x, MemoryFormat format) {
  if (format != MemoryFormat::preserve) return strides_in(format, x.sizes());
  return is_dense(x) ? x.strides() : sorted_strides(x.sizes(), {&x, 1});
}

Sizes kept_strides(const Buffer& x) {
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (x.strides()[axis] == 0 && !is_one(x.sizes()[axis])) return strides_like(x);
  }
  return x.strides();
}

Sizes elementwise_strides(const Sizes& sizes, std::span<const Buffer> operands) {
  if (sizes.size() <= 1) return contiguous_strides(sizes);
  if (std::ranges::all_of(operands, [&](const Buffer& x) { return x.sizes() == sizes; })) {
    for (const MemoryFormat format : {MemoryFormat::contiguous, MemoryFormat::channels_last}) {
      if (std::ranges::all_of(operands, [&](const Buffer& x) { return is_contiguous_in(format, x); })) {
        return strides_in(format, sizes);
      }
    }
    const Buffer& first = operands.front();
    if (is_dense(first) &&
        std::ranges::all_of(operands, [&](const Buffer& x) { return x.strides() == first.strides(); })) {
      return first.strides();
    }
  }
  return sorted_strides(sizes, operands);
}

std::optional<Sizes> view_strides(const Buffer& x, const Sizes& sizes) {
  if (is_empty(x.sizes()) && sizes == x.sizes()) return x.strides();
  if (x.rank() == 0 || is_empty(x.sizes())) return contiguous_strides(sizes);
  // Each run of axes that is contiguous in memory must be covered exactly by some of the new axes.
  Sizes strides(sizes.size());
  int next = static_cast<int>(sizes.size()) - 1;
  Size run_stride = x.strides().back();
  Size run = 1;
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    run = run * x.sizes()[axis];
    if (axis > 0 && (is_one(x.sizes()[axis - 1]) || x.strides()[axis - 1] == run * run_stride)) continue;
    Size covered = 1;
    for (; next >= 0 && (covered != run || is_one(sizes[next])); --next) {
      strides[next] = covered * run_stride;
      covered = covered * sizes[next];
    }
    if (covered != run) {
      return is_contiguous_in(MemoryFormat::contiguous, x) ? std::optional(contiguous_strides(sizes)) : std::nullopt;
    }
    if (axis > 0) run_stride = x.strides()[axis - 1];
    run = 1;
  }
  return next < 0 ? std::optional(strides) : std::nullopt;
}

Size reshape_margin(const Buffer& x, const Sizes& sizes) {
  const Sizes& old = x.sizes();
  const int rank = static_cast<int>(sizes.size());
  Size margin = 1 - product(old);
  // A copy is needed where two axes with only ones between them leave a seam, and no new axis starts there.
  for (int inner = 1; inner < x.rank(); ++inner) {
    const Size run = product(part(old, inner, x.rank()));
    Size spanned = old[inner] - 1;
    for (int axis = 1; axis < rank; ++axis) spanned = min(spanned, gap_between(run, product(part(sizes, axis, rank))));
    for (int outer = inner - 1; outer >= 0 && !provably_le(spanned, 0); --outer) {
      const Size seam = gap_between(x.strides()[outer], old[inner] * x.strides()[inner]);
      margin = max(margin, min(min(spanned, seam), old[outer] - 1));
      spanned = min(spanned, 2 - old[outer]);
    }
  }
  return margin;
}

Size format_margin(MemoryFormat format, const Buffer& x) {
  const Sizes wanted = strides_in(format == MemoryFormat::preserve ? MemoryFormat::contiguous : format, x.sizes());
  Size margin = 1 - product(x.sizes());
  for (int axis = 0; axis < x.rank(); ++axis) {
    margin = max(margin, min(x.sizes()[axis] - 1, gap_between(x.strides()[axis], wanted[axis])));
  }
  return margin;
}

}  // namespace tenfuse::ops
