#pragma once

// A loop nest as native code. Each function here takes `inputs`: the buffers that are neither computed nor constant, in
// the order in which calls pass them.

#include "tenfuse/aot.h"
#include "tenfuse/loop_nest.h"

namespace tenfuse {

/// Those that concern a graph's passes have no effect.
using NestOptions = CompileOptions;

/// Immutable, cheap to copy, and callable from many threads at once.
///
/// A call takes the values of symbolic sizes from the tensors, where an axis is `a * symbol + b`; `sizes` gives any
/// others. It throws `Error` for tensors that do not fit and for a failed check. A tensor whose strides are not its
/// buffer's is copied.
class TENFUSE_API CompiledNest {
 public:
  CompiledNest(const LoopNest& nest, const std::vector<Buffer>& inputs, const NestOptions& options = {});

  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs, const Substitution& sizes = {}) const;
  /// Writes into the caller's tensors, which may not overlap each other.
  void call_into(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs,
                 const Substitution& sizes = {}) const;

  /// The same code, for the other kinds of call, `profile` and the tiers. Its last inputs are an int for each size that
  /// no tensor tells.
  const CompiledGraph& graph() const { return graph_; }

 private:
  std::vector<Tensor> with_ints(std::vector<Tensor> inputs, const std::vector<Tensor>& outputs,
                                const Substitution& sizes) const;

  CompiledGraph graph_;
};

/// As for a model. The object takes contiguous inputs.
TENFUSE_API void save_object(const std::string& path, const LoopNest& nest, const std::vector<Buffer>& inputs,
                             const ObjectOptions& object = {}, const NestOptions& options = {});

/// As for a graph, from `ShowStage::program` on.
TENFUSE_API std::string show(const LoopNest& nest, const std::vector<Buffer>& inputs, ShowStage stage,
                             const NestOptions& options = {}, const std::optional<Target>& target = std::nullopt);

}  // namespace tenfuse
