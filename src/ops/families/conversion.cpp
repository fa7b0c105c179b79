// Copies and casts.

#include "ops/elementwise.h"
#include "ops/families/families.h"
#include "ops/options.h"

namespace tenfuse::ops {
namespace {

Buffer copy_as(const Buffer& x, DType dtype, MemoryFormat format) {
  const Sizes i = axes_for(x.sizes());
  return pointwise(x.dtype() == dtype ? "copy" : "to", i, cast(dtype, element(x, i)), strides_like(x, format));
}

Buffer reformat(Call& call, const Buffer& x, MemoryFormat format) {
  call.set_copies([=] { return format_margin(format, x); });
  return copy_as(x, x.dtype(), format);
}

/// `to`: argument 0 itself where nothing changes and no copy is asked for.
Value convert(Call& call, DType dtype, bool copy, MemoryFormat format = MemoryFormat::preserve) {
  const TensorValue x = call.operand(0);
  expect(!x.quantization || dtype == x.dtype(), "a quantized tensor cannot be cast; dequantize it first");
  if (dtype == x.dtype() && !copy) {
    if (format != MemoryFormat::preserve) call.set_stride_use(StrideUse::aliasing);
    const bool stays = format == MemoryFormat::preserve || format == suggested_format(x.buffer);
    return stays ? x.buffer : reformat(call, x.buffer, format);
  }
  call.set_copies();
  return copy_as(x.buffer, dtype, format);
}

/// For the overloads that end in `bool copy, MemoryFormat? memory_format`.
Value convert_with_format(Call& call, DType dtype) {
  const int last = static_cast<int>(call.arguments().size()) - 1;
  return convert(call, dtype, call.flag(last - 1), format_or(call, last, MemoryFormat::preserve));
}

Value copy(Call& call) {
  const Buffer target = call.tensor(0);
  const Buffer source = call.tensor(1);
  require_broadcasts(call, source, target.sizes());
  // The source as it is, so that a write-back still shows which elements changed.
  if (source.sizes() == target.sizes()) return restrided(converted(source, target.dtype()), kept_strides(target));
  const Sizes i = axes_for(target.sizes());
  return pointwise("copy", i, cast(target.dtype(), element(source, i)), kept_strides(target));
}

/// The casts that old scripts and TorchScript's autocast pass leave. Arguments about CUDA have no effect.
void add_script_casts(Registry& ops) {
  using enum DType;
  for (const auto& [name, dtype] : {std::pair("aten::_cast_Byte", uint8),
                                    {"aten::_cast_Char", int8},
                                    {"aten::_cast_Short", int16},
                                    {"aten::_cast_Int", int32},
                                    {"aten::_cast_Long", int64},
                                    {"aten::_cast_Half", float16},
                                    {"aten::_cast_Float", float32},
                                    {"aten::_cast_Double", float64}}) {
    ops.add_closure(message("{}(Tensor self, bool non_blocking=False) -> Tensor", name), Kind::view,
                    [to = dtype](Call& call) { return convert(call, to, false); });
  }
  ops.add(
      "aten::_autocast_to_reduced_precision(Tensor self, bool cuda_enabled, bool cpu_enabled, ScalarType cuda_dtype, "
      "ScalarType cpu_dtype) -> Tensor",
      Kind::view, [](Call& call) {
        const DType dtype = call.tensor(0).dtype();
        return convert(call, call.flag(2) && dtype == float32 ? call.dtype(4) : dtype, false);
      });
  ops.add("aten::_autocast_to_full_precision(Tensor self, bool cuda_enabled, bool cpu_enabled) -> Tensor", Kind::view,
          [](Call& call) {
            const DType dtype = call.tensor(0).dtype();
            return convert(call, call.flag(2) && is_narrow_float(dtype) ? float32 : dtype, false);
          });
}

}  // namespace

void add_conversions(Registry& ops) {
  add_script_casts(ops);
  const std::string tail = "bool non_blocking=False, bool copy=False";
  const std::string format_tail = tail + std::string(kFormat);
  ops.add("aten::to(Tensor self, ScalarType dtype, " + format_tail + ") -> Tensor", Kind::view,
          [](Call& call) { return convert_with_format(call, call.dtype(1)); });
  ops.add("aten::to(Tensor self, Device device, ScalarType dtype, " + format_tail + ") -> Tensor", Kind::view,
          [](Call& call) {
            expect_cpu(call, 1);
            return convert_with_format(call, call.dtype(2));
          });
  ops.add("aten::to(Tensor self, Tensor other, " + format_tail + ") -> Tensor", Kind::view,
          [](Call& call) { return convert_with_format(call, call.tensor(1).dtype()); });
  ops.add(with_options("aten::to(Tensor self", ", " + format_tail), Kind::view,
          [](Call& call) { return convert_with_format(call, option_dtype(call, 1, call.tensor(0).dtype())); });
  ops.add("aten::to(Tensor self, Device? device, ScalarType? dtype=None, " + tail + ") -> Tensor", Kind::view,
          [](Call& call) {
            expect_cpu(call, 1);
            return convert(call, call.dtype_or(2, call.tensor(0).dtype()), call.flag(4));
          });
  ops.add("aten::to(Tensor self, ScalarType? dtype=None, " + tail + ") -> Tensor", Kind::view,
          [](Call& call) { return convert(call, call.dtype_or(1, call.tensor(0).dtype()), call.flag(3)); });
  ops.add("aten::to(Tensor self, " + tail + ") -> Tensor", Kind::view,
          [](Call& call) { return convert(call, call.tensor(0).dtype(), call.flag(2)); });
  ops.add("aten::type_as(Tensor self, Tensor other) -> Tensor", Kind::view,
          [](Call& call) { return convert(call, call.tensor(1).dtype(), false); });
  ops.add(with_options("aten::_to_copy(Tensor self", ", bool non_blocking=False" + std::string(kFormat)),
          Kind::elementwise, [](Call& call) -> Value {
            const Buffer x = call.tensor(0);
            return copy_as(x, option_dtype(call, 1, x.dtype()), format_or(call, 6, MemoryFormat::preserve));
          });
  ops.add("aten::clone(Tensor self, *, MemoryFormat? memory_format=None) -> Tensor", Kind::selection, [](Call& call) {
    return convert(call, call.tensor(0).dtype(), true, format_or(call, 1, MemoryFormat::preserve));
  });
  ops.add("aten::lift_fresh_copy(Tensor self) -> Tensor", Kind::selection,
          [](Call& call) { return convert(call, call.tensor(0).dtype(), true, MemoryFormat::contiguous); });
  ops.add("aten::contiguous(Tensor self, *, MemoryFormat memory_format=0) -> Tensor", Kind::view,
          [](Call& call) -> Value {
            const Buffer x = call.tensor(0);
            const MemoryFormat format = memory_format_of(call.integer(1));
            call.set_stride_use(StrideUse::aliasing);
            return is_contiguous_in(format, x) ? x : reformat(call, x, format);
          });
  ops.add("aten::copy(Tensor self, Tensor src, bool non_blocking=False) -> Tensor", copy);
}

}  // namespace tenfuse::ops
