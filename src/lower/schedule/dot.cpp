// A few long dot products cannot fill a vector, or two threads. The blocks of their sums can.
//
//   y = sum(k < 8192: a[k] * b[k])    =>    blocks[j] = sum(k < 64: a[64 * j + k] * b[64 * j + k])
//                                           groups[g] = sum(j < 64: blocks[64 * g + j]);  y = sum(g < 2: groups[g])

#include <fmt/core.h>

#include <algorithm>

#include "core/layout.h"
#include "loops/blocked_sum.h"
#include "lower/schedule/gemm.h"

namespace tenfuse {

bool split_dot_products(Nest& nest, const AddNest& add) {
  const Sizes axes = nest.definition.axes;
  const Contraction product = *nest.definition.as<Contraction>();
  const DType dtype = nest.buffer.dtype();
  const auto is_vector = [&](const Expr& operand) {
    return std::ranges::none_of(axes, [&](const Size& axis) { return mentions(operand, axis); });
  };
  if (!is_float(dtype) || product.bytes || product.summation != Summation::blocked || product.inner_axes.size() != 1 ||
      iterations_of(axes) >= 2 * kCostLanes || provably_lt(product.inner_axes[0].end(), kCostLanes * kSumBlock) ||
      !(is_vector(product.left) || is_vector(product.right))) {
    return false;
  }

  const auto along = [&](const Size& extent) { return Size::symbol(fmt::format("i{}", axes.size()), 0, extent); };
  using Row = std::function<Expr(const Size&)>;
  const auto stage = [&](const char* name, const Size& axis, auto form) -> Row {
    Definition definition{axes, std::move(form)};
    definition.axes.push_back(axis);
    const Buffer buffer = define(nest.buffer.name() + name, dtype, definition);
    add({.buffer = buffer, .definition = definition, .required = true, .origins = nest.origins},
        contiguous_strides(buffer.sizes()));
    return [buffer, indices = indices_of(axes)](const Size& last) {
      Sizes all = indices;
      all.push_back(last);
      return buffer.at(all);
    };
  };
  const auto terms = [&](const Size& first, const Size& count) {
    const Size term = Size::symbol("r0", 0, count);
    const Substitution place{{product.inner_axes[0], first + term}};
    return Contraction{{term}, substitute(product.left, place), substitute(product.right, place)};
  };
  const auto total = [&](const Row& parts, const Size& first, const Size& count) {
    const Size part = Size::symbol("r0", 0, count);
    return Reduction{{part}, parts(first + part), Reducer{cast(dtype, kEmptySum), Reducer::sum(dtype).combine}};
  };

  const Size& length = product.inner_axes[0].end();
  const Size whole = length / kSumBlock;
  const Size count = max(ceil_div(length, kSumBlock), 1);
  const auto full = stage(".blocks", along(whole), terms(along(whole) * kSumBlock, kSumBlock));
  const auto rest = [&] { return stage(".rest", along(1), terms(whole * kSumBlock, length % kSumBlock))(0); };
  const Size block = along(count);
  const auto blocks =
      count == whole ? full : stage(".all", block, Pointwise{cases(block, {whole}, {full(block), rest()})});
  const Size group = along(ceil_div(count, kSumBlock));
  const auto groups =
      stage(".groups", group, total(blocks, group * kSumBlock, min(count - group * kSumBlock, kSumBlock)));
  nest.definition.form = total(groups, 0, group.end());
  return true;
}

}  // namespace tenfuse
