#include "codegen/asmjit/emit.h"

#include <algorithm>

#include "codegen/asmjit/assemble.h"
#include "codegen/asmjit/selector.h"

namespace tenfuse::codegen {

std::optional<std::string> emit_x86(const linear::Function& function, bool validate) {
  // A routine's address would tie the code to this process.
  if (!function.calls.empty()) return std::nullopt;
  const auto is_missing = [](const linear::Instruction& x) {
    return is_dot(x.op) && (x.lanes == 1 || (x.op != Op::dot2 && x.op != Op::dot2_twice));
  };
  if (std::ranges::any_of(function.instructions, is_missing)) return std::nullopt;
  x86::Program program = x86::Selector(function).run();
  x86::remove_dead_steps(program);
  x86::coalesce_copies(program);
  return x86::assemble(program, validate);
}

}  // namespace tenfuse::codegen
