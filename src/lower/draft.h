#pragma once

// A plan while it is made. A program is cut into segments that have no control flow, and those are lowered in turn.

#include "loops/kernel_equality.h"
#include "lower/plan.h"

namespace tenfuse {

struct Segment {
  /// Its symbols begin with the plan's. Its controls are not looked at.
  const TensorProgram& program;
  /// Where its inputs are, and where its outputs go. With none, they are the plan's own.
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;
  /// The counter of the innermost loop around it, or 0.
  Size counter;
  bool is_in_branch = false;
};

class Draft {
 public:
  Draft(const LoweringOptions& options, LoweringTrace* trace) : options_(options), trace_(trace) {}

  Plan plan;

  /// Until `finish`, the slots of the workspace and the blocks each stand for one value.
  Slot new_variable(const Size& bytes);
  /// Appends what makes room for so many bytes in a variable, if that is left to the call.
  void reserve(const Slot& slot, const Size& bytes, std::vector<Step>& steps) const;
  /// Memory that these symbols size is planned for their largest values.
  void note_bounded(const Size& symbol) { bounded_.push_back(symbol); }

  /// The kernel's number in the plan, where an equal one may be already.
  int add_kernel(Kernel kernel);
  Slot add_constant(const Tensor& values);

  /// Appends its steps, and returns the types of its inputs and outputs in an otherwise empty plan.
  Plan add_segment(const Segment& segment, std::vector<Step>& steps);
  Plan finish() &&;

 private:
  /// In the plan's symbols alone, if it can be.
  std::optional<Size> planned(const Size& bytes) const;

  const LoweringOptions& options_;
  LoweringTrace* trace_;
  KernelNumbers numbers_;
  Sizes variable_bytes_;
  Sizes bounded_;
  bool multiplies_bytes_ = false;
};

/// Appends all the steps of a program that has controls.
void lower_controls(const TensorProgram& program, Draft& draft);

/// Gives the variables their places, which those that are never live together share.
void plan_memory(const Sizes& variable_bytes, Plan& plan);

}  // namespace tenfuse
