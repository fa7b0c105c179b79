#include "codegen/llvm/machine.h"

#include <llvm/Analysis/RuntimeLibcallInfo.h>
#include <llvm/Analysis/TargetLibraryInfo.h>
#include <llvm/Analysis/TargetTransformInfo.h>
#include <llvm/CodeGen/MachineModuleInfo.h>
#include <llvm/CodeGen/Passes.h>
#include <llvm/CodeGen/TargetPassConfig.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>

#include "core/cpu_features.h"
#include "core/fail.h"

namespace tenfuse::codegen {
namespace {

void register_targets() {
  [[maybe_unused]] static const bool registered = [] {
    LLVMInitializeX86TargetInfo();
    LLVMInitializeX86Target();
    LLVMInitializeX86TargetMC();
    LLVMInitializeX86AsmPrinter();
    LLVMInitializeX86AsmParser();
    LLVMInitializeAArch64TargetInfo();
    LLVMInitializeAArch64Target();
    LLVMInitializeAArch64TargetMC();
    LLVMInitializeAArch64AsmPrinter();
    LLVMInitializeAArch64AsmParser();
    return true;
  }();
}

llvm::Triple triple_of(const Target& target) {
  llvm::Triple triple(llvm::Triple::normalize(target.triple));
  const bool bare_metal = target.triple.ends_with("-elf") || target.triple.ends_with("-none");
  const bool known_system = triple.isOSLinux() || triple.isOSDarwin() || triple.isOSWindows() || triple.isOSFreeBSD() ||
                            triple.isOSNetBSD() || triple.isOSOpenBSD();
  const bool short_pointers = triple.isX32() || triple.getEnvironment() == llvm::Triple::GNUILP32;
  if ((!known_system && !bare_metal) || short_pointers) {
    fail(
        "unknown target '{}': expected a 64-bit system after the architecture, such as linux-gnu, apple-macos, "
        "windows-msvc or none-elf",
        target.triple);
  }
  // The calling convention is the same, but code for Microsoft's environment refers to its C library's _fltused.
  if (triple.isOSWindows()) triple.setEnvironment(llvm::Triple::GNU);
  return triple;
}

/// A named CPU only tunes the code, so that the instruction set and the features say where an object can run.
std::string features_of(const Target& target, Machine::Level level) {
  // Android, Apple and Windows keep x18 for themselves, and so do shadow call stacks anywhere.
  std::string features = target.instruction_set == InstructionSet::neon ? "+neon,+reserve-x18" : "";
  for (const Feature feature : target.features) {
    if (level == Machine::Level::own) features += fmt::format("{}+{}", features.empty() ? "" : ",", name_of(feature));
  }
  return features;
}

/// Our IR needs none of the IR passes that usually precede instruction selection, and LLVM's way to start after
/// them is protected.
struct SelectionAccess : llvm::TargetPassConfig {
  using TargetPassConfig::addCoreISelPasses;
};

void add_code_generator(llvm::legacy::PassManager& passes, llvm::TargetMachine& machine, llvm::raw_pwrite_stream& out,
                        llvm::CodeGenFileType file_type) {
  auto* config = machine.createPassConfig(passes);
  auto* module_info = new llvm::MachineModuleInfoWrapperPass(&machine);
  config->setDisableVerify(true);
  config->setEnableTailMerge(false);
  for (const char* pass :
       {&llvm::PostRASchedulerID, &llvm::PostMachineSchedulerID, &llvm::MachineSinkingLegacyID,
        &llvm::PostRAMachineSinkingID, &llvm::EarlyTailDuplicateLegacyID, &llvm::TailDuplicateLegacyID,
        &llvm::ShrinkWrapID, &llvm::LiveDebugValuesID, &llvm::MachineCombinerID, &llvm::LiveRangeShrinkID}) {
    config->disablePass(pass);
  }
  // x86 reorders instructions itself. LLVM's scheduler would pull interleaved chains apart to save registers, which
  // can halve the speed of a math function.
  if (machine.getTargetTriple().isX86()) config->disablePass(&llvm::MachineSchedulerID);
  passes.add(config);
  passes.add(module_info);
  passes.add(new llvm::TargetLibraryInfoWrapperPass(machine.getTargetTriple()));
  passes.add(new llvm::RuntimeLibraryInfoWrapper(machine.getTargetTriple()));
  passes.add(llvm::createTargetTransformInfoWrapperPass(machine.getTargetIRAnalysis()));
  config->addISelPrepare();
  ensure(!(config->*&SelectionAccess::addCoreISelPasses)(), "LLVM has no instruction selector");
  config->addMachinePasses();
  config->setInitialized();
  ensure(!machine.addAsmPrinter(passes, out, nullptr, file_type, module_info->getMMI().getContext()),
         "LLVM cannot write this kind of file");
  passes.add(llvm::createFreeMachineFunctionPass());
}

}  // namespace

Machine::Machine(Target target, std::string tune_for) : target_(std::move(target)), tune_for_(std::move(tune_for)) {
  register_targets();
  const llvm::Triple triple = triple_of(target_);
  std::string problem;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(triple, problem);
  if (backend == nullptr) fail("unknown target '{}': {}", target_.triple, problem);
  const std::unique_ptr<llvm::MCSubtargetInfo> cpus(backend->createMCSubtargetInfo(triple, "", ""));
  if (!cpus->isCPUStringValid(target_.cpu)) {
    fail("unknown CPU '{}' for {}: expected one of LLVM's names, such as generic, cortex-a76 or apple-m1", target_.cpu,
         target_.triple);
  }
  llvm::TargetOptions options;
  options.AllowFPOpFusion = llvm::FPOpFusion::Strict;
  machine_.reset(backend->createTargetMachine(triple, level_of(target_.instruction_set),
                                              features_of(target_, Level::own), options, llvm::Reloc::PIC_,
                                              llvm::CodeModel::Small, llvm::CodeGenOptLevel::Less));
}

Machine::~Machine() = default;

std::unique_ptr<llvm::Module> Machine::new_module(llvm::LLVMContext& context) const {
  auto module = std::make_unique<llvm::Module>("tenfuse", context);
  module->setTargetTriple(machine_->getTargetTriple());
  module->setDataLayout(machine_->createDataLayout());
  return module;
}

llvm::Function* Machine::new_function(llvm::Module& module, llvm::FunctionType* type, const std::string& name,
                                      Level level) const {
  auto* function = llvm::Function::Create(type, llvm::GlobalValue::ExternalLinkage, name, module);
  const bool is_oldest_x86 = level == Level::any && module.getTargetTriple().isX86();
  function->addFnAttr("target-cpu", is_oldest_x86 ? "x86-64" : level_of(target_.instruction_set));
  function->addFnAttr("target-features", features_of(target_, level));
  function->setDoesNotThrow();
  function->setDSOLocal(true);
  function->addFnAttr("tune-cpu", tune_for_.empty() ? target_.cpu : tune_for_);
  if (target_.instruction_set == InstructionSet::avx512) function->addFnAttr("prefer-vector-width", "512");
  if (!module.getTargetTriple().isOSWindows()) function->addFnAttr("probe-stack", "inline-asm");
  return function;
}

void Machine::emit(llvm::Module& module, Output output, llvm::raw_pwrite_stream& out) {
  std::string problems;
  if (llvm::raw_string_ostream log(problems); llvm::verifyModule(module, &log)) internal_error(problems);
  if (output == Output::llvm_ir) return module.print(out, nullptr);
  llvm::legacy::PassManager passes;
  add_code_generator(
      passes, *machine_, out,
      output == Output::object ? llvm::CodeGenFileType::ObjectFile : llvm::CodeGenFileType::AssemblyFile);
  passes.run(module);
}

std::string Machine::emit(llvm::Module& module, Output output) {
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream out(bytes);
  emit(module, output, out);
  return std::string(bytes);
}

}  // namespace tenfuse::codegen
