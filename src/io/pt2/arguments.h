#pragma once

#include <map>

#include "io/json.h"

namespace tenfuse::io::pt2 {

/// The leaves of a program's arguments, by the way to each from the arguments of `forward`. The inputs' own names may
/// collide or lose characters.
class ArgumentPaths {
 public:
  /// An argument's name, and then keys, indices and field names.
  using Path = std::vector<std::string>;

  /// `named_tuples` has the field names of each such class.
  ArgumentPaths(const std::string& tree, const std::vector<std::string>& names, std::optional<Json> named_tuples);

  /// The leaf's position. Throws `Error` if the path leads to none.
  std::size_t find(const Path& path) const;

 private:
  void add(const Json& tree, Path& path);

  std::optional<Json> named_tuples_;
  std::size_t next_leaf_ = 0;
  std::map<Path, std::size_t> leaves_;
};

/// For each leaf of a program's result, the keys and indices that lead to it, as in "heads.0"; or "" if none is a key.
std::vector<std::string> result_names(const std::string& tree, const std::optional<Json>& named_tuples);

}  // namespace tenfuse::io::pt2
