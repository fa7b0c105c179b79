#pragma once

// Removes the branches and loops whose course is known when compiling.

#include "graph/limits.h"
#include "passes/rewrite/emitter.h"

namespace tenfuse::passes {

/// For a constant condition. Returns the first node of the branch that is taken, which now stands in its place.
Node* inline_branch(Node& node);

class Unroller {
 public:
  explicit Unroller(Inference& inference) : inference_(inference) {}

  /// Peels iterations off for as long as it is known that they run. `specialize` gets the node that each comes after.
  /// Returns whether that was all of them; the loop is then destroyed.
  bool unroll(Node& loop, const std::function<void(const Node* after)>& specialize);

 private:
  void skip_iterations(Node& loop, std::int64_t done, std::int64_t left);

  Inference& inference_;
  std::int64_t budget_ = ir::kMaxUnrolledNodes;
};

}  // namespace tenfuse::passes
