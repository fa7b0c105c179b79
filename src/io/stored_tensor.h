#pragma once

#include "io/file.h"

namespace tenfuse::io {

/// Throws `Error` for sizes or strides that are negative, do not agree, or are past the limits.
void check_layout(std::string_view name, DType dtype, const Shape& sizes, const Shape& strides);

/// The tensor that begins `offset` elements into `file`, after checking that all of it lies within. It shares the
/// file's memory unless that is misaligned, or holds bools other than 0 and 1. No strides means contiguous. `name` goes
/// into messages.
Tensor stored_tensor(const File& file, std::string_view name, DType dtype, Shape sizes, Shape strides = {},
                     std::int64_t offset = 0);

}  // namespace tenfuse::io
