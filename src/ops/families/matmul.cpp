#include "loops/panels.h"
#include "ops/blocks.h"
#include "ops/families/families.h"
#include "ops/reduce.h"
#include "ops/views.h"

namespace tenfuse::ops {
namespace {

void require_inner_sizes(const Call& call, const Buffer& a, const Buffer& b, int b_axis) {
  expect_same_dtype(a, b);
  call.require_equal(a.sizes().back(), b.sizes()[b_axis], "the sizes {} and {} cannot be multiplied", a.sizes(),
                     b.sizes());
}

/// `a @ b`, still in the accumulator's dtype.
Buffer product_of(const Call& call, const Buffer& a, const Buffer& b) {
  expect(a.rank() > 0 && b.rank() > 0, "the operands must not be 0-d");
  require_inner_sizes(call, a, b, std::max(b.rank() - 2, 0));
  if (b.rank() == 1) {
    const Sizes i = axes_for(erased(a.sizes(), a.rank() - 1));
    const Sizes r = inner_axes_for({a.sizes().back()});
    return contracted("matmul", contraction(i, r, a.at(joined(i, r)), b.at(r)));
  }
  const int rows = a.rank() > 1 ? 1 : 0;
  const Sizes batch = broadcast(call, part(a.sizes(), 0, a.rank() - 1 - rows), part(b.sizes(), 0, b.rank() - 2));
  const Sizes i =
      axes_for(joined(joined(batch, part(a.sizes(), a.rank() - 1 - rows, a.rank() - 1)), {b.sizes().back()}));
  const Sizes r = inner_axes_for({a.sizes().back()});
  const Sizes batch_indices = part(i, 0, static_cast<int>(batch.size()));
  const Expr left = element(a, replaced(i, static_cast<int>(i.size()) - 1, r[0]));
  return contracted("matmul", contraction(i, r, left, element(b, joined(batch_indices, {r[0], i.back()}))));
}

Value linear(Call& call) {
  const Buffer x = call.tensor(0);
  const Buffer weight = call.tensor(1);
  expect(x.rank() > 0 && (weight.rank() == 1 || weight.rank() == 2), "the sizes {} and {} cannot be multiplied",
         x.sizes(), weight.sizes());
  require_inner_sizes(call, x, weight, weight.rank() - 1);
  Buffer sums;
  if (weight.rank() == 1) {
    sums = product_of(call, x, weight);
  } else if (const BlockWeight* blocks = blocks_in(call[1])) {
    sums = multiply_by_blocks(x, *blocks);
  } else {
    const Sizes i = axes_for(replaced(x.sizes(), x.rank() - 1, weight.sizes()[0]));
    const Sizes r = inner_axes_for({x.sizes().back()});
    sums = contracted("linear", contraction(i, r, x.at(replaced(i, x.rank() - 1, r[0])), weight(i.back(), r[0])));
  }
  if (call.is_none(2)) return converted(sums, x.dtype());
  const Buffer bias = call.tensor(2);
  expect_same_dtype(x, bias);
  require_broadcasts(call, bias, sums.sizes());
  return map(
      "bias", [&](const Expr& sum, const Expr& b) { return cast(x.dtype(), sum + cast(sum.dtype(), b)); }, sums, bias);
}

/// The product of arguments `first` and `first + 1`, which have these ranks and equal batch sizes.
Buffer ranked_product(const Call& call, int first, int a_rank, int b_rank) {
  const Buffer a = call.tensor(first);
  const Buffer b = call.tensor(first + 1);
  expect_rank(a, a_rank, "the first factor");
  expect_rank(b, b_rank, "the second factor");
  if (a_rank == 3)
    call.require_equal(a.sizes()[0], b.sizes()[0], "the batch sizes of {} and {} differ", a.sizes(), b.sizes());
  return product_of(call, a, b);
}

/// `beta * self + alpha * sums`. As in BLAS, what has a factor of 0 is not read, so that its NaNs do not spread.
Value add_scaled(const Call& call, const Buffer& sums) {
  const Buffer addend = call.tensor(0);
  expect_same_dtype(addend, call.tensor(1));
  require_broadcasts(call, addend, sums.sizes());
  const Expr beta = call.number(3, sums.dtype());
  const Expr alpha = call.number(4, sums.dtype());
  const auto formula = [&](const Expr& sum, const Expr& self) {
    const Expr scaled = is_narrow_float(self.dtype()) ? sum * alpha : select(eq(alpha, 0), 0, sum * alpha);
    return cast(self.dtype(), select(eq(beta, 0), scaled, scaled + cast(sum.dtype(), self) * beta));
  };
  return map(call.label(), formula, sums, addend);
}

/// The weight that was packed, with the sizes and strides that it had.
Value from_panels(Call& call) {
  const Buffer panels = call.tensor(0);
  const Sizes sizes = to_sizes(call.integers(1));
  const Sizes strides = to_sizes(call.integers(2));
  expect(sizes.size() >= 2 && strides.size() == sizes.size() && !is_empty(sizes) &&
             tenfuse::is_dense(call.integers(1), call.integers(2)),
         "the sizes {} with strides {} are no weight's", sizes, strides);
  const int axis = call.axis(3, static_cast<int>(sizes.size()));
  const Size& columns = sizes[axis];
  const int width = panel_width_for(panels.dtype());
  call.require_le(width, columns, "{} columns do not fill a panel", columns);
  call.require_sizes(panels, joined(joined({ceil_div(columns, width)}, in_panel_order(sizes, axis)), {width}),
                     "the panels");
  const Sizes i = axes_for(sizes);
  const Sizes place =
      joined(joined({i[axis] / width}, in_panel_order(i, axis)), {place_in_panel(i[axis], columns, width)});
  return pointwise("weight", i, panels.at(place), strides);
}

void add_product(Registry& ops, std::string_view name, std::string_view other, int a_rank, int b_rank) {
  ops.add_closure(message("{}(Tensor self, Tensor {}) -> Tensor", name, other), Kind::plain, [=](Call& call) {
    return converted(ranked_product(call, 0, a_rank, b_rank), call.tensor(0).dtype());
  });
}

void add_sum_of_product(Registry& ops, std::string_view name, std::string_view factors, int a_rank, int b_rank) {
  ops.add_closure(message("{}(Tensor self, {}, *, Scalar beta=1, Scalar alpha=1) -> Tensor", name, factors),
                  Kind::plain, [=](Call& call) { return add_scaled(call, ranked_product(call, 1, a_rank, b_rank)); });
}

}  // namespace

void add_matmul(Registry& ops) {
  ops.add("aten::matmul(Tensor self, Tensor other) -> Tensor", [](Call& call) -> Value {
    return converted(product_of(call, call.tensor(0), call.tensor(1)), call.tensor(0).dtype());
  });
  ops.alias("aten::linalg_matmul", "aten::matmul");
  ops.add("aten::linear(Tensor input, Tensor weight, Tensor? bias=None) -> Tensor", linear);
  add_product(ops, "aten::mm", "mat2", 2, 2);
  add_product(ops, "aten::mv", "vec", 2, 1);
  add_product(ops, "aten::bmm", "mat2", 3, 3);
  add_product(ops, "aten::dot", "tensor", 1, 1);
  add_sum_of_product(ops, "aten::addmm", "Tensor mat1, Tensor mat2", 2, 2);
  add_sum_of_product(ops, "aten::addmv", "Tensor mat, Tensor vec", 2, 1);
  add_sum_of_product(ops, "aten::baddbmm", "Tensor batch1, Tensor batch2", 3, 3);
  ops.add("tenfuse::from_panels(Tensor panels, int[] size, int[] stride, int axis) -> Tensor", from_panels);
  ops.add("aten::outer(Tensor self, Tensor vec2) -> Tensor", [](Call& call) {
    expect_rank(call.tensor(0), 1, "the first factor");
    expect_rank(call.tensor(1), 1, "the second factor");
    return call.invoke("aten::mul", {unsqueeze(call.tensor(0), 1), call[1]});
  });
}

}  // namespace tenfuse::ops
