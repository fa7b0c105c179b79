#include "jit/bad_index.h"

#include "core/fail.h"
#include "loops/walk.h"

namespace tenfuse::jit {

std::optional<BadIndexFinder> BadIndexFinder::of(const Kernel& kernel) {
  bool checks_an_index = false;
  for_each_expr(kernel.body, [&](const Expr& x) { checks_an_index |= x->op == Op::checked && x->operands.size() > 2; });
  return checks_an_index ? std::optional(BadIndexFinder(kernel)) : std::nullopt;
}

std::string BadIndexFinder::describe(const CompiledKernel& code, std::int32_t status, void* const* buffers,
                                     const std::int64_t* symbols, std::int64_t tasks, std::int64_t work) const {
  // The interpreter takes about a second for these.
  constexpr std::int64_t kMostCycles = 10'000'000;
  if (work / tasks > kMostCycles) return "";
  for (std::int64_t task = 0; task < tasks; ++task) {
    if (code(buffers, symbols, task, task + 1) != status) continue;
    const auto found = interpreter_.find_bad_index(status, buffers, symbols, task, task + 1);
    return found ? fmt::format(": {}, for a dimension of size {}", found->index, found->size) : "";
  }
  return "";
}

}  // namespace tenfuse::jit
