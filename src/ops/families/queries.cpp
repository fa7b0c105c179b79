// Questions about a tensor's type, lists, and assertions.

#include "ops/families/families.h"
#include "ops/views.h"

namespace tenfuse::ops {
namespace {

const Size& at_axis(const Call& call, const Sizes& values) {
  expect(!values.empty(), "a 0-d tensor has no dimensions");
  return values[call.axis(1, static_cast<int>(values.size()))];
}

Buffer with_strides_read(Call& call) {
  call.set_stride_use(StrideUse::values);
  return call.tensor(0);
}

Value get_item(Call& call) {
  const Values& items = call.list(0);
  return items[wrap_index(call, call.integer(1), items.size()).constant()];
}

Value slice_list(Call& call) {
  const Values& items = call.list(0);
  const Span span = span_of(call, items.size(), 1, 2, 3);
  Values taken;
  for (std::int64_t k = 0; k < span.length.constant(); ++k)
    taken.push_back(items[(span.start + span.step * k).constant()]);
  return taken;
}

bool is_same(const Call& call) {
  if (call.is_none(0) || call.is_none(1)) return call.is_none(0) && call.is_none(1);
  return call.flag(0) == call.flag(1);
}

/// Turns the comparisons of sizes in `condition` into guards, and returns what is left of it.
Expr guard_sizes(const Call& call, const Expr& condition, const std::string& fault) {
  const auto& x = condition->operands;
  if (condition->op == Op::bit_and) {
    const Expr first = guard_sizes(call, x[0], fault);
    return first & guard_sizes(call, x[1], fault);
  }
  const bool negated = condition->op == Op::bit_not && x[0]->op == Op::eq;
  const auto& sides = negated ? x[0]->operands : x;
  const auto a = sides.size() == 2 ? size_in(sides[0]) : std::nullopt;
  const auto b = a ? size_in(sides[1]) : std::nullopt;
  if (!b) return condition;
  if (negated || condition->op == Op::ne) {
    call.require_le(1, gap_between(*a, *b), "{}", fault);
  } else {
    call.require_le(condition->op == Op::lt ? *a + 1 : *a, *b, "{}", fault);
    if (condition->op == Op::eq) call.require_le(*b, *a, "{}", fault);
  }
  return number_expr(true);
}

Value assert_scalar(Call& call) {
  const std::string& fault = call.text(1);
  const Expr rest = guard_sizes(call, call.number(0, DType::boolean), fault);
  const auto known = constant_of(rest);
  expect(known != 0.0, "{}", fault);
  return known ? Value() : scalar_buffer(call.check(rest, rest, fault));
}

Value assert_metadata(Call& call) {
  const TensorValue x = call.operand(0);
  if (!call.is_none(1)) call.require_sizes(x.buffer, call.sizes(1), "the tensor");
  if (!call.is_none(3) && !x.quantization)
    expect(call.dtype(3) == x.dtype(), "expected {}, found {}", call.dtype(3), x.dtype());
  return {};
}

Value constrain_range(Call& call) {
  constexpr const char* kFault = "{} is outside its stated range";
  if (!call.is_none(1)) call.require_le(call.size(1), call.size(0), kFault, call.size(0));
  if (!call.is_none(2)) call.require_le(call.size(0), call.size(2), kFault, call.size(0));
  return {};
}

/// A question about one tensor.
void add_query(Registry& ops, std::string_view name, std::string_view result, Value (*answer)(const TensorValue&)) {
  ops.add_closure(message("{}(Tensor self) -> {}", name, result), Kind::scalar,
                  [answer](Call& call) { return answer(call.operand(0)); });
}

void add_type_queries(Registry& ops) {
  add_query(ops, "aten::size", "int[]", [](const TensorValue& x) -> Value { return x.sizes(); });
  ops.add("aten::size(Tensor self, int dim) -> int", Kind::scalar,
          [](Call& call) -> Value { return at_axis(call, call.tensor(0).sizes()); });
  ops.alias("aten::sym_size", "aten::size");
  ops.add("aten::stride(Tensor self) -> int[]", Kind::scalar,
          [](Call& call) -> Value { return with_strides_read(call).strides(); });
  ops.add("aten::stride(Tensor self, int dim) -> int", Kind::scalar,
          [](Call& call) -> Value { return at_axis(call, with_strides_read(call).strides()); });
  ops.alias("aten::sym_stride", "aten::stride");
  add_query(ops, "aten::dim", "int", [](const TensorValue& x) -> Value { return x.rank(); });
  add_query(ops, "aten::numel", "int", [](const TensorValue& x) -> Value { return product(x.sizes()); });
  ops.alias("aten::sym_numel", "aten::numel");
  add_query(ops, "aten::len", "int", [](const TensorValue& x) -> Value {
    expect(x.rank() > 0, "a 0-d tensor has no length");
    return x.sizes()[0];
  });
  add_query(ops, "aten::element_size", "int", [](const TensorValue& x) -> Value { return size_of(x.dtype()); });
  add_query(ops, "prim::dtype", "int",
            [](const TensorValue& x) -> Value { return code_of(x.dtype(), x.quantization.has_value()); });
  add_query(ops, "prim::device", "Device", [](const TensorValue&) -> Value { return "cpu"; });
  add_query(ops, "prim::layout", "Layout", [](const TensorValue&) -> Value { return 0; });
  add_query(ops, "prim::is_cpu", "bool", [](const TensorValue&) -> Value { return true; });
  add_query(ops, "prim::is_quantized", "bool",
            [](const TensorValue& x) -> Value { return x.quantization.has_value(); });
  add_query(ops, "aten::is_floating_point", "bool", [](const TensorValue& x) -> Value { return is_float(x.dtype()); });
  for (const char* name :
       {"prim::is_cuda", "prim::is_nested", "prim::is_sparse", "prim::requires_grad", "aten::is_complex"}) {
    add_query(ops, name, "bool", [](const TensorValue&) -> Value { return false; });
  }
  ops.add(
      "aten::is_contiguous(Tensor self, MemoryFormat memory_format=0) -> bool", Kind::scalar,
      [](Call& call) -> Value { return is_contiguous_in(memory_format_of(call.integer(1)), with_strides_read(call)); });
  ops.alias("aten::sym_is_contiguous", "aten::is_contiguous");
  ops.add("aten::device(str a) -> Device", Kind::scalar, [](Call& call) { return call[0]; });
}

void add_lists(Registry& ops) {
  ops.add("prim::ListConstruct(...) -> Any[]", Kind::scalar, [](Call& call) -> Value { return call.arguments(); });
  ops.alias("prim::TupleConstruct", "prim::ListConstruct");
  ops.add("aten::len(Any[] a) -> int", Kind::scalar, [](Call& call) -> Value { return Size(call.list(0).size()); });
  ops.add("aten::__getitem__(Any[] list, int idx) -> Any", Kind::scalar, get_item);
  ops.alias("prim::TupleIndex", "aten::__getitem__");
  ops.add("aten::slice(Any[] l, int? start=None, int? end=None, int step=1) -> Any[]", Kind::scalar, slice_list);
  ops.add("aten::list(Any[] l) -> Any[]", Kind::scalar, [](Call& call) { return call[0]; });
  ops.add("aten::add(Any[] a, Any[] b) -> Any[]", Kind::scalar, [](Call& call) -> Value {
    Values items = call.list(0);
    items.insert(items.end(), call.list(1).begin(), call.list(1).end());
    return items;
  });
  ops.add("aten::mul(Any[] l, int n) -> Any[]", Kind::scalar, [](Call& call) -> Value {
    const Values& once = call.list(0);
    const std::int64_t count = once.empty() ? 0 : call.integer(1);
    expect(count <= kMaxParts / std::max<std::int64_t>(std::ssize(once), 1), "the list would have more than {} items",
           kMaxParts);
    Values items;
    for (std::int64_t k = 0; k < count; ++k) items.insert(items.end(), once.begin(), once.end());
    return items;
  });
  ops.add("aten::_unwrap_optional(Any optional) -> Any", Kind::view, [](Call& call) {
    expect(!call.is_none(0), "the optional is None");
    return call[0];
  });
  ops.alias("prim::unchecked_unwrap_optional", "aten::_unwrap_optional");
  ops.add("prim::unchecked_cast(Any x) -> Any", Kind::view, [](Call& call) { return call[0]; });
  ops.add("aten::__is__(Any self, Any obj) -> bool", Kind::scalar, [](Call& call) -> Value { return is_same(call); });
  ops.add("aten::__isnot__(Any self, Any obj) -> bool", Kind::scalar,
          [](Call& call) -> Value { return !is_same(call); });
}

}  // namespace

void add_queries(Registry& ops) {
  add_type_queries(ops);
  add_lists(ops);
  ops.add(
      "aten::_assert_tensor_metadata(Tensor a, int[]? size=None, int[]? stride=None, ScalarType? dtype=None, *, "
      "Device? device=None, Layout? layout=None) -> ()",
      Kind::assertion, assert_metadata);
  // For an input: a call must give it with the strides of its type, since a copy would not do.
  ops.add("tenfuse::require_strides(Tensor self) -> ()", Kind::assertion, [](Call&) { return Value(); });
  ops.add("tenfuse::raise(str message) -> ()", Kind::assertion, [](Call& call) {
    call.refuse_calls(call.text(0).empty() ? "the model raises an exception" : call.text(0));
    return Value();
  });
  ops.add("aten::_assert_async(Tensor self, str assert_msg='an assertion failed') -> ()", Kind::assertion,
          [](Call& call) -> Value {
            const Expr holds = number_expr(call.invoke("aten::Bool", {call[0]}));
            return scalar_buffer(call.check(holds, holds, call.text(1).empty() ? "an assertion failed" : call.text(1)));
          });
  ops.add("aten::_assert_scalar(Scalar self, str assert_msg) -> ()", Kind::assertion, assert_scalar);
  ops.add("aten::sym_constrain_range(Scalar size, *, int? min=None, int? max=None) -> ()", Kind::assertion,
          constrain_range);
  ops.alias("aten::sym_constrain_range_for_size", "aten::sym_constrain_range");
}

}  // namespace tenfuse::ops
