#pragma once

// `reshape` or `contiguous` may copy at most values of a symbolic size, and be a view in eager at others, such as 1.
// We always copy, so a call at which a write would show through such a view must be refused.

#include <unordered_map>

#include "passes/rewrite/emitter.h"

namespace tenfuse::passes {

/// Is told of the nodes in their order. A base is a tensor that owns its memory.
class UncertainCopies {
 public:
  /// The result of `node` is a copy of part of `base`. See `Evaluation::copy_margin`.
  void note_copy(const Node& node, const Value* base, std::function<Size()> margin);
  void note_write(const Value* base);
  /// Asserts that no write since the last read of `base` can have reached it.
  void note_read(const Value* base, Emitter& emitter);

 private:
  /// The copies of one root form a tree.
  struct Member {
    const Value* root = nullptr;
    const Value* parent = nullptr;
    std::function<Size()> margin;
    int depth = 0;
    std::size_t writes_seen = 0;
  };

  void assert_apart(const Value* written, const Value* read, Emitter& emitter);

  std::unordered_map<const Value*, Member> members_;
  /// By root.
  std::unordered_map<const Value*, std::vector<const Value*>> writes_;
  int steps_ = 0;
};

}  // namespace tenfuse::passes
