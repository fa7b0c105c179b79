#pragma once

// What the interpreter runs: a kernel as steps that read and write numbered slots.

#include "loops/interpreter.h"

namespace tenfuse {

using TapeSlot = std::int32_t;

struct TapeStep {
  enum class Code : std::uint8_t {
    /// `op` of a, b and c.
    apply,
    /// The commonest cases of `apply`.
    add_float,
    multiply_float,
    fma_float,
    select,
    /// The `MathFunction` numbered `extra`, of a and b.
    libm,

    /// Index arithmetic: `a + b * c`, `a // b`, `min(a, b)`, `max(a, b)` and `a`.
    multiply_add,
    quotient,
    minimum,
    maximum,
    copy,

    /// Element b of the pointer a, where `0 <= b < c` must hold. A store writes `result`. `extra` is the buffer's place
    /// in `Tape::buffers`.
    load,
    store,
    /// The pointer in the slot `a + value of b`, with the same check.
    member,
    /// Makes `result` point to a elements of the allocation numbered `extra`.
    allocate,
    /// Unless a holds, the kernel will return `extra`. With `Op::index`, b is the index that it checks and c the size.
    check,
    /// Runs `Tape::calls[extra]`.
    call,

    /// These move on by `extra` steps more than usual: always, unless a holds, or unless `a < b`.
    jump,
    jump_unless,
    jump_unless_below,
    /// Adds one to `result`, and jumps while it is below a.
    repeat,
  };

  Code code = Code::apply;
  Op op = Op::constant;
  DType dtype = DType::int64;
  DType operand_dtype = DType::int64;
  TapeSlot result = 0;
  TapeSlot a = 0;
  TapeSlot b = 0;
  TapeSlot c = 0;
  std::int32_t extra = 0;
};

struct TapeCall {
  ExternalFunction function = nullptr;
  std::vector<TapeSlot> pointers;
  std::vector<TapeSlot> sizes;
};

struct Tape {
  /// The slots of the kernel's `begin` and `end`. Its pointers follow, and then its symbols.
  static constexpr TapeSlot kBegin = 0;
  static constexpr TapeSlot kEnd = 1;
  static constexpr TapeSlot kFirstPointer = 2;

  std::string name;
  int pointer_count = 0;
  int symbol_count = 0;
  /// What each slot holds before the first step.
  std::vector<Scalar> slots;
  std::vector<TapeStep> steps;
  std::vector<TapeCall> calls;
  int allocation_count = 0;
  /// Keeps constants alive, and names the buffer of a bad access.
  std::vector<Buffer> buffers;
};

Tape record_tape(const Kernel& kernel, MathLibrary math);

inline Scalar scalar_of_pointer(const void* pointer) { return {reinterpret_cast<std::uintptr_t>(pointer)}; }

}  // namespace tenfuse
