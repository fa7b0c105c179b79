#include "ops/user_sums.h"

#include <algorithm>

#include "loops/nest/clamps.h"

namespace tenfuse::ops {
namespace {

bool is_plus_zero(const Expr& x) { return x->op == Op::constant && x->value.bits == 0; }

bool has_parameter(const Expr& root) {
  bool found = false;
  for_each_expr(root, [&](const Expr& x) { found |= x->op == Op::parameter; });
  return found;
}

std::optional<Contraction> as_contraction(const Definition& definition) {
  if (const auto* sum = definition.as<Reduction>()) {
    const DType dtype = sum->reducer.identity.dtype();
    if (sum->order != ReductionOrder::sequential || sum->term->op != Op::mul || !is_plus_zero(sum->reducer.identity) ||
        !same(sum->reducer.formula, Combiner(Reducer::sum(dtype)).formula) || size_of(dtype) < size_of(DType::int32)) {
      return std::nullopt;
    }
    return Contraction{sum->inner_axes, sum->term->operands[0], sum->term->operands[1], {}, Summation::plain};
  }
  const auto* fold = definition.as<Fold>();
  if (fold == nullptr || fold->next.size() != 1 || fold->next[0]->op != Op::fma || !is_plus_zero(fold->initial[0]))
    return std::nullopt;
  const std::vector<Expr>& x = fold->next[0]->operands;
  if (x[2]->op != Op::parameter || has_parameter(x[0]) || has_parameter(x[1])) return std::nullopt;
  return Contraction{fold->inner_axes, x[0], x[1], {}, Summation::fused};
}

/// A tile needs rows, columns and a depth that is the same for all of them.
bool has_tiles(const Sizes& axes, const Contraction& product) {
  const auto has_own_axis = [&](const Expr& operand, const Expr& other) {
    return std::ranges::any_of(axes,
                               [&](const Size& axis) { return mentions(operand, axis) && !mentions(other, axis); });
  };
  const auto is_fixed = [&](const Size& var) {
    const auto bounds_it = [&](const Size& other) { return mentions(var.end(), other); };
    return !has_opaque(var.end()) && provably_le(0, var.end()) && std::ranges::none_of(axes, bounds_it) &&
           std::ranges::none_of(product.inner_axes, bounds_it);
  };
  return !product.inner_axes.empty() && std::ranges::all_of(product.inner_axes, is_fixed) &&
         has_own_axis(product.left, product.right) && has_own_axis(product.right, product.left);
}

/// A small window that pads or clamps, as one expression. Its loops can then be cut at the edges.
std::optional<Expr> written_out(const Definition& definition) {
  constexpr std::int64_t kMostTerms = 81;
  const auto* window = definition.as<Reduction>();
  if (window == nullptr || window->order != ReductionOrder::sequential || definition.axes.empty()) return std::nullopt;
  Sizes extents;
  for (const Size& axis : window->inner_axes) extents.push_back(axis.end());
  const auto is_small = [](const Size& size) {
    return size.is_constant() && size.constant() > 0 && size.constant() <= kMostTerms;
  };
  if (!std::ranges::all_of(extents, is_small) || !is_small(product(extents))) return std::nullopt;
  bool has_edges = false;
  for_each_expr(window->term,
                [&](const Expr& x) { has_edges |= clamps_as_cases(x, definition.axes.back())->op == Op::cases; });
  if (!has_edges) return std::nullopt;
  Expr total = window->reducer.identity;
  for (std::int64_t k = 0; k < product(extents).constant(); ++k)
    total = window->reducer.combine(total, substitute(window->term, zip(window->inner_axes, unravel(k, extents))));
  return total;
}

}  // namespace

Definition in_fastest_form(Definition definition) {
  if (const std::optional<Expr> value = written_out(definition)) {
    definition.form = Pointwise{*value};
  } else if (auto product = as_contraction(definition); product && has_tiles(definition.axes, *product)) {
    definition.form = *std::move(product);
  } else if (auto* reduction = std::get_if<Reduction>(&definition.form)) {
    const std::optional<Reducer> ours = reduction->reducer.associative();
    if (ours && !is_float(ours->identity.dtype()) && same(ours->identity, reduction->reducer.identity) &&
        reduction->inner_axes.size() == 1) {
      reduction->order = ReductionOrder::lanes;
    }
  }
  return definition;
}

}  // namespace tenfuse::ops
