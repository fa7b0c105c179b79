#pragma once

// A lowered graph: scheduled kernels, the order to call them in, and where every buffer lives.

#include <array>
#include <span>

#include "loops/linear.h"
#include "ops/tensor_program.h"
#include "tenfuse/target.h"

namespace tenfuse {

/// Memory that a kernel is given.
struct Slot {
  enum class Kind : std::uint8_t {
    input,
    output,
    /// `Plan::constants[index]`, from its first element.
    constant,
    /// `Plan::prepared_bytes[index]` bytes, 64-byte aligned, which a setup step fills.
    prepared,
    /// `Plan::workspace_offsets[index]` bytes into the workspace.
    workspace,
    /// The block of this number, whose size follows from data. A `Reserve` step comes before its uses.
    block,
  };

  Kind kind = Kind::input;
  int index = 0;

  bool operator==(const Slot&) const = default;
};

/// One call of a kernel.
struct Launch {
  int kernel = 0;
  std::vector<Slot> buffers;
  /// The kernel's `begin` and `end` cover 0 to `tasks`, in one call or in several that may run at once.
  Size tasks = 1;
  /// Roughly the cycles that one thread needs for all the tasks.
  Size work;
  /// The ops that were fused into it.
  std::vector<Origin> origins;
};

struct Step;

/// Runs `body` with `var` at each value from `begin` to before `end`, but only while the bool at `condition` is true.
struct Repeat {
  Size var;
  Size begin;
  Size end;
  std::vector<Step> body;
  std::optional<Slot> condition;
};

/// Runs the first block if the bool at `condition` is true, and else the second.
struct Branch {
  Slot condition;
  std::array<std::vector<Step>, 2> blocks;
};

/// Gives the symbols the int64 values at `slot`.
struct Let {
  Sizes symbols;
  Slot slot;
};

/// Ends the call unless the guard holds.
struct Require {
  Guard guard;
  Place place;
};

/// Makes a block at least so large. What it held is lost.
struct Reserve {
  Slot slot;
  Size bytes;
};

/// All of `Plan::found_symbols` have their values, and nothing has been written to an output yet.
struct SizeOutputs {};

struct Step {
  std::variant<Launch, Repeat, Branch, Let, Require, Reserve, SizeOutputs> form;
};

/// The lists of steps directly within a step.
template <typename AnyStep>
auto blocks_of(AnyStep& step) {
  using Steps = std::span<std::conditional_t<std::is_const_v<AnyStep>, const std::vector<Step>, std::vector<Step>>>;
  if (auto* repeat = std::get_if<Repeat>(&step.form)) return Steps(&repeat->body, 1);
  auto* branch = std::get_if<Branch>(&step.form);
  return branch != nullptr ? Steps(branch->blocks) : Steps();
}

/// Each step, before those within it.
template <typename Steps, typename Visit>
void for_each_step(Steps& steps, const Visit& visit) {
  for (auto& step : steps) {
    visit(step);
    for (auto& block : blocks_of(step)) for_each_step(block, visit);
  }
}

/// The slots that the step itself reads or writes.
std::span<Slot> slots_of(Step& step);

/// All that are in these steps, in order.
std::vector<Launch> launches_in(const std::vector<Step>& steps);

/// A launch is worth a further thread for each so many cycles of work: waking a spinning pool costs about 1.5 µs.
inline constexpr std::int64_t kWorkPerThread = 8000;
inline bool may_use_threads(const Size& work) { return !provably_lt(work, 2 * kWorkPerThread); }

struct PlanInput {
  std::string name;
  TensorType type;
  /// Set for an int: its value is passed among the symbols, and its buffer is never read.
  std::optional<Size> symbol;
  /// The call changes it, so it must overlap no other input.
  bool written = false;
  /// See `ProgramInput`.
  bool needs_own_strides = false;
};

struct Plan {
  Target target;
  std::vector<PlanInput> inputs;
  /// Dense, with the axes in eager's order.
  std::vector<TensorType> outputs;
  /// A call gives these their values. Each kernel takes them first, in this order.
  Sizes symbols;
  /// Steps give these theirs, and the outputs' sizes mention the `found_symbols` among them.
  Sizes bound_symbols;
  Sizes found_symbols;
  std::vector<Guard> guards;

  /// Each is distinct: equal layers share one.
  std::vector<Kernel> kernels;
  std::vector<Tensor> constants;
  std::vector<std::int64_t> prepared_bytes;
  /// Run once, when the plan is loaded: they pack weights and fold what depends on constants alone. They use no
  /// symbol, and only constant and prepared slots. What no later step uses can be freed or evicted.
  std::vector<Launch> setup;
  /// Run in order on each call, up to the first that fails.
  std::vector<Step> steps;

  /// Multiples of 64.
  Sizes workspace_offsets;
  Size workspace_bytes;
  int block_count = 0;

  void add_to_workspace(const Size& bytes) {
    constexpr std::int64_t kAlignment = 64;
    workspace_offsets.push_back(workspace_bytes);
    workspace_bytes = workspace_bytes + ceil_div(bytes, kAlignment) * kAlignment;
  }
};

struct LoweringOptions {
  Target target;
  /// Inputs and outputs are contiguous, whatever their types say.
  bool contiguous = false;
  /// Off, each op's result goes through memory, as in eager.
  bool fuse = true;
};

/// The stages between a tensor program and its plan, as text.
struct LoweringTrace {
  std::string nests;
  std::string fusion;
};

Plan lower(const TensorProgram& program, const LoweringOptions& options, LoweringTrace* trace = nullptr);

/// For each kernel; with no instruction for those that only the setup uses.
std::vector<linear::Function> linearize(const Plan& plan);

std::string to_string(const TensorProgram& program);
/// Each kernel's loops, and the steps.
std::string to_string(const Plan& plan);

}  // namespace tenfuse
