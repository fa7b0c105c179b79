// Reading at positions that a tensor gives.

#include "ops/families/families.h"
#include "ops/indices.h"
#include "ops/views.h"

namespace tenfuse::ops {
namespace {

Value embedding(Call& call) {
  const Buffer table = call.tensor(0);
  expect_rank(table, 2, "the weight");
  const Indices rows(call, call.tensor(1), table.sizes()[0]);
  const Sizes i = axes_for(joined(rows.sizes(), {table.sizes()[1]}));
  return pointwise("embedding", i, table(rows.at({i.begin(), i.end() - 1}), i.back()));
}

Value index_select(Call& call) {
  const Buffer x = at_least_1d(call.tensor(0));
  const int axis = call.axis(1, x.rank());
  const Buffer index = at_least_1d(call.tensor(2));
  expect_rank(index, 1, "the index");
  const Indices positions(call, index, x.sizes()[axis]);
  const Sizes i = axes_for(replaced(x.sizes(), axis, index.sizes()[0]));
  const Buffer result = pointwise("index_select", i, x.at(replaced(i, axis, positions.at({i[axis]}))));
  if (call.tensor(0).rank() > 0) return result;
  call.require_sizes(index, {1}, "the index of a 0-d tensor");
  return reshape(result, {});
}

Buffer gather(const Call& call, const Buffer& source, int axis, const Buffer& given, Indices::Negative negative) {
  if (is_empty(given.sizes())) return filled(given.sizes(), constant(source.dtype(), 0));
  const Buffer x = at_least_1d(source);
  const Buffer index = at_least_1d(given);
  require_within(call, index, x, axis);
  const Indices positions(call, index, x.sizes()[axis], negative);
  const Sizes i = axes_for(index.sizes());
  return reshape(pointwise("gather", i, x.at(replaced(i, axis, positions.at(i)))), given.sizes());
}

Buffer flattened(const Buffer& x) { return reshape(x, {product(x.sizes())}); }

Value take_along_dim(Call& call) {
  const Buffer x = call.tensor(0);
  const Buffer index = call.tensor(1);
  if (call.is_none(2)) return gather(call, flattened(x), 0, flattened(index), Indices::Negative::refused);
  expect(x.rank() == index.rank() && x.rank() > 0, "the sizes {} and {} differ in rank", x.sizes(), index.sizes());
  const int axis = call.axis(2, x.rank());
  const Sizes others = broadcast(call, erased(x.sizes(), axis), erased(index.sizes(), axis));
  return gather(call, expand(x, inserted(others, axis, x.sizes()[axis])), axis,
                expand(index, inserted(others, axis, index.sizes()[axis])), Indices::Negative::from_the_end);
}

Value index(Call& call) {
  const Buffer x = call.tensor(0);
  const TensorIndex picked(call, x, call.tensors(1));
  const Sizes i = axes_for(picked.sizes());
  return pointwise("index", i, x.at(picked.source(i)), picked.strides());
}

Value one_hot(Call& call) {
  const Size classes =
      call.size(1) != -1 ? call.size(1) : call.size_from_data(max(call.apply("aten::max", {call[0]}).at({}), -1) + 1);
  call.require_le(1, classes, "the number of classes must be positive, not {}", classes);
  const Indices hot(call, call.tensor(0), classes);
  const Sizes i = axes_for(joined(hot.sizes(), {classes}));
  return pointwise("one_hot", i, cast(DType::int64, eq(Expr(hot.at({i.begin(), i.end() - 1})), Expr(i.back()))));
}

}  // namespace

void add_gathering(Registry& ops) {
  ops.add(
      "aten::embedding(Tensor weight, Tensor indices, int padding_idx=-1, bool scale_grad_by_freq=False, "
      "bool sparse=False) -> Tensor",
      embedding);
  ops.add("aten::index_select(Tensor self, int dim, Tensor index) -> Tensor", Kind::selection, index_select);
  ops.add("aten::gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor",
          [](Call& call) -> Value {
            const Buffer x = call.tensor(0);
            return gather(call, x, call.axis(1, x.rank()), call.tensor(2), Indices::Negative::refused);
          });
  ops.add("aten::take(Tensor self, Tensor index) -> Tensor", [](Call& call) -> Value {
    const Buffer index = call.tensor(1);
    return reshape(gather(call, flattened(call.tensor(0)), 0, flattened(index), Indices::Negative::from_the_end),
                   index.sizes());
  });
  ops.add("aten::take_along_dim(Tensor self, Tensor indices, int? dim=None) -> Tensor", take_along_dim);
  ops.add("aten::index(Tensor self, Tensor?[] indices) -> Tensor", Kind::selection, index);
  ops.alias("aten::_unsafe_index", "aten::index");
  ops.add("aten::one_hot(Tensor self, int num_classes=-1) -> Tensor", one_hot);
}

}  // namespace tenfuse::ops
