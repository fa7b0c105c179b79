// Most vectors lie within one case, and take it as their first lane does. One that crosses a bound computes every case,
// with its reads clamped, and selects.
//
//   vector for i:                    =>    vector for i:
//     y[i] = cases(i < 3: a[i], 0)           if no bound is crossed:  y[i] = cases(first < 3: a[i], 0)
//                                            else:  y[i] = select(i < 3, a[min(i, 2)], 0)

#include <algorithm>
#include <unordered_set>

#include "loops/nest/bounds.h"
#include "loops/nest/clamps.h"
#include "loops/walk.h"
#include "lower/user/user_nest.h"

namespace tenfuse {
namespace {

bool differs_by_lane(const Expr& x, const Size& lane) {
  return x->op == Op::cases &&
         std::ranges::any_of(x->indices, [&](const Size& index) { return mentions(index, lane); });
}

/// May be true where no bound is crossed.
Expr crosses_a_bound(const Expr& choice, const Size& lane) {
  Expr crosses = cast(DType::boolean, 0);
  for (const Size& bound : std::span(choice->indices).subspan(1)) {
    const auto lowest = bound_of(choice->indices[0] - bound, {lane}, Extreme::lowest);
    const auto highest = bound_of(choice->indices[0] - bound, {lane}, Extreme::highest);
    if (!lowest || !highest) return cast(DType::boolean, 1);
    crosses = crosses | ((Expr(*lowest) < 0) & (Expr(*highest) >= 0));
  }
  return crosses;
}

/// A load that is safe in any lane.
Expr clamped_load(const Expr& load) {
  const Sizes& sizes = load->buffer.sizes();
  Sizes indices;
  for (const Size& index : load->indices) {
    // The range that `to_index` promises holds only in the lanes that take the case.
    const Size raw =
        map_leaves(index, [](const Size& x) { return x.is_symbol() ? x : to_index(expr_of(*atom_of(x))); });
    indices.push_back(max(min(raw, sizes[indices.size()] - 1), 0));
  }
  return cases(0, {product(sizes)}, {load->buffer.at(indices), cast(load.dtype(), 0)});
}

/// `value`, whose checks fail only where it `is_taken`.
Expr checked_only_if(const Expr& is_taken, const Expr& value) {
  return Rewriter([&](const Expr& x) {
    return x->op == Op::checked ? checked(x->operands[0], x->operands[1] | ~is_taken, x->message) : x;
  })(value);
}

Expr as_selects(const Expr& choice) {
  const Sizes& indices = choice->indices;
  const Expr position(indices[0]);
  Expr result;
  for (std::size_t k = choice->operands.size(); k-- > 0;) {
    const Expr is_below = result.defined() ? position < Expr(indices[k + 1]) : cast(DType::boolean, 1);
    const Expr value =
        checked_only_if(k > 0 ? is_below & (position >= Expr(indices[k])) : is_below, choice->operands[k]);
    result = result.defined() ? select(is_below, value, result) : value;
  }
  return result;
}

Stmt store_by_lane(const Stmt& store, const Size& lane) {
  const Stmt unclamped = Rewriter([&](const Expr& x) { return clamps_as_cases(x, lane); })(store);
  Expr is_mixed;
  for_each_expr(unclamped, [&](const Expr& x) {
    if (differs_by_lane(x, lane))
      is_mixed = is_mixed.defined() ? is_mixed | crosses_a_bound(x, lane) : crosses_a_bound(x, lane);
  });
  std::unordered_set<Buffer, BufferHash> chosen;
  for_each_expr(store, [&](const Expr& x) {
    if (!differs_by_lane(x, lane)) return;
    for (const Expr& operand : x->operands) for_each_expr(operand, [&](const Expr& y) { chosen.insert(y->buffer); });
  });
  if (!is_mixed.defined()) return store;
  const Stmt uniform = Rewriter([&](const Expr& x) {
    return differs_by_lane(x, lane)
               ? with_children(x, x->operands, Rewriter(Substitution{{lane, lane.begin()}})(x->indices))
               : x;
  })(unclamped);
  const Stmt mixed = Rewriter([&](const Expr& x) {
    if (x->op == Op::load && chosen.contains(x->buffer)) return clamped_load(x);
    return differs_by_lane(x, lane) ? as_selects(x) : x;
  })(store);
  return make_block({make_if(~is_mixed, uniform), make_if(is_mixed, mixed)});
}

Stmt in_lanes(const Stmt& stmt, const Size& lane) {
  if (as<Store>(stmt) != nullptr) return store_by_lane(stmt, lane);
  return map_children(stmt, [&](const Stmt& child) { return in_lanes(child, lane); });
}

}  // namespace

Stmt choose_by_lane(const Stmt& root) {
  const auto* loop = as<For>(root);
  if (loop != nullptr && loop->kind == LoopKind::vector && loop->lanes > 1) return in_lanes(root, loop->var);
  return map_children(root, choose_by_lane);
}

}  // namespace tenfuse
