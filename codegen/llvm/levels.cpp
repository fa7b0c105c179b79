// How an object asks the processor which of its levels it can run.

#include <llvm/IR/InlineAsm.h>

#include "codegen/llvm/runtime.h"
#include "core/cpu_features.h"

namespace tenfuse::codegen {
namespace {

/// Returns false from the function unless the processor passes each test.
void test_x86(FunctionBuilder& b, const Target& level) {
  llvm::Type* i32 = b.getInt32Ty();
  const auto query = [&](const CpuTest& test) {
    const bool is_state = test.leaf == CpuTest::kXgetbv;
    auto* type = llvm::FunctionType::get(llvm::StructType::get(i32, i32, i32, i32), {i32, i32}, false);
    auto* code = llvm::InlineAsm::get(type, is_state ? "xgetbv" : "cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}",
                                      /*hasSideEffects=*/true);
    return b.CreateExtractValue(b.CreateCall(code, {b.getInt32(is_state ? 0 : test.leaf), b.getInt32(test.subleaf)}),
                                test.result);
  };
  const auto no = [&] { return b.getFalse(); };
  std::set<std::uint32_t> asked;
  for (const CpuTest& test : cpu_tests_for(level)) {
    const bool is_first = asked.insert(test.leaf).second;
    // macOS starts to save the AVX-512 registers only when a thread first uses them.
    if (test.leaf == CpuTest::kXgetbv && !is_first && b.triple().isOSDarwin()) continue;
    if (test.leaf == CpuTest::kExtendedLeaf && is_first)
      b.return_if(b.CreateICmpULT(query({}), b.getInt32(test.leaf)), no);
    b.return_if(b.CreateICmpNE(b.CreateAnd(query(test), test.mask), b.getInt32(test.mask)), no);
  }
}

llvm::Value* has_dotprod(FunctionBuilder& b) {
  if (b.triple().isOSDarwin()) return b.getTrue();
  if (b.triple().isOSWindows()) {
    // KUSER_SHARED_DATA.ProcessorFeatures[PF_ARM_V82_DP_INSTRUCTIONS_AVAILABLE], as IsProcessorFeaturePresent reads it.
    constexpr std::int64_t kFlag = 0x7ffe0000 + 0x274 + 43;
    return b.CreateIsNotNull(b.CreateLoad(b.getInt8Ty(), b.CreateIntToPtr(b.getInt64(kFlag), b.getPtrTy())));
  }
  // Linux and FreeBSD answer in the processor's place.
  auto* read = llvm::InlineAsm::get(llvm::FunctionType::get(b.getInt64Ty(), false), "mrs $0, ID_AA64ISAR0_EL1", "=r",
                                    /*hasSideEffects=*/true);
  constexpr std::uint64_t kDotProductField = std::uint64_t{15} << 44U;
  return b.CreateIsNotNull(b.CreateAnd(b.CreateCall(read), kDotProductField));
}

llvm::Function* add_level_test(FunctionBuilder& b, const Target& level) {
  llvm::Function* test = b.start("tenfuse.runs_" + level.cpu, b.getInt1Ty(), {});
  if (b.triple().isX86()) test_x86(b, level);
  b.CreateRet(level.features.contains(Feature::dotprod) ? has_dotprod(b) : b.getTrue());
  return test;
}

}  // namespace

llvm::Function* add_level_choice(FunctionBuilder& b, const std::vector<Target>& levels) {
  llvm::Type* i32 = b.getInt32Ty();
  if (!b.triple().isX86() && levels[0].features.empty()) {
    llvm::Function* only = b.start("tenfuse.level", i32, {});
    b.CreateRet(b.getInt32(0));
    return only;
  }
  std::vector<llvm::Function*> tests;
  for (const Target& level : levels) tests.push_back(add_level_test(b, level));

  // Asking traps into the kernel or the hypervisor, so the answer is kept: 0, or one more than the position. Threads
  // that race write the same.
  auto* kept = new llvm::GlobalVariable(b.module(), i32, /*isConstant=*/false, llvm::GlobalValue::InternalLinkage,
                                        b.getInt32(0), "tenfuse.kept_level");
  llvm::Function* choice = b.start("tenfuse.level", i32, {});
  llvm::LoadInst* known = b.CreateLoad(i32, kept);
  known->setAtomic(llvm::AtomicOrdering::Monotonic);
  b.return_if(b.CreateIsNotNull(known), [&] { return b.CreateSub(known, b.getInt32(1)); });
  const auto keep = [&](std::size_t position) {
    b.CreateStore(b.getInt32(position + 1), kept)->setAtomic(llvm::AtomicOrdering::Monotonic);
    return b.getInt32(position);
  };
  for (std::size_t k = 0; k < tests.size(); ++k) b.return_if(b.CreateCall(tests[k]), [&] { return keep(k); });
  b.CreateRet(keep(tests.size()));
  return choice;
}

}  // namespace tenfuse::codegen
