// Reading and writing at indices, and choosing by value.

#include "io/onnx/ops/families.h"

namespace tenfuse::io::onnx {
namespace {

/// One tensor of indices for each position along the last axis.
Arrays coordinates_in(const Array& indices) {
  if (!provably_le(indices.size(-1), kMostKnown) || !indices.size(-1).is_constant())
    fail("the last axis of the indices must have a small constant size, not {}", indices.size(-1).str());
  Arrays coordinates;
  for (std::int64_t k = 0; k < indices.size(-1).constant(); ++k) coordinates.push_back(select(indices, -1, k));
  return coordinates;
}

Results gather_nd(Node& n) {
  const Array indices = n[1];
  Arrays coordinates;
  for (int axis = 0; axis < indices.axis(n.integer("batch_dims", 0)); ++axis)
    coordinates.push_back(along(n.builder().iota(indices.size(axis)), axis, indices.rank() - 1));
  std::ranges::copy(coordinates_in(indices), std::back_inserter(coordinates));
  return call("aten::index", n[0], {coordinates});
}

/// ATen's name for the attribute `reduction`; empty for none.
std::string_view scatter_reduction(Node& n) {
  const std::string_view name = n.choice("reduction", {"none", "add", "mul", "max", "min", "mean"});
  return name == "none"  ? ""
         : name == "add" ? "sum"
         : name == "mul" ? "prod"
         : name == "max" ? "amax"
         : name == "min" ? "amin"
                         : name;
}

Array scatter_along(const Array& x, int axis, const Array& indices, const Array& updates, std::string_view reduction) {
  if (reduction.empty()) return call("aten::scatter", x, {axis, indices, updates});
  return cast(call("aten::scatter_reduce", widened(x), {axis, indices, widened(updates), reduction}), x.dtype());
}

Results scatter_elements(Node& n) {
  const int axis = n[0].axis(n.integer("axis", 0));
  return scatter_along(n[0], axis, from_front(n[1], n[0].size(axis)), n[2], scatter_reduction(n));
}

Results scatter_nd(Node& n) {
  const Array x = n[0];
  const Arrays coordinates = coordinates_in(n[1]);
  const std::string_view reduction = scatter_reduction(n);
  if (!coordinates.empty() && reduction.empty()) return call("aten::index_put", x, {coordinates, n[2]});
  // The others are ATen's only along one axis, so the slices are numbered. Looking the numbers up checks the indices.
  const Sizes leading = sizes_between(x, 0, static_cast<int>(coordinates.size()));
  const Sizes tuples = sizes_between(n[1], 0, n[1].rank() - 1);
  const Size width = product(sizes_between(x, static_cast<int>(coordinates.size()), x.rank()));
  const Array numbers = reshape(n.builder().iota(product(leading)), leading);
  const Array rows = coordinates.empty() ? expand(numbers, tuples) : call("aten::index", numbers, {coordinates});
  const Array updates = reshape(n[2], {product(tuples), width});
  const Array targets = expand(reshape(rows, {product(tuples), 1}), updates.sizes());
  return reshape(scatter_along(reshape(x, {product(leading), width}), 0, targets, updates, reduction), x.sizes());
}

Results tensor_scatter(Node& n) {
  const Array cache = n[0];
  const Array update = n[1];
  const int axis = cache.axis(n.integer("axis", -2));
  Array places = along(n.builder().iota(update.size(axis)), axis, cache.rank());
  if (n.optional(2)) places = places + along(n[2], 0, cache.rank());
  if (n.choice("mode", {"linear", "circular"}) == "circular") places = places % cache.size(axis);
  return scatter_along(cache, axis, expand(places, update.sizes()), update, "");
}

Results reverse_sequence(Node& n) {
  const Array x = n[0];
  const int time = x.axis(n.integer("time_axis", 0));
  const Array lengths = along(n[1], x.axis(n.integer("batch_axis", 1)), x.rank());
  const Array steps = along(n.builder().iota(x.size(time)), time, x.rank());
  return call("aten::gather", x, {time, expand(where(steps < lengths, lengths - 1 - steps, steps), x.sizes())});
}

/// [count, rank]
Array nonzero_of(const Array& x) {
  return x.builder().once("NonZero", x, [&] { return call("aten::nonzero", x); });
}

Results compress(Node& n) {
  expect_rank(n[1], 1, "the condition");
  const Array chosen = select(nonzero_of(n[1]), 1, 0);
  return n.has("axis") ? take(n[0], n.integer("axis"), chosen) : take(flatten(n[0]), 0, chosen);
}

Results top_k(Node& n) {
  n.ignore({"sorted"});
  const Size count = n.opset() < 10 ? n.integer("k") : n.builder().size_in(n[1], 0);
  return n.builder().op_with_results("aten::topk", {n[0], count, n.integer("axis", -1), n.flag("largest", true)}, 2);
}

Results unique(Node& n) {
  Builder& b = n.builder();
  const Array x = n.has("axis") ? n[0] : flatten(n[0]);
  const int axis = x.axis(n.integer("axis", 0));
  const Arrays found = b.op_with_results("aten::unique_dim", {x, axis, true, true, true}, 3);
  const Size& count = x.size(axis);
  const Array first = scatter_along(b.full(found[2].sizes(), count, DType::int64), 0, found[1], b.iota(count), "amin");
  if (n.flag("sorted", true)) return Arrays{found[0], first, found[1], found[2]};
  const Array order = call("aten::argsort", first);
  return Arrays{take(found[0], axis, order), take(first, 0, order), take(call("aten::argsort", order), 0, found[1]),
                take(found[2], 0, order)};
}

Results max_unpool(Node& n) {
  const Array x = n[0];
  const std::size_t count = sizes_between(x, 2, x.rank()).size();
  const Shape kernel = n.integers("kernel_shape");
  const Shape strides = n.integers("strides", Shape(count, 1));
  const Shape pads = n.integers("pads", Shape(2 * count));
  if (kernel.size() != count || strides.size() != count || pads.size() != 2 * count)
    fail("the window does not fit the sizes {}", to_string(x.sizes()));
  Sizes sizes = x.sizes();
  for (std::size_t k = 0; k < count; ++k)
    sizes[k + 2] = (sizes[k + 2] - 1) * strides[k] + kernel[k] - pads[k] - pads[k + count];
  if (n.optional(2)) sizes = n.builder().sizes_in(n[2], 0);
  return reshape(scatter_along(n.builder().full({product(sizes)}, 0, x.dtype()), 0, flatten(n[1]), flatten(x), ""),
                 sizes);
}

}  // namespace

void add_indexing(Meanings& ops) {
  ops.add("Gather", [](Node& n) {
    const int axis = n[0].axis(n.integer("axis", 0));
    return take(n[0], axis, from_front(n[1], n[0].size(axis)));
  });
  ops.add("GatherElements", [](Node& n) {
    const int axis = n[0].axis(n.integer("axis", 0));
    return call("aten::gather", n[0], {axis, from_front(n[1], n[0].size(axis))});
  });
  ops.add("GatherND", gather_nd);
  ops.add("Scatter", scatter_elements);
  ops.add("ScatterElements", scatter_elements);
  ops.add("ScatterND", scatter_nd);
  ops.add("TensorScatter", tensor_scatter);
  ops.add("ReverseSequence", reverse_sequence);
  ops.add("NonZero", [](Node& n) { return transpose(nonzero_of(n[0]), 0, 1); });
  ops.add("Compress", compress);
  ops.add("TopK", top_k);
  ops.add("Unique", unique);
  ops.add("MaxUnpool", max_unpool);
}

}  // namespace tenfuse::io::onnx
