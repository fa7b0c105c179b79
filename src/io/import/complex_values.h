#pragma once

// Complex tensors within a graph. Each is a list of two real ones, so no later stage has a complex dtype.

#include <unordered_set>

#include "graph/ir.h"
#include "ops/table.h"

namespace tenfuse::io {

class ComplexValues {
 public:
  ComplexValues(ir::Graph& graph, const OpTable& table) : graph_(graph), table_(table) {}

  /// The op that takes and gives such lists in place of `kind`, if there is one.
  std::optional<std::string> twin_of(std::string_view kind) const;
  /// Whether the op does the same to both parts.
  bool works_on_parts(std::string_view kind) const;
  /// Whether eager's result shares memory with its operand, where its twin's does not.
  static bool is_view(std::string_view kind);

  bool is_complex(const ir::Value* value) const { return values_.contains(value); }
  /// Or is a list that holds one.
  bool has_complex(const ir::Value* value) const;
  ir::Value* join(ir::Value* real, ir::Value* imaginary);

 private:
  ir::Graph& graph_;
  const OpTable& table_;
  std::unordered_set<const ir::Value*> values_;
};

}  // namespace tenfuse::io
