#pragma once

// A plan's sizes as straight-line code, which the JIT runs and an object file contains.

#include <unordered_map>
#include <vector>

#include "core/polynomial.h"
#include "lower/plan.h"

namespace tenfuse::codegen {

/// Computes numbered values: first come the symbols', and then one for each instruction.
class SizeProgram {
 public:
  enum class Code : std::uint8_t { constant, add, multiply, quotient, minimum, maximum };

  struct Instruction {
    Code code = Code::constant;
    /// The constant, or the numbers of two earlier values. A divisor below 1 counts as 1.
    std::int64_t a = 0;
    std::int64_t b = 0;
  };

  explicit SizeProgram(const Sizes& symbols);

  /// The number of the value of `size`.
  int add(const Size& size);
  std::vector<int> add(const Sizes& sizes);

  int value_count() const { return symbol_count_ + static_cast<int>(instructions_.size()); }
  const std::vector<Instruction>& instructions() const { return instructions_; }

  /// Fills in the values that follow the symbols'. Returns false on overflow.
  bool run(std::int64_t* values) const;

 private:
  int append(Code code, std::int64_t a, std::int64_t b = 0);
  int add_atom(const Atom& atom);

  int symbol_count_;
  std::vector<Instruction> instructions_;
  std::unordered_map<Size, int, SizeHash> numbers_;
};

/// Each once.
Sizes symbols_in(const Sizes& sizes);

/// All that the symbols of a call must satisfy: their ranges, and the plan's guards.
std::vector<Guard> guards_of(const Plan& plan);

}  // namespace tenfuse::codegen
