#include "ops/options.h"

namespace tenfuse::ops {

std::string with_options(std::string_view front, std::string_view back) {
  return message(
      "{}, *, ScalarType? dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None{}) -> Tensor",
      front, back);
}
void expect_cpu(const Call& call, int k) {
  if (!call.is_none(k)) expect(call.text(k).starts_with("cpu"), "only the CPU is supported, not '{}'", call.text(k));
}

DType option_dtype(const Call& call, int k, DType fallback) {
  expect(call.is_none(k + 1) || call.integer(k + 1) == 0, "only the strided layout is supported");
  expect_cpu(call, k + 2);
  return call.dtype_or(k, fallback);
}

MemoryFormat format_or(const Call& call, int k, MemoryFormat fallback) {
  return call.is_none(k) ? fallback : memory_format_of(call.integer(k));
}

}  // namespace tenfuse::ops
