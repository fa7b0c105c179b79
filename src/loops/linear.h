#pragma once

// A kernel as straight-line instructions between structured loops: what the machine-code back ends consume.
//
// All the target-independent work is done here. Loops are unrolled, vector loops are split into registers and
// interleaved, math functions are expanded, common values are shared and invariant ones hoisted. Half and bfloat16
// have become int16 in memory and float32 in registers.

#include <array>

#include "loops/stmt.h"

namespace tenfuse::linear {

/// An instruction's position, which also names its result. A result is used only inside the loop or branch that
/// defines it; values cross iterations through locals.
using Id = std::int32_t;
inline constexpr Id kNone = -1;

enum class Code : std::uint8_t {
  /// `value` in every lane.
  constant,
  /// Lane k holds k.
  iota,
  /// `symbols[immediate]`.
  symbol,
  /// The kernel's `begin` and `end` arguments.
  task_begin,
  task_end,

  /// The pointer `buffers[immediate + a]`, where `a` is optional. A pointer's dtype is that of its elements.
  argument,
  /// A pointer to `Function::locals[immediate]`.
  local,
  /// A pointer to `Function::constants[immediate]`.
  table,
  /// The pointer `a`, moved by the int64 `b` elements.
  advance,
  /// The argument pointer `a` as an int64.
  address,

  /// `op`, from `cast` to `select`, of a, b and c, which have this instruction's lanes. Integer divisors are neither 0
  /// nor -1, and shift counts are below the width. A cast from a float to an integer is to int32 or int64, with the
  /// minimum for what is out of range. No cast is to bool.
  compute,
  /// A float32 shifted in from an int16 that holds a half, and the reverse, which rounds to even.
  from_half,
  to_half,
  /// The int32 or int64 `a` shifted right by the constant `immediate`, with zeros coming in.
  shift_right_logical,
  /// The scalar `a` in every lane.
  broadcast,
  /// Lane k is lane `Function::shuffles[immediate][k]` of `a` followed by `b`.
  shuffle,
  /// Whether a lane of the bool `a` is true.
  any,

  /// These reach memory at the pointer `a`, plus the optional int64 scalar `b`, plus `immediate`, all in elements.
  /// Lanes lie side by side in runs of `run`, and where there are several runs they start `stride` apart. With
  /// `count`, an int64 scalar from 0 to `lanes`, only so many lanes touch memory and the others load as zero. Bools
  /// are uint8 in memory. A store writes `c`.
  load,
  store,
  /// The same, where `b` is an int32 or int64 vector of one offset for each lane. Later lanes win.
  gather,
  scatter,

  /// Asks for the line that a scalar load would read, into the second-level cache. It cannot fault.
  prefetch,

  /// Where the bool scalar `a` is true, the kernel will return `immediate` when it is done.
  fail,
  /// Calls `Function::calls[immediate]`.
  call,

  /// Runs up to the matching `end` for each int64 from `a` to before `b`, which is its result. `a < b` holds.
  loop,
  /// Runs up to the matching `end` where the bool scalar `a` is true. `immediate` is 1 where that is rare.
  branch,
  end,
};

struct Instruction {
  Code code = Code::constant;
  Op op = Op::constant;
  DType dtype = DType::int64;
  /// A store that may bypass the cache. Its address is aligned to its size, and the kernel must fence before it
  /// returns. Or a prefetch that stops short of the first-level cache.
  bool streaming = false;
  /// 1 for a scalar; else a power of two, at most the `lanes` given to `linearize`.
  std::int16_t lanes = 1;
  std::int16_t run = 1;
  Id a = kNone;
  Id b = kNone;
  Id c = kNone;
  Id stride = kNone;
  Id count = kNone;
  std::int64_t immediate = 0;
  Scalar value;

  bool is_indexed() const { return code == Code::gather || code == Code::scatter; }
  bool operator==(const Instruction&) const = default;
};

/// Stack memory, aligned to 64 bytes.
struct Local {
  DType dtype = DType::float32;
  std::int64_t elements = 0;
  /// Every access is a plain load or store at a constant offset with no `count`, so registers can hold it.
  bool in_registers = false;
  /// See `BufferNode`. Each step of a tile takes the sum so far as its operand `c`.
  bool is_tile = false;
};

struct ExternalCall {
  /// With no address, it is called by its symbol.
  ExternalRoutine routine;
  std::vector<Id> pointers;
  std::vector<Id> sizes;
};

/// Has the signature `KernelFunction`. No instruction is dead.
struct Function {
  std::string name;
  std::vector<Instruction> instructions;
  std::vector<Local> locals;
  /// Contiguous, read-only data that goes with the code.
  std::vector<Tensor> constants;
  std::vector<std::vector<int>> shuffles;
  std::vector<ExternalCall> calls;
};

/// `lanes` is `Target::lanes()`, for every dtype: a vector of 64-bit values takes two registers, and one of narrow
/// values part of one. Any kernel can be linearized for any `lanes`.
Function linearize(const Kernel& kernel, int lanes);

std::string to_string(const Function& function);

}  // namespace tenfuse::linear
