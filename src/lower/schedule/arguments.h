#pragma once

#include <unordered_set>

#include "lower/fuse/group.h"

namespace tenfuse {

/// The buffers of one kernel. Each allocation becomes a one-dimensional argument whose identity is its position alone,
/// so that equal layers give equal kernels.
class Arguments {
 public:
  explicit Arguments(const NestProgram& program) : program_(program) {}

  Access access(const Buffer& buffer, const Sizes& indices);
  Stmt store(const Buffer& buffer, const Sizes& indices, Expr value);

  /// From here on, loads of `buffer` are what `load` makes of their indices.
  void intercept(const Buffer& buffer, std::function<Expr(const Sizes& indices)> load);

  /// `expr`, after the substitution, with its loads sent to the arguments.
  Expr bind(const Expr& expr, Substitution substitution = {});
  /// The member's nest in the group's variables, with its loads sent to the arguments.
  Nest bind(const Member& member);

  /// Stack memory with a name that no other buffer of the kernel has.
  Buffer local(std::string_view name, DType dtype, Sizes sizes);

  bool is_argument(const Buffer& buffer) const { return allocations_.contains(buffer); }
  /// Fills in `kernel.buffers` with those that its body uses, and returns their allocations.
  std::vector<int> list_buffers(Kernel& kernel) const;

  const NestProgram& program() const { return program_; }

 private:
  Rewriter rewriter(Substitution substitution);

  const NestProgram& program_;
  std::unordered_map<int, Buffer> arguments_;
  std::unordered_map<Buffer, int, BufferHash> allocations_;
  std::unordered_map<Buffer, std::function<Expr(const Sizes&)>, BufferHash> intercepted_;
  std::unordered_map<std::string, int> names_;
  int locals_ = 0;
};

}  // namespace tenfuse
