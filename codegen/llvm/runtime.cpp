#include "codegen/llvm/runtime.h"

#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

namespace tenfuse::codegen {
namespace {

using llvm::Value;

/// Rounding, and whether subnormals are flushed to zero. x86 moves it through memory.
class FloatMode {
 public:
  explicit FloatMode(FunctionBuilder& builder) : b_(builder), memory_(builder.CreateAlloca(builder.getInt32Ty())) {}

  Value* get() {
    if (!is_x86_) return b_.CreateIntrinsic(llvm::Intrinsic::aarch64_get_fpcr, {});
    b_.CreateIntrinsic(llvm::Intrinsic::x86_sse_stmxcsr, {memory_});
    return b_.CreateZExt(b_.CreateLoad(b_.getInt32Ty(), memory_), b_.getInt64Ty());
  }

  void set(Value* mode) {
    if (is_x86_) b_.CreateStore(b_.CreateTrunc(mode, b_.getInt32Ty()), memory_);
    b_.CreateIntrinsic(
        is_x86_ ? llvm::Intrinsic::ID{llvm::Intrinsic::x86_sse_ldmxcsr} : llvm::Intrinsic::aarch64_set_fpcr,
        {is_x86_ ? memory_ : mode});
  }

 private:
  FunctionBuilder& b_;
  Value* memory_;
  bool is_x86_ = b_.triple().isX86();
};

/// The eight-byte fields that a step shares with its tasks.
enum JobField : std::uint8_t { kKernel, kBuffers, kSizes, kTasks, kRanges, kFloatMode, kStatus, kJobFields };

}  // namespace

llvm::Function* add_step_runner(FunctionBuilder& b) {
  llvm::Type* pointer = b.getPtrTy();
  llvm::Type* i32 = b.getInt32Ty();
  llvm::Type* i64 = b.getInt64Ty();
  const auto call_kernel = [&](Value* kernel, llvm::ArrayRef<Value*> arguments) {
    return b.CreateCall(llvm::FunctionType::get(i32, {pointer, pointer, i64, i64}, false), kernel, arguments);
  };

  llvm::Function* task = b.start("tenfuse.task", b.getVoidTy(), {pointer, i32});
  {
    FloatMode mode(b);
    const auto read = [&](llvm::Type* type, JobField index) {
      return b.CreateLoad(type, b.word(task->getArg(0), index));
    };
    Value* share = b.CreateUDiv(read(i64, kTasks), read(i64, kRanges));
    Value* left_over = b.CreateURem(read(i64, kTasks), read(i64, kRanges));
    const auto start = [&](Value* range) {
      return b.CreateAdd(b.CreateMul(share, range), b.smaller(range, left_over));
    };
    Value* range = b.CreateSExt(task->getArg(1), i64);
    Value* own_mode = mode.get();
    mode.set(read(i64, kFloatMode));
    Value* status = call_kernel(read(pointer, kKernel), {read(pointer, kBuffers), read(pointer, kSizes), start(range),
                                                         start(b.CreateAdd(range, b.getInt64(1)))});
    mode.set(own_mode);
    b.return_if(b.CreateIsNull(status), [] { return nullptr; });
    b.CreateStore(status, b.word(task->getArg(0), kStatus))->setAtomic(llvm::AtomicOrdering::Monotonic);
    b.CreateRetVoid();
  }

  llvm::Function* step = b.start("tenfuse.step", i32, {pointer, pointer, pointer, i64, i64, pointer});
  FloatMode mode(b);
  Value* job = b.CreateAlloca(i64, b.getInt32(kJobFields));
  Value* tasks = step->getArg(3);
  Value* threads = step->getArg(5);
  const auto run_here = [&] {
    return call_kernel(step->getArg(0), {step->getArg(1), step->getArg(2), b.getInt64(0), tasks});
  };
  b.return_if(b.CreateICmpSLE(tasks, b.getInt64(0)), [&] { return b.getInt32(0); });
  b.return_if(b.CreateIsNull(threads), run_here);
  // The header's tenfuse_threads: the parallel-for, its pool, and the number of threads.
  Value* available = b.CreateSExt(b.CreateLoad(i32, b.word(threads, 2)), i64);
  Value* ranges = b.smaller(b.smaller(available, tasks), b.CreateSDiv(step->getArg(4), b.getInt64(kWorkPerThread)));
  b.return_if(b.CreateICmpSLT(ranges, b.getInt64(2)), run_here);
  const std::array<Value*, kJobFields> fields{step->getArg(0), step->getArg(1), step->getArg(2), tasks,
                                              ranges,          mode.get(),      b.getInt32(0)};
  for (int index = 0; index < kJobFields; ++index) b.CreateStore(fields[index], b.word(job, index));
  b.CreateCall(llvm::FunctionType::get(b.getVoidTy(), {pointer, i32, pointer, pointer}, false),
               b.CreateLoad(pointer, threads),
               {b.CreateLoad(pointer, b.word(threads, 1)), b.CreateTrunc(ranges, i32), task, job});
  b.CreateRet(b.CreateLoad(i32, b.word(job, kStatus)));
  return step;
}

llvm::Function* add_block_copy(FunctionBuilder& b) {
  llvm::Type* i64 = b.getInt64Ty();
  llvm::Function* copy = b.start("tenfuse.copy", b.getVoidTy(), {b.getPtrTy(), b.getPtrTy(), i64, i64});
  llvm::BasicBlock* before = b.GetInsertBlock();
  llvm::BasicBlock* loop = b.new_block();
  llvm::BasicBlock* after = b.new_block();
  b.CreateBr(loop);
  b.SetInsertPoint(loop);
  llvm::PHINode* done = b.CreatePHI(i64, 2);
  llvm::PHINode* from = b.CreatePHI(b.getPtrTy(), 2);
  Value* block = b.CreateLoad(llvm::FixedVectorType::get(i64, kObjectAlignment / 8), from);
  b.CreateStore(block, b.CreatePtrAdd(copy->getArg(0), done));
  Value* next = b.CreateAdd(done, b.getInt64(kObjectAlignment));
  done->addIncoming(b.getInt64(0), before);
  done->addIncoming(next, loop);
  from->addIncoming(copy->getArg(1), before);
  from->addIncoming(b.CreatePtrAdd(from, copy->getArg(3)), loop);
  b.CreateCondBr(b.CreateICmpSLT(next, copy->getArg(2)), loop, after);
  b.SetInsertPoint(after);
  b.CreateRetVoid();
  return copy;
}

}  // namespace tenfuse::codegen
