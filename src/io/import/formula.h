#pragma once

// Arithmetic on sizes, as PyTorch writes it: in Python's syntax, `L['x'].size()[0] % 2 == 0`, or as SymPy's `srepr`,
// `Add(Symbol('s7', integer=True), Integer(1))`, which is Python too.

#include "graph/type.h"

namespace tenfuse::io {

inline constexpr std::size_t kMaxFormulaBytes = 64 * 1024;

struct FormulaStep {
  enum class Kind : std::uint8_t { constant, symbol, input, op };

  Kind kind = Kind::constant;
  ir::Constant constant;
  /// Of a symbol, or of an op in the table.
  std::string name;
  /// The keys, indices and field names that lead to an input.
  std::vector<std::string> path;
  /// How many of the values before it an op takes.
  int operands = 0;
};

/// In postfix order.
using Formula = std::vector<FormulaStep>;

/// Throws `Error` for anything else.
Formula parse_formula(std::string_view text);

/// The formula's value, where `step` makes each from its operands.
template <typename Value, typename Step>
Value fold(const Formula& formula, const Step& step) {
  std::vector<Value> stack;
  for (const FormulaStep& each : formula) {
    const std::vector<Value> operands(stack.end() - each.operands, stack.end());
    stack.erase(stack.end() - each.operands, stack.end());
    stack.push_back(step(each, operands));
  }
  return stack.back();
}

}  // namespace tenfuse::io
