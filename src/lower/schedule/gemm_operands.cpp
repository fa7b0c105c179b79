// Sees a contraction as a GEMM, and adds the nest that packs its right operand into panels.
//
//   y[m, n] = sum(k: x[m, k] * w[n, k])    =>    p[panel, k, column] = w[16 * panel + column, k]
//                                                y[m, n] = sum(k: x[m, k] * p[panel, k, column])

#include <algorithm>

#include "core/layout.h"
#include "loops/panels.h"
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

/// The load of a weight that lies in panels already, from the element at `column` through any views of it.
Expr load_from_panels(Expr load, const Size& column, const Gemm& gemm) {
  while (load->op == Op::load && load->buffer->definition && load->buffer->definition->is<Pointwise>()) {
    const Definition& view = *load->buffer->definition;
    load = substitute(view.as<Pointwise>()->value, zip(view.axes, load->indices));
  }
  if (load->op != Op::load || !load->buffer->values || load->indices.size() < 3) return {};
  const int width = gemm.choice.panel_width;
  Sizes indices = load->indices;
  const bool has_lanes =
      indices.back() == place_in_panel(column, column.end(), width) && load->buffer.strides().back() == 1;
  indices.front() = indices.front() - column / width + gemm.panel;
  indices.back() = gemm.lane;
  const auto has_column = [&](const Size& index) { return mentions(index, column); };
  return has_lanes && load->buffer.sizes().back() == width && std::ranges::none_of(indices, has_column)
             ? load->buffer.at(indices)
             : Expr();
}

void pack_right_operand(const Nest& nest, Contraction& contraction, const AddNest& add) {
  const Gemm& gemm = *nest.gemm;
  const Size& column = nest.definition.axes[gemm.column_axis];
  const int width = gemm.choice.panel_width;
  // Narrow weights stay narrow, and widen as they are loaded.
  Expr& right = contraction.right;
  const bool widens = right->op == Op::cast && size_of(right->operands[0].dtype()) < size_of(right.dtype());
  const Expr stored = widens ? right->operands[0] : right;
  if (const Expr load = load_from_panels(stored, column, gemm); load.defined()) {
    right = cast(right.dtype(), load);
    return;
  }
  Sizes vars = gemm.batch_axes;
  vars.push_back(gemm.panel);
  vars.insert(vars.end(), contraction.inner_axes.begin(), contraction.inner_axes.end());
  vars.push_back(gemm.lane);
  const Size place = first_column_of(gemm.panel, column.end(), width) + gemm.lane;
  auto [packed, load] = extract(nest, vars, substitute(stored, {{column, place}}));
  Sizes padded = extents_of(vars);
  padded.back() = width;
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
  gemm.few_rows = choose_gemm_for_few_rows(shape, target);
  gemm.panel = Size::symbol("panel", 0, ceil_div(columns, gemm.choice.panel_width));
  gemm.lane = Size::symbol("column", 0, min(columns, gemm.choice.panel_width));
  if (gemm.choice.packing == GemmChoice::Packing::whole) pack_right_operand(nest, contraction, add);
}

}  // namespace tenfuse
