#include "graph/limits.h"

#include "core/fail.h"
#include "core/polynomial.h"

namespace tenfuse::ir {
namespace {

/// Counts a shared part each time that it occurs, as printing would, and stops once the budget is spent.
bool fits(const Size& size, int depth, int& budget) {
  if (depth > kMaxNesting || terms_of(size).size() > kMaxSizeTerms) return false;
  for (const Term& term : terms_of(size)) {
    if (--budget < 0) return false;
    for (const Size& operand : term.atom->operands) {
      if (!fits(operand, depth + 1, budget)) return false;
    }
  }
  return true;
}

}  // namespace

void check_text_bytes(std::size_t bytes, const std::string& file) {
  if (bytes > kMaxTextBytes) fail_at({file}, "IR text has at most {} bytes, found {}", kMaxTextBytes, bytes);
}

void require_within_limits(const Size& size) {
  int budget = kMaxSizeTermsInAll;
  if (fits(size, 0, budget)) return;
  fail_on_symbol(
      fmt::format("a symbolic size has at most {} terms, or {} with those inside them, and nests at most {} deep",
                  kMaxSizeTerms, kMaxSizeTermsInAll, kMaxNesting));
}

}  // namespace tenfuse::ir
