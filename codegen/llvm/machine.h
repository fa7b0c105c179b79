#pragma once

// LLVM's view of a target, and the short pipeline that turns a module into its code.

#include <memory>
#include <string>

#include "codegen/native.h"

namespace llvm {
class Function;
class FunctionType;
class LLVMContext;
class Module;
class TargetMachine;
class raw_pwrite_stream;
}  // namespace llvm

namespace tenfuse::codegen {

class Machine {
 public:
  /// Throws `Error` for a system or a CPU that LLVM does not know.
  Machine(Target target, std::string tune_for);
  ~Machine();

  const Target& target() const { return target_; }

  std::unique_ptr<llvm::Module> new_module(llvm::LLVMContext& context) const;
  enum class Level : std::uint8_t { own, any };
  /// An exported function with no body yet, for the target's level or for any processor of its architecture. It keeps
  /// that level, whichever machine of the same triple emits the module.
  llvm::Function* new_function(llvm::Module& module, llvm::FunctionType* type, const std::string& name,
                               Level level = Level::own) const;

  void emit(llvm::Module& module, Output output, llvm::raw_pwrite_stream& out);
  std::string emit(llvm::Module& module, Output output);

 private:
  Target target_;
  std::string tune_for_;
  std::unique_ptr<llvm::TargetMachine> machine_;
};

}  // namespace tenfuse::codegen
