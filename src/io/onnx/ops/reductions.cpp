// Reductions, running sums and the softmaxes.

#include "io/onnx/ops/families.h"

namespace tenfuse::io::onnx {
namespace {

using Reduction = Array (*)(const Array& x, const Shape& axes, bool keep);

Array as_floats(const Array& x) { return is_float(x.dtype()) ? widened(x) : cast(x, DType::float64); }

Array log_sum_exp(const Array& x, const Shape& axes, bool keep) {
  return axes.empty() ? x : call("aten::logsumexp", as_floats(x), {axes, keep});
}

Array sum_of_squares(const Array& x, const Shape& axes, bool keep) { return sum(widened(x) * widened(x), axes, keep); }

void add_reduction(Meanings& ops, const char* name, Reduction reduce) {
  ops.add(name, [reduce](Node& n) {
    Shape axes = n.integers_or_input("axes", 1);
    if (!n.flag("noop_with_empty_axes") && axes.empty()) axes = axes_between(0, n[0].rank());
    return cast(reduce(n[0], axes, n.flag("keepdims", true)), n[0].dtype());
  });
}

Array position_of_extreme(Node& n, std::string_view kind) {
  const int axis = n[0].axis(n.integer("axis", 0));
  const bool keep = n.flag("keepdims", true);
  if (!n.flag("select_last_index")) return call(kind, n[0], {axis, keep});
  return n[0].size(axis) - 1 - call(kind, flip(n[0], axis), {axis, keep});
}

Array running(Node& n, std::string_view kind, int identity) {
  const int axis = n[0].axis(n.constant_integer(1));
  const auto oriented = [&](const Array& x) { return n.flag("reverse") ? flip(x, axis) : x; };
  const Array terms = n.flag("exclusive") ? pad_axis(oriented(n[0]), axis, 1, -1, identity) : oriented(n[0]);
  return oriented(cast(call(kind, terms, {axis}), n[0].dtype()));
}

Results log_cum_sum_exp(Node& n) {
  const Array x = move_axis(widened(n[0]), n.integer("axis", 0), 0);
  const Array none = n.builder().full(sizes_between(x, 1, x.rank()), lowest(x.dtype()), x.dtype());
  const auto step = [](const Arrays& operands) {
    return Arrays(2, elementwise("aten::logaddexp", operands[0], operands[1]));
  };
  return cast(move_axis(n.builder().scan({none}, {x}, step)[1], 0, n.integer("axis", 0)), n[0].dtype());
}

Array hardmax(const Array& x, int axis) {
  const Array places = along(x.builder().iota(x.size(axis)), axis, x.rank());
  return cast(equal(call("aten::argmax", x, {axis, true}), places), x.dtype());
}

/// Before opset 13, the axes from `axis` on count as one.
void add_along_axis(Meanings& ops, const char* name, Array (*function)(const Array& x, int axis)) {
  ops.add(name, [function](Node& n) {
    const Array x = n[0];
    const int axis = x.axis(n.integer("axis", n.opset() < 13 ? 1 : -1));
    if (n.opset() >= 13) return function(x, axis);
    const Array rows = reshape(x, joined(sizes_between(x, 0, axis), {product(sizes_between(x, axis, x.rank()))}));
    return reshape(function(rows, axis), x.sizes());
  });
}

}  // namespace

// ONNX asks that a result near zero keep its digits, so the peak's own 1 stays out of the sum.
Array log_softmax(const Array& x, int axis) {
  const Array shifted = widened(x) - amax(widened(x), {axis}, true);
  const Array is_peak = equal(shifted, 0);
  const Array ties = sum(cast(is_peak, shifted.dtype()), {axis}, true) - 1;
  const Array others = sum(where(is_peak, 0, call("aten::exp", shifted)), {axis}, true);
  return cast(shifted - call("aten::log1p", others + ties), x.dtype());
}

void add_reductions(Meanings& ops) {
  add_reduction(ops, "ReduceSum", sum);
  add_reduction(ops, "ReduceProd", prod);
  add_reduction(ops, "ReduceMean", mean);
  add_reduction(ops, "ReduceMax", amax);
  add_reduction(ops, "ReduceMin", amin);
  add_reduction(ops, "ReduceSumSquare", sum_of_squares);
  add_reduction(ops, "ReduceLogSumExp", log_sum_exp);
  add_reduction(ops, "ReduceL1",
                [](const Array& x, const Shape& axes, bool keep) { return sum(call("aten::abs", x), axes, keep); });
  add_reduction(ops, "ReduceL2", [](const Array& x, const Shape& axes, bool keep) {
    return call("aten::sqrt", sum_of_squares(as_floats(x), axes, keep));
  });
  add_reduction(ops, "ReduceLogSum", [](const Array& x, const Shape& axes, bool keep) {
    return call("aten::log", sum(as_floats(x), axes, keep));
  });
  ops.add("ArgMax", [](Node& n) { return position_of_extreme(n, "aten::argmax"); });
  ops.add("ArgMin", [](Node& n) { return position_of_extreme(n, "aten::argmin"); });
  ops.add("CumSum", [](Node& n) { return running(n, "aten::cumsum", 0); });
  ops.add("CumProd", [](Node& n) { return running(n, "aten::cumprod", 1); });
  ops.add("LogCumSumExp", log_cum_sum_exp);
  add_along_axis(ops, "Softmax", [](const Array& x, int axis) { return call("aten::softmax", x, {axis}); });
  add_along_axis(ops, "LogSoftmax", log_softmax);
  add_along_axis(ops, "Hardmax", hardmax);
}

}  // namespace tenfuse::io::onnx
