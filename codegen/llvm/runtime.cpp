#include "codegen/llvm/runtime.h"

#include <llvm/IR/InlineAsm.h>
#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

#include "codegen/llvm/function_builder.h"
#include "core/cpu_features.h"
#include "lower/plan.h"

namespace tenfuse::codegen {
namespace {

using llvm::Value;

/// Rounding, and whether subnormals are flushed to zero. x86 moves it through memory.
class FloatMode {
 public:
  explicit FloatMode(FunctionBuilder& builder) : b_(builder), memory_(builder.CreateAlloca(builder.getInt32Ty())) {}

  Value* get() {
    if (!b_.is_x86()) return b_.CreateIntrinsic(llvm::Intrinsic::aarch64_get_fpcr, {});
    b_.CreateIntrinsic(llvm::Intrinsic::x86_sse_stmxcsr, {memory_});
    return b_.CreateZExt(b_.CreateLoad(b_.getInt32Ty(), memory_), b_.getInt64Ty());
  }

  void set(Value* mode) {
    if (b_.is_x86()) b_.CreateStore(b_.CreateTrunc(mode, b_.getInt32Ty()), memory_);
    b_.CreateIntrinsic(
        b_.is_x86() ? llvm::Intrinsic::ID{llvm::Intrinsic::x86_sse_ldmxcsr} : llvm::Intrinsic::aarch64_set_fpcr,
        {b_.is_x86() ? memory_ : mode});
  }

 private:
  FunctionBuilder& b_;
  Value* memory_;
};

/// `void probe(int64_t bytes)` calls itself, with a frame just below a page, until so much stack has been touched.
llvm::Function* add_stack_probe(FunctionBuilder& b, const std::string& name) {
  constexpr int kFrameBytes = 3968;
  llvm::Function* probe = b.start(name, b.getVoidTy(), {b.getInt64Ty()});
  b.CreateStore(b.getInt8(0), b.CreateAlloca(b.getInt8Ty(), b.getInt32(kFrameBytes)), /*isVolatile=*/true);
  b.return_if(b.CreateICmpSLE(probe->getArg(0), b.getInt64(0)), [] { return nullptr; });
  b.CreateCall(probe, {b.CreateSub(probe->getArg(0), b.getInt64(kFrameBytes))});
  b.CreateRetVoid();
  return probe;
}

/// The eight-byte fields that a step shares with its tasks.
enum JobField : std::uint8_t { kKernel, kBuffers, kSizes, kTasks, kRanges, kFloatMode, kStatus, kJobFields };

Value* field(FunctionBuilder& b, Value* record, int index) {
  return b.CreateConstGEP1_32(b.getInt64Ty(), record, index);
}

}  // namespace

llvm::Function* add_step_runner(llvm::Module& module, const Machine& machine, const std::string& name,
                                std::int64_t probed_bytes) {
  FunctionBuilder b(module, machine);
  llvm::Type* pointer = b.getPtrTy();
  llvm::Type* i32 = b.getInt32Ty();
  llvm::Type* i64 = b.getInt64Ty();
  llvm::Function* probe = probed_bytes > 0 ? add_stack_probe(b, name + "_probe") : nullptr;
  const auto call_kernel = [&](Value* kernel, llvm::ArrayRef<Value*> arguments) {
    if (probe != nullptr) b.CreateCall(probe, {b.getInt64(probed_bytes)});
    return b.CreateCall(llvm::FunctionType::get(i32, {pointer, pointer, i64, i64}, false), kernel, arguments);
  };

  llvm::Function* task = b.start(name + "_task", b.getVoidTy(), {pointer, i32});
  {
    FloatMode mode(b);
    const auto read = [&](llvm::Type* type, JobField index) {
      return b.CreateLoad(type, field(b, task->getArg(0), index));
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
    b.CreateStore(status, field(b, task->getArg(0), kStatus))->setAtomic(llvm::AtomicOrdering::Monotonic);
    b.CreateRetVoid();
  }

  llvm::Function* step = b.start(name, i32, {pointer, pointer, pointer, i64, i64, pointer});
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
  Value* available = b.CreateSExt(b.CreateLoad(i32, field(b, threads, 2)), i64);
  Value* ranges = b.smaller(b.smaller(available, tasks), b.CreateSDiv(step->getArg(4), b.getInt64(kWorkPerThread)));
  b.return_if(b.CreateICmpSLT(ranges, b.getInt64(2)), run_here);
  const std::array<Value*, kJobFields> fields{step->getArg(0), step->getArg(1), step->getArg(2), tasks,
                                              ranges,          mode.get(),      b.getInt32(0)};
  for (int index = 0; index < kJobFields; ++index) b.CreateStore(fields[index], field(b, job, index));
  b.CreateCall(llvm::FunctionType::get(b.getVoidTy(), {pointer, i32, pointer, pointer}, false),
               b.CreateLoad(pointer, threads),
               {b.CreateLoad(pointer, field(b, threads, 1)), b.CreateTrunc(ranges, i32), task, job});
  b.CreateRet(b.CreateLoad(i32, field(b, job, kStatus)));
  return step;
}

void add_cpu_check(llvm::Module& module, const Machine& machine, const std::string& name) {
  FunctionBuilder b(module, machine);
  llvm::Type* i32 = b.getInt32Ty();
  llvm::Function* check = b.start(name, i32, {}, FunctionBuilder::Linkage::exported);
  if (b.is_x86()) {
    check->addFnAttr("target-cpu", "x86-64");
    const auto query = [&](const CpuTest& test) {
      const bool is_state = test.leaf == CpuTest::kXgetbv;
      auto* type = llvm::FunctionType::get(llvm::StructType::get(i32, i32, i32, i32), {i32, i32}, false);
      auto* code = llvm::InlineAsm::get(type, is_state ? "xgetbv" : "cpuid", "={ax},={bx},={cx},={dx},{ax},{cx}",
                                        /*hasSideEffects=*/true);
      return b.CreateExtractValue(b.CreateCall(code, {b.getInt32(is_state ? 0 : test.leaf), b.getInt32(test.subleaf)}),
                                  test.result);
    };
    const auto no = [&] { return b.getInt32(0); };
    std::set<std::uint32_t> asked;
    for (const CpuTest& test : cpu_tests_for(machine.target())) {
      const bool is_first = asked.insert(test.leaf).second;
      // macOS starts to save the AVX-512 registers only when a thread first uses them.
      if (test.leaf == CpuTest::kXgetbv && !is_first && module.getTargetTriple().isOSDarwin()) continue;
      if (test.leaf == CpuTest::kExtendedLeaf && is_first)
        b.return_if(b.CreateICmpULT(query({}), b.getInt32(test.leaf)), no);
      b.return_if(b.CreateICmpNE(b.CreateAnd(query(test), test.mask), b.getInt32(test.mask)), no);
    }
  }
  b.CreateRet(b.getInt32(1));
}

}  // namespace tenfuse::codegen
