#pragma once

// A loop nest as native code.

#include "tenfuse/compile.h"
#include "tenfuse/loop_nest.h"

namespace tenfuse {

struct NestOptions {
  Backend backend = Backend::llvm;
  /// For parallel loops; 0 for all those of the pool.
  int threads = 0;
  /// Null for OpenMP.
  std::shared_ptr<ThreadPool> pool;
};

/// Immutable, cheap to copy, and callable from many threads at once.
///
/// A call takes the values of symbolic sizes from the tensors, where an axis is `a * symbol + b`; `sizes` gives any
/// others. It throws `Error` for tensors that do not fit and for a failed check. A tensor whose strides are not its
/// buffer's is copied.
class TENFUSE_API CompiledNest {
 public:
  /// `inputs` gives the order in which calls pass the buffers that are neither computed nor constant.
  CompiledNest(const LoopNest& nest, std::vector<Buffer> inputs, const NestOptions& options = {});

  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs, const Substitution& sizes = {}) const;
  /// Writes into the caller's tensors, which may not overlap each other.
  void call_into(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                 const Substitution& sizes = {}) const;

 private:
  std::vector<Tensor> with_ints(std::vector<Tensor> inputs, const std::vector<Tensor>& outputs,
                                const Substitution& sizes) const;

  CompiledGraph graph_;
  NestOptions options_;
};

}  // namespace tenfuse
