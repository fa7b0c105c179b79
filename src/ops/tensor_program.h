#pragma once

// A whole graph as tensor expressions: what the op table makes of it, and what lowering starts from.

#include "loops/definition.h"
#include "tenfuse/error.h"

namespace tenfuse {

/// Something that the sizes of a call must satisfy: `non_negative >= 0`.
struct Guard {
  Size non_negative;
  std::string message;
};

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
};

}  // namespace tenfuse
