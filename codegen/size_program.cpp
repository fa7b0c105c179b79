#include "codegen/size_program.h"

#include <algorithm>

#include "core/atoms.h"
#include "core/fail.h"

namespace tenfuse::codegen {

SizeProgram::SizeProgram(const Sizes& symbols) : symbol_count_(static_cast<int>(symbols.size())) {
  for (int k = 0; k < symbol_count_; ++k) numbers_.emplace(symbols[k], k);
}

int SizeProgram::append(Code code, std::int64_t a, std::int64_t b) {
  instructions_.push_back({code, a, b});
  return value_count() - 1;
}

int SizeProgram::add_atom(const Atom& atom) {
  if (atom.kind == Atom::Kind::symbol) fail("the size {} is not among the sizes of the graph's inputs", atom.name);
  ensure(atom.kind != Atom::Kind::opaque, "a size of the plan depends on data");
  const Code code = atom.kind == Atom::Kind::product    ? Code::multiply
                    : atom.kind == Atom::Kind::quotient ? Code::quotient
                    : atom.kind == Atom::Kind::minimum  ? Code::minimum
                                                        : Code::maximum;
  int result = add(atom.operands[0]);
  for (std::size_t k = 1; k < atom.operands.size(); ++k) result = append(code, result, add(atom.operands[k]));
  return result;
}

int SizeProgram::add(const Size& size) {
  if (const auto found = numbers_.find(size); found != numbers_.end()) return found->second;
  if (size.is_constant()) return numbers_[size] = append(Code::constant, size.constant());
  if (const Atom* atom = atom_of(size)) return numbers_[size] = add_atom(*atom);
  int sum = offset_of(size) == 0 ? -1 : add(offset_of(size));
  for (const Term& term : terms_of(size)) {
    int value = add(term.unit());
    if (term.coefficient != 1) value = append(Code::multiply, value, add(term.coefficient));
    sum = sum < 0 ? value : append(Code::add, sum, value);
  }
  return numbers_[size] = sum;
}

std::vector<int> SizeProgram::add(const Sizes& sizes) {
  std::vector<int> numbers;
  for (const Size& size : sizes) numbers.push_back(add(size));
  return numbers;
}

bool SizeProgram::run(std::int64_t* values) const {
  bool overflowed = false;
  std::int64_t* result = values + symbol_count_;
  for (const auto& [code, a, b] : instructions_) {
    switch (code) {
      case Code::constant: *result = a; break;
      case Code::add: overflowed |= __builtin_add_overflow(values[a], values[b], result); break;
      case Code::multiply: overflowed |= __builtin_mul_overflow(values[a], values[b], result); break;
      case Code::quotient: *result = detail::floor_divide(values[a], std::max<std::int64_t>(values[b], 1)); break;
      case Code::minimum: *result = std::min(values[a], values[b]); break;
      case Code::maximum: *result = std::max(values[a], values[b]); break;
    }
    ++result;
  }
  return !overflowed;
}

Sizes symbols_in(const Sizes& sizes) {
  Sizes symbols;
  for (const Size& size : sizes) {
    for_each_leaf(size, [&](const Size& leaf) {
      if (std::ranges::count(symbols, leaf) == 0) symbols.push_back(leaf);
    });
  }
  return symbols;
}

std::vector<Guard> guards_of(const Plan& plan) {
  std::vector<Guard> guards;
  for (const Size& symbol : plan.symbols) {
    if (symbol.begin() != Size(-Size::kUnbounded)) {
      guards.push_back(
          {symbol - symbol.begin(), fmt::format("{} must be at least {}", symbol.name(), symbol.begin().str())});
    }
    if (symbol.end() != Size(Size::kUnbounded)) {
      const Size last = symbol.end() - 1;
      guards.push_back({last - symbol, fmt::format("{} must be at most {}", symbol.name(), last.str())});
    }
  }
  guards.insert(guards.end(), plan.guards.begin(), plan.guards.end());
  return guards;
}

}  // namespace tenfuse::codegen
