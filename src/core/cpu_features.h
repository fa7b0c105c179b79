#pragma once

// What each x86 level and each feature asks of a processor. The JIT and an object's own check both go by this.

#include <vector>

#include "tenfuse/target.h"

namespace tenfuse {

/// Bits that must all be set in one result of `cpuid`, or of `xgetbv`.
struct CpuTest {
  enum Register : std::uint8_t { eax, ebx, ecx, edx };
  /// In place of a leaf: the registers that the system saves.
  static constexpr std::uint32_t kXgetbv = ~0U;
  /// Older processors lack this leaf, and answer with another.
  static constexpr std::uint32_t kExtendedLeaf = 7;

  std::uint32_t leaf = 0;
  std::uint32_t subleaf = 0;
  Register result = eax;
  std::uint32_t mask = 0;
};

/// In an order in which each may be run once those before it have passed.
std::vector<CpuTest> cpu_tests_for(const Target& target);

/// As LLVM spells it.
const char* name_of(Feature feature);

/// The feature that gives this instruction set a dot product of four bytes.
inline Feature dot4_feature_of(InstructionSet set) {
  if (set == InstructionSet::neon) return Feature::dotprod;
  return set == InstructionSet::avx2 ? Feature::avx_vnni : Feature::avx512_vnni;
}
inline bool has_dot4(const Target& target) { return target.features.contains(dot4_feature_of(target.instruction_set)); }

inline const char* level_of(InstructionSet set) {
  return set == InstructionSet::neon ? "generic" : set == InstructionSet::avx2 ? "x86-64-v3" : "x86-64-v4";
}

#if defined(__x86_64__)
inline constexpr const char* kHostTriple = "x86_64-linux-gnu";
#else
inline constexpr const char* kHostTriple = "aarch64-linux-gnu";
#endif

}  // namespace tenfuse
