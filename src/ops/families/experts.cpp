// Mixtures of experts: runs of rows, each multiplied by its own expert's weight.

#include "ops/blocks.h"
#include "ops/build.h"
#include "ops/families/families.h"
#include "ops/indices.h"
#include "ops/order.h"
#include "ops/views.h"

namespace tenfuse::ops {
namespace {

using ExpertProduct = std::function<Buffer(const Buffer& rows, const Size& expert)>;

/// `ends` has the end of each expert's run. The loop visits only those that have rows, so no other's weight is read.
/// Rows past the last run give zeros.
Buffer by_expert(const Call& call, const Buffer& x, const Buffer& ends, const Size& outputs,
                 const ExpertProduct& multiply) {
  expect_rank(x, 2, "the input");
  expect_index_dtype(ends);
  const Size& rows = x.sizes()[0];
  const Size& experts = ends.sizes()[0];
  const Buffer zeros = filled({rows, outputs}, constant(x.dtype(), 0));
  call.require_le(1, experts, "there is no expert");
  const Buffer bounds = padded(converted(ends, DType::int64), {1}, {0}, constant(DType::int64, 0));
  const Sizes e = axes_for({experts});
  const Expr is_run = (bounds(e[0]) <= bounds(e[0] + 1)) & (bounds(e[0] + 1) <= rows);
  const Buffer is_chosen = pointwise("chosen", e,
                                     call.check(bounds(e[0]) < bounds(e[0] + 1), is_run,
                                                "the offsets must rise from 0 to at most the number of rows"));
  const Buffer chosen = true_positions(call, is_chosen, experts);
  const Size count = Size::symbol("experts.chosen", 0, experts + 1);
  call.bind({count}, filled({1}, count_of_true(is_chosen)));

  return call.repeat(count, {zeros}, [&](const Size& step, const std::vector<Buffer>& so_far) {
    const Size expert = Size::symbol("expert.number", 0, experts);
    const Size first = Size::symbol("expert.first", 0, rows + 1);
    const Size length = Size::symbol("expert.rows", 0, rows + 1);
    const Size own = to_index(chosen(step), 0, experts);
    const Sizes k = axes_for({3});
    const Expr fact =
        select(eq(Expr(k[0]), 0), Expr(own), select(eq(Expr(k[0]), 1), bounds(own), bounds(own + 1) - bounds(own)));
    call.bind({expert, first, length}, pointwise("run", k, fact));
    const Buffer product = multiply(slice(x, 0, {first, length}), expert);
    const Sizes r = inner_axes_for(product.sizes());
    return std::vector{updated("experts", so_far[0], {r, {first + r[0], r[1]}, product.at(r), nullptr, true}, {})};
  })[0];
}

Value grouped_product(Call& call) {
  const Buffer weights = call.tensor(1);
  expect(call.is_none(3), "a bias is not supported");
  expect(call.dtype_or(4, weights.dtype()) == weights.dtype(), "the result must have the operands' dtype");
  if (call.is_none(2)) return call.invoke("aten::bmm", {call[0], call[1]});
  expect_rank(weights, 3, "with offsets, the weight");
  call.require_sizes(call.tensor(2), {weights.sizes()[0]}, "the offsets");
  return by_expert(call, call.tensor(0), call.tensor(2), weights.sizes()[2],
                   [&](const Buffer& rows, const Size& expert) {
                     return call.apply("aten::mm", {rows, select(weights, 0, expert)});
                   });
}

Value expert_linear(Call& call) {
  expect_rank(call.tensor(1), 2, "the weight");
  expect_rank(call.tensor(2), 1, "the offsets");
  const Size experts = call.tensor(2).sizes()[0];
  require_groups(call, call.tensor(1).sizes()[0], experts);
  const Size outputs = call.tensor(1).sizes()[0] / experts;
  return by_expert(call, call.tensor(0), call.tensor(2), outputs, [&](const Buffer& rows, const Size& expert) {
    return call.apply("aten::linear", {rows, outputs_of(call, call[1], {expert * outputs, outputs})});
  });
}

}  // namespace

void add_experts(Registry& ops) {
  ops.add(
      "aten::_grouped_mm(Tensor self, Tensor mat2, Tensor? offs=None, Tensor? bias=None, ScalarType? out_dtype=None) "
      "-> Tensor",
      grouped_product);
  ops.add("transformers::grouped_mm_fallback(Tensor input, Tensor weight, Tensor offs) -> Tensor",
          [](Call& call) { return call.invoke("aten::_grouped_mm", call.arguments()); });
  ops.add("tenfuse::expert_linear(Tensor input, Tensor weight, Tensor offsets) -> Tensor", expert_linear);
}

}  // namespace tenfuse::ops
