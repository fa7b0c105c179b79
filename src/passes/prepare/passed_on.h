#pragma once

// A branch or a loop may hand on a tensor from outside, and only the call can tell whether it did. A write to either
// would then show in the other, so the graph is refused if anything could see that.

#include <functional>
#include <unordered_map>
#include <unordered_set>

#include "passes/analysis/queries.h"

namespace tenfuse::passes {

/// It is told of the nodes in their order, and of tensors by the bases that own their memory.
class PassedOn {
 public:
  void enter(const Node& node, const std::function<Value*(Value*)>& base_of);
  void leave(const Node& node);
  void note_read(const Value* base);
  void note_write(const Value* base, const Node& writer);

 private:
  struct Write {
    std::string op;
    Place place;
  };

  void link(const Value* a, const Value* b);
  [[noreturn]] static void refuse(const Write& write, const Value* other);

  std::unordered_map<const Value*, std::vector<const Value*>> links_;
  /// Those that a write may have changed.
  std::unordered_map<const Value*, Write> doubtful_;
  /// The next iteration will read these again.
  std::unordered_set<const Value*> read_in_loop_;
  int loop_depth_ = 0;
};

}  // namespace tenfuse::passes
