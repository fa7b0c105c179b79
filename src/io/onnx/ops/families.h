#pragma once

// The families of ONNX's ops, one file each. docs/onnx.md lists them all.

#include "io/onnx/node.h"

namespace tenfuse::io::onnx {

void add_elementwise(Meanings& ops);
void add_creation(Meanings& ops);
void add_shapes(Meanings& ops);
void add_indexing(Meanings& ops);
void add_reductions(Meanings& ops);
void add_layers(Meanings& ops);
void add_windows(Meanings& ops);
void add_resize(Meanings& ops);
void add_detection(Meanings& ops);
void add_signals(Meanings& ops);
void add_recurrent(Meanings& ops);
void add_attention(Meanings& ops);
void add_control_flow(Meanings& ops);
void add_quantized(Meanings& ops);
void add_block_quantized(Meanings& ops);
void add_fused_layers(Meanings& ops);

inline constexpr void (*kFamilies[])(Meanings&) = {
    add_elementwise,  add_creation,  add_shapes,          add_indexing,     add_reductions, add_layers,
    add_windows,      add_resize,    add_detection,       add_signals,      add_recurrent,  add_attention,
    add_control_flow, add_quantized, add_block_quantized, add_fused_layers,
};

// What several families share.

/// `x * sigmoid(alpha * x)`.
Array swish(const Array& x, double alpha);

Array log_softmax(const Array& x, int axis);

/// Over the axes from `axis` on, with or without taking off the mean. The weight and the bias may be left out.
Array normalize(const Array& x, std::int64_t axis, const Array& weight, const Array& bias, double epsilon,
                bool centres);

/// The int32 product of two tensors of bytes, each less its zero point, which may be left out.
Array integer_matmul(const Array& a, const Array& b, const Array& a_zero, const Array& b_zero);
/// The same, times the scales and as floats.
Array scaled_matmul(const Array& a, const Array& b, const Array& a_zero, const Array& b_zero, const Array& scale);

}  // namespace tenfuse::io::onnx
