// Writing at positions that a tensor gives. Where two writes meet, the later in row-major order comes last.

#include <algorithm>

#include "ops/elementwise.h"
#include "ops/families/families.h"
#include "ops/indices.h"
#include "ops/views.h"

namespace tenfuse::ops {
namespace {

/// Argument 0 after `update`, which sees a 0-d one as 1-d.
Buffer written(const Call& call, const Writes& update, MemoryFormat format = MemoryFormat::contiguous) {
  const Buffer x = call.tensor(0);
  const Buffer base = at_least_1d(x);
  return reshape(updated(call.label(), base, update, strides_like(base, format)), x.sizes());
}

/// `x[..., mask] = number`, which needs no count of the true elements.
Value put_under_mask(const Call& call, const std::vector<Buffer>& indices) {
  const Buffer x = call.tensor(0);
  const Buffer& mask = indices.back();
  const int first = static_cast<int>(indices.size()) - 1;
  const int end = first + mask.rank();
  expect(end <= x.rank(), "a mask of sizes {} does not fit the sizes {}", mask.sizes(), x.sizes());
  call.require_sizes(mask, part(x.sizes(), first, end), "the mask");
  const Sizes i = axes_for(x.sizes());
  const Expr value = cast(x.dtype(), element(call.tensor(2), Sizes(call.tensor(2).rank())));
  const Expr hit = call.flag(3) ? Reducer::sum(x.dtype()).combine(x.at(i), value) : value;
  return pointwise("index_put", i, select(mask.at(part(i, first, end)), hit, x.at(i)), strides_like(x));
}

Value index_put(Call& call) {
  const Buffer x = call.tensor(0);
  const std::vector<Buffer> indices = call.tensors(1);
  Buffer values = call.tensor(2);
  if (values.rank() > 0) expect_same_dtype(x, values);
  const bool by_mask = std::ranges::count_if(indices, &Buffer::defined) == 1 && indices.back().defined() &&
                       indices.back().dtype() == DType::boolean;
  if (by_mask && is_one(product(values.sizes()))) return put_under_mask(call, indices);

  const TensorIndex picked(call, x, indices);
  while (values.sizes().size() > picked.sizes().size() && is_one(values.sizes()[0])) values = select(values, 0, 0);
  require_broadcasts(call, values, picked.sizes());
  const Sizes r = inner_axes_for(picked.sizes());
  Writes update{.inner_axes = r, .target = picked.source(r), .value = element(values, r)};
  if (call.flag(3)) update.combine = Reducer::sum(x.dtype()).combine;
  return written(call, update, MemoryFormat::preserve);
}

/// The writes of whole slices, for arguments `(self, dim, index)`. The value is still to be set.
Writes slice_writes(const Call& call, Indices::Negative negative = Indices::Negative::refused) {
  const Buffer x = at_least_1d(call.tensor(0));
  const int axis = call.axis(1, x.rank());
  const Buffer index = at_least_1d(call.tensor(2));
  expect_rank(index, 1, "the index");
  const Sizes r = inner_axes_for(replaced(x.sizes(), axis, index.sizes()[0]));
  return {.inner_axes = r,
          .target = replaced(r, axis, Indices(call, index, x.sizes()[axis], negative).at({r[axis]})),
          .distinct_targets = is_one(index.sizes()[0])};
}

/// The same, with the slices of argument 3.
Writes slice_copies(const Call& call) {
  Writes update = slice_writes(call);
  const Buffer source = at_least_1d(call.tensor(3));
  expect_same_dtype(call.tensor(0), source);
  Sizes sizes;
  for (const Size& axis : update.inner_axes) sizes.push_back(axis.end());
  call.require_sizes(source, sizes, "the source");
  update.value = source.at(update.inner_axes);
  return update;
}

Value index_add(Call& call) {
  Writes update = slice_copies(call);
  const DType dtype = update.value.dtype();
  update.value = Reducer::product(dtype).combine(update.value, call.number(4, dtype));
  update.combine = Reducer::sum(dtype).combine;
  return written(call, update);
}

Value index_fill(Call& call) {
  Writes update = slice_writes(call, Indices::Negative::from_the_end);
  update.value = call.number(3, call.tensor(0).dtype());
  return written(call, update, MemoryFormat::preserve);
}

/// The writes of single elements, for arguments `(self, dim, index, src)`, where `src` may be a number.
Writes element_writes(const Call& call) {
  const Buffer x = at_least_1d(call.tensor(0));
  const int axis = call.axis(1, x.rank());
  const Buffer given = call.tensor(2);
  // Eager asks nothing of an empty index.
  if (is_empty(given.sizes()))
    return {.inner_axes = inner_axes_for({0}), .target = Sizes(x.rank()), .value = constant(x.dtype(), 0)};
  const Buffer index = at_least_1d(given);
  require_within(call, index, x, axis);
  const Sizes r = inner_axes_for(index.sizes());
  Writes update{.inner_axes = r, .target = replaced(r, axis, Indices(call, index, x.sizes()[axis]).at(r))};
  if (call.operand(3).is_number) {
    update.value = call.number(3, x.dtype());
  } else {
    const Buffer source = at_least_1d(call.tensor(3));
    expect_same_dtype(x, source);
    require_within(call, index, source, -1);
    update.value = source.at(r);
  }
  return update;
}

Reducer reducer_named(const std::string& name, DType dtype) {
  if (name == "sum" || name == "add" || name == "mean") return Reducer::sum(dtype);
  if (name == "prod" || name == "multiply") return Reducer::product(dtype);
  expect(name == "amax" || name == "amin", "reduce must be 'sum', 'prod', 'mean', 'amax' or 'amin', not '{}'", name);
  return name == "amax" ? Reducer::maximum(dtype) : Reducer::minimum(dtype);
}

Value scatter_reduce(const Call& call, const std::string& name, bool include_self) {
  Buffer base = at_least_1d(call.tensor(0));
  const Reducer reducer = reducer_named(name, base.dtype());
  const Writes writes = element_writes(call);
  const auto apply = [&](const Buffer& onto, const Expr& value, const decltype(reducer.combine)& combine) {
    return updated(call.label(), onto, {writes.inner_axes, writes.target, value, combine}, {});
  };
  if (!include_self) base = apply(base, reducer.identity, nullptr);
  Buffer result = apply(base, writes.value, reducer.combine);
  if (name == "mean") {
    const Buffer start = filled(base.sizes(), constant(DType::int64, include_self ? 1 : 0));
    const Buffer counts = apply(start, constant(DType::int64, 1), Reducer::sum(DType::int64).combine);
    const auto divide = [](const Expr& sum, const Expr& count) {
      const Expr divisor = cast(sum.dtype(), max(count, 1));
      return is_float(sum.dtype()) ? sum / divisor : floor_quotient(sum, divisor);
    };
    result = map("mean", divide, result, counts);
  }
  return reshape(result, call.tensor(0).sizes());
}

}  // namespace

void add_scattering(Registry& ops) {
  ops.add("aten::index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False) -> Tensor", index_put);
  ops.alias("aten::_unsafe_index_put", "aten::index_put");
  ops.add(
      "aten::_index_put_impl(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False, bool unsafe=False) "
      "-> Tensor",
      index_put);
  ops.add("aten::index_copy(Tensor self, int dim, Tensor index, Tensor source) -> Tensor",
          [](Call& call) -> Value { return written(call, slice_copies(call)); });
  ops.add("aten::index_add(Tensor self, int dim, Tensor index, Tensor source, *, Scalar alpha=1) -> Tensor", index_add);
  ops.add("aten::index_fill(Tensor self, int dim, Tensor index, Tensor value) -> Tensor", index_fill);
  for (const char* source : {"Tensor src", "Scalar value"}) {
    ops.add(message("aten::scatter(Tensor self, int dim, Tensor index, {}) -> Tensor", source),
            [](Call& call) -> Value { return written(call, element_writes(call)); });
    ops.add(message("aten::scatter(Tensor self, int dim, Tensor index, {}, *, str reduce) -> Tensor", source),
            [](Call& call) { return scatter_reduce(call, call.text(4), true); });
  }
  ops.add("aten::scatter_add(Tensor self, int dim, Tensor index, Tensor src) -> Tensor",
          [](Call& call) { return scatter_reduce(call, "sum", true); });
  ops.add(
      "aten::scatter_reduce(Tensor self, int dim, Tensor index, Tensor src, str reduce, *, bool include_self=True) -> "
      "Tensor",
      [](Call& call) { return scatter_reduce(call, call.text(4), call.flag(5)); });
}

}  // namespace tenfuse::ops
