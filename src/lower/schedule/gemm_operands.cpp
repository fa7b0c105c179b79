// Sees a contraction as a GEMM, and adds the nest that packs its right operand into panels.
//
//   y[m, n] = sum(k: x[m, k] * w[n, k])    =>    p[panel, k, column] = w[16 * panel + column, k]
//                                                y[m, n] = sum(k: x[m, k] * p[panel, k, column])

#include "core/layout.h"
#include "lower/schedule/gemm.h"

namespace tenfuse {
namespace {

/// The longest axis that `operand` mentions and `other` does not.
std::optional<int> own_axis(const Sizes& axes, const Expr& operand, const Expr& other) {
  std::optional<int> best;
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    if (!mentions(operand, axes[axis]) || mentions(other, axes[axis])) continue;
    if (!best || estimate(axes[axis].end()) >= estimate(axes[*best].end())) best = axis;
  }
  return best;
}

void pack_right_operand(const Nest& nest, Contraction& contraction, const AddNest& add) {
  Sizes vars = nest.gemm->batch_axes;
  vars.push_back(nest.gemm->panel);
  vars.insert(vars.end(), contraction.inner_axes.begin(), contraction.inner_axes.end());
  vars.push_back(nest.gemm->lane);
  // Narrow weights stay narrow, and widen as they are loaded.
  Expr& right = contraction.right;
  const bool widens = right->op == Op::cast && size_of(right->operands[0].dtype()) < size_of(right.dtype());
  auto [packed, load] = extract(nest, vars, widens ? right->operands[0] : right);
  Sizes padded = extents_of(vars);
  padded.back() = nest.gemm->choice.lanes;
  right = cast(right.dtype(), load);
  add(std::move(packed), contiguous_strides(padded));
}

}  // namespace

void prepare_gemm(Nest& nest, const Target& target, const std::function<bool(const Buffer&)>& is_constant,
                  const AddNest& add) {
  const Sizes& axes = nest.definition.axes;
  Contraction& contraction = std::get<Contraction>(nest.definition.form);
  Expr& right = contraction.right;
  std::optional<int> column = own_axis(axes, right, contraction.left);
  // The FMA does not care which operand is which.
  if (const auto row = own_axis(axes, contraction.left, right);
      row && contraction.inner_axes.size() == 1 &&
      (!column || prefers_transposed(axes[*row].end(), axes[*column].end()))) {
    std::swap(contraction.left, right);
    column = row;
  }
  const Size depth = product(extents_of(contraction.inner_axes));
  if (!column || depth == 0) return;
  convert_first(nest, contraction.left, add);

  Gemm& gemm = nest.gemm.emplace();
  gemm.column_axis = *column;
  for (const Size& axis : axes) {
    if (axis != axes[*column] && axis.end() != 1)
      (mentions(right, axis) ? gemm.batch_axes : gemm.row_axes).push_back(axis);
  }
  const Size columns = axes[*column].end();
  GemmShape shape{product(extents_of(gemm.row_axes)), columns, depth, product(extents_of(gemm.batch_axes)),
                  nest.buffer.dtype()};
  shape.is_constant = (columns * depth * shape.batches).is_constant();
  for_each_expr(right,
                [&](const Expr& expr) { shape.is_constant &= expr->op != Op::load || is_constant(expr->buffer); });
  gemm.choice = choose_gemm(shape, target);

  const int lanes = gemm.choice.lanes;
  gemm.panel = Size::symbol("panel", 0, ceil_div(columns, lanes));
  gemm.lane = Size::symbol("column", 0, min(columns, lanes));
  gemm.first_column = min(gemm.panel * lanes, max(columns - lanes, 0));
  right = substitute(right, {{axes[*column], gemm.first_column + gemm.lane}});
  if (gemm.choice.packing == GemmChoice::Packing::whole) pack_right_operand(nest, contraction, add);
}

}  // namespace tenfuse
