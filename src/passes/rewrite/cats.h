#pragma once

#include "passes/rewrite/rewriter.h"

namespace tenfuse::passes {

/// An `aten::cat` whose operands and axis are known, and stay as they are.
struct Cat {
  Values operands;
  std::size_t axis = 0;
  TensorType type;

  /// Nothing unless such a cat, of tensors that are not quantized, produces `value`.
  static std::optional<Cat> of(Rewriter& r, const Value* value);
};

bool is_empty(const TensorType& type);

/// The cat of `operands`, which must not be none.
Value* emit_cat(Emitter emitter, Values operands, std::size_t axis);

}  // namespace tenfuse::passes
