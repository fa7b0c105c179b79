#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "lower/plan.h"
#include "tenfuse/passes.h"

namespace tenfuse {

/// Builds a graph, checks what it computes, and hands back its plan for a look at the loops.
class LoweringTest : public testing::Test {
 protected:
  using Value = GraphBuilder::Value;

  /// Bytes get any value, and often their extremes. Wider integers get values from 0 to 3.
  Value input(Sizes sizes, DType dtype = DType::float32, Sizes strides = {});
  Value weight(Shape sizes, DType dtype = DType::float32);
  Value op(const std::string& name, const std::vector<Value>& arguments) {
    return builder_.op("aten::" + name, arguments);
  }
  std::vector<Value> op(const std::string& name, const std::vector<Value>& arguments, int results) {
    return builder_.op("aten::" + name, arguments, results);
  }
  Value own_op(const std::string& name, const std::vector<Value>& arguments) {
    return builder_.op("tenfuse::" + name, arguments);
  }
  Value list(const std::vector<Value>& elements) { return builder_.list(elements); }
  Value cat(const std::vector<Value>& operands, int axis) { return op("cat", {list(operands), axis}); }

  /// Expects the reference's values from LLVM, and the same bits from the interpreter, from other numbers of threads,
  /// without fusion, and from the schedules of the other targets. Every symbol takes each of `sizes` in turn.
  /// Returns the plan for AVX2 on every machine, since fusion's costs depend on the vectors' width.
  Plan check(const std::vector<Value>& outputs, const std::vector<std::int64_t>& sizes = {1});

  static int count(const Plan& plan, Op op);
  /// Whether every store to an argument, in every step, is inside a vector loop. A padding one element wide is not.
  static bool is_vectorised(const Plan& plan);

  const Size n = Size::symbol("n");
  Quantize quantize = Quantize::none;

 private:
  Tensor random_tensor(DType dtype, const Shape& sizes);

  GraphBuilder builder_;
  std::vector<TensorType> inputs_;
  std::mt19937 random_;
};

}  // namespace tenfuse
