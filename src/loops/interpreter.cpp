#include "loops/interpreter.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "core/fail.h"
#include "loops/math/expand.h"
#include "loops/tape.h"

namespace tenfuse {
namespace {

using Code = TapeStep::Code;

/// Fills each allocation, so that a read of what was never written gives a NaN or -1 every time.
constexpr std::byte kUnwritten{0xff};

Scalar floor_quotient(Scalar dividend, Scalar divisor) {
  const std::int64_t a = dividend.as_integer();
  const std::int64_t b = divisor.as_integer();
  if (b == 0) return {};
  if (b == -1) return {0 - dividend.bits};
  return Scalar::of_integer(a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0));
}

std::byte* pointer_of(Scalar slot) { return reinterpret_cast<std::byte*>(slot.bits); }

[[noreturn]] void report_stray_access(const Tape& tape, const TapeStep& step, Scalar position, Scalar limit) {
  internal_error(fmt::format("kernel {} reaches element {} of {}, which has {}", tape.name, position.as_integer(),
                             tape.buffers[step.extra].name(), limit.as_integer()));
}

void run_call(const TapeCall& call, const Scalar* slots) {
  std::vector<void*> pointers;
  for (const TapeSlot slot : call.pointers) pointers.push_back(pointer_of(slots[slot]));
  std::vector<std::int64_t> sizes;
  for (const TapeSlot slot : call.sizes) sizes.push_back(slots[slot].as_integer());
  call.function(pointers.data(), sizes.data());
}

std::vector<Scalar> slots_for(const Tape& tape, void* const* buffers, const std::int64_t* symbols, std::int64_t begin,
                              std::int64_t end) {
  std::vector<Scalar> slots = tape.slots;
  slots[Tape::kBegin] = Scalar::of_integer(begin);
  slots[Tape::kEnd] = Scalar::of_integer(end);
  TapeSlot next = Tape::kFirstPointer;
  for (int k = 0; k < tape.pointer_count; ++k) slots[next++] = scalar_of_pointer(buffers[k]);
  for (int k = 0; k < tape.symbol_count; ++k) slots[next++] = Scalar::of_integer(symbols[k]);
  return slots;
}

/// `ends_at` hears of each check that fails.
std::int32_t run(const Tape& tape, Scalar* slots, const std::function<bool(const TapeStep&)>& ends_at = nullptr) {
  std::vector<std::vector<std::byte>> allocations(tape.allocation_count);
  std::int32_t failure = 0;
  const TapeStep* const last = tape.steps.data() + tape.steps.size();
  for (const TapeStep* step = tape.steps.data(); step != last; ++step) {
    Scalar& result = slots[step->result];
    const Scalar a = slots[step->a];
    const Scalar b = slots[step->b];
    const Scalar c = slots[step->c];
    const auto position = [&] {
      if (b.as_integer() < 0 || b.as_integer() >= c.as_integer()) report_stray_access(tape, *step, b, c);
      return b.as_integer();
    };
    switch (step->code) {
      case Code::apply: result = apply(step->op, step->dtype, step->operand_dtype, a, b, c); break;
      case Code::add_float: result = Scalar::of_float(a.as_float() + b.as_float()); break;
      case Code::multiply_float: result = Scalar::of_float(a.as_float() * b.as_float()); break;
      case Code::fma_float: result = Scalar::of_float(std::fma(a.as_float(), b.as_float(), c.as_float())); break;
      case Code::select: result = a.bits != 0 ? b : c; break;
      case Code::libm: result = libm_math(static_cast<MathFunction>(step->extra), step->dtype, a, b); break;

      case Code::multiply_add: result.bits = a.bits + b.bits * c.bits; break;
      case Code::quotient: result = floor_quotient(a, b); break;
      case Code::minimum: result = a.as_integer() < b.as_integer() ? a : b; break;
      case Code::maximum: result = a.as_integer() > b.as_integer() ? a : b; break;
      case Code::copy: result = a; break;

      case Code::load:
        if (step->dtype == DType::float32) {
          std::uint32_t bits = 0;
          std::memcpy(&bits, pointer_of(a) + position() * sizeof bits, sizeof bits);
          result.bits = bits;
        } else {
          result = load_scalar(step->dtype, pointer_of(a) + position() * size_of(step->dtype));
        }
        break;
      case Code::store:
        if (step->dtype == DType::float32) {
          const auto bits = static_cast<std::uint32_t>(result.bits);
          std::memcpy(pointer_of(a) + position() * sizeof bits, &bits, sizeof bits);
        } else {
          store_scalar(step->dtype, pointer_of(a) + position() * size_of(step->dtype), result);
        }
        break;
      case Code::member: result = slots[step->a + position()]; break;
      case Code::allocate:
        allocations[step->extra].assign(std::max<std::int64_t>(a.as_integer(), 0) * size_of(step->dtype), kUnwritten);
        result = scalar_of_pointer(allocations[step->extra].data());
        break;
      case Code::check:
        if (a.bits == 0 && failure == 0) failure = step->extra;
        if (a.bits == 0 && ends_at && ends_at(*step)) return failure;
        break;
      case Code::call: run_call(tape.calls[step->extra], slots); break;

      case Code::jump: step += step->extra; break;
      case Code::jump_unless:
        if (a.bits == 0) step += step->extra;
        break;
      case Code::jump_unless_below:
        if (a.as_integer() >= b.as_integer()) step += step->extra;
        break;
      case Code::repeat:
        ++result.bits;
        if (result.as_integer() < a.as_integer()) step += step->extra;
        break;
    }
  }
  return failure;
}

}  // namespace

Interpreter::Interpreter(const Kernel& kernel, MathLibrary math)
    : tape_(std::make_shared<Tape>(record_tape(kernel, math))) {}

std::int32_t Interpreter::operator()(void* const* buffers, const std::int64_t* symbols, std::int64_t begin,
                                     std::int64_t end) const {
  return run(*tape_, slots_for(*tape_, buffers, symbols, begin, end).data());
}

std::optional<Interpreter::BadIndex> Interpreter::find_bad_index(std::int32_t status, void* const* buffers,
                                                                 const std::int64_t* symbols, std::int64_t begin,
                                                                 std::int64_t end) const {
  std::vector<Scalar> slots = slots_for(*tape_, buffers, symbols, begin, end);
  std::optional<BadIndex> found;
  run(*tape_, slots.data(), [&](const TapeStep& check) {
    if (check.extra == status && check.op == Op::index)
      found = {slots[check.b].as_integer(), slots[check.c].as_integer()};
    return check.extra == status;
  });
  return found;
}

std::int32_t Interpreter::operator()(void* const* buffers, const std::int64_t* symbols) const {
  return (*this)(buffers, symbols, -Size::kUnbounded, Size::kUnbounded);
}

}  // namespace tenfuse
