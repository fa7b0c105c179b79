#pragma once

// A whole graph as tensor expressions: what the op table makes of it, and what lowering starts from.

#include "loops/definition.h"
#include "tenfuse/error.h"

namespace tenfuse {

/// The graph node that a buffer comes from.
struct Origin {
  std::string op;
  Place place;
};

struct ProgramInput {
  std::string name;
  /// A float, a bool or an int is 0-d: a float64, a bool or an int64.
  TensorType type;
  /// Not defined for an int, which is `symbol` instead.
  Buffer buffer;
  std::optional<Size> symbol;
  /// A copy with these strides would not do for a tensor with others.
  bool needs_own_strides = false;
};

struct ProgramOutput {
  /// Its strides are eager's, which may have gaps or be 0.
  Buffer buffer;
  std::optional<Quantization> quantization;
};

/// After the call, `inputs[input]` holds `value`.
struct WriteBack {
  int input = 0;
  Buffer value;
};

struct Stage {
  Buffer buffer;
  Origin origin;
};

struct TensorProgram;

/// From here on, each symbol has the value of its element of `values`, which are int64.
struct Binding {
  Sizes symbols;
  Buffer values;
  /// The values are sure to lie in the symbols' ranges, and memory for the largest is no waste.
  bool is_bounded = false;
};

/// Runs the first block where the 0-d `condition` is true, and else the second. Their outputs become `results`. A size
/// in which they differ is a symbol, which each binds last.
struct Branches {
  Buffer condition;
  std::vector<TensorProgram> blocks;
  std::vector<Buffer> results;
};

/// Runs `body` for each `counter` from 0 to below `count`. Its inputs start as `initial`, its write-backs change them,
/// and after the loop they stand for their last values.
struct Recurrence {
  Size counter;
  Size count;
  std::vector<Buffer> initial;
  std::shared_ptr<TensorProgram> body;
  /// The first input is a 0-d bool, and the loop ends once that is false.
  bool has_condition = false;
};

/// Loops that a user has scheduled. They fill `results` from `operands`, each of which they take in its own strides.
struct ScheduledNest {
  Stmt body;
  /// What stands in `body` for each operand and then for each result.
  std::vector<Buffer> parameters;
  /// The other buffers that it does not allocate.
  std::vector<Buffer> temporaries;
  /// Those that `body` mentions and does not bind.
  Sizes symbols;
  std::vector<Buffer> operands;
  std::vector<Buffer> results;
};

/// What cannot be told by stages alone. A guard is here if only part of a call needs it, or it mentions a bound symbol.
struct Control {
  std::variant<Guard, Binding, Branches, Recurrence, ScheduledNest> form;
  Origin origin;
  /// As `TensorProgram::checks`, to be run before it.
  std::vector<Buffer> checks;
};

/// A whole graph, or a block of one. A block's stages may read those of the programs around it.
struct TensorProgram {
  TensorProgram() = default;
  TensorProgram(const TensorProgram&) = default;
  TensorProgram(TensorProgram&&) = default;
  TensorProgram& operator=(const TensorProgram&) = default;
  TensorProgram& operator=(TensorProgram&&) = default;
  /// Consumers go first, so that a long chain is not freed by recursion.
  ~TensorProgram() {
    outputs.clear();
    write_backs.clear();
    checks.clear();
    controls.clear();
    while (!stages.empty()) stages.pop_back();
  }

  std::vector<ProgramInput> inputs;
  /// Flattened. One may be an input, a constant or another output; it is still returned in memory of its own.
  std::vector<ProgramOutput> outputs;
  std::vector<WriteBack> write_backs;
  /// 0-d buffers that nothing reads, and that each call computes for the checks in them.
  std::vector<Buffer> checks;
  /// Every buffer that has a definition, producers first. Some may be unused.
  std::vector<Stage> stages;
  /// The symbols in the inputs, in order of first appearance.
  Sizes symbols;
  std::vector<Guard> guards;
  /// In order. A stage may be computed at any time after those that it depends on.
  std::vector<Control> controls;
};

}  // namespace tenfuse
