// Targets by the names that LLVM has for them.

#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/AArch64TargetParser.h>
#include <llvm/TargetParser/Triple.h>
#include <llvm/TargetParser/X86TargetParser.h>

#include "codegen/native.h"
#include "core/cpu_features.h"
#include "core/fail.h"
#include "tenfuse/aot.h"

namespace tenfuse {
namespace {

/// An object uses no instruction that it cannot ask for first. Every Mac has the dot product.
bool tells_features(const llvm::Triple& system) {
  return !system.isOSNetBSD() && !system.isOSOpenBSD() && (!system.isOSDarwin() || system.isMacOSX());
}

Target aarch64_target(const std::string& triple, const std::string& cpu) {
  Target target{triple, cpu.empty() ? "generic" : cpu, InstructionSet::neon};
  const auto known = llvm::AArch64::parseCpu(target.cpu);
  if (known && known->getImpliedExtensions().test(llvm::AArch64::AEK_DOTPROD)) target.features = {Feature::dotprod};
  return target;
}

Target x86_target(const std::string& triple, const std::string& cpu) {
  const std::string name = cpu.empty() ? level_of(InstructionSet::avx2) : cpu;
  llvm::SmallVector<llvm::StringRef> own;
  if (llvm::X86::parseArchX86(name, /*Only64Bit=*/true) != llvm::X86::CK_None) llvm::X86::getFeaturesForCPU(name, own);
  llvm::StringMap<bool> implied;
  for (const llvm::StringRef feature : own) llvm::X86::updateImpliedFeatures(feature, implied[feature] = true, implied);
  // Every processor with one of these has the rest of its level.
  if (!implied["avx2"]) {
    fail(
        "unknown CPU '{}' for {}: expected native, or LLVM's name for one with AVX2, such as x86-64-v3, x86-64-v4, "
        "haswell or znver4",
        cpu, triple);
  }
  Target target{triple, name, implied["avx512bw"] ? InstructionSet::avx512 : InstructionSet::avx2};
  if (const Feature feature = dot4_feature_of(target.instruction_set); implied[name_of(feature)])
    target.features = {feature};
  return target;
}

/// With the features that the processor reports, since a virtual machine may hide some that its name implies.
Target native_target(const std::string& triple, bool is_aarch64) {
  if (is_aarch64 != llvm::Triple(kHostTriple).isAArch64()) fail("this machine's CPU is not one for {}", triple);
  Target target = Target::host();
  target.triple = triple;
  target.cpu = codegen::host_cpu();
  return target;
}

}  // namespace

Target Target::named(const std::string& triple, const std::string& cpu) {
  const std::string full = triple.empty() ? kHostTriple : triple;
  const std::string architecture = full.substr(0, full.find('-'));
  const bool is_aarch64 = architecture == "aarch64" || architecture == "arm64";
  if (!is_aarch64 && architecture != "x86_64")
    fail("unknown target '{}': expected a triple for x86_64 or aarch64, such as aarch64-linux-gnu", full);
  Target target = cpu == "native" ? native_target(full, is_aarch64)
                  : is_aarch64    ? aarch64_target(full, cpu)
                                  : x86_target(full, cpu);
  if (is_aarch64 && !tells_features(llvm::Triple(llvm::Triple::normalize(full)))) target.features.clear();
  return target;
}

std::vector<Target> targets_named(const std::string& triple, const std::string& cpus) {
  llvm::SmallVector<llvm::StringRef> names;
  llvm::StringRef(cpus).split(names, ',');
  std::vector<Target> targets;
  for (const llvm::StringRef name : names) targets.push_back(Target::named(triple, name.trim().str()));
  return targets;
}

}  // namespace tenfuse
