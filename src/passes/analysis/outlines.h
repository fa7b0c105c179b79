#pragma once

// Dtypes and ranks, in a graph whose sizes are not known.

#include <unordered_map>

#include "passes/analysis/inference.h"

namespace tenfuse::passes {

struct Outline {
  DType dtype = DType::float32;
  std::size_t rank = 0;

  /// As in `Float(*, *)`.
  ir::Type type() const { return ir::Type::of(ir::PartialTensor{dtype, ir::PartialSizes(rank)}); }
};

/// What annotations state, carried through elementwise ops, casts, cats and products of matrices.
class Outlines {
 public:
  Outlines(const ir::Graph& graph, const OpTable& table);

  /// Nothing for null, and for what is not a plain tensor.
  std::optional<Outline> of(const Value* value) const;

 private:
  std::optional<ops::Value> example_of(const Value* value, Inference& inference) const;

  /// By id.
  std::unordered_map<int, Outline> inferred_;
};

}  // namespace tenfuse::passes
