#include <algorithm>
#include <cmath>

#include "ops/families/families.h"
#include "ops/reduce.h"
#include "ops/views.h"
#include "tenfuse/math.h"

namespace tenfuse::ops {
namespace {

/// The axes that an op reduces, and whether its result keeps them.
struct Over {
  Axes axes;
  bool keep = false;

  /// From a result that has kept them.
  Buffer shaped(const Buffer& kept, DType dtype) const {
    Sizes sizes = kept.sizes();
    for (auto axis = axes.rbegin(); !keep && axis != axes.rend(); ++axis) sizes = erased(std::move(sizes), *axis);
    return restrided(converted(reshape(kept, sizes), dtype), contiguous_strides(sizes));
  }
  Buffer reduce(const Buffer& x, Combine combine, DType dtype) const {
    const Buffer result = converted(reduced(x, axes, combine), dtype);
    return keep ? with_axes_kept(result, axes) : restrided(result, contiguous_strides(result.sizes()));
  }
};

Over all_of(const Call& call) { return {axes_from(0, call.tensor(0).rank())}; }

/// Argument 1 is an axis or a list of them; None or an empty list means all.
Over dims_of(const Call& call, int keepdim, int dim = 1) {
  const int rank = call.tensor(0).rank();
  const Shape given = call[dim].as<Size>() ? Shape{call.integer(dim)} : call.integers(dim);
  Axes axes = wrap_axes(given, rank);
  if (given.empty() || rank == 0) axes = axes_from(0, rank);
  std::ranges::sort(axes);
  return {axes, call.flag(keepdim)};
}

void require_elements(const Call& call, const Buffer& x, const Axes& axes) {
  for (const int axis : axes)
    call.require_le(1, x.sizes()[axis], "dimension {} of {} has no elements", axis, x.sizes());
}

/// Argument 0 in the dtype that a sum or a product of it has, which argument `dtype` may set.
Buffer summand(const Call& call, int dtype) {
  const Buffer x = call.tensor(0);
  return converted(x, call.dtype_or(dtype, is_float(x.dtype()) ? x.dtype() : DType::int64));
}

Value accumulate(const Buffer& x, const Over& over, Combine combine) {
  return over.reduce(widened(x), combine, x.dtype());
}

Value mean(const Call& call, const Over& over, int dtype_position) {
  const Buffer x = call.tensor(0);
  const DType dtype = call.dtype_or(dtype_position, x.dtype());
  expect(is_float(dtype), "expected a floating-point tensor or dtype, found {}", dtype);
  return over.shaped(mean_of(converted(x, math_dtype(dtype)), over.axes), dtype);
}

Value extreme(const Call& call, const Over& over, Combine combine) {
  const Buffer x = call.tensor(0);
  require_elements(call, x, over.axes);
  return over.reduce(widened(x), combine, x.dtype());
}

/// The extremes, and the position of the first of each, or of the first NaN, among the reduced elements.
Values extreme_and_position(const Call& call, const Over& over, Combine combine) {
  const Buffer x = widened(call.tensor(0));
  require_elements(call, x, over.axes);
  const Buffer best = reduced_keeping(x, over.axes, combine);
  const Sizes i = axes_for(x.sizes());
  Size position;
  for (const int axis : over.axes) position = position * x.sizes()[axis] + i[axis];
  const DType dtype = provably_le(count_of(x, over.axes), INT32_MAX) ? DType::int32 : DType::int64;
  const Expr is_best = eq(x.at(i), element(best, i)) | is_nan(x.at(i));
  const Buffer candidates =
      pointwise("position", i, select(is_best, cast(dtype, position), ~lowest(dtype)), strides_like(x));
  return {over.shaped(best, call.tensor(0).dtype()), over.reduce(candidates, Combine::minimum, DType::int64)};
}

Value truth(const Call& call, const Over& over, Combine combine) {
  const Buffer x = call.tensor(0);
  return over.reduce(converted(x, DType::boolean), combine, x.dtype() == DType::uint8 ? DType::uint8 : DType::boolean);
}

/// The variance or the standard deviation, and the mean.
Values spread(const Call& call, const Over& over, double correction, bool take_root) {
  const DType dtype = call.tensor(0).dtype();
  expect_float(call.tensor(0));
  const Buffer x = widened(call.tensor(0));
  const Buffer mean = mean_of(x, over.axes);
  const Buffer deviation =
      map("deviation", [](const Expr& value, const Expr& centre) { return value - centre; }, x, mean);
  const Buffer square = map("square", [](const Expr& d) { return d * d; }, deviation);
  const Expr count = cast(x.dtype(), count_of(x, over.axes));
  // The deviations' own sum takes out what the mean lost to rounding, which matters where the mean is large.
  const auto formula = [&](const Expr& squares, const Expr& drift) {
    const Expr variance = maximum(0, squares - drift * (drift / count)) / max(count - correction, 0);
    return take_root ? sqrt(variance) : variance;
  };
  const Buffer result = map(call.label(), formula, reduced_keeping(square, over.axes, Combine::sum),
                            reduced_keeping(deviation, over.axes, Combine::sum));
  return {over.shaped(result, dtype), over.shaped(mean, dtype)};
}

void add_spread(Registry& ops, std::string_view name, bool take_root, bool with_mean) {
  const auto add = [&](std::string_view parameters, int keepdim) {
    const auto meaning = [=](Call& call) -> Value {
      const int correction = keepdim == 0 ? 1 : 2;
      Values results = spread(call, keepdim == 0 ? all_of(call) : dims_of(call, keepdim),
                              call.is_none(correction) ? 1 : call.real(correction), take_root);
      return with_mean ? Value(results) : results[0];
    };
    ops.add_closure(message("{}(Tensor self, {}) -> {}", name, parameters, with_mean ? "(Tensor, Tensor)" : "Tensor"),
                    Kind::plain, meaning);
  };
  add("bool unbiased=True", 0);
  add("int[1]? dim, bool unbiased=True, bool keepdim=False", 3);
  add("int[1]? dim=None, *, Scalar? correction=None, bool keepdim=False", 3);
}

Value norm(const Call& call, double order, const Over& over, DType dtype) {
  expect_float(call.tensor(0));
  expect(is_float(dtype), "the dtype must be a floating-point one, not {}", dtype);
  const Buffer x = widened(converted(call.tensor(0), dtype));
  if (order < 0 || std::isinf(order)) require_elements(call, x, over.axes);
  const auto term = [order](const Expr& value) {
    if (order == 0) return cast(value.dtype(), ne(value, 0));
    if (order == 2) return value * value;
    return order == 1 || std::isinf(order) ? abs(value) : pow(abs(value), order);
  };
  const Buffer terms = map("norm_term", term, x);
  if (std::isinf(order)) return over.reduce(terms, order > 0 ? Combine::maximum : Combine::minimum, dtype);
  const auto root = [order](const Expr& sum) {
    if (order == 0 || order == 1) return sum;
    return order == 2 ? sqrt(sum) : pow(sum, 1 / order);
  };
  return over.shaped(map("norm", root, reduced_keeping(terms, over.axes, Combine::sum)), dtype);
}

double order_of(const Call& call) { return call.is_none(1) ? 2 : call.real(1); }

Value vector_norm(Call& call) {
  const DType own = call.tensor(0).dtype();
  return norm(call, order_of(call), dims_of(call, 3, 2), call.arguments().size() > 4 ? call.dtype_or(4, own) : own);
}

Value logsumexp(Call& call) {
  const DType dtype = call.as_float(call.tensor(0).dtype());
  const Over over = dims_of(call, 2);
  const Exponentials parts(converted(call.tensor(0), math_dtype(dtype)), over.axes,
                           Exponentials::Unshifted::any_infinite_maximum);
  return over.shaped(parts.log_sum(), dtype);
}

Value scan(const Call& call, Reducer (*reducer)(DType)) {
  const Buffer x = summand(call, 2);
  const int axis = call.axis(1, x.rank());
  if (x.rank() == 0) return x;
  // Eager accumulates float in double, and the narrow floats in float.
  const DType accumulator = x.dtype() == DType::float32 ? DType::float64 : math_dtype(x.dtype());
  const Sizes i = axes_for(x.sizes());
  return define(call.label(), x.dtype(), {i, Scan{axis, cast(accumulator, x.at(i)), reducer(accumulator)}});
}

/// Each extreme so far, and the last position that has it.
Value running_extreme(const Call& call, Reducer (*reducer)(DType)) {
  const Buffer x = call.tensor(0);
  const int axis = call.axis(1, x.rank());
  if (x.rank() == 0) return Values{x, filled({}, constant(DType::int64, 0))};
  const Sizes i = axes_for(x.sizes());
  const DType wide = math_dtype(x.dtype());
  const Buffer values = define(call.label(), x.dtype(), {i, Scan{axis, cast(wide, x.at(i)), reducer(wide)}});
  const Expr position = select(eq(x.at(i), values.at(i)) | ne(x.at(i), x.at(i)), Expr(i[axis]), Expr(Size(0)));
  return Values{values, define("positions", DType::int64, {i, Scan{axis, position, Reducer::maximum(DType::int64)}})};
}

Value sum_to_size(Call& call) {
  const Buffer x = call.tensor(0);
  if (call.is_none(1)) return x;
  const Sizes sizes = call.sizes(1);
  require_broadcasts(call, Buffer("result", x.dtype(), sizes), x.sizes());
  const int added = x.rank() - static_cast<int>(sizes.size());
  Sizes axes;
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (axis < added || (is_one(sizes[axis - added]) && !is_one(x.sizes()[axis]))) axes.emplace_back(axis);
  }
  if (axes.empty() && x.rank() > 0) return x;
  call.set_copies(
      [=] { return added > 0 ? Size(1) : max(product(x.sizes()) - product(sizes), 1 - product(x.sizes())); });
  return reshape(call.apply("aten::sum", {x, axes}), sizes);
}

void add_extremes(Registry& ops, Combine combine, const std::string& name, const std::string& over_axes,
                  const std::string& position) {
  const auto add = [&](const std::string& schema, Value (*meaning)(const Call&, Combine)) {
    ops.add_closure(schema, Kind::plain, [=](Call& call) { return meaning(call, combine); });
  };
  add(name + "(Tensor self) -> Tensor", [](const Call& call, Combine how) { return extreme(call, all_of(call), how); });
  add(name + "(Tensor self, int dim, bool keepdim=False) -> (Tensor, Tensor)",
      [](const Call& call, Combine how) -> Value { return extreme_and_position(call, dims_of(call, 2), how); });
  add(over_axes + "(Tensor self, int[1] dim=[], bool keepdim=False) -> Tensor",
      [](const Call& call, Combine how) { return extreme(call, dims_of(call, 2), how); });
  add(position + "(Tensor self, int? dim=None, bool keepdim=False) -> Tensor",
      [](const Call& call, Combine how) { return extreme_and_position(call, dims_of(call, 2), how)[1]; });
}

void add_truth(Registry& ops, std::string_view name, Combine combine) {
  ops.add_closure(message("{}(Tensor self, int[1]? dim=None, bool keepdim=False) -> Tensor", name), Kind::plain,
                  [combine](Call& call) {
                    // Here alone, an empty list means no axis.
                    const bool none = !call.is_none(1) && call.list(1).empty();
                    return truth(call, none ? Over{} : dims_of(call, 2), combine);
                  });
}

void add_sums(Registry& ops) {
  ops.add("aten::sum(Tensor self, *, ScalarType? dtype=None) -> Tensor",
          [](Call& call) { return accumulate(summand(call, 1), all_of(call), Combine::sum); });
  ops.add("aten::sum(Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
          [](Call& call) { return accumulate(summand(call, 3), dims_of(call, 2), Combine::sum); });
  ops.add("aten::nansum(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
          [](Call& call) {
            const Buffer x = map("number", [](const Expr& v) { return select(is_nan(v), 0, v); }, call.tensor(0));
            return call.invoke("aten::sum", {x, call[1], call[2], call[3]});
          });
  ops.add("aten::sum_to_size(Tensor self, int[] size) -> Tensor", Kind::view, sum_to_size);
  ops.add("aten::_grad_sum_to_size(Tensor self, int[]? size) -> Tensor", Kind::view, sum_to_size);
  ops.add("aten::prod(Tensor self, *, ScalarType? dtype=None) -> Tensor",
          [](Call& call) { return accumulate(summand(call, 1), all_of(call), Combine::product); });
  ops.add("aten::prod(Tensor self, int dim, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
          [](Call& call) { return accumulate(summand(call, 3), dims_of(call, 2), Combine::product); });
  ops.add("aten::mean(Tensor self, *, ScalarType? dtype=None) -> Tensor",
          [](Call& call) { return mean(call, all_of(call), 1); });
  ops.add("aten::mean(Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? dtype=None) -> Tensor",
          [](Call& call) { return mean(call, dims_of(call, 2), 3); });
  ops.add("aten::count_nonzero(Tensor self, int[1]? dim=None) -> Tensor", [](Call& call) {
    return call.invoke("aten::sum", {converted(call.tensor(0), DType::boolean), call[1], false, {}});
  });
  ops.add("aten::logsumexp(Tensor self, int[1] dim, bool keepdim=False) -> Tensor", logsumexp);
  ops.alias("aten::special_logsumexp", "aten::logsumexp");
  ops.add("aten::cumsum(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor",
          [](Call& call) { return scan(call, Reducer::sum); });
  ops.add("aten::cumprod(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor",
          [](Call& call) { return scan(call, Reducer::product); });
  ops.add("aten::cummax(Tensor self, int dim) -> (Tensor, Tensor)",
          [](Call& call) { return running_extreme(call, Reducer::maximum); });
  ops.add("aten::cummin(Tensor self, int dim) -> (Tensor, Tensor)",
          [](Call& call) { return running_extreme(call, Reducer::minimum); });
}

void add_norms(Registry& ops) {
  ops.add(
      "aten::linalg_vector_norm(Tensor self, Scalar ord=2, int[1]? dim=None, bool keepdim=False, *, "
      "ScalarType? dtype=None) -> Tensor",
      vector_norm);
  ops.add(
      "aten::linalg_norm(Tensor self, Scalar? ord=None, int[1]? dim=None, bool keepdim=False, *, ScalarType? "
      "dtype=None) -> Tensor",
      [](Call& call) {
        expect(call.is_none(1) || dims_of(call, 3, 2).axes.size() == 1,
               "of the matrix norms, only Frobenius is supported");
        return vector_norm(call);
      });
  ops.add("aten::norm(Tensor self, Scalar p=2) -> Tensor",
          [](Call& call) { return norm(call, order_of(call), all_of(call), call.tensor(0).dtype()); });
  ops.add("aten::norm(Tensor self, Scalar? p, int[1] dim, bool keepdim=False) -> Tensor", vector_norm);
  ops.add("aten::norm(Tensor self, Scalar? p, int[1] dim, bool keepdim, *, ScalarType dtype) -> Tensor", vector_norm);
  ops.add("aten::norm(Tensor self, Scalar? p, *, ScalarType dtype) -> Tensor",
          [](Call& call) { return norm(call, order_of(call), all_of(call), call.dtype(2)); });
  ops.add("aten::frobenius_norm(Tensor self, int[1] dim, bool keepdim=False) -> Tensor",
          [](Call& call) { return norm(call, 2, dims_of(call, 2), call.tensor(0).dtype()); });
}

}  // namespace

void add_reductions(Registry& ops) {
  add_sums(ops);
  add_extremes(ops, Combine::maximum, "aten::max", "aten::amax", "aten::argmax");
  add_extremes(ops, Combine::minimum, "aten::min", "aten::amin", "aten::argmin");
  ops.add("aten::aminmax(Tensor self, *, int? dim=None, bool keepdim=False) -> (Tensor, Tensor)",
          [](Call& call) -> Value {
            return Values{extreme(call, dims_of(call, 2), Combine::minimum),
                          extreme(call, dims_of(call, 2), Combine::maximum)};
          });
  add_truth(ops, "aten::any", Combine::maximum);
  add_truth(ops, "aten::all", Combine::minimum);
  add_spread(ops, "aten::var", false, false);
  add_spread(ops, "aten::std", true, false);
  add_spread(ops, "aten::var_mean", false, true);
  add_spread(ops, "aten::std_mean", true, true);
  add_norms(ops);
}

}  // namespace tenfuse::ops
