// New tensors.

#include <algorithm>
#include <cmath>

#include "ops/elementwise.h"
#include "ops/families/families.h"
#include "ops/options.h"

namespace tenfuse::ops {
namespace {

/// The dtype that the options at `k` give, or else that of a tensor made from a Python number of the dtype `number`.
DType dtype_for(const Call& call, int k, DType number = DType::float64) {
  return option_dtype(call, k, is_float(number) && call.is_none(k) ? call.default_float() : number);
}

Buffer full(const Call& call, int size, const Expr& value, MemoryFormat format = MemoryFormat::contiguous) {
  const Sizes sizes = call.sizes(size);
  require_non_negative(call, sizes);
  return filled(sizes, value, strides_in(format, sizes));
}

Buffer full_like(const Call& call, const Expr& value, int format) {
  const Buffer x = call.tensor(0);
  return filled(x.sizes(), value, strides_like(x, format_or(call, format, MemoryFormat::preserve)));
}

Buffer zeros_strided(const Call& call, int size, DType dtype) {
  const Sizes sizes = call.sizes(size);
  const Sizes strides = call.sizes(size + 1);
  expect(sizes.size() == strides.size(), "the sizes {} and the strides {} differ in length", sizes, strides);
  require_non_negative(call, joined(sizes, strides));
  return filled(sizes, constant(dtype, 0), strides);
}

/// The `_like` and `new_` forms of a factory whose elements are all `value`.
void add_constant_forms(Registry& ops, const std::string& like, const std::string& fresh, double value) {
  ops.add_closure(with_options(like + "(Tensor self", kFormat), Kind::plain, [value](Call& call) {
    return full_like(call, constant(option_dtype(call, 1, call.tensor(0).dtype()), value), 5);
  });
  ops.add_closure(with_options(fresh + "(Tensor self, int[] size"), Kind::plain, [value](Call& call) {
    return full(call, 1, constant(option_dtype(call, 2, call.tensor(0).dtype()), value));
  });
}

/// A number as a size, if it is a whole one.
std::optional<Size> whole(const Value& number) {
  if (const auto* size = number.as<Size>()) return *size;
  const auto known = constant_of(number_expr(number));
  constexpr double kExact = 0x1p53;
  if (known && *known == std::floor(*known) && std::abs(*known) < kExact) return static_cast<std::int64_t>(*known);
  return std::nullopt;
}

Buffer arange(const Call& call, const Value& start, const Value& end, const Value& step, int options) {
  DType widest = DType::int64;
  for (const Value& number : {start, end, step}) widest = promote(widest, number_expr(number).dtype());
  const DType dtype = dtype_for(call, options, widest);
  expect(dtype != DType::boolean, "bool tensors are not supported");
  constexpr const char* kWrongWay = "the step leads away from the end";
  const auto first = whole(start);
  const auto last = whole(end);
  const auto stride = whole(step);
  if (first && last && stride) {
    expect(*stride != 0, "the step must not be 0");
    const int sign = provably_lt(*stride, 0) ? -1 : 1;
    call.require_le(1, *stride * sign, "a symbolic step must be positive");
    call.require_le(0, (*last - *first) * sign, kWrongWay);
    const Sizes i = axes_for({max(ceil_div((*last - *first) * sign, *stride * sign), 0)});
    return pointwise("arange", i, cast(dtype, Expr(*first + i[0] * *stride)));
  }
  const auto real = [](const Value& number) {
    const auto known = constant_of(number_expr(number));
    expect(known.has_value(), "the length must be known when the graph is compiled");
    return *known;
  };
  const double count = std::ceil((real(end) - real(start)) / real(step));
  expect(std::abs(count) < 0x1p62, "the range has no finite length");
  expect(real(step) > 0 ? real(end) >= real(start) : real(end) <= real(start), kWrongWay);
  const Sizes i = axes_for({static_cast<std::int64_t>(count)});
  const DType wide = is_float(dtype) ? DType::float64 : DType::int64;
  const Expr value = constant(wide, real(start)) + constant(wide, real(step)) * cast(wide, Expr(i[0]));
  return pointwise("arange", i, cast(dtype, value));
}

Value linspace(Call& call) {
  const DType dtype = dtype_for(call, 3);
  expect(dtype != DType::boolean, "bool tensors are not supported");
  const DType math = is_float(dtype) ? math_dtype(dtype) : DType::float64;
  const Size steps = call.size(2);
  require_non_negative(call, {steps});
  const Expr start = cast(math, call.number(0, dtype));
  const Expr end = cast(math, call.number(1, dtype));
  const Expr step = (end - start) / cast(math, Expr(max(steps - 1, 1)));
  const Sizes i = axes_for({steps});
  // Each half counts from its own end, so that both ends are exact.
  const Expr value =
      cases(i[0], {max(steps / 2, 1)},
            {fma(step, cast(math, Expr(i[0])), start), fma(step, cast(math, Expr(i[0] + 1 - steps)), end)});
  // One step alone is `start`, even where an end is infinite.
  return pointwise("linspace", i, cast(dtype, select(eq(Expr(steps), Expr(Size(1))), start, value)));
}

Buffer eye(const Call& call, int columns) {
  const Sizes sizes = {call.size(0), call.size(columns)};
  require_non_negative(call, sizes);
  const Sizes i = axes_for(sizes);
  return pointwise("eye", i, cast(dtype_for(call, columns + 1), eq(Expr(i[0]), Expr(i[1]))));
}

/// The rows, and then the columns, of the elements that `tril` or `triu` keeps.
Value triangle_indices(const Call& call, bool lower) {
  constexpr std::int64_t kMaxSide = 2048;
  const std::int64_t rows = call.integer(0);
  const std::int64_t columns = call.integer(1);
  const std::int64_t offset = call.integer(2);
  expect(std::min(rows, columns) >= 0 && std::max(rows, columns) <= kMaxSide, "row and col must be from 0 to {}",
         kMaxSide);
  std::vector<double> positions;
  for (const bool of_rows : {true, false}) {
    for (std::int64_t row = 0; row < rows; ++row) {
      for (std::int64_t column = 0; column < columns; ++column) {
        if (lower ? column - row <= offset : column - row >= offset) positions.push_back(of_rows ? row : column);
      }
    }
  }
  return constant_tensor(Tensor::of(option_dtype(call, 3, DType::int64), {2, std::ssize(positions) / 2}, positions));
}

/// The numbers of a nested list whose sizes are `sizes`, from `depth` on.
void collect(const Value& data, const Sizes& sizes, std::size_t depth, std::vector<Expr>& numbers) {
  const auto* items = data.as<Values>();
  expect(items ? depth < sizes.size() && sizes[depth] == items->size() : depth == sizes.size(),
         "the nested lists differ in length");
  if (!items) return numbers.push_back(number_expr(data));
  for (const Value& item : *items) collect(item, sizes, depth + 1, numbers);
}

Value tensor_of_data(Call& call) {
  expect_cpu(call, 2);
  Sizes sizes;
  for (const auto* items = call[0].as<Values>(); items;
       items = items->empty() ? nullptr : items->front().as<Values>()) {
    sizes.emplace_back(items->size());
  }
  std::vector<Expr> numbers;
  collect(call[0], sizes, 0, numbers);
  DType inferred = numbers.empty() ? DType::float64 : DType::boolean;
  for (const Expr& number : numbers) inferred = promote(inferred, number.dtype());
  const DType dtype = call.is_none(1) && is_float(inferred) ? call.default_float() : call.dtype_or(1, inferred);
  for (Expr& number : numbers) number = cast(dtype, number);
  if (sizes.empty()) return scalar_buffer(numbers.front());

  if (std::ranges::all_of(numbers, [](const Expr& number) { return number->op == Op::constant; })) {
    Shape shape;
    for (const Size& size : sizes) shape.push_back(size.constant());
    const Tensor values = Tensor::empty(dtype, shape);
    for (std::size_t k = 0; k < numbers.size(); ++k) {
      store_scalar(dtype, values.data_as<std::byte>() + k * size_of(dtype), numbers[k]->value);
    }
    return constant_tensor(values);
  }
  Sizes bounds;
  for (std::size_t k = 1; k < numbers.size(); ++k) bounds.emplace_back(k);
  const Sizes i = axes_for(sizes);
  return pointwise("tensor", i, cases(ravel(i, sizes), bounds, numbers));
}

void add_fills(Registry& ops) {
  ops.add(with_options("aten::zeros(int[] size"),
          [](Call& call) -> Value { return full(call, 0, constant(dtype_for(call, 1), 0)); });
  ops.add(with_options("aten::ones(int[] size"),
          [](Call& call) -> Value { return full(call, 0, constant(dtype_for(call, 1), 1)); });
  // What eager leaves unset is zero here, so that every run gives the same bits.
  ops.add(with_options("aten::empty(int[] size", kFormat), [](Call& call) -> Value {
    return full(call, 0, constant(dtype_for(call, 1), 0), format_or(call, 5, MemoryFormat::contiguous));
  });
  add_constant_forms(ops, "aten::zeros_like", "aten::new_zeros", 0);
  add_constant_forms(ops, "aten::ones_like", "aten::new_ones", 1);
  add_constant_forms(ops, "aten::empty_like", "aten::new_empty", 0);
  ops.add(with_options("aten::empty_strided(int[] size, int[] stride"),
          [](Call& call) -> Value { return zeros_strided(call, 0, dtype_for(call, 2)); });
  ops.add(with_options("aten::new_empty_strided(Tensor self, int[] size, int[] stride"),
          [](Call& call) -> Value { return zeros_strided(call, 1, option_dtype(call, 3, call.tensor(0).dtype())); });
  ops.add(with_options("aten::full(int[] size, Scalar fill_value"), [](Call& call) -> Value {
    return full(call, 0, call.number(1, dtype_for(call, 2, number_expr(call[1]).dtype())));
  });
  ops.add(with_options("aten::full_like(Tensor self, Scalar fill_value", kFormat), [](Call& call) -> Value {
    return full_like(call, call.number(1, option_dtype(call, 2, call.tensor(0).dtype())), 6);
  });
  ops.add(with_options("aten::new_full(Tensor self, int[] size, Scalar fill_value"), [](Call& call) -> Value {
    return full(call, 1, call.number(2, option_dtype(call, 3, call.tensor(0).dtype())));
  });
  ops.add(with_options("aten::scalar_tensor(Scalar s"),
          [](Call& call) -> Value { return scalar_buffer(call.number(0, dtype_for(call, 1))); });
  ops.add("aten::fill(Tensor self, Tensor value) -> Tensor", [](Call& call) -> Value {
    const Buffer x = call.tensor(0);
    return filled(x.sizes(), call.number(1, x.dtype()), strides_like(x));
  });
  ops.add("aten::zero(Tensor self) -> Tensor", [](Call& call) { return call.invoke("aten::fill", {call[0], 0}); });
}

}  // namespace

void add_creation(Registry& ops) {
  add_fills(ops);
  ops.add(with_options("aten::arange(Scalar end"), [](Call& call) -> Value { return arange(call, 0, call[0], 1, 1); });
  ops.add(with_options("aten::arange(Scalar start, Scalar end"),
          [](Call& call) -> Value { return arange(call, call[0], call[1], 1, 2); });
  ops.add(with_options("aten::arange(Scalar start, Scalar end, Scalar step=1"),
          [](Call& call) -> Value { return arange(call, call[0], call[1], call[2], 3); });
  ops.add(with_options("aten::linspace(Tensor start, Tensor end, int steps"), linspace);
  ops.add(with_options("aten::eye(int n"), [](Call& call) -> Value { return eye(call, 0); });
  ops.add(with_options("aten::eye(int n, int m"), [](Call& call) -> Value { return eye(call, 1); });
  ops.add(with_options("aten::tril_indices(int row, int col, int offset=0"),
          [](Call& call) { return triangle_indices(call, true); });
  ops.add(with_options("aten::triu_indices(int row, int col, int offset=0"),
          [](Call& call) { return triangle_indices(call, false); });
  ops.add("aten::tensor(Any data, *, ScalarType? dtype=None, Device? device=None, bool requires_grad=False) -> Tensor",
          tensor_of_data);
}

}  // namespace tenfuse::ops
