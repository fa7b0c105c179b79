#include "tenfuse/target.h"

#include <algorithm>
#include <array>

#include "core/fail.h"

namespace tenfuse {
namespace {

#if defined(__x86_64__)
constexpr const char* kHostTriple = "x86_64-linux-gnu";
#else
constexpr const char* kHostTriple = "aarch64-linux-gnu";
#endif

constexpr auto kAvx2Cpus = std::to_array<std::string_view>(
    {"x86-64-v3", "haswell", "broadwell", "skylake", "alderlake", "znver1", "znver2", "znver3"});
constexpr auto kAvx512Cpus = std::to_array<std::string_view>(
    {"x86-64-v4", "skylake-avx512", "cascadelake", "icelake-server", "sapphirerapids", "znver4", "znver5"});

}  // namespace

bool Target::has_host() {
#if defined(__x86_64__)
  return __builtin_cpu_supports("x86-64-v3") != 0;
#else
  return true;
#endif
}

Target Target::host() {
  if (!has_host()) fail("this processor lacks part of x86-64-v3 (AVX2, FMA, F16C, BMI2), which tenfuse needs");
#if defined(__x86_64__)
  if (__builtin_cpu_supports("x86-64-v4")) return named(kHostTriple, "x86-64-v4");
#endif
  return named(kHostTriple);
}

Target Target::named(const std::string& triple, const std::string& cpu) {
  const std::string full = triple.empty() ? kHostTriple : triple;
  const std::string architecture = full.substr(0, full.find('-'));
  if (architecture == "aarch64" || architecture == "arm64") {
    return {full, cpu.empty() ? "generic" : cpu, InstructionSet::neon};
  }
  if (architecture != "x86_64") {
    fail("unknown target '{}': expected a triple for x86_64 or aarch64, such as aarch64-linux-gnu", full);
  }
  if (cpu.empty()) return {full, "x86-64-v3", InstructionSet::avx2};
  if (std::ranges::count(kAvx2Cpus, cpu) != 0) return {full, cpu, InstructionSet::avx2};
  if (std::ranges::count(kAvx512Cpus, cpu) != 0) return {full, cpu, InstructionSet::avx512};
  std::string known;
  for (const auto name : kAvx2Cpus) known += fmt::format("{}, ", name);
  for (const auto name : kAvx512Cpus) known += fmt::format("{}, ", name);
  fail("unknown CPU '{}' for {}: expected one of {}", cpu, full, known.substr(0, known.size() - 2));
}

int Target::lanes() const {
  switch (instruction_set) {
    case InstructionSet::avx512: return 16;
    case InstructionSet::avx2: return 8;
    default: return 4;
  }
}

int Target::vector_registers() const { return instruction_set == InstructionSet::avx2 ? 16 : 32; }

}  // namespace tenfuse
