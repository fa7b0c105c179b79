#pragma once

#include <unordered_set>

#include "lower/fuse/group.h"

namespace tenfuse {

class Arguments {
 public:
  explicit Arguments(const NestProgram& program) : program_(program) {}

  Access access(const Buffer& buffer, const Sizes& indices);
  Stmt store(const Buffer& buffer, const Sizes& indices, Expr value);

  /// The int32 that begins where this bound load of a narrower integer does, at a multiple of four bytes.
  Expr word_at(const Expr& load);

  /// From here on, loads of `buffer` are what `load` makes of their indices.
  void intercept(const Buffer& buffer, std::function<Expr(const Sizes& indices)> load);

  /// From here on, the elements of `buffer` live where `place` says.
  void redirect(const Buffer& buffer, std::function<Access(const Sizes& indices)> place);

  /// The member's nest in the group's variables, with its loads sent to the arguments.
  Nest bind(const Member& member);

  /// Stack memory with a name that no other buffer of the kernel has.
  Buffer local(std::string_view name, DType dtype, Sizes sizes, Sizes strides = {});
  /// The same, for the accumulators of a register tile.
  Buffer tile(std::string_view name, DType dtype, Sizes sizes) { return as_tile(local(name, dtype, std::move(sizes))); }

  bool is_argument(const Buffer& buffer) const { return allocations_.contains(buffer); }
  /// Fills in `kernel.buffers` with those that its body uses, and returns their allocations.
  std::vector<int> list_buffers(Kernel& kernel) const;

  const NestProgram& program() const { return program_; }

 private:
  const NestProgram& program_;
  std::unordered_map<int, Buffer> arguments_;
  std::unordered_map<Buffer, Buffer, BufferHash> as_words_;
  std::unordered_map<Buffer, int, BufferHash> allocations_;
  std::unordered_map<Buffer, std::function<Expr(const Sizes&)>, BufferHash> intercepted_;
  std::unordered_map<Buffer, std::function<Access(const Sizes&)>, BufferHash> redirected_;
  std::unordered_map<std::string, int> names_;
  int locals_ = 0;
};

}  // namespace tenfuse
