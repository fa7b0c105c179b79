#pragma once

#include <cstdint>
#include <set>
#include <string>

#include "tenfuse/export.h"

namespace tenfuse {

enum class InstructionSet : std::uint8_t { avx2, avx512, neon };

/// Instructions beyond those of an `InstructionSet`.
enum class Feature : std::uint8_t { avx_vnni, avx512_vnni, dotprod, i8mm };

/// The machine that code is generated for.
struct TENFUSE_API Target {
  std::string triple;
  std::string cpu;
  InstructionSet instruction_set = InstructionSet::avx2;
  std::set<Feature> features;

  /// Whether this machine runs generated code: an x86 processor needs the level x86-64-v3.
  static bool has_host();
  /// This machine. Throws `Error` if it does not.
  static Target host();
  /// An empty triple is the host's. An empty CPU is x86-64-v3 or generic AArch64, and "native" this machine's.
  static Target named(const std::string& triple, const std::string& cpu = "");

  /// 32-bit lanes in one vector register.
  int lanes() const;
  int vector_registers() const;

  bool operator==(const Target&) const = default;
};

}  // namespace tenfuse
