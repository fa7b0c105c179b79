#include "loops/blocked_sum.h"

#include "loops/dot.h"
#include "loops/walk.h"

namespace tenfuse {
namespace {

Stmt sum_bytes(const Contraction& contraction, const std::string& name,
               const std::function<Stmt(const Sizes&, Stmt)>& over_terms,
               const std::function<Stmt(const Expr&)>& finish) {
  const auto& [axes, left, right, bytes, summation] = contraction;
  const Expr first = left.dtype() == DType::int32 ? byte_of(left, axes.back()) : cast(DType::int32, left);
  const Expr second = byte_of(right, axes.back()) - (bytes->zero_point.defined() ? bytes->zero_point : Expr(0));
  const Buffer sum(name, DType::int32, {});
  const auto block = [&](const Sizes& terms, const Stmt& after) {
    const Stmt step = make_store(sum, {}, sum() + first * second);
    return make_allocate(sum, make_block({make_store(sum, {}, 0), over_terms(terms, step), after}));
  };
  if (!bytes->has_scales()) return block(axes, finish(sum()));
  const Buffer total(name + "s", DType::float32, {});
  const Stmt add =
      make_store(total, {}, fma(cast(DType::float32, sum()), bytes->left_scale * bytes->right_scale, total()));
  const Stmt blocks = make_for(axes[0], block({axes.begin() + 1, axes.end()}, add));
  return make_allocate(total, make_block({make_store(total, {}, 0), blocks, finish(total())}));
}

}  // namespace

Tiles tiles_of(const Sizes& axes, std::int64_t most) {
  Tiles tiles;
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    Size within = 1;
    for (auto later = axis + 1; later != axes.end(); ++later) within = within * later->end();
    const Size step = max(most / max(within, 1), 1);
    if (provably_le(axis->end(), step)) {
      tiles.inner.push_back(*axis);
      continue;
    }
    // Even no terms make one tile, whose sum is +0.
    const Size outer = Size::symbol(axis->name() + ".b", 0, max(ceil_div(axis->end(), step), 1));
    tiles.outer.push_back(outer);
    const Size inner = Size::symbol(axis->name() + ".k", 0, min(axis->end() - outer * step, step));
    if (inner.end() != 1) tiles.inner.push_back(inner);
    tiles.positions.emplace_back(*axis, outer * step + (inner.end() != 1 ? inner : 0));
  }
  return tiles;
}

BlockedSum::BlockedSum(const Contraction& contraction) : terms(contraction.inner_axes) {
  if (!is_float(contraction.left.dtype()) || contraction.summation != Summation::blocked) return;
  const Tiles of_terms = tiles_of(terms, kSumBlock);
  const Tiles of_blocks = tiles_of(of_terms.outer, kSumBlock);
  Rewriter into_groups(of_blocks.positions);
  groups = of_blocks.outer;
  blocks = of_blocks.inner;
  terms = into_groups(of_terms.inner);
  for (const auto& [axis, position] : of_terms.positions) positions.emplace_back(axis, into_groups(position));
}

Stmt sum_in_blocks(const Contraction& contraction, const std::string& name,
                   const std::function<Stmt(const Sizes&, Stmt)>& over_terms,
                   const std::function<Stmt(const Expr&)>& finish) {
  if (contraction.bytes) return sum_bytes(contraction, name, over_terms, finish);
  const Buffer sum(name, contraction.left.dtype(), {});
  const BlockedSum order(contraction);
  const Stmt step =
      substitute(make_store(sum, {}, contraction.step(contraction.left, contraction.right, sum())), order.positions);
  Buffer result = sum;
  Stmt compute = make_block({make_store(sum, {}, 0), over_terms(order.terms, step)});
  for (const Sizes& level : {order.blocks, order.groups}) {
    if (level.empty()) continue;
    const Buffer total(result.name() + "s", sum.dtype(), {});
    const Stmt add = make_allocate(result, make_block({compute, make_store(total, {}, total() + result())}));
    compute = make_block({make_store(total, {}, kEmptySum), make_loops(level, add)});
    result = total;
  }
  return make_allocate(result, make_block({compute, finish(result())}));
}

}  // namespace tenfuse
