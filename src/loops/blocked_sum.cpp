#include "loops/blocked_sum.h"

#include "loops/walk.h"

namespace tenfuse {
namespace {

struct Tiles {
  Sizes outer;
  Sizes inner;
  Substitution positions;
};

/// Cuts the box of `axes` into tiles of at most `kSumBlock` consecutive points.
Tiles tiles_of(const Sizes& axes) {
  Tiles tiles;
  for (auto axis = axes.begin(); axis != axes.end(); ++axis) {
    Size within = 1;
    for (auto later = axis + 1; later != axes.end(); ++later) within = within * later->end();
    const Size step = max(kSumBlock / max(within, 1), 1);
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

}  // namespace

BlockedSum::BlockedSum(const Sizes& inner_axes, DType dtype) : terms(inner_axes) {
  if (!is_float(dtype)) return;
  const Tiles of_terms = tiles_of(inner_axes);
  const Tiles of_blocks = tiles_of(of_terms.outer);
  Rewriter into_groups(of_blocks.positions);
  groups = of_blocks.outer;
  blocks = of_blocks.inner;
  terms = into_groups(of_terms.inner);
  for (const auto& [axis, position] : of_terms.positions) positions.emplace_back(axis, into_groups(position));
}

Stmt sum_in_blocks(const Contraction& contraction, const std::string& name,
                   const std::function<Stmt(const Sizes&, Stmt)>& over_terms,
                   const std::function<Stmt(const Expr&)>& finish) {
  const Buffer sum(name, contraction.left.dtype(), {});
  const BlockedSum order(contraction.inner_axes, sum.dtype());
  const Stmt step = substitute(make_store(sum, {}, fma(contraction.left, contraction.right, sum())), order.positions);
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
