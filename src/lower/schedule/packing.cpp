// Packs a GEMM's right operand into panels. Narrow and quantized weights stay so, and are decoded as they are loaded.
//
//   y[m, n] = sum(k: x[m, k] * w[n, k])    =>    p[panel, k, column] = w[16 * panel + column, k]
//                                                y[m, n] = sum(k: x[m, k] * p[panel, k, column])

#include "lower/schedule/packing.h"

#include <algorithm>

#include "core/layout.h"
#include "loops/panels.h"

namespace tenfuse {
namespace {

class PanelPacker {
 public:
  PanelPacker(Nest& nest, const AddNest& add) : nest_(nest), add_(add) {}

  void run(bool is_constant) {
    Expr& right = contraction_.right;
    if (auto& bytes = contraction_.bytes) {
      Rewriter each_load([this](const Expr& x) { return x->op == Op::load ? pack(x, axes_in(x)) : x; });
      for (Expr* operand : {&right, &bytes->right_scale, &bytes->zero_point}) {
        if (operand->defined()) *operand = each_load(*operand);
      }
      return;
    }
    // A small weight is in the cache, where floats are quicker.
    const bool is_large = is_constant && provably_le(kLargeWeightBytes, elements_ * size_of(right.dtype()));
    if (const Expr decoding = is_large ? as_decoding(right) : Expr(); decoding.defined() && codes_.defined()) {
      right = pack_parts(decoding);
      return;
    }
    const bool widens = right->op == Op::cast && size_of(right->operands[0].dtype()) < size_of(right.dtype());
    right = cast(right.dtype(), pack(widens ? right->operands[0] : right, contraction_.inner_axes));
  }

 private:
  Sizes axes_in(const Expr& value) const {
    Sizes axes = contraction_.inner_axes;
    std::erase_if(axes, [&](const Size& axis) { return !mentions(value, axis); });
    return axes;
  }

  /// The load of a weight that lies in panels already, through any views of it; or nothing.
  Expr in_panels(Expr load) const {
    for (Expr source = behind(load); source.defined(); source = behind(load)) load = source;
    if (load->op != Op::load || !load->buffer->values || load->indices.size() < 3) return {};
    Sizes indices = load->indices;
    const bool has_lanes =
        indices.back() == place_in_panel(column_, column_.end(), width_) && load->buffer.strides().back() == 1;
    indices.front() = indices.front() - column_ / width_ + gemm_.panel;
    indices.back() = gemm_.lane;
    const auto has_column = [&](const Size& index) { return mentions(index, column_); };
    return has_lanes && load->buffer.sizes().back() == width_ && std::ranges::none_of(indices, has_column)
               ? load->buffer.at(indices)
               : Expr();
  }

  /// `steps` are the variables along the depth that `value` depends on.
  Expr pack(const Expr& value, const Sizes& steps) const {
    if (Expr load = in_panels(value); load.defined()) return load;
    Sizes vars;
    std::ranges::copy_if(gemm_.selectors, std::back_inserter(vars), [&](const Size& x) { return mentions(value, x); });
    vars.insert(vars.end(), gemm_.batch_axes.begin(), gemm_.batch_axes.end());
    vars.push_back(gemm_.panel);
    vars.insert(vars.end(), steps.begin(), steps.end());
    vars.push_back(gemm_.lane);
    const Size place = first_column_of(gemm_.panel, column_.end(), width_) + gemm_.lane;
    auto [packed, load] = extract(nest_, vars, substitute(value, {{column_, place}}));
    Sizes padded = extents_of(vars);
    padded.back() = width_;
    add_(std::move(packed), contiguous_strides(padded));
    return load;
  }

  /// `value` as a little arithmetic on `codes_`, a byte for each element, and on smaller buffers; or nothing.
  Expr as_decoding(const Expr& value) {
    if (--budget_ < 0) return {};
    if (value->op == Op::constant) return value;
    if (value->op == Op::load) {
      if (provably_lt(product(value->buffer.sizes()), elements_)) return value;
      if (is_integer(value.dtype()) && size_of(value.dtype()) == 1) return codes_.defined() ? Expr() : codes_ = value;
      const Expr source = behind(value);
      return source.defined() ? as_decoding(source) : source;
    }
    if (value->op != Op::cast && value->op != Op::add && value->op != Op::sub && value->op != Op::mul) return {};
    const bool had_codes = codes_.defined();
    std::vector<Expr> operands;
    for (const Expr& operand : value->operands) {
      if (!operands.emplace_back(as_decoding(operand)).defined()) return {};
    }
    // Vectors of int64 do not convert to floats.
    if (value.dtype() == DType::int64 && codes_.defined() && !had_codes) return {};
    return with_children(value, std::move(operands), {});
  }

  Expr pack_parts(const Expr& value) const {
    bool has_codes = false;
    for_each_expr(value, [&](const Expr& x) { has_codes |= x.node() == codes_.node(); });
    if (value.node() == codes_.node()) return pack(value, contraction_.inner_axes);
    if (!has_codes) return mentions(value, column_) ? pack_scales(value) : value;
    std::vector<Expr> operands;
    for (const Expr& operand : value->operands) operands.push_back(pack_parts(operand));
    return with_children(value, std::move(operands), {});
  }

  /// A value that groups of steps share is kept once for each.
  Expr pack_scales(const Expr& value) const {
    const Sizes axes = axes_in(value);
    Size shared = 1;
    for_each_expr(value, [&](const Expr& x) {
      if (x->op == Op::load) shared = elements_ / max(product(x->buffer.sizes()), 1);
    });
    if (axes.size() != 1 || !provably_lt(1, shared)) return pack(value, axes);
    const Size group = Size::symbol("group", 0, ceil_div(axes[0].end(), shared));
    const Size within = Size::symbol("within", 0, shared);
    const Expr grouped = substitute(value, {{axes[0], group * shared + within}});
    if (mentions(grouped, within)) return pack(value, axes);
    return substitute(pack(grouped, {group}), {{group, axes[0] / shared}});
  }

  Nest& nest_;
  const AddNest& add_;
  Contraction& contraction_ = std::get<Contraction>(nest_.definition.form);
  const Gemm& gemm_ = *nest_.gemm;
  const Size& column_ = nest_.definition.axes[gemm_.column_axis];
  int width_ = gemm_.choice.panel_width;
  Size elements_ = column_.end() * product(extents_of(contraction_.inner_axes)) * product(extents_of(gemm_.batch_axes));
  Expr codes_;
  /// The nodes and views that `as_decoding` may still visit.
  int budget_ = 48;
};

}  // namespace

Expr behind(const Expr& load) {
  if (load->op != Op::load || !load->buffer->definition || !load->buffer->definition->is<Pointwise>()) return {};
  const Definition& view = *load->buffer->definition;
  return substitute(view.as<Pointwise>()->value, zip(view.axes, load->indices));
}

void pack_right_operand(Nest& nest, bool is_constant, const AddNest& add) { PanelPacker(nest, add).run(is_constant); }

}  // namespace tenfuse
