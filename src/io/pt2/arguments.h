#pragma once

#include "graph/ir.h"
#include "io/json.h"
#include "tenfuse/io.h"

namespace tenfuse::io::pt2 {

/// A graph's inputs, by the way to each from the arguments of `forward`. Their own names may collide or lose
/// characters.
class ArgumentPaths {
 public:
  /// An argument's name, and then keys, indices and field names.
  using Path = std::vector<std::string>;

  /// `named_tuples` has the field names of each such class.
  ArgumentPaths(Model& model, std::optional<Json> named_tuples);

  /// Throws `Error` if the path leads to no input.
  ir::Value* find(const Path& path) const;

 private:
  void add(const Json& tree, Path& path);
  std::vector<std::string> keys_of(const Json& branch) const;

  std::optional<Json> named_tuples_;
  /// For each leaf in order, its input; or null for a constant.
  ir::Values leaves_;
  std::size_t next_leaf_ = 0;
  std::map<Path, ir::Value*> inputs_;
};

}  // namespace tenfuse::io::pt2
