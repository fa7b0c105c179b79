// Sees a contraction as a GEMM, and adds the nests that convert its operands.
//
//   y[m, n] = sum(k: float(x[m, k]) * w[n, k])    =>    a[m, k] = float(x[m, k])
//                                                       y[m, n] = sum(k: a[m, k] * w[n, k]), with n as the column

#include <algorithm>
#include <numeric>

#include "core/layout.h"
#include "loops/dot.h"
#include "loops/panels.h"
#include "lower/schedule/gemm.h"
#include "lower/schedule/packing.h"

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

/// Where the right operand is a part of a weight that symbols choose, reads the weight itself and returns them. An
/// expert's weights, or a layer's among stacked ones, are then packed in the setup like any other.
Sizes select_weight(Nest& nest, const std::function<bool(const Buffer&)>& is_constant) {
  Contraction contraction = std::get<Contraction>(nest.definition.form);
  Sizes vars = nest.definition.axes;
  vars.insert(vars.end(), contraction.inner_axes.begin(), contraction.inner_axes.end());
  const Size& column = nest.definition.axes[nest.gemm->column_axis];
  Sizes selectors;
  bool is_part = true;
  Rewriter through_views([&](Expr x) {
    while (x->op == Op::load && !is_constant(x->buffer) && behind(x).defined()) x = behind(x);
    if (x->op != Op::load) return x;
    is_part &= is_constant(x->buffer) && std::ranges::none_of(x->indices, has_opaque);
    for (int axis = 0; is_part && axis < x->buffer.rank(); ++axis) {
      const Size& index = x->indices[axis];
      // No two choices share an element, and every one is there.
      Size count = mentions(index, column) ? column.end() : 1;
      bool is_chosen = false;
      for_each_leaf(index, [&](const Size& leaf) {
        if (std::ranges::count(vars, leaf) != 0) return;
        is_chosen = true;
        is_part &= leaf.begin() == 0 && leaf.end().is_constant() && provably_le(leaf.end(), x->buffer.sizes()[axis]);
        if (is_part) count = count * leaf.end();
        if (std::ranges::count(selectors, leaf) == 0) selectors.push_back(leaf);
      });
      const Size& size = x->buffer.sizes()[axis];
      is_part &= !is_chosen || (provably_le(count, size) && provably_le(0, index) && provably_lt(index, size));
    }
    return x;
  });
  std::vector<Expr*> operands{&contraction.right};
  if (contraction.bytes)
    operands.insert(operands.end(), {&contraction.bytes->right_scale, &contraction.bytes->zero_point});
  for (Expr* operand : operands) {
    if (operand->defined()) *operand = through_views(*operand);
  }
  for_each_expr(contraction.right,
                [&](const Expr& x) { is_part &= x->op != Op::index && (x->op != Op::load || is_constant(x->buffer)); });
  if (!is_part || selectors.empty()) return {};
  std::get<Contraction>(nest.definition.form) = std::move(contraction);
  return selectors;
}

/// Gives the left operand's bytes a nest of their own, in the form and the order that the tile reads.
void convert_bytes(Nest& nest, Contraction& contraction, const AddNest& add) {
  const Expr load = contraction.left;
  const Sizes axes = make_axes(load->buffer.sizes(), "i");
  const Op op = nest.gemm->choice.bytes->op;
  const bool wants_unsigned = op == Op::dot4_unsigned || op == Op::dot2_twice;
  Expr value = load->buffer.at(axes);
  if (op == Op::dot2) {
    value = cast(DType::int16, value);
  } else if (wants_unsigned != (load.dtype() == DType::uint8)) {
    value = value ^ cast(load.dtype(), repeated_byte(128));
    nest.gemm->is_left_flipped = true;
  }
  std::vector<int> order(axes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_partition(
      order, [&](int axis) { return !mentions(load->indices[axis], contraction.inner_axes.back()); });
  Nest converted = extract(nest, axes, value).first;
  contraction.left = converted.buffer.at(load->indices);
  add(std::move(converted), dense_strides(load->buffer.sizes(), order));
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
      row && contraction.inner_axes.size() == 1 && !contraction.bytes &&
      (!column || prefers_transposed(axes[*row].end(), axes[*column].end()))) {
    std::swap(contraction.left, right);
    column = row;
  }
  const Size depth = product(extents_of(contraction.inner_axes));
  if (!column || depth == 0) return;
  if (!contraction.bytes) convert_first(nest, contraction.left, add);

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
  if (shape.is_constant) gemm.selectors = select_weight(nest, is_constant);
  for_each_expr(right,
                [&](const Expr& expr) { shape.is_constant &= expr->op != Op::load || is_constant(expr->buffer); });
  if (contraction.bytes) {
    shape.dtype = DType::int8;
    shape.has_bytes = true;
    shape.has_nibbles = contraction.bytes->zero_point.defined();
    shape.fits_int16 = contraction.bytes->fits_int16;
  }
  gemm.shape = shape;
  if (prepare_grouped(nest, add)) return;
  gemm.choice = choose_gemm(shape, target);
  gemm.few_rows = choose_gemm_for_few_rows(shape, target);
  gemm.panel = Size::symbol("panel", 0, ceil_div(columns, gemm.choice.panel_width));
  gemm.lane = Size::symbol("column", 0, min(columns, gemm.choice.panel_width));
  if (contraction.bytes) convert_bytes(nest, contraction, add);
  if (gemm.choice.packing == GemmChoice::Packing::whole) pack_right_operand(nest, shape.is_constant, add);
}

}  // namespace tenfuse
