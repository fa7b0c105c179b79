// The functions of array.h that move elements.

#include <algorithm>

#include "core/fail.h"
#include "core/layout.h"
#include "io/onnx/builder.h"

namespace tenfuse::io::onnx {
namespace {

/// The known elements of `x`, where `to_source` turns an index of the result into one of `x`. Not a tensor if they are
/// not known or too many, or if an index is out of range: the op then says why.
Array rearranged(const Array& x, const Sizes& sizes, const std::function<void(Sizes& index)>& to_source) {
  const auto is_short = [](const Size& size) { return size.is_constant() && provably_le(0, size); };
  if (!x.elements() || !std::ranges::all_of(sizes, is_short) || product(sizes).constant() > kMostKnown) return {};
  Sizes elements;
  for (std::int64_t k = 0; k < product(sizes).constant(); ++k) {
    Sizes index = unravel(k, sizes);
    to_source(index);
    const auto is_within = [](const Size& at, const Size& size) {
      return at.is_constant() && at.constant() >= 0 && at.constant() < size.constant();
    };
    if (!std::ranges::equal(index, x.sizes(), is_within)) return {};
    elements.push_back(x.elements()->at(ravel(index, x.sizes()).constant()));
  }
  return x.builder().known(x.dtype(), sizes, std::move(elements));
}

Sizes spliced(const Array& x, int axis, const Sizes& middle) {
  return joined(joined(sizes_between(x, 0, axis), middle), sizes_between(x, axis + 1, x.rank()));
}

}  // namespace

Array reshape(const Array& x, const Sizes& sizes) {
  if (x.sizes() == sizes) return x;
  if (std::ranges::any_of(sizes, [](const Size& size) { return provably_lt(size, 0); }))
    fail("the sizes {} are not valid", to_string(sizes));
  if (x.elements() && std::ranges::all_of(sizes, &Size::is_constant) && product(sizes) == x.numel())
    return x.builder().known(x.dtype(), sizes, *x.elements());
  if (x.numel().is_symbol() && product(sizes).is_constant() && x.rank() > 1) return reshape(flatten(x), sizes);
  return call("aten::reshape", x.rank() == 1 ? pinned(x, 0, product(sizes)) : x, {sizes});
}

Array flatten(const Array& x) { return reshape(x, {x.numel()}); }

Array unsqueeze(const Array& x, std::int64_t axis) {
  Sizes sizes = x.sizes();
  sizes.insert(sizes.begin() + axis_among(axis, x.rank() + 1), 1);
  return x.elements() ? reshape(x, sizes) : call("aten::unsqueeze", x, {axis});
}

Array along(const Array& x, int axis, int rank) {
  return reshape(x, replaced(Sizes(rank - axis_among(axis, rank), 1), 0, x.numel()));
}

Array permute(const Array& x, const Shape& order) {
  if (!std::ranges::is_permutation(order, axes_between(0, x.rank())))
    fail("the order {} does not fit the sizes {}", to_string(order), to_string(x.sizes()));
  if (std::ranges::is_sorted(order)) return x;
  Sizes sizes;
  for (const std::int64_t axis : order) sizes.push_back(x.size(axis));
  const Array folded = rearranged(x, sizes, [&](Sizes& index) {
    const Sizes own = index;
    for (std::size_t k = 0; k < own.size(); ++k) index[order[k]] = own[k];
  });
  return folded ? folded : call("aten::permute", x, {order});
}

Array transpose(const Array& x, std::int64_t a, std::int64_t b) {
  Shape order = axes_between(0, x.rank());
  std::swap(order[x.axis(a)], order[x.axis(b)]);
  return permute(x, order);
}

Array move_axis(const Array& x, std::int64_t from, std::int64_t to) {
  Shape order = axes_between(0, x.rank());
  order.erase(order.begin() + x.axis(from));
  order.insert(order.begin() + x.axis(to), x.axis(from));
  return permute(x, order);
}

Array narrow(const Array& x, std::int64_t axis, const Size& start, const Size& count, std::int64_t step) {
  const int own = x.axis(axis);
  if (start == 0 && step == 1 && count == x.size(own)) return x;
  if (provably_lt(start, 0)) fail("the position {} is out of range", start.str());
  const auto to_source = [&](Sizes& index) { index[own] = start + index[own] * step; };
  if (Array folded = rearranged(x, replaced(x.sizes(), own, count), to_source)) return folded;
  if (step == 1) return call("aten::narrow", x, {own, start, count});
  const Array window = narrow(x, own, start, max((count - 1) * step + 1, 0));
  return narrow(call("aten::slice", window, {own, 0, std::nullopt, step}), own, 0, count);
}

Array select(const Array& x, std::int64_t axis, const Size& index) {
  const int own = x.axis(axis);
  const Array folded = rearranged(x, spliced(x, own, {}), [&](Sizes& at) { at.insert(at.begin() + own, index); });
  return folded ? folded : call("aten::select", x, {own, index});
}

Array flip(const Array& x, std::int64_t axis) {
  const int own = x.axis(axis);
  const Array folded = rearranged(x, x.sizes(), [&](Sizes& index) { index[own] = x.size(own) - 1 - index[own]; });
  return folded ? folded : call("aten::flip", x, {Shape{own}});
}

Array expand(const Array& x, const Sizes& sizes) {
  if (x.sizes() == sizes) return x;
  const auto stretches = [](const Size& from, const Size& to) { return from == 1 || from == to; };
  const auto to_source = [&](Sizes& index) {
    index.erase(index.begin(), index.end() - x.rank());
    for (int axis = 0; axis < x.rank(); ++axis) index[axis] = x.size(axis) == 1 ? 0 : index[axis];
  };
  if (std::ssize(sizes) >= x.rank() && std::equal(x.sizes().rbegin(), x.sizes().rend(), sizes.rbegin(), stretches)) {
    if (Array folded = rearranged(x, sizes, to_source)) return folded;
  }
  if (std::ranges::count(sizes, -1) > 0) fail("the sizes {} are not valid", to_string(sizes));
  return call("aten::expand", x, {sizes});
}

Array repeat_each(const Array& x, std::int64_t axis, const Size& times) {
  return times == 1 ? x : call("aten::repeat_interleave", x, {times, axis});
}

Array concatenate(Arrays parts, std::int64_t axis) {
  if (parts.empty()) fail("there is nothing to join");
  const int own = parts[0].axis(axis);
  Sizes sizes = replaced(parts[0].sizes(), own, 0);
  for (const Array& part : parts) {
    if (part.dtype() != parts[0].dtype() || part.rank() != parts[0].rank())
      fail("the operands differ in dtype or rank: {} and {}", to_string(parts[0].sizes()), to_string(part.sizes()));
    for (int k = 0; k < part.rank(); ++k) {
      if (k == own || !sizes[k].is_constant()) sizes[k] = k == own ? sizes[k] + part.size(k) : part.size(k);
    }
  }
  if (parts.size() == 1) return parts[0];
  const auto fits = [&](const Array& part) {
    return part.elements() && replaced(part.sizes(), own, sizes[own]) == sizes;
  };
  if (std::ranges::all_of(parts, fits) && product(sizes).constant() <= kMostKnown) {
    Sizes elements;
    for (const Array& part : parts) elements = joined(std::move(elements), *move_axis(part, own, 0).elements());
    std::rotate(sizes.begin(), sizes.begin() + own, sizes.begin() + own + 1);
    return move_axis(parts[0].builder().known(parts[0].dtype(), sizes, elements), 0, own);
  }
  for (Array& part : parts) {
    for (int k = 0; k < part.rank(); ++k) part = k == own ? part : pinned(part, k, sizes[k]);
  }
  return parts[0].builder().op("aten::cat", {parts, own});
}

Array stack(Arrays parts, std::int64_t axis) {
  for (Array& part : parts) part = unsqueeze(part, axis);
  return concatenate(std::move(parts), axis);
}

Array take(const Array& x, std::int64_t axis, const Array& indices) {
  const int own = x.axis(axis);
  const Sizes sizes = spliced(x, own, indices.sizes());
  if (indices.elements() && indices.numel() == 1 && provably_le(0, indices.elements()->front()))
    return reshape(select(x, own, indices.elements()->front()), sizes);
  const Array line = flatten(indices);
  const auto to_source = [&](Sizes& index) { index[own] = line.elements()->at(index[own].constant()); };
  if (Array folded = line.elements() ? rearranged(x, spliced(x, own, line.sizes()), to_source) : Array())
    return reshape(folded, sizes);
  if (own == 0 && x.rank() == 2) return call("aten::embedding", x, {indices});
  return reshape(call("aten::index_select", x, {own, line}), sizes);
}

Array pad(const Array& x, const Sizes& before, const Sizes& after, const Array& value) {
  Sizes amounts;
  for (std::size_t k = before.size(); k-- > 0;) amounts = joined(std::move(amounts), {before[k], after.at(k)});
  if (amounts == Sizes(amounts.size())) return x;
  return call("aten::constant_pad_nd", x, {amounts, x.builder().item(value.like(x))});
}

Array pad_axis(const Array& x, std::int64_t axis, const Size& before, const Size& after, const Array& value) {
  const Sizes none(x.rank() - x.axis(axis));
  return pad(x, replaced(none, 0, before), replaced(none, 0, after), value);
}

Array pinned(const Array& x, std::int64_t axis, const Size& size) {
  const Size& own = x.size(axis);
  if (!own.is_symbol() || !size.is_constant()) return x;
  x.builder().require_equal(own, size, fmt::format("the size {} must be {}", own.str(), size.str()));
  return narrow(x, axis, 0, size);
}

}  // namespace tenfuse::io::onnx
