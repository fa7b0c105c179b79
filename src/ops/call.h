#pragma once

// One use of an op, as its meaning sees it.

#include <functional>

#include "ops/expect.h"
#include "ops/tensor_program.h"
#include "ops/value.h"

namespace tenfuse::ops {

struct Schema;

/// The symbols for the sizes that a node learns from data, in the order in which its op asks for them.
struct DataSizes {
  Sizes symbols;
  /// Names a further one. Without it, an op that needs more is refused.
  std::function<std::string()> new_name;
};

/// What an op shares with the ops that it is made of.
struct Context {
  /// As `torch.get_default_dtype()`.
  DType default_float = DType::float32;
  bool used_default_float = false;
  std::vector<Guard> guards;
  DataSizes data_sizes;
  std::size_t data_sizes_used = 0;
  std::vector<Control> controls;
};

/// How an op's first operand's strides matter, beyond the strides of its results.
enum class StrideUse : std::uint8_t {
  none,
  /// They decide whether the result is a view or a copy.
  aliasing,
  /// They decide the result's values.
  values,
};

/// Arguments are read by their position in the schema. Each reader throws `Error` for another type.
class Call {
 public:
  Call(std::string_view name, const Schema& schema, Values arguments, Context& context)
      : name_(name), schema_(&schema), arguments_(std::move(arguments)), context_(&context) {}

  /// The op that the user wrote, also inside an op that it is made of.
  std::string_view name() const { return name_; }
  /// The name without its namespace, for buffers.
  std::string label() const;

  const Values& arguments() const { return arguments_; }
  Call with_arguments(Values arguments) const { return {name_, *schema_, std::move(arguments), *context_}; }
  const Value& operator[](int k) const;
  std::string parameter_name(int k) const;
  bool is_none(int k) const { return (*this)[k].is_none(); }

  /// A tensor, or a number as a 0-d one.
  TensorValue operand(int k) const;
  Buffer tensor(int k) const { return operand(k).buffer; }
  /// Not defined for None.
  Buffer optional_tensor(int k) const { return is_none(k) ? Buffer() : tensor(k); }
  /// A None among them is not defined.
  std::vector<Buffer> tensors(int k) const;
  const Values& list(int k) const;

  /// Refuses a constant that `dtype` cannot hold, as eager does.
  Expr number(int k, DType dtype) const;
  Size size(int k) const;
  /// None gives an empty list.
  Sizes sizes(int k) const;
  /// These must be constants.
  std::int64_t integer(int k) const;
  Shape integers(int k) const;
  double real(int k) const;
  bool flag(int k) const;
  const std::string& text(int k) const;
  DType dtype(int k) const;
  DType dtype_or(int k, DType fallback) const { return is_none(k) ? fallback : dtype(k); }
  /// The dtype of a Python float, and of a true division or a math function of integers.
  DType default_float() const;
  /// `dtype` if it is a float, or else the default.
  DType as_float(DType dtype) const { return is_float(dtype) ? dtype : default_float(); }
  /// An axis of a tensor of `rank`, counted from the front.
  int axis(int k, int rank) const;

  /// Each is proved now, refused now, or left as a guard for the call. The message is built only where needed.
  template <typename... Args>
  void require_le(const Size& a, const Size& b, const char* format, const Args&... args) const {
    if (!provably_le(a, b)) guard_le(a, b, message(format, args...));
  }
  template <typename... Args>
  void require_equal(const Size& a, const Size& b, const char* format, const Args&... args) const {
    if (!provably_equal(a, b)) guard_equal(a, b, message(format, args...));
  }
  void require_sizes(const Buffer& x, const Sizes& sizes, const char* what) const;

  /// `value`, with a run-time error that names this op wherever `ok` is false.
  Expr check(const Expr& value, const Expr& ok, std::string_view fault) const;

  /// An int64 that is known only at the call, as a size from `least` to `most`. A call with another value is refused.
  Size size_from_data(const Expr& value, std::int64_t least = 0, const Size& most = Size::kUnbounded) const;
  /// For sizes that no result shows. See `Binding::is_bounded`.
  void bind(Sizes symbols, const Buffer& values) const;
  /// The last of the values that start as `initial`, and that `step` makes anew `count` times. No guard may mention the
  /// counter.
  using Step = std::function<std::vector<Buffer>(const Size& counter, const std::vector<Buffer>& values)>;
  std::vector<Buffer> repeat(const Size& count, const std::vector<Buffer>& initial, const Step& step) const;
  void run(ScheduledNest nest) const { context_->controls.push_back({std::move(nest)}); }
  /// Refuses every call that comes here.
  void refuse_calls(const std::string& fault) const { context_->guards.push_back({-1, fault}); }

  /// The result of a built-in op that this one is made of.
  Value invoke(std::string_view op, const Values& arguments) const;
  /// The same, for an op that gives one tensor.
  Buffer apply(std::string_view op, const Values& arguments) const;

  /// A view that had to copy says so. See `Evaluation::copy_margin`.
  void set_copies(std::function<Size()> margin = {}) {
    copies_ = true;
    copy_margin_ = std::move(margin);
  }
  void set_stride_use(StrideUse use) { stride_use_ = use; }
  StrideUse stride_use() const { return stride_use_; }
  bool copies() const { return copies_; }
  const std::function<Size()>& copy_margin() const { return copy_margin_; }

 private:
  template <typename Form>
  const Form& get(const Value& value, int k, const char* wanted) const;
  std::int64_t constant(const Size& size, int k) const;
  void guard_le(const Size& a, const Size& b, const std::string& fault) const;
  void guard_equal(const Size& a, const Size& b, const std::string& fault) const;

  std::string_view name_;
  const Schema* schema_;
  Values arguments_;
  Context* context_;
  StrideUse stride_use_ = StrideUse::none;
  bool copies_ = false;
  std::function<Size()> copy_margin_;
};

/// Counts `axis` from the front. A 0-d tensor takes 0 and -1.
int wrap_axis(std::int64_t axis, int rank);
/// The same for each; none may appear twice.
std::vector<int> wrap_axes(const Shape& axes, int rank);

/// The dtype with this TorchScript code.
DType dtype_of_code(std::int64_t code);

/// A bool, an int or a float as a bool, int64 or float64 expression, and back.
Expr number_expr(const Value& number);
Value number_value(const Expr& number);

}  // namespace tenfuse::ops
