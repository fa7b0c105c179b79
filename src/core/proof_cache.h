#pragma once

#include <unordered_map>

#include "core/polynomial.h"

namespace tenfuse {

/// While one lives, `provably_le` on its thread works out each inequality once. Like layers ask for the same proofs,
/// which with symbolic sizes are half of a compile. No answer changes.
class ProofCache {
 public:
  ProofCache();
  ProofCache(const ProofCache&) = delete;
  ProofCache& operator=(const ProofCache&) = delete;
  ~ProofCache();

  /// Whether `size >= 0` can be proved.
  static bool non_negative(const Size& size);

 private:
  ProofCache* outer_;
  std::unordered_map<Size, bool, SizeHash> verdicts_;
};

}  // namespace tenfuse
