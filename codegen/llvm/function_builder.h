#pragma once

#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/Module.h>

#include "codegen/llvm/machine.h"
#include "codegen/object/object.h"

namespace tenfuse::codegen {

/// Builds the functions around an object file's kernels. Any processor of the architecture can run them.
class FunctionBuilder : public llvm::IRBuilder<> {
 public:
  FunctionBuilder(llvm::Module& module, const Machine& machine)
      : IRBuilder(module.getContext()), module_(module), machine_(machine) {}

  /// An internal function's name should hold a dot, so that it takes none that the header declares.
  enum class Linkage : std::uint8_t { internal, exported };

  llvm::Function* start(const std::string& name, llvm::Type* result, llvm::ArrayRef<llvm::Type*> parameters,
                        Linkage linkage = Linkage::internal) {
    llvm::Function* function =
        machine_.new_function(module_, llvm::FunctionType::get(result, parameters, false), name, Machine::Level::any);
    if (linkage == Linkage::internal) function->setLinkage(llvm::GlobalValue::InternalLinkage);
    SetInsertPoint(llvm::BasicBlock::Create(getContext(), "", function));
    return function;
  }

  llvm::BasicBlock* new_block() { return llvm::BasicBlock::Create(getContext(), "", GetInsertBlock()->getParent()); }

  /// Where `condition` holds, returns what `result` builds; null for nothing.
  void return_if(llvm::Value* condition, llvm::function_ref<llvm::Value*()> result) {
    llvm::BasicBlock* leave = new_block();
    llvm::BasicBlock* stay = new_block();
    CreateCondBr(condition, leave, stay);
    SetInsertPoint(leave);
    CreateRet(result());
    SetInsertPoint(stay);
  }

  llvm::Value* status(Status code) { return getInt32(static_cast<int>(code)); }
  void refuse_if(llvm::Value* condition, Status code) {
    return_if(condition, [&] { return status(code); });
  }

  /// An element of an array of pointers or of int64s.
  llvm::Value* word(llvm::Value* array, std::size_t k) { return CreateConstGEP1_64(getInt64Ty(), array, k); }
  llvm::Value* advanced(llvm::Value* pointer, std::int64_t bytes) { return CreatePtrAdd(pointer, getInt64(bytes)); }
  llvm::Value* is_null_or_misaligned(llvm::Value* pointer) {
    llvm::Value* misaligned = CreateIsNotNull(CreateAnd(CreatePtrToInt(pointer, getInt64Ty()), kObjectAlignment - 1));
    return CreateOr(misaligned, CreateIsNull(pointer));
  }
  llvm::Value* smaller(llvm::Value* a, llvm::Value* b) { return CreateBinaryIntrinsic(llvm::Intrinsic::smin, a, b); }
  llvm::Value* larger(llvm::Value* a, llvm::Value* b) { return CreateBinaryIntrinsic(llvm::Intrinsic::smax, a, b); }

  llvm::Module& module() const { return module_; }
  const llvm::Triple& triple() const { return module_.getTargetTriple(); }

 private:
  llvm::Module& module_;
  const Machine& machine_;
};

}  // namespace tenfuse::codegen
