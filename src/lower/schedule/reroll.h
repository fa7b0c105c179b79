#pragma once

#include <map>

#include "lower/schedule/arguments.h"

namespace tenfuse {

/// Numbers bodies, alike where they differ only in their constants, their indices' coefficients and their arguments.
/// Unlike a structural hash, it is exact.
class StructureNumbering {
 public:
  explicit StructureNumbering(const Arguments& arguments) : arguments_(arguments) {}

  /// Nothing for a body that is more than stores.
  std::optional<int> of(const Stmt& body);

 private:
  /// The numbers of a node's children, after what it must share itself.
  using Key = std::tuple<std::string, const BufferNode*, std::vector<int>>;

  int of(const Expr& expr);
  int of(const Size& index);
  int number(Key key) { return numbers_.try_emplace(std::move(key), std::ssize(numbers_)).first->second; }
  int exactly(const Size& size) { return sizes_.try_emplace(size, std::ssize(sizes_)).first->second; }

  const Arguments& arguments_;
  std::map<Key, int> numbers_;
  std::unordered_map<Size, int, SizeHash> sizes_;
  /// The key is held too, so that its address is not reused.
  std::unordered_map<const ExprNode*, std::pair<Expr, int>> known_;
};

/// One body that is `bodies[k]` where the symbol `which` is k. They all have one structure.
Stmt reroll(const std::vector<Stmt>& bodies, const Size& which);

/// `values[which]`, read from a constant table unless they step evenly.
Size look_up(const std::vector<std::int64_t>& values, const Size& which);

}  // namespace tenfuse
