#include "tenfuse/target.h"

#include <algorithm>
#include <array>
#include <optional>

#include "core/cpu_features.h"
#include "core/fail.h"

#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

namespace tenfuse {
namespace {

template <typename... Positions>
constexpr std::uint32_t bits(Positions... positions) {
  return ((1U << positions) | ...);
}

constexpr auto kAvx2Tests = std::to_array<CpuTest>({
    // SSE3, SSSE3, FMA, SSE4.1, SSE4.2, MOVBE, POPCNT, OSXSAVE, AVX and F16C.
    {1, 0, CpuTest::ecx, bits(0, 9, 12, 19, 20, 22, 23, 27, 28, 29)},
    {7, 0, CpuTest::ebx, bits(3, 5, 8)},     // BMI1, AVX2 and BMI2.
    {0x80000001, 0, CpuTest::ecx, bits(5)},  // LZCNT.
    {CpuTest::kXgetbv, 0, CpuTest::eax, bits(1, 2)},
});
constexpr CpuTest kAvx512Test{7, 0, CpuTest::ebx, bits(16, 17, 28, 30, 31)};  // F, DQ, CD, BW and VL.
constexpr CpuTest kAvx512StateTest{CpuTest::kXgetbv, 0, CpuTest::eax, bits(5, 6, 7)};

/// In the order of `Feature`.
constexpr auto kFeatures = std::to_array<std::pair<const char*, CpuTest>>({
    {"avxvnni", {7, 1, CpuTest::eax, bits(4)}},
    {"avx512vnni", {7, 0, CpuTest::ecx, bits(11)}},
    {"dotprod", {}},
    {"i8mm", {}},
});

bool host_passes([[maybe_unused]] const CpuTest& test) {
  std::array<unsigned, 4> words{};
#if defined(__x86_64__)
  if (test.leaf == CpuTest::kXgetbv) {
    __asm__ volatile("xgetbv" : "=a"(words[0]), "=d"(words[3]) : "c"(0));
  } else {
    __get_cpuid_count(test.leaf, test.subleaf, words.data(), &words[1], &words[2], &words[3]);
  }
#endif
  return (words.at(test.result) & test.mask) == test.mask;
}

bool host_has(Feature feature) {
#if defined(__x86_64__)
  return host_passes(kFeatures.at(static_cast<std::size_t>(feature)).second);
#else
  return feature == Feature::dotprod && (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#endif
}

/// `cpuid` is slow in a virtual machine, so it is asked once.
const std::optional<Target>& best_host() {
  static const auto& best = *new auto([]() -> std::optional<Target> {
    for (const InstructionSet set : {InstructionSet::avx512, InstructionSet::avx2, InstructionSet::neon}) {
      Target target{kHostTriple, level_of(set), set};
      const bool is_ours = target.triple.starts_with("aarch64") == (set == InstructionSet::neon);
      if (!is_ours || !std::ranges::all_of(cpu_tests_for(target), host_passes)) continue;
      if (host_has(dot4_feature_of(set))) target.features = {dot4_feature_of(set)};
      return target;
    }
    return std::nullopt;
  }());
  return best;
}

}  // namespace

std::vector<CpuTest> cpu_tests_for(const Target& target) {
  if (target.instruction_set == InstructionSet::neon) return {};
  std::vector<CpuTest> tests(kAvx2Tests.begin(), kAvx2Tests.end());
  if (target.instruction_set == InstructionSet::avx512) tests.insert(tests.end(), {kAvx512Test, kAvx512StateTest});
  for (const Feature feature : target.features) tests.push_back(kFeatures.at(static_cast<std::size_t>(feature)).second);
  return tests;
}

const char* name_of(Feature feature) { return kFeatures.at(static_cast<std::size_t>(feature)).first; }

bool Target::has_host() { return best_host().has_value(); }

Target Target::host() {
  if (!has_host()) fail("this processor lacks part of x86-64-v3 (AVX2, FMA, F16C, BMI2), which tenfuse needs");
  return *best_host();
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
