#include "ops/call.h"

#include <algorithm>
#include <cmath>

#include "ops/build.h"
#include "ops/registry.h"

namespace tenfuse::ops {
namespace {

/// Sizes from data are named u0, u1 and so on, as in PyTorch.
bool is_input_size(const Size& size) {
  if (!size.is_symbol()) return false;
  const std::string& name = size.name();
  return name.size() < 2 || name[0] != 'u' || name.find_first_not_of("0123456789", 1) != std::string::npos;
}

/// Eager lets a negative number wrap into a uint8, and infinities and NaN into any float.
bool fits(double number, DType dtype) {
  if (dtype == DType::boolean || dtype == DType::float64) return true;
  if (is_float(dtype)) return !std::isfinite(number) || std::abs(number) <= largest_float(dtype);
  if (dtype == DType::uint8) return std::abs(number) <= UINT8_MAX;
  const double limit = std::ldexp(1.0, 8 * size_of(dtype) - 1);
  return number >= -limit && number <= limit - 1;
}

}  // namespace

std::string Call::label() const { return std::string(name_.substr(name_.rfind(':') + 1)); }

const Value& Call::operator[](int k) const {
  expect(k >= 0 && std::cmp_less(k, arguments_.size()), "there is no argument {}", k);
  return arguments_[k];
}

std::string Call::parameter_name(int k) const {
  return std::cmp_less(k, schema_->parameters.size()) ? schema_->parameters[k].name : std::to_string(k);
}

template <typename Form>
const Form& Call::get(const Value& value, int k, const char* wanted) const {
  if (const auto* form = value.as<Form>()) return *form;
  if (value.as<Expr>()) refuse("'{}' must be {} that is known when the graph is compiled", parameter_name(k), wanted);
  refuse("'{}' must be {}, not {}", parameter_name(k), wanted, describe(value));
}

std::int64_t Call::constant(const Size& size, int k) const {
  if (!size.is_constant()) refuse("'{}' must be a constant, not {}", parameter_name(k), size);
  return size.constant();
}

TensorValue Call::operand(int k) const {
  const Value& value = (*this)[k];
  if (const auto* tensor = value.as<TensorValue>()) return *tensor;
  return {scalar_buffer(number_expr(value)), std::nullopt, true};
}

const Values& Call::list(int k) const { return get<Values>((*this)[k], k, "a list"); }

std::vector<Buffer> Call::tensors(int k) const {
  std::vector<Buffer> buffers;
  for (const Value& item : list(k)) {
    buffers.push_back(item.is_none() ? Buffer() : get<TensorValue>(item, k, "a list of tensors").buffer);
  }
  return buffers;
}

Expr Call::number(int k, DType dtype) const {
  Expr value;
  if (const auto* tensor = (*this)[k].as<TensorValue>()) {
    if (tensor->rank() != 0) refuse("'{}' must be 0-d, not {}", parameter_name(k), tensor->sizes());
    value = element(tensor->buffer, {});
  } else {
    value = number_expr((*this)[k]);
  }
  if (const auto known = constant_of(value); known && !fits(*known, dtype)) {
    refuse("'{}' is {}, which overflows {}", parameter_name(k), *known, dtype);
  }
  return cast(dtype, value);
}

Size Call::size(int k) const { return get<Size>((*this)[k], k, "an int"); }

Sizes Call::sizes(int k) const {
  Sizes sizes;
  if (is_none(k)) return sizes;
  for (const Value& item : list(k)) sizes.push_back(get<Size>(item, k, "a list of ints"));
  return sizes;
}

std::int64_t Call::integer(int k) const { return constant(size(k), k); }

Shape Call::integers(int k) const {
  Shape integers;
  for (const Size& size : sizes(k)) integers.push_back(constant(size, k));
  return integers;
}

double Call::real(int k) const {
  const Value& value = (*this)[k];
  if (const auto* flag = value.as<bool>()) return *flag ? 1 : 0;
  return value.as<Size>() ? static_cast<double>(integer(k)) : get<double>(value, k, "a number");
}

bool Call::flag(int k) const { return get<bool>((*this)[k], k, "a bool"); }
const std::string& Call::text(int k) const { return get<std::string>((*this)[k], k, "a string"); }
DType Call::dtype(int k) const { return dtype_of_code(integer(k)); }
int Call::axis(int k, int rank) const { return wrap_axis(integer(k), rank); }

DType Call::default_float() const {
  context_->used_default_float = true;
  return context_->default_float;
}

void Call::guard_le(const Size& a, const Size& b, const std::string& fault) const {
  if (provably_lt(b, a)) throw Error(fault);
  context_->guards.push_back({b - a, message("{}: {}", name_, fault)});
}

void Call::guard_equal(const Size& a, const Size& b, const std::string& fault) const {
  if ((is_input_size(a) && b.is_constant()) || (is_input_size(b) && a.is_constant())) {
    fail_on_symbol(
        message("{}; the symbolic size {} would have to be {}", fault, a.is_symbol() ? a : b, a.is_symbol() ? b : a));
  }
  if (!provably_le(a, b)) guard_le(a, b, fault);
  if (!provably_le(b, a)) guard_le(b, a, fault);
}

void Call::require_sizes(const Buffer& x, const Sizes& sizes, const char* what) const {
  constexpr const char* kFault = "{} must have the sizes {}, not {}";
  expect(x.sizes().size() == sizes.size(), kFault, what, sizes, x.sizes());
  for (int axis = 0; axis < x.rank(); ++axis)
    require_equal(x.sizes()[axis], sizes[axis], kFault, what, sizes, x.sizes());
}

Expr Call::check(const Expr& value, const Expr& ok, std::string_view fault) const {
  return checked(value, ok, message("{}: {}", name_, fault));
}

Size Call::size_from_data(const Expr& value, std::int64_t least, const Size& most) const {
  auto& [symbols, new_name] = context_->data_sizes;
  if (context_->data_sizes_used == symbols.size()) {
    expect(new_name != nullptr, "a size of its result depends on the data, and has no name yet");
    const std::int64_t high = interval_of(most).high;
    symbols.push_back(Size::symbol(new_name(), least, high == Size::kUnbounded ? high : high + 1));
  }
  const Size& symbol = symbols[context_->data_sizes_used++];
  context_->controls.push_back({Binding{{symbol}, filled({1}, cast(DType::int64, value))}});
  // A stated symbol may have a wider range than the op relies on.
  if (least != -Size::kUnbounded) require_le(least, symbol, "a size from the data must be at least {}", least);
  return symbol;
}

void Call::bind(Sizes symbols, const Buffer& values) const {
  context_->controls.push_back({Binding{std::move(symbols), values, true}});
}

std::vector<Buffer> Call::repeat(const Size& count, const std::vector<Buffer>& initial, const Step& step) const {
  Recurrence loop{Size::symbol("loop.step", 0, count), count, {}, std::make_shared<TensorProgram>()};
  std::vector<Buffer> values;
  for (const Buffer& first : initial) {
    const Buffer& value = values.emplace_back(first.name(), first.dtype(), first.sizes());
    loop.initial.push_back(restrided(first, value.strides()));
    loop.body->inputs.push_back({value.name(), TensorValue{value}.type(), value});
  }
  std::vector<Control> outer = std::exchange(context_->controls, {});
  for (const Buffer& next : step(loop.counter, values))
    loop.body->write_backs.push_back({static_cast<int>(loop.body->write_backs.size()), next});
  loop.body->controls = std::exchange(context_->controls, std::move(outer));
  context_->controls.push_back({std::move(loop)});
  return values;
}

Value Call::invoke(std::string_view op, const Values& arguments) const {
  const Overloads* overloads = built_in_ops().find(op);
  ensure(overloads != nullptr, "an op is made of one that is not in the table");
  const Entry& entry = pick_overload(*overloads, arguments);
  Call inner(name_, entry.schema(), complete(entry.schema(), arguments), *context_);
  return apply_entry(entry, inner);
}

Buffer Call::apply(std::string_view op, const Values& arguments) const {
  return std::get<TensorValue>(invoke(op, arguments).form).buffer;
}

int wrap_axis(std::int64_t axis, int rank) {
  const int count = std::max(rank, 1);
  expect(axis >= -count && axis < count, "dimension {} is out of range; expected {} to {}", axis, -count, count - 1);
  return static_cast<int>(axis < 0 ? axis + count : axis);
}

std::vector<int> wrap_axes(const Shape& axes, int rank) {
  std::vector<int> wrapped;
  for (const std::int64_t given : axes) {
    const int axis = wrap_axis(given, rank);
    expect(std::ranges::count(wrapped, axis) == 0, "dimension {} appears twice in {}", axis, axes);
    wrapped.push_back(axis);
  }
  return wrapped;
}

}  // namespace tenfuse::ops
