#pragma once

// Random shapes and operands for a graph that is being made.

#include <map>

#include "support/random_graph.h"

namespace tenfuse::test {

class Operands {
 public:
  explicit Operands(std::uint64_t seed);

  Random random;
  RandomGraph graph;

  /// Often near a vector's width or a reduction's block.
  std::int64_t extent(std::int64_t most = 300);
  Sizes shape(int rank);
  DType dtype();
  /// From `-rank` to below `rank`.
  std::int64_t axis(const ops::TensorValue& x);
  std::int64_t value_of(const Size& size) const { return graph.shape_of({size}).front(); }
  /// Whether a result of these sizes can exist, and keeps the graph quick to interpret.
  bool is_small(const Sizes& sizes) const;

  /// A new input or weight, in any layout.
  ops::TensorValue fresh(DType dtype, const Sizes& sizes, std::optional<Contents> contents = std::nullopt);
  /// A new input that is a Python number of this dtype.
  Expr number(DType dtype);
  ops::TensorValue quantized(const Sizes& sizes);
  ops::TensorValue indices(const Sizes& sizes, const Size& limit);
  ops::TensorValue offsets(const Size& count, const Size& limit);
  /// Usually the newest value.
  ops::TensorValue existing();
  /// These take a value that fits if there is one, and otherwise a new one.
  ops::TensorValue floats(int rank);
  ops::TensorValue with_sizes(DType dtype, const Sizes& sizes);
  /// Broadcasts with `x`.
  ops::TensorValue companion(const ops::TensorValue& x, std::optional<DType> dtype = std::nullopt);

 private:
  std::int64_t most_elements_;
  DType usual_dtype_;
  Contents::Kind usual_contents_;
};

using NamedArguments = std::map<std::string, ops::Value>;

/// Those arguments of an op that must agree with each other, by their names in its schemas. "self" also serves for a
/// first parameter that has no argument of its own name.
NamedArguments related_arguments(std::string_view op, Operands& operands);

}  // namespace tenfuse::test
