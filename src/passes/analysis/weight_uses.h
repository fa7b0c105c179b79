#pragma once

#include "passes/analysis/queries.h"

namespace tenfuse::passes {

inline constexpr std::string_view kFromPanels = "tenfuse::from_panels";
inline constexpr std::string_view kToBlocks = "tenfuse::to_blocks";
inline constexpr std::string_view kFromBlocks = "tenfuse::from_blocks";
inline constexpr std::string_view kToWords = "tenfuse::to_words";

/// The axis of this operand that becomes a GEMM's columns.
std::optional<int> column_axis_of(const ir::Use& use);
/// Whether the node exchanges the axes of a matrix.
bool transposes(const Node& node);

/// `left @ right + bias`, where the bias may be null.
struct Product {
  Value* left;
  Value* right;
  Value* bias;
};
/// Of an `mm`, a `matmul` or an `addmm`. Nothing if it scales either term.
std::optional<Product> as_product(const Node& node);

/// By `Value::id`: whether a quantized constant goes into the value.
std::vector<bool> derived_from_quantized(const ir::Graph& graph);

struct WeightUses {
  /// The axis of the output features. Nothing for a table that is only looked up.
  std::optional<int> column_axis;
};

/// Nothing if anything but GEMMs and lookups reads the constant. A wrong answer costs memory, and changes no bit.
std::optional<WeightUses> uses_of_weight(const Value& weight);

}  // namespace tenfuse::passes
