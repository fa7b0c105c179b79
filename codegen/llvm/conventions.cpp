// What debuggers, hardened linkers and Windows expect of an object.

#include <llvm/IR/InlineAsm.h>

#include "codegen/llvm/runtime.h"

namespace tenfuse::codegen {
namespace {

/// Windows grows a stack one page at a time, so a large frame first has each of its pages touched by this routine of
/// the C library. The frame's size is in rax, or in x15 in units of 16 bytes, and only scratch registers may change.
constexpr const char* kX86StackProbe = R"(
  movq %rax, %r11
  leaq 8(%rsp), %r10
1:
  subq $$4096, %r10
  testq %r10, (%r10)
  subq $$4096, %r11
  ja 1b
  retq)";
constexpr const char* kAArch64StackProbe = R"(
  lsl x16, x15, 4
  mov x17, sp
1:
  sub x17, x17, 4096
  ldr xzr, [x17]
  subs x16, x16, 4096
  b.hi 1b
  ret)";
constexpr std::int64_t kProbedPage = 4096;

/// A private one under the name that LLVM calls, so that the object needs no library.
void add_stack_probe(FunctionBuilder& b) {
  const bool is_x86 = b.triple().isX86();
  b.start(is_x86 ? "___chkstk_ms" : "__chkstk", b.getVoidTy(), {})->addFnAttr(llvm::Attribute::Naked);
  b.CreateCall(llvm::InlineAsm::get(llvm::FunctionType::get(b.getVoidTy(), false),
                                    is_x86 ? kX86StackProbe : kAArch64StackProbe, "", /*hasSideEffects=*/true));
  b.CreateUnreachable();
}

/// A linker turns a protection on only if every object is marked. Older processors skip the instructions.
void protect_control_flow(llvm::Module& module) {
  if (module.getTargetTriple().isX86()) {
    for (const char* flag : {"cf-protection-branch", "cf-protection-return"})
      module.addModuleFlag(llvm::Module::Min, flag, 1);
    return;
  }
  for (const char* flag : {"branch-target-enforcement", "sign-return-address", "guarded-control-stack"})
    module.addModuleFlag(llvm::Module::Min, flag, 1);
  for (llvm::Function& function : module) {
    if (function.isDeclaration()) continue;
    function.addFnAttr("branch-target-enforcement");
    function.addFnAttr("sign-return-address", "non-leaf");
  }
}

}  // namespace

std::int64_t follow_system_conventions(FunctionBuilder& b) {
  for (llvm::Function& function : b.module()) {
    if (function.isDeclaration()) continue;
    function.setUWTableKind(llvm::UWTableKind::Async);
    // Apple's ABI for AArch64 requires frame records, and Windows walks them when it profiles.
    if (b.triple().isAArch64()) function.addFnAttr("frame-pointer", "non-leaf");
  }
  if (b.triple().isOSBinFormatELF()) protect_control_flow(b.module());
  if (!b.triple().isOSWindows()) return 0;
  add_stack_probe(b);
  return kProbedPage;
}

}  // namespace tenfuse::codegen
