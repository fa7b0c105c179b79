// New tensors, random ones among them.

#include "io/onnx/ops/families.h"

namespace tenfuse::io::onnx {
namespace {

Results constant_of_attribute(Node& n) {
  Builder& b = n.builder();
  if (n.has("value_int")) return b.scalar(DType::int64, n.integer("value_int"));
  if (n.has("value_float")) return b.constant(Tensor::of(DType::float32, {}, {n.real("value_float")}));
  if (n.has("value_floats")) {
    const std::vector<double> values = n.reals("value_floats");
    return b.constant(Tensor::of(DType::float32, {std::ssize(values)}, values));
  }
  if (n.has("value_ints")) {
    const Shape integers = n.integers("value_ints");
    const Tensor values = Tensor::empty(DType::int64, {std::ssize(integers)});
    std::ranges::copy(integers, values.data_as<std::int64_t>());
    return b.constant(values);
  }
  if (!n.has("value")) fail("tenfuse lacks strings and sparse tensors");
  return n.tensor("value");
}

Results constant_of_shape(Node& n) {
  const Array value = n.has("value") ? n.tensor("value") : n.builder().scalar(DType::float32, 0);
  return n.builder().full(n.builder().sizes_in(n[0], 0), value, value.dtype());
}

Results range(Node& n) {
  n.ignore({"stash_type"});
  Builder& b = n.builder();
  const DType dtype = n[0].dtype();
  const bool is_whole = is_integer(dtype) || (n[0].elements() && n[1].elements() && n[2].elements());
  const auto operand = [&](int k) { return reshape(is_whole ? cast(n[k], DType::int64) : widened(n[k]), {}); };
  const Array start = operand(0);
  const Array step = operand(2);
  if (step.is_all(0)) fail("the step must not be 0");
  const Array distance = operand(1) - start;
  const Array count = is_whole ? (distance + step - clamp(step, -1, 1)) / step
                               : cast(ceil(cast(distance, DType::float64) / cast(step, DType::float64)), DType::int64);
  const bool is_plain = count.elements() && b.is_non_negative(count.elements()->front());
  Array values = cast(b.iota(b.size_in(is_plain ? count : maximum(count, 0), 0)), start.dtype());
  if (!step.is_all(1)) values = values * step;
  return cast(start.is_all(0) ? values : start + values, dtype);
}

Results eye_like(Node& n) {
  expect_rank(n[0], 2, "the input");
  const Array rows = unsqueeze(n.builder().iota(n[0].size(0)), 1);
  return cast(equal(rows + n.integer("k", 0), n.builder().iota(n[0].size(1))), n.dtype("dtype", n[0].dtype()));
}

Results one_hot(Node& n) {
  const Size depth = n.builder().size_in(cast(n[1], DType::int64), 0);
  const Array hot = unsqueeze(from_front(cast(n[0], DType::int64), depth), n.integer("axis", -1));
  const Array classes = along(n.builder().iota(depth), hot.axis(n.integer("axis", -1)), hot.rank());
  return where(equal(hot, classes), select(n[2], 0, 1), select(n[2], 0, 0));
}

/// The state `tenfuse.random` takes the place of a node's seed.
Array draw(Node& n, std::string_view kind, const Sizes& sizes, DType dtype) {
  n.ignore({"seed"});
  return n.builder().draw(kind, {sizes, dtype});
}

Array normal(Node& n, const Sizes& sizes, DType dtype) {
  return draw(n, "random::randn", sizes, n.dtype("dtype", dtype)) * n.real("scale", 1) + n.real("mean", 0);
}

Array uniform(Node& n, const Sizes& sizes, DType dtype) {
  const double low = n.real("low", 0);
  return draw(n, "random::rand", sizes, n.dtype("dtype", dtype)) * (n.real("high", 1) - low) + low;
}

Results bernoulli(Node& n) {
  const Array chance = widened(n[0]);
  return cast(draw(n, "random::rand", chance.sizes(), chance.dtype()) < chance, n.dtype("dtype", n[0].dtype()));
}

Results multinomial(Node& n) {
  n.ignore({"seed"});
  const Array chances = call("aten::softmax", n[0], {-1});
  return cast(n.builder().draw("random::multinomial", {chances, n.count("sample_size", 1), true}),
              n.dtype("dtype", DType::int32));
}

}  // namespace

void add_creation(Meanings& ops) {
  ops.add("Constant", constant_of_attribute);
  ops.add("ConstantOfShape", constant_of_shape);
  ops.add("Range", range);
  ops.add("EyeLike", eye_like);
  ops.add("OneHot", one_hot);
  ops.add("RandomNormal", [](Node& n) { return normal(n, to_sizes(n.integers("shape")), DType::float32); });
  ops.add("RandomNormalLike", [](Node& n) { return normal(n, n[0].sizes(), n[0].dtype()); });
  ops.add("RandomUniform", [](Node& n) { return uniform(n, to_sizes(n.integers("shape")), DType::float32); });
  ops.add("RandomUniformLike", [](Node& n) { return uniform(n, n[0].sizes(), n[0].dtype()); });
  ops.add("Bernoulli", bernoulli);
  ops.add("Multinomial", multinomial);
}

}  // namespace tenfuse::io::onnx
