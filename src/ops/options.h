#pragma once

// The dtype, layout, device and memory format that the ops which make a tensor take.

#include "ops/call.h"
#include "ops/strides.h"

namespace tenfuse::ops {

inline constexpr std::string_view kFormat = ", MemoryFormat? memory_format=None";

/// A schema with the four parameters that end most factories'.
std::string with_options(std::string_view front, std::string_view back = "");

void expect_cpu(const Call& call, int k);

/// Reads the options that start at argument `k`.
DType option_dtype(const Call& call, int k, DType fallback);

MemoryFormat format_or(const Call& call, int k, MemoryFormat fallback);

}  // namespace tenfuse::ops
