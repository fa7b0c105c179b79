#include "jit/views.h"

#include <algorithm>
#include <numeric>

#include "jit/memory.h"

namespace tenfuse::jit {
namespace {

struct Span {
  std::uintptr_t begin;
  std::uintptr_t end;
};

Span span_of(const TensorView& view) {
  std::uint64_t last = 0;
  std::uint64_t contiguous = 1;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    if (view.sizes[axis] == 0) return {};
    last += (view.sizes[axis] - 1) * (view.strides != nullptr ? view.strides[axis] : contiguous);
    contiguous *= view.sizes[axis];
  }
  const auto begin = reinterpret_cast<std::uintptr_t>(view.data);
  return {begin, begin + (last + 1) * size_of(view.dtype)};
}

template <typename Visit>
void for_each_element(const Tensor& tensor, std::size_t axis, std::uintptr_t address, const Visit& visit) {
  if (axis == tensor.sizes().size()) return visit(address);
  const std::int64_t step = tensor.strides()[axis] * size_of(tensor.dtype());
  const std::int64_t count = step == 0 ? std::min<std::int64_t>(tensor.sizes()[axis], 2) : tensor.sizes()[axis];
  for (std::int64_t k = 0; k < count; ++k) for_each_element(tensor, axis + 1, address + k * step, visit);
}

/// The bytes of a span that some views reach, in units that none of their elements splits.
class Footprint {
 public:
  Footprint(Span span, std::size_t unit) : begin_(span.begin), unit_(unit), seen_((span.end - span.begin) / unit) {}

  /// Whether the view reaches a byte that was marked, also by itself if it is to `mark` its own.
  bool meets(const TensorView& view, bool mark) {
    const std::size_t units = size_of(view.dtype) / unit_;
    bool met = false;
    for_each_element(tensor_of(view), 0, reinterpret_cast<std::uintptr_t>(view.data), [&](std::uintptr_t address) {
      for (std::size_t k = 0; k < units; ++k) {
        auto seen = seen_[(address - begin_) / unit_ + k];
        met = met || seen;
        if (mark) seen = true;
      }
    });
    return met;
  }

 private:
  std::uintptr_t begin_;
  std::size_t unit_;
  std::vector<bool> seen_;
};

struct Placed {
  Span span;
  std::size_t position;
  bool is_written;
};

/// For views whose spans form one stretch, none of which overlaps itself if it is written.
std::optional<std::pair<std::size_t, std::size_t>> find_within(std::span<const TensorView> views,
                                                               std::span<Placed> cluster, Span whole) {
  std::size_t unit = 0;
  for (const Placed& each : cluster)
    unit = std::gcd(unit, std::gcd<std::size_t>(size_of(views[each.position].dtype), each.span.begin - whole.begin));
  std::ranges::stable_partition(cluster, &Placed::is_written);
  if (!cluster.front().is_written) return std::nullopt;
  Footprint written(whole, unit);
  const auto late =
      std::ranges::find_if(cluster, [&](const Placed& x) { return written.meets(views[x.position], x.is_written); });
  if (late == cluster.end()) return std::nullopt;
  Footprint its_own(whole, unit);
  its_own.meets(views[late->position], true);
  const auto early =
      std::ranges::find_if(cluster, [&](const Placed& x) { return its_own.meets(views[x.position], false); });
  return std::pair(early->position, late->position);
}

}  // namespace

bool spans_overlap(const TensorView& a, const TensorView& b) {
  const Span first = span_of(a);
  const Span second = span_of(b);
  return first.begin < second.end && second.begin < first.end;
}

std::optional<std::pair<std::size_t, std::size_t>> find_overlap(std::span<const TensorView> views,
                                                                const std::function<bool(std::size_t)>& is_written) {
  Scratch<Placed, 32> memory(views.size());
  std::size_t count = 0;
  for (std::size_t k = 0; k < views.size(); ++k) {
    if (is_written(k) && overlaps_itself(views[k])) return std::pair(k, k);
    if (const Span span = span_of(views[k]); span.end != 0) memory.data()[count++] = {span, k, is_written(k)};
  }
  const std::span<Placed> placed(memory.data(), count);
  std::ranges::sort(placed, {}, [](const Placed& each) { return each.span.begin; });
  for (std::size_t first = 0, last = 0; first < count; first = last) {
    Span whole = placed[first].span;
    for (++last; last < count && placed[last].span.begin < whole.end; ++last)
      whole.end = std::max(whole.end, placed[last].span.end);
    if (last - first < 2) continue;
    if (const auto pair = find_within(views, placed.subspan(first, last - first), whole)) return pair;
  }
  return std::nullopt;
}

bool overlaps_itself(const TensorView& view) {
  if (view.strides == nullptr || span_of(view).end == 0) return false;
  // Usually each axis steps over all that the axes with smaller strides reach.
  bool nested = true;
  for (int axis = 0; axis < view.rank; ++axis) {
    std::int64_t reach = 0;
    for (int inner = 0; inner < view.rank; ++inner) {
      if (inner != axis && view.strides[inner] <= view.strides[axis]) {
        reach += (view.sizes[inner] - 1) * view.strides[inner];
      }
    }
    nested &= view.sizes[axis] == 1 || view.strides[axis] > reach;
  }
  return !nested && Footprint(span_of(view), size_of(view.dtype)).meets(view, true);
}

}  // namespace tenfuse::jit
