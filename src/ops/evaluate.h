#pragma once

// Applies ops to values. On placeholders this is type inference; on a whole graph, its meaning.

#include <functional>
#include <span>

#include "ops/call.h"
#include "ops/table.h"

namespace tenfuse::ir {
class Graph;
struct Constant;
}  // namespace tenfuse::ir

namespace tenfuse::ops {

struct Evaluation {
  /// One for each result of the schema; a `Tensor[]` is one list. An in-place op gives its first operand's new value.
  Values results;
  /// In eager, the results share memory with the first operand: a view, an in-place op, or a `reshape`, `contiguous`
  /// or `to` that need not copy with these strides.
  bool aliases = false;
  /// Of an op that copies only because of its operand's sizes and strides: positive at the values of the symbols at
  /// which eager copies too. It is a function because few graphs need it.
  std::function<Size()> copy_margin;
  StrideUse stride_use = StrideUse::none;
  /// The results depend on PyTorch's default dtype.
  bool used_default_float = false;
  /// What the sizes must satisfy and could not be proved.
  std::vector<Guard> guards;
  /// Of an assertion that no guard can state: see `TensorProgram::checks`.
  Buffer check;
  /// Its bindings and loops. The body of such a loop does not list its stages.
  std::vector<Control> controls;
  /// Those that were given, and the new ones.
  Sizes data_sizes;
};

/// Picks the overload by the arguments' types; trailing defaults may be left out. Throws `Error`, with a message that
/// starts with `name` and has no place, for an unknown op and for arguments that it does not take.
///
/// `annotated` holds the dtype that the graph states for the first result. A float stands for PyTorch's default
/// dtype, which no argument tells. Where reading some operands that are `is_number` as true 0-d tensors gives that
/// dtype, and reading them as numbers does not, they are read so.
///
/// The table also holds the ops on ints, floats, bools and lists (`aten::size`, `aten::len`, `aten::__getitem__`,
/// `aten::__is__`, `prim::NumToTensor`, `aten::Int`, `prim::dtype`...) and `prim::ListConstruct` and `TupleConstruct`,
/// but nothing with attributes or blocks, no unpacking, and nothing that changes a list.
Evaluation evaluate(const OpTable& table, std::string_view name, std::span<const Value> arguments,
                    std::optional<DType> annotated = std::nullopt, const DataSizes& data_sizes = {});

/// Throws `Error` for a weight that has no values.
Value value_of(const ir::Constant& constant, bool is_number = false);

/// The meaning of a graph with typed inputs and blocks, whose only impure nodes are final
/// `aten::copy_(%input, %new)` write-backs. Outputs are flattened; a number becomes a 0-d tensor, and None is left out.
/// Throws `Error` at the place of the first node that has no meaning.
TensorProgram program_of(const ir::Graph& graph, const OpTable& table);

}  // namespace tenfuse::ops
