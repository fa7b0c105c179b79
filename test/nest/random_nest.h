#pragma once

#include "loops/nest/nest.h"
#include "support/random.h"

namespace tenfuse::test {

/// A few stages of stencils, reductions, scans, products and gathers, with values for what they read.
struct RandomNest {
  explicit RandomNest(Random& random);

  std::vector<Buffer> inputs;
  std::vector<Tensor> tensors;
  Substitution sizes;
  std::vector<Buffer> stages;
  std::vector<Buffer> outputs;
};

/// The outputs of the whole statement on the interpreter, with no part of the compiler in between.
std::vector<Tensor> interpret(const LoopTree& nest, const Stmt& stmt, const RandomNest& given);

}  // namespace tenfuse::test
