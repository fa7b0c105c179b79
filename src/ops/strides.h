#pragma once

// The strides that eager gives its results. Symbolic sizes are taken to be more than 1, as `torch.export` takes them.

#include <optional>
#include <span>

#include "tenfuse/expr.h"

namespace tenfuse::ops {

/// In the order of TorchScript's codes.
enum class MemoryFormat : std::uint8_t { contiguous, preserve, channels_last, channels_last_3d };

MemoryFormat memory_format_of(std::int64_t code);

/// `format` is not `preserve`.
Sizes strides_in(MemoryFormat format, const Sizes& sizes);
bool is_contiguous_in(MemoryFormat format, const Buffer& x);
/// Channels-last where the strides suggest it, or else contiguous.
MemoryFormat suggested_format(const Buffer& x);

/// Those of a batch that is computed from `operands`: channels-last if one suggests it. A batch of lines counts as one
/// of images that are one row high.
Sizes image_strides(const Sizes& sizes, const std::vector<Buffer>& operands);

/// No gap and no overlap, in some order of the axes.
bool is_dense(const Buffer& x);

/// Those of a copy: dense, with the axes in the same order.
Sizes strides_like(const Buffer& x, MemoryFormat format = MemoryFormat::preserve);

/// Those of a copy that keeps the gaps too, unless elements repeat.
Sizes kept_strides(const Buffer& x);

/// Those of an elementwise result, where earlier operands have the say.
Sizes elementwise_strides(const Sizes& sizes, std::span<const Buffer> operands);

/// Those under which the memory of `x` reads as `sizes`, if there are any.
std::optional<Sizes> view_strides(const Buffer& x, const Sizes& sizes);

/// For any values of the symbols, 1 among them: positive where `x` is empty, or no view of it has `sizes`.
Size reshape_margin(const Buffer& x, const Sizes& sizes);
/// The same, where `x` is empty or not contiguous in `format`.
Size format_margin(MemoryFormat format, const Buffer& x);

}  // namespace tenfuse::ops
