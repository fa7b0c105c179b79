#include <algorithm>
#include <cmath>

#include "core/layout.h"
#include "lower/schedule/gemm.h"

namespace tenfuse {
namespace {

Sizes pick(const Sizes& axes, const std::vector<int>& positions) {
  Sizes picked;
  for (const int position : positions) picked.push_back(axes[position]);
  return picked;
}

/// The longest axis that `operand` mentions and `other` does not.
std::optional<int> own_axis(const Sizes& axes, const Expr& operand, const Expr& other) {
  std::optional<int> best;
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    if (!mentions(operand, axes[axis]) || mentions(other, axes[axis])) continue;
    if (!best || estimate(axes[axis].end()) >= estimate(axes[*best].end())) best = axis;
  }
  return best;
}

void add_packed_factor(Nest& nest, const AddNest& add) {
  Tiling& tiling = *nest.tiling;
  Definition& definition = nest.definition;
  Sizes vars = pick(definition.axes, tiling.batch_axes);
  vars.push_back(tiling.panel);
  vars.insert(vars.end(), definition.inner_axes.begin(), definition.inner_axes.end());
  vars.push_back(tiling.lane);
  // Narrow weights stay narrow, and widen as they are loaded.
  const Expr& factor = definition.factor;
  const bool widens = factor->op == Op::cast && size_of(factor->operands[0].dtype()) < size_of(factor.dtype());
  auto [packed, load] = extract(nest, vars, widens ? factor->operands[0] : factor);
  Sizes padded = extents_of(vars);
  padded.back() = tiling.lanes;
  definition.factor = cast(factor.dtype(), load);
  add(std::move(packed), contiguous_strides(padded));
}

}  // namespace

int tile_rows(const Size& rows) {
  if (!rows.is_constant()) return kTileRows;
  const std::int64_t count = std::max<std::int64_t>(rows.constant(), 1);
  if (count <= kTileRows) return static_cast<int>(count);
  const auto cost = [&](int height) { return (count + height - 1) / height * (3 * height + kTileRows); };
  return std::ranges::min({6, 5, 4}, {}, cost);
}

int tile_lanes(const Target& target, DType dtype) {
  return target.lanes() * target.vector_registers() / 8 / (size_of(dtype) == 8 ? 2 : 1);
}

void prepare_contraction(Nest& nest, const Target& target, const std::function<bool(const Buffer&)>& is_constant,
                         const AddNest& add) {
  Definition& definition = nest.definition;
  const Sizes& axes = definition.axes;
  const auto length = [&](std::optional<int> axis) { return axis ? estimate(axes[*axis].end()) : 0.0; };
  std::optional<int> column = own_axis(axes, definition.factor, definition.value);
  // The FMA does not care which operand is which.
  if (const auto other = own_axis(axes, definition.value, definition.factor);
      column ? length(column) < 4 && length(other) >= 4 * length(column) && definition.inner_axes.size() == 1
             : other && definition.inner_axes.size() == 1) {
    std::swap(definition.value, definition.factor);
    column = other;
  }
  if (!column || product(extents_of(definition.inner_axes)) == 0) return;
  convert_first(nest, definition.value, add);

  Tiling& tiling = nest.tiling.emplace();
  tiling.column_axis = *column;
  for (int axis = 0; axis < std::ssize(axes); ++axis) {
    if (axis == *column || axes[axis].end() == 1) continue;
    (mentions(definition.factor, axes[axis]) ? tiling.batch_axes : tiling.row_axes).push_back(axis);
  }
  const Size rows = product(extents_of(pick(axes, tiling.row_axes)));
  const Size columns = axes[*column].end();
  const Size depth = product(extents_of(definition.inner_axes));
  const DType dtype = nest.buffer.dtype();
  bool constant = (columns * depth * product(extents_of(pick(axes, tiling.batch_axes)))).is_constant();
  for_each_expr(definition.factor,
                [&](const Expr& expr) { constant &= expr->op != Op::load || is_constant(expr->buffer); });

  tiling.rows = tile_rows(rows);
  tiling.lanes = tile_lanes(target, dtype);
  const bool one_tile = provably_le(rows, kTileRows);
  // With few rows, more columns keep enough sums in flight to hide the FMA's latency.
  if (constant && tiling.rows <= 2)
    tiling.lanes = std::max(tiling.lanes, target.lanes() * 8 / tiling.rows / (size_of(dtype) == 8 ? 2 : 1));
  while (tiling.lanes > target.lanes() && provably_le(columns, tiling.lanes / 2)) tiling.lanes /= 2;
  while (tiling.lanes > tile_lanes(target, dtype) && provably_lt(columns, tiling.lanes * 2)) tiling.lanes /= 2;

  tiling.panel = Size::symbol("panel", 0, ceil_div(columns, tiling.lanes));
  tiling.lane = Size::symbol("column", 0, min(columns, tiling.lanes));
  tiling.first_column = min(tiling.panel * tiling.lanes, max(columns - tiling.lanes, 0));
  definition.factor = substitute(definition.factor, {{axes[*column], tiling.first_column + tiling.lane}});

  if (!constant && one_tile) {
    tiling.packing = Tiling::Packing::none;
  } else if (!constant && provably_le(depth * tiling.lanes * size_of(dtype), kStackBytes) && depth.is_constant()) {
    tiling.packing = Tiling::Packing::panel;
  } else {
    tiling.packing = Tiling::Packing::whole;
    add_packed_factor(nest, add);
  }
}

}  // namespace tenfuse
